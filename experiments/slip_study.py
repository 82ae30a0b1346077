"""How often a slip in a gradient's or Matmul's kernel gets its right name, and a wrong one.

Usage: python -m experiments.slip_study [FIRST SEED]
"""

import collections
import sys
import time
import zlib
from typing import NamedTuple

import numpy as np

import ascendjax as aj
from ascendjax.core.places import PLACES
from experiments.buffered_kernel import Kernel, Layer
from experiments.common import print_header, print_row

MATMUL, INPUT, FILTER = "matmul", "conv3d_backprop_input", "conv3d_backprop_filter"
ALL = (MATMUL, INPUT, FILTER)
OUTCOMES = ("right name", "right, and another", "wrong name", "none")


class Bug(NamedTuple):
    slips: tuple[str, ...]
    operators: tuple[str, ...]
    names: tuple[str, ...] = ()
    """The causes that describe it. A bug with none is on no list."""


def bug(slip: str, operators: tuple[str, ...], *names: str) -> Bug:
    return Bug((slip,), operators, names)


CLASSIC = [
    bug("kernel not flipped", (INPUT,), "kernel_flipped"),
    bug("taps walked backwards", (FILTER,), "kernel_flipped"),
    bug("a tap stores", (INPUT,), "k_missing"),
    bug("every tap stores", (INPUT,), "k_missing"),
    bug("steps rounded down", ALL, "k_missing"),
    bug("steps rounded down on the last core", ALL, "k_missing"),
    bug("a core's sum is lost", (MATMUL, FILTER), "k_missing"),
    bug("a core stores, and does not add", (MATMUL, FILTER), "k_missing"),
    bug("16-bit atomic add", ALL, "narrow_accumulator"),
    bug("output holds a fill", ALL, "stale_accumulator"),
    # With no bias, that doubles the result.
    bug("launched twice on one output", (MATMUL, FILTER), "stale_accumulator", "scaled"),
    bug("A's flag inverted", (MATMUL,), "weight_layout"),
    bug("B's flag inverted", (MATMUL, INPUT), "weight_layout"),
    bug("no transpose in the load of B", (MATMUL, INPUT), "weight_layout"),
    bug("dy read with channels last", (FILTER,), "weight_layout"),
]
OTHERS = [
    bug("L0C not cleared", (MATMUL,), "stale_accumulator"),
    bug("ReLU left on", ALL, "activation"),
    bug("mean for sum", ALL, "scaled"),
    bug("operands cast to half", ALL, "narrow_operands"),
    bug("dilation forgotten", (INPUT,), "strides_swapped"),
    bug("no offset for the bias", (MATMUL,), "wrong_offset"),
    bug("no batch offset for B", (MATMUL,), "wrong_offset"),
    bug("no group offset", (INPUT, FILTER), "wrong_offset"),
    bug("B not reloaded for the next N tile", (MATMUL, INPUT), "wrong_offset"),
]
PAIRS = [
    Bug(("no bias", "steps rounded down"), (MATMUL,), ("bias_missing", "k_missing")),
    Bug(("ReLU left on", "steps rounded down"), ALL, ("activation", "k_missing")),
    Bug(
        ("B not reloaded for the next N tile", "steps rounded down"),
        (MATMUL,),
        ("wrong_offset", "k_missing"),
    ),
]
UNLISTED = [
    bug("L0 tails not cleared", ALL),
    bug("L0C not cleared", (INPUT, FILTER)),
    bug("B's step one row late", ALL),
    bug("last step subtracted", ALL),
    bug("output holds junk", ALL),
    bug("a bit of the exponent flips", ALL),
    bug("A's pitch one too long", (MATMUL,)),
    bug("bias along the rows", (MATMUL,)),
    bug("dy one position late", (FILTER,)),
]
TRUE_TOO = {
    # Each of these then does just what its name says.
    "L0 tails not cleared": {"wrong_k_step"},
    "L0C not cleared": {"stale_accumulator"},
    "last step subtracted": {"scaled"},
    "steps rounded down": {"never_written"},
    "steps rounded down on the last core": {"never_written"},
    "B not reloaded for the next N tile": {"misplaced"},
}


