"""Going through the cases of a stack, a chunk at a time, on the local devices.

Most operations are judged under `vmap`, by `judge_in_chunks`. A contraction's full check needs the
host's float64, so `judge_one_by_one` first screens the stack under `vmap`, and checks the rest.

Both take `stacks`, which share a first axis of cases, and a `judge`, which turns one case of each
stack into a verdict for each output. It must be a pytree, so that its program is compiled once.
"""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

import equinox as eqx
import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ascendjax.core.args import as_int
from ascendjax.core.arith import AnyArray, round_up
from ascendjax.core.borrowing import aligned_like, borrowed, unwrapped
from ascendjax.core.boxes import map_in_threads
from ascendjax.core.errors import AscendError, listed
from ascendjax.core.words import Tensor, as_lent_tensor
from ascendjax.runs.stacks.kept_cases import Judge, KeptCases, case_bytes
from ascendjax.runs.stacks.result import BatchResult
from ascendjax.verification.api import verify
from ascendjax.verification.result import Verification, outcome_of
from ascendjax.verification.shortcuts import UNSURE

MAX_ELEMENTS_KEPT = 10**6
NOT_BIT_EXACT = (
    "the result differs from that of a function made only of bit-exact APIs, and would fail "
    'standard="exact"'
)

_CHUNK_BYTES = 2**22
_MOST_SCREENED_BYTES = 2**24
_FEWEST_TO_SCREEN = 64
"""Fewer cases do not repay the time to compile a screen."""
_FEWEST_SCREENED_CHUNKS = 16
"""So many can be shared evenly among threads."""

_Result = TypeVar("_Result")

Screen: TypeAlias = Callable[..., jax.Array | None]
"""Takes what a judge takes, and answers as `verification.shortcuts` explains."""


class _Verdicts(NamedTuple):
    """What is kept of some cases' verdicts. Every array has a first axis of cases."""

    passed: AnyArray
    wrong: list[AnyArray]
    """The wrong elements of each output."""
    finite_compared: AnyArray
    warnings: dict[str, AnyArray]


class _Chunk(NamedTuple):
    cases: range
    parts: list[Tensor]
    """Those cases of each stack. A short chunk repeats them, so that it compiles nothing new."""


def judge_in_chunks(
    judge: Judge,
    stacks: Sequence[Tensor],
    *,
    chunk: int | None = None,
    track: Callable[[range], Iterable[int]] = iter,
    prepare: Callable[[list[Tensor]], list[Tensor]] | None = None,
    should_be_exact: bool = False,
) -> BatchResult:
    """Judge every case under `vmap`.

    `prepare` turns a chunk of each stack into what the judge takes. `track` may show progress.
    With `should_be_exact`, a case that passes without having the golden's bits gets a warning.
    """
    chunks = _Chunks(stacks, chunk, _CHUNK_BYTES)

    def load(start: int) -> _Chunk:
        cases, parts = chunks.starting_at(start)
        return _Chunk(cases, parts if prepare is None else prepare(parts))

    def launch(start: int) -> tuple[_Chunk, _Verdicts]:
        loaded = load(start)
        parts = chunks.on_devices(loaded.parts)
        return loaded, _judge_chunk(judge, parts, chunks.sharding, should_be_exact)

    def read_again(index: int) -> list[Tensor]:
        # The whole chunk is prepared again, so that a golden is computed just as it was before.
        loaded = load(index - index % chunks.size)
        return [part[index - loaded.cases.start] for part in loaded.parts]

    tally = _Tally(KeptCases(judge, chunks.cases, read_again))
    for loaded, verdicts in _one_ahead(map(launch, track(chunks.starts))):
        tally.add(loaded, verdicts)
    return tally.result(chunks.cases)


