"""Judging stacked cases of one shape, in chunks, over the local devices."""

from __future__ import annotations

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ascendjax.core.args import as_int
from ascendjax.core.arith import AnyArray, round_up
from ascendjax.core.errors import AscendError, listed
from ascendjax.core.words import Tensor, Words64, as_tensor, map_words, to_numpy
from ascendjax.verification.diagnosis import Diagnosis
from ascendjax.verification.result import Verification, diagnose
from ascendjax.verification.verdict import emptiness

MAX_ELEMENTS_KEPT = 10**6
_CHUNK_BYTES = 2**22

Judge = Callable[..., list[Verification]]
"""From one case of each stack to a verdict for each output. It must be a pytree."""


@dataclasses.dataclass(frozen=True, repr=False)
class BatchResult:
    """What `validate_batch` gives. It is true if every case passed.

    Attributes:
        cases: how many there are.
        failing: the indices of those that failed.
        elements: a row (case, *logical index) for each of their wrong elements, up to a million.
            With several outputs, a row is (case, output, flat index).
        case: judges one case again, in full. With several outputs, it gives the first that fails.
        finite_compared: how many finite values were compared, in all.
        warnings: each way in which a pass can say little, with the number of such cases.
    """

    cases: int
    failing: np.ndarray
    elements: np.ndarray
    case: Callable[[int], Verification]
    finite_compared: int
    warnings: dict[str, int]
    _diagnose: Callable[[Diagnosis, int], Diagnosis] = lambda diagnosis, index: diagnosis

    @property
    def passed(self) -> bool:
        """Whether no case failed."""
        return not self.failing.size

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"<BatchResult: {self._tally('')}>"

    def _tally(self, rule: str) -> str:
        return tally(self.cases, self.failing, self.warnings, rule)

    def summary(self) -> str:
        """Put the result in one line.

        Returns:
            How many cases pass which rule, and the first few that fail.
        """
        return self._tally(f" {self.case(0).evidence.standard}")

    def explain(self) -> str:
        """Put the result in words.

        Returns:
            The summary, the diagnosis of the first failure, and how much was compared.
        """
        compared = f"In all, {self.finite_compared} finite values were compared."
        if self.passed:
            return f"{self.summary()}\n{compared}"
        index = int(self.failing[0])
        lines = "\n".join(self._diagnose(diagnose(self.case(index)), index).lines())
        return f"{self.summary()}\nCase {index}: {lines}\n{compared}"


def tally(
    cases: int, failing: Sequence[int] | np.ndarray, warnings: dict[str, int], rule: str
) -> str:
    shown = ", ".join(map(str, failing[:10])) + (", ..." if len(failing) > 10 else "")
    line = f"{cases - len(failing)} of {cases} cases pass{rule}."
    line += "".join(f" Warning: in {count}, {text}." for text, count in warnings.items())
    return f"{line} Failing: {shown}." if shown else line


_Judged = tuple[jax.Array, list[AnyArray], dict[str, jax.Array]]


class _Launched(NamedTuple):
    start: int
    passed: jax.Array
    wrong: list[AnyArray]
    counts: dict[str, jax.Array]
    """For each case: its finite values, and whether each warning applies."""


def as_stack(values: object) -> Tensor:
    """As it is, if possible, so that a mapped file is not read."""
    return values if isinstance(values, jax.Array | np.ndarray | Words64) else to_numpy(values)


