"""The judge, through which every verdict is reached.

There are two ways into the `driver`, which differ only in what they keep. `judge_whole` takes a
result as one piece, works under `jit`, and keeps all of the evidence. `judge_in_pieces` works on
the host in bounded memory, and keeps one bit for each element and a sample.

A contraction's result is judged by its inputs. If a tiling gives a golden of its own, in its own
order of addition, a named standard tries that first, and then the exactly rounded sums.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
from jax import lax

from ascendjax.core.arith import AnyArray, array_module
from ascendjax.core.batches import any_in_batch, is_traced
from ascendjax.core.boxes import Box
from ascendjax.core.sharding import on_any_mesh
from ascendjax.cube.mode import saturated
from ascendjax.cube.reference import Reference
from ascendjax.layout.stored import StoredTensor
from ascendjax.layout.view import TensorView
from ascendjax.verification.diagnosis import Diagnosis
from ascendjax.verification.diagnosis.error_map import ErrorMap
from ascendjax.verification.driver import Piece, judge, judge_at_once
from ascendjax.verification.golden import Golden
from ascendjax.verification.measurement import Expectation, Figures, Outcome, count, count_nonzero
from ascendjax.verification.result import Evidence, Verification, outcome_of
from ascendjax.verification.rules import Bound, Rule, Standard
from ascendjax.verification.second_look import bounds_after_second_look, traced_bounds

PIECE = 2**20
"""The elements in one piece of a result that is judged against a stored golden."""


def judge_whole(evidence: Evidence) -> Verification:
    """Judge a result as one piece, in JAX or in NumPy according to its arrays."""
    actual = evidence.actual
    outcome, wrong = judge_at_once(actual, evidence.expected)
    figures = outcome.figures
    name = _padding_figure(evidence.storage)
    if name is not None:
        figures[name] = count_nonzero(evidence.stored) - count_nonzero(actual)
    return Verification(outcome.passed, figures, wrong, evidence)


_judge_whole_compiled = jax.jit(judge_whole)


def judge_in_pieces(
    actual: TensorView, expectations: Callable[[], Iterable[tuple[Box, Expectation]]]
) -> Diagnosis:
    """Judge a result on the host. `expectations` goes through all of it at every call."""

    def pieces() -> Iterator[Piece]:
        for box, expected in expectations():
            yield Piece(box, actual[box], expected)

    outcome, standard, errors = judge(pieces, actual.size, lambda: ErrorMap(actual))
    figures = outcome.figures | padding_figures(actual)
    return Diagnosis(Outcome(outcome.passed, figures), standard, errors)


def padding_figures(actual: TensorView) -> Figures:
    """Count the pad lanes, or the elements of the H*W tail, that have any bit set."""
    name = _padding_figure(actual.storage)
    if name is None:
        return {}

    def nonzero_in(view: TensorView) -> np.ndarray:
        return np.sum([count_nonzero(view[box]) for box in view.boxes(PIECE)])

    return {name: nonzero_in(TensorView(actual.stored)) - nonzero_in(actual)}


def _padding_figure(storage: StoredTensor | None) -> str | None:
    """Name the figure that counts a format's non-zero padding. Give None if it has no padding."""
    if storage is None or math.prod(storage.shape) == math.prod(storage.batch + storage.logical):
        return None
    return "nonzero_tail" if storage.has_tail else "nonzero_pad_lanes"


def against_golden(
    actual: TensorView,
    golden: TensorView,
    standard: Standard,
    control: TensorView | None = None,
    saturate: bool = False,
) -> Diagnosis:
    """Judge a result against a stored golden, in pieces. `saturate` saturates the golden first."""

    def expectations() -> Iterator[tuple[Box, Expectation]]:
        for box in actual.boxes(PIECE):
            values = saturated(golden[box]) if saturate else golden[box]
            yield box, Golden(values, standard, None if control is None else control[box])

    return dataclasses.replace(judge_in_pieces(actual, expectations), golden=golden)


def against_inputs(
    actual: TensorView, reference: Reference, rule: Rule, tiled_golden: AnyArray | None = None
) -> Diagnosis:
    """Judge a contraction's result by its inputs, in pieces."""
    tiled = None
    if isinstance(rule, Standard) and tiled_golden is not None:
        tiled = against_golden(actual, TensorView(np.asarray(tiled_golden)), rule)
        if tiled.passed:
            return dataclasses.replace(tiled, reference=reference)
    chosen = judge_in_pieces(actual, lambda: _expectations(actual, reference, rule))
    if tiled is not None and not _fits_better(chosen.outcome, tiled.outcome):
        chosen = tiled
    return with_reference(chosen, reference)


def with_reference(diagnosis: Diagnosis, reference: Reference) -> Diagnosis:
    """Add the inputs to a diagnosis, with the figures that depend on what kind they are."""
    outcome = diagnosis.outcome
    figures = outcome.figures | _scaling_figures(diagnosis.errors.actual, reference)
    outcome = outcome._replace(figures=figures)
    return dataclasses.replace(diagnosis, outcome=outcome, reference=reference)