def judge_one_by_one(
    judge: Judge,
    stacks: Sequence[Tensor],
    *,
    chunk: int | None = None,
    screen: Screen | None = None,
) -> BatchResult:
    """Judge each case by itself, except those that `screen` has surely passed."""
    cases = count_cases(stacks)
    even_share = cases * case_bytes(stacks) // _FEWEST_SCREENED_CHUNKS
    chunk_bytes = min(max(even_share, _CHUNK_BYTES), _MOST_SCREENED_BYTES)
    chunks = _Chunks(stacks, chunk, chunk_bytes)

    def read(index: int) -> list[Tensor]:
        return [stack[index] for stack in stacks]

    answers = np.full(cases, UNSURE)
    if screen is not None and cases >= _FEWEST_TO_SCREEN:
        answers = _screened(screen, chunks)
    # The first case is always judged in full, which shows how large a result is.
    answers[0] = UNSURE

    tally = _Tally(KeptCases(judge, cases, read))
    for index in np.flatnonzero(answers == UNSURE).tolist():
        parts = [stack[index : index + 1] for stack in stacks]
        verdicts = _summary(judge(*(part[0] for part in parts)))
        as_chunk_of_one = jax.tree.map(lambda x: np.asarray(x)[None], verdicts)
        tally.add(_Chunk(range(index, index + 1), parts), as_chunk_of_one)

    # For each case that it passed, the screen's answer counts the values that are not finite.
    not_finite = answers[answers != UNSURE]
    values_per_case = verdicts.wrong[0].size
    tally.finite_compared += not_finite.size * values_per_case - int(not_finite.sum())
    return tally.result(cases)


def _screened(screen: Screen, chunks: _Chunks) -> np.ndarray:
    """Give the screen's answer for each case."""
    answers = np.full(chunks.cases, UNSURE)
    has_x64 = jax.config.values["jax_enable_x64"]

    def screen_from(start: int) -> None:
        cases, parts = chunks.starting_at(start)
        # A new thread does not inherit a setting that the caller made in a `with` block.
        with jax.enable_x64(has_x64):
            found = _screen_chunk(screen, chunks.on_devices(parts), chunks.sharding)
        if found is not None:
            answers[cases] = np.asarray(found)[: len(cases)]

    screen_from(0)
    # If most cases are left for the full check anyway, it is no use going on.
    if np.mean(answers[: chunks.size] == UNSURE) < 0.5:
        list(map_in_threads(screen_from, chunks.starts[1:], is_large=True))
    return answers