def judge_stacks(
    judge: Judge,
    stacks: Sequence[Tensor],
    chunk: int | None = None,
    track: Callable[[range], Iterable[int]] = iter,
    on_the_host: bool = False,
) -> BatchResult:
    counts = {stack.shape[0] if stack.ndim else 0 for stack in stacks}
    if len(counts) > 1 or 0 in counts:
        shapes = listed(stack.shape for stack in stacks)
        raise AscendError(
            f"validate_batch: actual and the inputs must share a first axis of cases, not {shapes}."
        )
    (cases,), devices = counts, jax.local_devices()
    case_bytes = sum(math.prod(stack.shape[1:]) * stack.dtype.itemsize for stack in stacks)
    if chunk is None:
        chunk = max(len(devices) * _CHUNK_BYTES // max(case_bytes, 1), 1)
    step = round_up(min(as_int(chunk, "validate_batch: chunk", low=1), cases), len(devices))
    sharding = NamedSharding(Mesh(np.array(devices), ("cases",)), PartitionSpec("cases"))

    def filled(part: AnyArray) -> AnyArray:
        """The last chunk repeats its last case, so that it compiles nothing new."""
        return part if len(part) == step else part[np.arange(step).clip(max=len(part) - 1)]

    def launch(start: int) -> _Launched:
        if on_the_host:
            indices = range(cases)[start : start + step]
            judged = [_judge_one(judge, *(stack[index] for stack in stacks)) for index in indices]
            return _Launched(start, *jax.tree.map(lambda *each: np.stack(each), *judged))
        parts = [as_tensor(stack[start : start + step], "validate_batch") for stack in stacks]
        on_devices = jax.device_put(map_words(filled, parts), sharding)
        return _Launched(start, *_judge_chunk(judge, on_devices, sharding))

    def one_case(index: int) -> Verification:
        # A JAX array would clamp an index that is past the end.
        results = judge(*(stack[range(cases)[index]] for stack in stacks))
        return next((result for result in results if not result.passed), results[0])

    failing, elements, room = [], [], MAX_ELEMENTS_KEPT
    totals = collections.Counter[str]()
    for start, passed, wrong, per_case in _one_ahead(map(launch, track(range(0, cases, step)))):
        failed = np.flatnonzero(~np.asarray(passed)[: cases - start])
        totals.update({k: int(np.asarray(v)[: cases - start].sum()) for k, v in per_case.items()})
        failing.append(start + failed)
        elements.append(_wrong_elements(wrong, failed if room else failed[:0], start)[:room].copy())
        room -= len(elements[-1])
    finite = totals.pop("finite_compared")
    found = np.concatenate(failing), np.concatenate(elements)
    return BatchResult(cases, *found, one_case, finite, dict(+totals))


def _wrong_elements(wrong: list[AnyArray], failed: np.ndarray, start: int) -> np.ndarray:
    """Rows of `BatchResult.elements`, for those cases of a chunk."""
    if not failed.size:
        return np.empty((0, wrong[0].ndim if len(wrong) == 1 else 3), int)
    flags = [np.asarray(each)[failed] for each in wrong]
    if len(flags) == 1:
        rows = np.argwhere(flags[0])
    else:
        flat = (np.argwhere(each.reshape(failed.size, -1)) for each in flags)
        rows = np.vstack([np.insert(each, 1, output, axis=1) for output, each in enumerate(flat)])
        rows = rows[np.argsort(rows[:, 0], kind="stable")]
    rows[:, 0] = start + failed[rows[:, 0]]
    return rows


def _one_ahead(launches: Iterable[_Launched]) -> Iterator[_Launched]:
    """Starts the next chunk before waiting for the last, so that reading overlaps computing."""
    pending: list[_Launched] = []
    for launched in launches:
        yield from pending
        pending = [launched]
    yield from pending


def _judge_one(judge: Judge, *case: Tensor) -> _Judged:
    results = judge(*case)
    passed = jnp.all(jnp.stack([result.passed for result in results]))
    first = results[0].figures
    counts = {text: passed & applies for text, applies in emptiness(first).items()}
    counts["finite_compared"] = jnp.stack([r.figures["finite_compared"] for r in results]).sum()
    return passed, [result.wrong for result in results], counts


@eqx.filter_jit
def _judge_chunk(judge: Judge, parts: list[Tensor], sharding: NamedSharding) -> _Judged:
    each, spec = jax.vmap(functools.partial(_judge_one, judge)), sharding.spec
    return jax.shard_map(each, mesh=sharding.mesh, in_specs=spec, out_specs=spec, check_vma=False)(
        *parts
    )