def _scaling_figures(actual: TensorView, reference: Reference) -> Figures:
    """Measure how much of a scaled result has overflowed. Too large a scale is a common slip."""
    if reference.scale is None:
        return {}
    largest = ml_dtypes.finfo(actual.dtype).max
    pieces: Iterable[AnyArray]
    if isinstance(actual.stored, np.ndarray):
        pieces = (actual[box] for box in actual.boxes(PIECE))
    else:
        pieces = [actual.whole()]
    # Under saturation, an overflow shows as the largest finite value.
    with np.errstate(invalid="ignore"):
        in_range = sum(count(abs(piece) < largest) for piece in pieces)
    return {"overflow_share": 1 - array_module(in_range).float32(in_range) / actual.size}


def verify_against_inputs(
    actual: TensorView, reference: Reference, rule: Rule, tiled_golden: AnyArray | None = None
) -> Verification:
    """Judge a contraction's result by its inputs, whole. It works under `jit` and `vmap`."""
    # A CPU has float64, which is quicker than short runs in float32, and needs no compiling.
    is_for_the_host = not is_traced((actual, reference)) and jax.default_backend() == "cpu"
    if not is_for_the_host:
        result = _verify_in_jax(actual, reference, rule, tiled_golden)
        # Only the host can take the whole second look at what an accelerator has rejected.
        is_known_to_fail = not is_traced(result) and not result.passed
        is_for_the_host = is_known_to_fail and isinstance(rule, Bound)
    if is_for_the_host:
        result = _verify_on_the_host(actual, reference, rule, tiled_golden)
    evidence = dataclasses.replace(result.evidence, reference=reference)
    figures = result.figures | _scaling_figures(actual, reference)
    return dataclasses.replace(result, evidence=evidence, figures=figures)


def _fits_better(exact: Outcome, tiled: Outcome) -> AnyArray:
    """Tell whether to report on the exactly rounded sums, once a tiling's own golden has failed."""
    return exact.passed | (exact.figures["wrong"] < tiled.figures["wrong"])


def _expectations(
    actual: TensorView, reference: Reference, rule: Rule
) -> Iterator[tuple[Box, Expectation]]:
    """Give what each piece of a result should be, from the host's sums."""
    if isinstance(rule, Bound):
        for box, sums in reference.pieces():
            yield box, bounds_after_second_look(actual[box], sums, box, reference, rule)
    else:
        for box, values in reference.golden():
            yield box, Golden(values, rule)


def _verify_on_the_host(
    actual: TensorView, reference: Reference, rule: Rule, tiled_golden: AnyArray | None
) -> Verification:
    """Judge by the host's float64 sums, unless the result passes against the tiling's golden."""
    tiled = None
    if isinstance(rule, Standard) and tiled_golden is not None:
        evidence = Evidence(actual.stored, actual.storage, Golden(tiled_golden, rule))
        tiled = _judge_whole_compiled(evidence)
        if tiled.passed:
            return tiled
    actual, reference = jax.tree.map(np.asarray, (actual, reference))
    pieces = _expectations(actual, reference, rule)
    expected = _joined(pieces, reference.shape)
    result = judge_whole(Evidence(actual.stored, actual.storage, expected))
    if tiled is not None and not _fits_better(outcome_of(result), outcome_of(tiled)):
        return tiled
    # Callers get JAX arrays, whichever path was taken.
    passed, figures, wrong = jax.device_put((result.passed, result.figures, result.wrong))
    return Verification(passed, figures, wrong, result.evidence)


def _joined(pieces: Iterable[tuple[Box, Expectation]], shape: tuple[int, ...]) -> Expectation:
    """Put the expectations of all pieces together into one."""
    whole = None
    for box, piece in pieces:
        if whole is None:
            whole = jax.tree.map(lambda part: np.empty(shape, part.dtype), piece)
        for target, part in zip(jax.tree.leaves(whole), jax.tree.leaves(piece), strict=True):
            target[box] = part
    assert whole is not None
    return whole


@jax.jit
@on_any_mesh
def _verify_in_jax(
    actual: TensorView, reference: Reference, rule: Rule, tiled_golden: jax.Array | None
) -> Verification:
    """Do what `_verify_on_the_host` does, with no float64 and no branch on a value."""

    def verify(expected: Expectation) -> Verification:
        return judge_whole(Evidence(actual.stored, actual.storage, expected))

    if isinstance(rule, Bound):
        return verify(traced_bounds(actual.whole(), reference, rule))
    if tiled_golden is None:
        return verify(Golden(reference.traced_golden(), rule))
    tiled = outcome_of(verify(Golden(tiled_golden, rule)))

    def better_golden() -> jax.Array:
        exact_golden = reference.traced_golden()
        exact = outcome_of(verify(Golden(exact_golden, rule)))
        return jnp.where(~tiled.passed & _fits_better(exact, tiled), exact_golden, tiled_golden)

    # The exact golden is slow, so it is computed only if some case needs it.
    golden = lax.cond(any_in_batch(~tiled.passed), better_golden, lambda: tiled_golden)
    return verify(Golden(golden, rule))
