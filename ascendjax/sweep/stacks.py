"""Judging stacked cases of one shape, in chunks, over the local devices."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ascendjax.core.args import as_int
from ascendjax.core.arith import AnyArray, round_up
from ascendjax.core.borrowing import aligned_like, borrowed, unwrapped
from ascendjax.core.errors import AscendError, listed
from ascendjax.core.threads import map_in_threads
from ascendjax.core.words import Tensor, Words64, as_tensor, to_numpy
from ascendjax.sweep.batch_result import BatchResult
from ascendjax.verification.result import Verification
from ascendjax.verification.verdict import emptiness

MAX_ELEMENTS_KEPT = 10**6
_CHUNK_BYTES = 2**22
_FEWEST_TO_SCREEN, _AFTER_SCREENING = 64, 8

Judge = Callable[..., list[Verification]]
"""From one case of each stack to a verdict for each output. It must be a pytree."""
Screen = Callable[..., jax.Array | None]
"""The same for `Operation.screen`."""


_Result = TypeVar("_Result")
_Judged = tuple[jax.Array, list[AnyArray], dict[str, jax.Array]]


class _Launched(NamedTuple):
    cases: np.ndarray
    """Their indices."""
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
    screen: Screen | None = None,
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
        # Every chunk is then aligned in memory as the first is.
        chunk -= chunk % 64 if chunk > 64 else 0
    step = round_up(min(as_int(chunk, "validate_batch: chunk", low=1), cases), len(devices))
    sharding = NamedSharding(Mesh(np.array(devices), ("cases",)), PartitionSpec("cases"))
    unsure = np.arange(cases)
    if screen is not None and cases >= _FEWEST_TO_SCREEN:
        unsure = _left_by(screen, stacks, step, sharding)
        if unsure.size < step:
            step = min(step, _AFTER_SCREENING * len(devices))

    def launch(start: int) -> _Launched:
        indices = unsure[start : start + step]
        if on_the_host:
            judged = [_judge_one(judge, *(stack[index] for stack in stacks)) for index in indices]
            return _Launched(indices, *jax.tree.map(lambda *each: np.stack(each), *judged))
        parts = _chunk(stacks, indices, step, sharding)
        return _Launched(indices, *_judge_chunk(judge, parts, sharding))

    def one_case(index: int) -> Verification:
        # A JAX array would clamp an index that is past the end.
        results = judge(*(stack[range(cases)[index]] for stack in stacks))
        return next((result for result in results if not result.passed), results[0])

    failing, elements, room = [], [], MAX_ELEMENTS_KEPT
    totals = collections.Counter[str]()
    launches = map(launch, track(range(0, unsure.size, step)))
    for indices, passed, wrong, per_case in _one_ahead(launches):
        failed = np.flatnonzero(~np.asarray(passed)[: indices.size])
        totals.update({k: int(np.asarray(v)[: indices.size].sum()) for k, v in per_case.items()})
        failing.append(indices[failed])
        rows = _wrong_elements(wrong, failed if room else failed[:0], indices)
        elements.append(rows[:room].copy())
        room -= len(elements[-1])
    finite = totals.pop("finite_compared") + (cases - unsure.size) * math.prod(wrong[0].shape[1:])
    found = np.concatenate(failing), np.concatenate(elements)
    return BatchResult(cases, *found, one_case, finite, dict(+totals))


def _chunk(
    stacks: Sequence[Tensor], indices: np.ndarray, size: int, sharding: NamedSharding
) -> list[Tensor]:
    """A short one repeats its cases, so that it compiles nothing new."""
    is_one_run = indices.size == size == indices[-1] + 1 - indices[0]
    chosen = (
        slice(int(indices[0]), int(indices[-1]) + 1) if is_one_run else np.resize(indices, size)
    )
    parts = [as_tensor(stack[chosen], "validate_batch") for stack in stacks]
    if sharding.mesh.size > 1 or jax.default_backend() != "cpu":
        return jax.device_put(parts, sharding)
    return borrowed(list(map(aligned_like, parts, stacks)))


def _left_by(
    screen: Screen, stacks: Sequence[Tensor], step: int, sharding: NamedSharding
) -> np.ndarray:
    """The cases that it cannot settle, and the first, whose full verdict shows their form."""
    cases = np.arange(stacks[0].shape[0])

    def launch(start: int) -> np.ndarray | None:
        indices = cases[start : start + step]
        sure = _screen_chunk(screen, _chunk(stacks, indices, step, sharding), sharding)
        return None if sure is None else np.asarray(sure)[: indices.size]

    if (first := launch(0)) is None:
        return cases
    # A small case keeps one core busy, and a thread for each chunk the others.
    sure = np.concatenate([first, *map_in_threads(launch, cases[step::step].tolist(), True)])
    return cases[~sure | (cases == 0)]


def _wrong_elements(wrong: list[AnyArray], failed: np.ndarray, indices: np.ndarray) -> np.ndarray:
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
    rows[:, 0] = indices[failed[rows[:, 0]]]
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
    return _on_each_device(jax.vmap(functools.partial(_judge_one, judge)), parts, sharding)


@eqx.filter_jit
def _screen_chunk(screen: Screen, parts: list[Tensor], sharding: NamedSharding) -> jax.Array | None:
    def in_turn(*parts: Tensor) -> jax.Array | None:
        """One case fits a CPU's cache."""
        return jax.lax.map(lambda case: screen(*case), parts)

    on_a_cpu = sharding.mesh.devices[0].platform == "cpu"
    return _on_each_device(in_turn if on_a_cpu else jax.vmap(screen), parts, sharding)


def _on_each_device(
    work: Callable[..., _Result], parts: list[Tensor], sharding: NamedSharding
) -> _Result:
    mesh, spec = sharding.mesh, sharding.spec
    shared = jax.shard_map(work, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    return shared(*unwrapped(parts))
