"""The bound on long sums: of the forward convolution and of both gradients, with K up to 2^22.

Each trial is an 8 x 8 matrix product in float32, arranged as one of the three operators. It is
summed in every usual order, which must pass, and with small faults, which should fail.
"""

import collections
import itertools
import math
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

import ascendjax as aj
from experiments.common import print_header, print_row
from experiments.fault_study import shortened

SIDE = 8
"""The result has this many rows and columns."""
ZERO_MEAN = ("zero mean", "ReLU", "outliers")
MIXED_SIGNS = (*ZERO_MEAN, "sorted by sign")
ONE_SIGNED = ("positive", "constant", "lognormal")
OPERATORS = ("forward", "input gradient", "filter gradient")
CORES = 24


class Trial(NamedTuple):
    """The operands of `a @ b.T`. Each has a dimension for its rows, and then four axes of K."""

    operator: str
    a: np.ndarray
    b: np.ndarray


def axes_of(depth: int, operator: str) -> tuple[int, ...]:
    """Factor K into four axes. The input gradient gets a kernel of one tap."""
    if operator == "input gradient":
        return (depth, 1, 1, 1)
    spatial = []
    for _ in range(3):
        spatial.append(math.gcd(depth, 8))
        depth //= spatial[-1]
    return (depth, *spatial)


def draw(seed: int, operator: str, depth: int, kind: str, dtype: str) -> Trial:
    rng = np.random.default_rng([seed, depth])
    a, b = rng.standard_normal((2, SIDE, depth), np.float32)
    if kind == "ReLU":
        a = np.maximum(a, 0)
    elif kind == "outliers":
        a = np.where(rng.random(a.shape) < 1e-3, 1000 * a, a)
    elif kind == "sorted by sign":
        a = np.abs(a)
        b = np.where(np.arange(depth) < depth / 2, np.abs(b), -np.abs(b))
    elif kind == "positive":
        a, b = rng.random(a.shape), rng.random(b.shape)
    elif kind == "constant":
        a, b = np.broadcast_to(rng.uniform(0.1, 1, (2, SIDE, 1)), (2, SIDE, depth))
    elif kind == "lognormal":
        a, b = np.exp(a), np.exp(b)
    shape = (SIDE, *axes_of(depth, operator))
    return Trial(operator, a.astype(dtype).reshape(shape), b.astype(dtype).reshape(shape))


def one_by_one(terms: np.ndarray) -> np.ndarray:
    """Add along the last dimension. Unlike `sum`, `cumsum` keeps to the order."""
    return np.cumsum(terms, axis=-1, dtype=np.float32)[..., -1]


def in_runs(terms: np.ndarray, length: int) -> np.ndarray:
    """Add each run of terms on its own, and then the runs' sums."""
    padded = np.pad(terms, [(0, 0), (0, -terms.shape[1] % length)])
    return one_by_one(one_by_one(padded.reshape(len(terms), -1, length)))


def as_a_tree(terms: np.ndarray) -> np.ndarray:
    while terms.shape[1] > 1:
        padded = np.pad(terms, [(0, 0), (0, terms.shape[1] % 2)])
        terms = padded[:, ::2] + padded[:, 1::2]
    return terms[:, 0]


def flat(terms: np.ndarray) -> np.ndarray:
    return terms.reshape(len(terms), -1)


ORDERS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "one by one": lambda terms: one_by_one(flat(terms)),
    "backwards": lambda terms: one_by_one(flat(terms)[:, ::-1]),
    "16 at a time": lambda terms: in_runs(flat(terms), 16),
    "split over cores": lambda terms: in_runs(flat(terms), math.ceil(terms[0].size / CORES)),
    "as a tree": lambda terms: as_a_tree(flat(terms)),
    "first axis last": lambda terms: one_by_one(flat(terms.transpose(0, 2, 3, 4, 1))),
    "second axis first": lambda terms: one_by_one(flat(terms.transpose(0, 2, 1, 3, 4))),
}


def correct_results(trial: Trial) -> dict[str, np.ndarray]:
    """Sum in float32, in each order."""
    results = collections.defaultdict(list)
    for row in trial.a:
        products = np.float32(row) * np.float32(trial.b)
        for name, add in ORDERS.items():
            results[name].append(add(products))
    return {name: np.stack(rows) for name, rows in results.items()}