def random_layer(rng: np.random.Generator, is_grouped: bool) -> Layer:
    kernel, stride, dilation = (rng.choice(s, 3) for s in ([1, 2, 3, 3], [1, 1, 2], [1, 1, 1, 2]))
    span = (kernel - 1) * dilation + 1
    groups = int(rng.choice([2, 4] if is_grouped else [1, 1, 1, 2]))
    ci, co = rng.integers(2, 80 // groups, 2).tolist()
    sizes = span + rng.integers(1, [6, 16, 16])
    return Layer(
        input_shape=(int(rng.integers(1, 4)), ci * groups, *sizes.tolist()),
        weight_shape=(co * groups, ci, *kernel.tolist()),
        stride=tuple(stride.tolist()),
        padding=tuple(rng.integers(0, span // 2 + 1).tolist()),
        dilation=tuple(dilation.tolist()),
        groups=groups,
    )


def judged(rng: np.random.Generator, operator: str, slips: tuple[str, ...]) -> aj.Verification:
    """Run a random case through the kernel, and judge its result."""
    dtype = np.dtype(rng.choice(["float16", "bfloat16", "float32"]))
    tile_m, tile_n, step_k = (16 * rng.integers(1, 5, 3)).tolist()
    cores = int(rng.integers(2, 9))
    kernel = Kernel(
        tile_m=tile_m, tile_n=tile_n, step_k=step_k, cores=cores, dtype=dtype, slips=slips, rng=rng
    )
    low = rng.choice([-1, 0])

    def drawn(*shape: int) -> np.ndarray:
        return rng.uniform(low, 1, shape).astype(dtype)

    if operator == MATMUL:
        batch, m, k, n = rng.integers([1, 2, 20, 2], [4, 150, 900, 150]).tolist()
        a, b = drawn(batch, m, k), drawn(batch, k, n)
        bias = np.float32(drawn(n)) if rng.random() < 0.5 else None
        out = kernel.matmul(np.float32(a), np.float32(b), bias)
        tile = (tile_m, tile_n) if rng.random() < 0.5 else None
        return aj.verify_matmul(out, a, b, bias, tile=tile)

    layer = random_layer(rng, is_grouped="no group offset" in slips)
    steps = {name: getattr(layer, name) for name in ("stride", "padding", "dilation", "groups")}
    dy = drawn(*aj.Conv3DProblem(layer.input_shape, layer.weight_shape, **steps).output_shape)
    if operator == INPUT:
        inputs = (dy, drawn(*layer.weight_shape))
        out = kernel.input_gradient(*map(np.float32, inputs), layer)
        steps["input_shape"] = layer.input_shape
    else:
        inputs = (drawn(*layer.input_shape), dy)
        out = kernel.filter_gradient(*map(np.float32, inputs), layer)
        steps["weight_shape"] = layer.weight_shape
    stacks = tuple(tensor[None] for tensor in inputs)
    return aj.validate_batch(operator, stacks, out[None], **steps).case(0)


def trial(seed: int, planted: Bug) -> tuple[str, float] | None:
    """Give the outcome and the seconds, or None if the bug did no harm that can be seen."""
    rng = np.random.default_rng([seed, zlib.crc32(repr(planted.slips).encode())])
    operator = planted.operators[seed % len(planted.operators)]
    with np.errstate(over="ignore"):
        result = judged(rng, operator, planted.slips)
    if result.passed:
        return None
    start = time.perf_counter()
    names = set(result.causes()) - set(PLACES)
    seconds = time.perf_counter() - start

    names -= TRUE_TOO.get(planted.slips[-1], set()) - set(planted.names)
    if not names:
        return "none", seconds
    if names.isdisjoint(planted.names):
        return "wrong name", seconds
    return "right name" if names <= set(planted.names) else "right, and another", seconds


def study(bugs: list[Bug], count: int, first_seed: int) -> dict[Bug, collections.Counter]:
    """Count the outcomes of `count` failures from each bug."""
    table = {planted: collections.Counter() for planted in bugs}
    for planted, outcomes in table.items():
        seed = first_seed
        while outcomes["cases"] < count:
            found = trial(seed, planted)
            seed += 1
            if found is not None:
                outcomes.update({"cases": 1, found[0]: 1, "seconds": found[1]})
    return table


def long_sum() -> dict[str, float]:
    """Give the seconds to explain a filter gradient whose K is 2**21."""
    rng = np.random.default_rng(0)
    x, dy = (np.float16(rng.uniform(-1, 1, (8, 8, 16, 128, 128))) for _ in range(2))

    def gradient(dy: np.ndarray) -> np.ndarray:
        return np.einsum("nodhw,nidhw->oi", dy, x, dtype=float).reshape(8, 8, 1, 1, 1)

    lost = dy.copy()
    lost[3, :, 4:11] = 0
    results = {
        "k_missing": gradient(lost),
        "noise": gradient(dy) + rng.normal(size=(8, 8, 1, 1, 1)),
    }
    times = {}
    for name, out in results.items():
        stacks = (x[None], dy[None])
        result = aj.validate_batch(FILTER, stacks, np.float32(out)[None], weight_shape=out.shape)
        case = result.case(0)
        start = time.perf_counter()
        assert set(case.causes()) - set(PLACES) == {name} - {"noise"}
        times[name] = round(time.perf_counter() - start, 1)
    return times


def main(first_seed: int = 20_000) -> None:
    def show(name: str, found: collections.Counter) -> None:
        shares = (f"{found[outcome] / found['cases']:.1%}" for outcome in OUTCOMES)
        print_row(
            [name, found["cases"], *shares, f"{1000 * found['seconds'] / found['cases']:.0f}"]
        )

    print_header("Planted", "Failures", *map(str.capitalize, OUTCOMES), "ms each")
    kinds = {"Classic": CLASSIC, "Other listed": OTHERS, "Two at once": PAIRS, "Unlisted": UNLISTED}
    everything = collections.Counter()
    for kind, bugs in kinds.items():
        table = study(bugs, 30, first_seed)
        for planted, found in table.items():
            show(" + ".join(planted.slips), found)
        show(f"**{kind}**", total := sum(table.values(), collections.Counter()))
        everything += total
    show("**All**", everything)
    print("\nA filter gradient with K = 2**21, seconds:", long_sum())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