class _Chunks:
    """Cuts stacks into chunks of one size, which the local devices can share evenly."""

    def __init__(self, stacks: Sequence[Tensor], wanted: int | None, device_bytes: int) -> None:
        """`wanted` is the user's size in cases. By default, each device gets `device_bytes`."""
        devices = jax.local_devices()
        self._stacks = stacks
        self.cases = count_cases(stacks)
        self.sharding = NamedSharding(Mesh(np.array(devices), ("cases",)), PartitionSpec("cases"))
        if wanted is None:
            wanted = max(len(devices) * device_bytes // max(case_bytes(stacks), 1), 1)
            if wanted > 64:
                # With a multiple of 64, every chunk is aligned in memory as the first one is.
                wanted -= wanted % 64
        wanted = as_int(wanted, "validate_batch: chunk", low=1)
        self.size = round_up(min(wanted, self.cases), len(devices))
        self.starts = range(0, self.cases, self.size)

    def starting_at(self, start: int) -> _Chunk:
        """Read the chunk that begins with the case `start`."""
        cases = range(start, min(start + self.size, self.cases))
        is_full = len(cases) == self.size
        chosen = slice(cases.start, cases.stop) if is_full else np.resize(cases, self.size)
        parts = []
        for stack in self._stacks:
            part = as_lent_tensor(stack[chosen], "validate_batch")
            parts.append(aligned_like(part, stack) if self._borrows else part)
        return _Chunk(cases, parts)

    def on_devices(self, parts: list[Tensor]) -> list[Tensor]:
        """Hand a chunk to JAX. A single CPU reads NumPy's memory in place."""
        return borrowed(parts) if self._borrows else jax.device_put(parts, self.sharding)

    @property
    def _borrows(self) -> bool:
        return self.sharding.mesh.size == 1 and jax.default_backend() == "cpu"


def count_cases(stacks: Sequence[Tensor]) -> int:
    """Give the length of the first axis, and refuse stacks that are empty or differ in it."""
    counts = {stack.shape[0] if stack.ndim else 0 for stack in stacks}
    if len(counts) > 1 or 0 in counts:
        shapes = listed(stack.shape for stack in stacks)
        raise AscendError(
            f"validate_batch: actual and the inputs must share a first axis of cases, not {shapes}."
        )
    return counts.pop()


class _Tally:
    """Adds up the verdicts of a stack's cases, which come in order."""

    def __init__(self, kept: KeptCases) -> None:
        self._kept = kept
        self.finite_compared = 0
        self._failing: list[int] = []
        self._elements: list[np.ndarray] = []
        self._room = MAX_ELEMENTS_KEPT
        self._warnings = collections.Counter[str]()

    def add(self, chunk: _Chunk, verdicts: _Verdicts) -> None:
        """Count some cases. Any further verdicts are those of a short chunk's repeats."""
        cases = chunk.cases

        def own(values: AnyArray) -> np.ndarray:
            return np.asarray(values)[: len(cases)]

        self.finite_compared += int(own(verdicts.finite_compared).sum())
        for text, applies in verdicts.warnings.items():
            self._warnings[text] += int(own(applies).sum())
        failed = np.flatnonzero(~own(verdicts.passed))
        self._failing += (cases.start + failed).tolist()
        self._kept.add(cases, chunk.parts, failed)

        if self._room == 0:
            return
        rows = _wrong_elements(verdicts.wrong, failed)
        # The copy lets go of the rows for which there is no room.
        rows = rows[: self._room].copy()
        rows[:, 0] += cases.start
        self._elements.append(rows)
        self._room -= len(rows)

    def result(self, cases: int) -> BatchResult:
        return BatchResult(
            cases=cases,
            failing=np.array(self._failing, int),
            elements=np.concatenate(self._elements),
            case=self._kept.verification,
            finite_compared=self.finite_compared,
            warnings={text: count for text, count in self._warnings.items() if count},
            _tensors=self._kept.tensors,
        )


def _wrong_elements(wrong: list[AnyArray], failed: np.ndarray) -> np.ndarray:
    """Give the rows of `BatchResult.elements` for some cases, numbered within their chunk."""
    has_one_output = len(wrong) == 1
    if not failed.size:
        return np.empty((0, wrong[0].ndim if has_one_output else 3), int)
    if has_one_output:
        rows = np.argwhere(np.asarray(wrong[0])[failed])
    else:
        of_outputs = []
        for output, flags in enumerate(wrong):
            case_and_place = np.argwhere(np.asarray(flags)[failed].reshape(failed.size, -1))
            of_outputs.append(np.insert(case_and_place, 1, output, axis=1))
        rows = np.vstack(of_outputs)
        rows = rows[np.argsort(rows[:, 0], kind="stable")]
    # Until now, the first column has counted only the cases that failed.
    rows[:, 0] = failed[rows[:, 0]]
    return rows


def _one_ahead(launches: Iterable[_Result]) -> Iterator[_Result]:
    """Start each chunk before waiting for the one before it, so that reading overlaps computing."""
    pending: list[_Result] = []
    for launched in launches:
        yield from pending
        pending = [launched]
    yield from pending


def _summary(outputs: list[Verification], should_be_exact: bool = False) -> _Verdicts:
    """Reduce the verdicts on one case's outputs to what a tally needs."""
    passed = functools.reduce(operator.and_, (each.passed for each in outputs))
    finite = (each.figures["finite_compared"] for each in outputs)
    warnings: dict[str, AnyArray] = {}
    for output in outputs:
        flags = outcome_of(output).warning_flags
        if should_be_exact and output.evidence.standard.is_tolerance:
            flags[NOT_BIT_EXACT] = _has_other_bits(output)
        for text, applies in flags.items():
            warnings[text] = warnings.get(text, False) | applies
    return _Verdicts(
        passed=passed,
        wrong=[each.wrong for each in outputs],
        finite_compared=functools.reduce(operator.add, finite),
        warnings={text: passed & applies for text, applies in warnings.items()},
    )


def _has_other_bits(output: Verification) -> AnyArray:
    """Tell whether a result would fail `exact`. That rule cannot take a golden of a wider type."""
    actual = output.evidence.actual
    golden = output.evidence.expected.values
    if actual.dtype != golden.dtype:
        return np.zeros((), bool)
    return ~verify(actual, golden, "exact").passed


@eqx.filter_jit
def _judge_chunk(
    judge: Judge, parts: list[Tensor], sharding: NamedSharding, should_be_exact: bool
) -> _Verdicts:
    return _for_each_case(lambda *case: _summary(judge(*case), should_be_exact), parts, sharding)


@eqx.filter_jit
def _screen_chunk(screen: Screen, parts: list[Tensor], sharding: NamedSharding) -> jax.Array | None:
    return _for_each_case(screen, parts, sharding)


def _for_each_case(
    work: Callable[..., _Result], parts: list[Tensor], sharding: NamedSharding
) -> _Result:
    """Map `work` over a chunk's cases, of which each device takes its share."""
    spec = sharding.spec
    on_each_device = jax.shard_map(
        jax.vmap(work), mesh=sharding.mesh, in_specs=spec, out_specs=spec, check_vma=False
    )
    return on_each_device(*unwrapped(parts))