def faulty_results(trial: Trial) -> dict[str, np.ndarray]:
    a = np.float64(flat(trial.a))
    b = np.float64(flat(trial.b))
    depth = a.shape[1]
    results = {"scaled by 1.005": 1.005 * a @ b.T}
    if depth >= 1000:
        kept = depth - depth // 1000
        results["a thousandth of K dropped"] = a[:, :kept] @ b[:, :kept].T
    if trial.a.dtype == np.float32:
        results["HF32 for float32"] = shortened(a) @ shortened(b).T
    return {name: np.float32(sums) for name, sums in results.items()}


def problem_of(trial: Trial) -> aj.Conv3DProblem:
    """Give the forward convolution whose kernel covers its whole input."""
    return aj.Conv3DProblem(trial.a.shape, trial.b.shape, dtype=trial.a.dtype)


def judge(trial: Trial, sums: np.ndarray, **keywords: float) -> aj.Verification:
    """Give the verdict on a result. Only a filter gradient stays float32 for 16-bit operands."""
    a, b = trial.a, trial.b
    actual = sums.reshape(SIDE, SIDE, 1, 1, 1)
    if trial.operator == "forward":
        actual = actual.astype(a.dtype)
        return aj.verify_conv3d(actual, a, b, problem_of(trial), data_format="NCDHW", **keywords)
    if trial.operator == "input gradient":
        operation = "conv3d_backprop_input"
        actual = actual.astype(a.dtype)
        inputs = (a, b.swapaxes(0, 1))
        keywords |= {"input_shape": actual.shape}
    else:
        operation = "conv3d_backprop_filter"
        inputs = (b.swapaxes(0, 1), a.swapaxes(0, 1))
        keywords |= {"weight_shape": actual.shape}
    stacks = [tensor[None] for tensor in inputs]
    return aj.validate_batch(operation, stacks, actual[None], **keywords).case(0)


def outcomes(trial: Trial) -> Iterator[tuple[str, bool]]:
    """Give pairs of a column of the study's table, and whether a result counts in it."""
    for sums in correct_results(trial).values():
        result = judge(trial, sums)
        yield "Correct, but rejected", not result.passed
        if result.passed:
            yield "Passes with a warning", bool(result.warnings)
        else:
            yield "Of those, told to raise `slack`", "summation_error" in result.causes()
    for name, sums in faulty_results(trial).items():
        yield f"Rejected: {name}", not judge(trial, sums).passed


COLUMNS = (
    "Correct, but rejected",
    "Of those, told to raise `slack`",
    "Passes with a warning",
    "Rejected: scaled by 1.005",
    "Rejected: a thousandth of K dropped",
    "Rejected: HF32 for float32",
)
FAMILIES = {"Zero mean": ZERO_MEAN, "Sorted by sign": MIXED_SIGNS[-1:], "One sign": ONE_SIGNED}
DEPTHS = {
    "1 to 16,384": (1, 2, 27, 1000, 4096, 16384),
    "65,536": (2**16,),
    "2^19": (2**19,),
    "2^22": (2**22,),
}


def trials(kinds: tuple[str, ...], depths: tuple[int, ...], seed: int) -> Iterator[Trial]:
    """Give float32 trials of each operator, and below K = 2^22 float16 filter gradients."""
    for kind, depth in itertools.product(kinds, depths):
        # The longest sums are slow, and only filter gradients have them.
        for operator in OPERATORS if depth <= 2**16 else OPERATORS[-1:]:
            yield draw(seed, operator, depth, kind, "float32")
        if depth < 2**22:
            yield draw(seed, OPERATORS[-1], depth, kind, "float16")


def main(seed: int = 0) -> None:
    print_header("Data", "K", *COLUMNS)
    for (family, kinds), (label, depths) in itertools.product(FAMILIES.items(), DEPTHS.items()):
        columns = collections.defaultdict(list)
        for trial in trials(kinds, depths, seed):
            for name, counts in outcomes(trial):
                columns[name].append(counts)
        cells = [f"{sum(columns[name])} of {len(columns[name])}" for name in COLUMNS]
        print_row([family, label, *("" if cell == "0 of 0" else cell for cell in cells)])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
