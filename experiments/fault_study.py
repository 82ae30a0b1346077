"""Which pass rules accept correct convolutions, and which catch planted faults."""

import collections
import itertools
from collections.abc import Iterator

import numpy as np

import ascendjax as aj
from experiments.common import print_header, print_row

CHANNELS = (3, 16, 64, 128, 256)
"""With a 3x3x3 kernel, K runs from 81 to 6912."""
RANGES = ("0 to 1", "-1 to 1", "-5 to 5", "tiny", "normal", "outliers")
RULES = ("bound", "close", "mixed", "relative", "dual_thousandth", "cross_check")
TYPES = ("float16", "bfloat16", "float32", "HF32")
LONG_K = 1000


def shortened(values: np.ndarray) -> np.ndarray:
    """To HF32's 12 significant bits."""
    mantissa, exponent = np.frexp(values)
    return np.ldexp(np.rint(mantissa * 2**12), exponent - 12)


def draw(rng: np.random.Generator, kind: str, shape: tuple[int, ...]) -> np.ndarray:
    if kind == "normal":
        return rng.normal(rng.uniform(-100, 100), rng.uniform(1, 25), shape)
    low, high = {"0 to 1": (0, 1), "-1 to 1": (-1, 1), "tiny": (-1e-3, 1e-3)}.get(kind, (-5, 5))
    return rng.uniform(low, high, shape) * np.where(
        rng.random(shape) < 1e-3 * (kind == "outliers"), 1000, 1
    )


def patches(x: np.ndarray, rows_above: int = 1) -> np.ndarray:
    """(positions, K) for a padding of 1."""
    padded = np.pad(x[0], [(0, 0), (1, 1), (rows_above, 2 - rows_above), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3, 3), axis=(1, 2, 3))
    return windows.transpose(1, 2, 3, 0, 4, 5, 6).reshape(x[0, 0].size, -1)


def in_steps(a: np.ndarray, b: np.ndarray, start: np.ndarray, step: int, dtype: str) -> np.ndarray:
    sums = start.astype(dtype)
    for at in range(0, len(b), step):
        sums = (sums + a[:, at : at + step] @ b[at : at + step]).astype(dtype)
    return sums


def correct_results(a: np.ndarray, b: np.ndarray, bias: np.ndarray) -> Iterator[np.ndarray]:
    yield a @ b + bias
    yield in_steps(a, b, bias, 1, "float32")
    yield in_steps(a, b, bias, 16, "float32")
    yield in_steps(a[:, ::-1].copy(), b[::-1].copy(), 0 * bias, 144, "float32") + bias
    yield (a[:, None] * b.T).sum(axis=-1) + bias


def faulty_results(
    rng: np.random.Generator, x: np.ndarray, b: np.ndarray, bias: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """Tiles are 16 x 16, with steps of 16, over two planes of 36 positions."""
    a = patches(x)
    right, m, k = a @ b + bias, 16 * rng.integers(2), 16 * rng.integers(len(b) // 16)
    dropped, skipped, halo = right.copy(), right.copy(), right.copy()
    dropped[m : m + 16, :16] -= a[m : m + 16, k : k + 16] @ b[k : k + 16, :16]
    skipped[32:36, 16:] = 0
    halo[12:18] = (patches(x, rows_above=0) @ b + bias)[12:18]
    yield "One K step dropped in one tile", dropped
    yield "A tail tile skipped", skipped
    yield "Bias missing", a @ b
    yield "Bias doubled", right + bias
    yield "Halo off by one row", halo
    if len(b) > LONG_K:
        yield "float16 accumulation", in_steps(a, b, bias, 16, "float16")


def trial(seed: int, channels: int, dtype: str, kind: str) -> Iterator[tuple[str, list[bool]]]:
    """Each result's kind, and which rules rejected it."""
    rng = np.random.default_rng([seed, channels, RANGES.index(kind)])
    shapes, is_hf32 = ((1, channels, 2, 6, 6), (20, channels, 3, 3, 3)), dtype == "HF32"
    problem = aj.Conv3DProblem(
        *shapes, padding=1, dtype="float32" if is_hf32 else dtype, hf32=is_hf32
    )
    weights = kind if kind in RANGES[:3] else "-1 to 1"
    x = draw(rng, kind, problem.input_shape).astype(problem.dtype)
    weight = draw(rng, weights, problem.weight_shape).astype(problem.dtype)
    bias = draw(rng, weights, (20,)).astype(problem.bias_dtype)
    whole = np.float32(x), np.float32(weight.reshape(20, -1).T)
    (volume, b), other = whole, tuple(map(shortened, whole))
    if is_hf32:
        (volume, b), other = other, whole
    a, start = patches(volume), np.float32(bias)

    def output(sums: np.ndarray, dtype: np.dtype = problem.dtype) -> np.ndarray:
        return sums.T.reshape(problem.output_shape).astype(dtype)

    golden, control = (
        output(np.float64(a) @ np.float64(b) + start, np.dtype("float64")),
        output(a @ b + start),
    )
    correct = (("Correct, in any order", sums) for sums in correct_results(a, b, start))
    faulty = list(faulty_results(rng, volume, b, start))
    if problem.dtype == "float32":
        faulty.append(("HF32 for float32, or the reverse", patches(other[0]) @ other[1] + start))
    for name, sums in itertools.chain(correct, faulty):
        actual = output(sums)
        if name.startswith("Correct") or actual.tobytes() != control.tobytes():
            results = [aj.verify_conv3d(actual, x, weight, problem, bias, data_format="NCDHW")]
            for rule in RULES[1:]:
                results.append(
                    aj.verify(
                        actual, golden, rule, control=control if rule == "cross_check" else None
                    )
                )
            yield name, [not result.passed for result in results]


def study(
    seeds: int, channels: tuple[int, ...] = CHANNELS, types: tuple[str, ...] = TYPES[:2]
) -> dict[str, np.ndarray]:
    """For each kind of result, a (cases, rules) array of rejections."""
    table = collections.defaultdict(list)
    with np.errstate(over="ignore", invalid="ignore"):
        for case in itertools.product(range(seeds), channels, types, RANGES):
            for name, rejections in trial(*case):
                table[name].append(rejections)
    return {name: np.array(rows) for name, rows in table.items()}


def main() -> None:
    for title, types in {"16-bit": TYPES[:2], "float32": TYPES[2:3], "HF32": TYPES[3:]}.items():
        print_header(f"Share rejected, {title}", "Cases", *(f"`{rule}`" for rule in RULES))
        for name, rows in study(seeds=5, types=types).items():
            print_row([name, len(rows), *(f"{share:.1%}" for share in rows.mean(axis=0))])
        print()


if __name__ == "__main__":
    main()
