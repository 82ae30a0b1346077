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
from ascendjax.core.arith import AnyArray, ceil_div, round_up
from ascendjax.core.borrowing import aligned_like, borrowed, unwrapped
from ascendjax.core.errors import AscendError, listed
from ascendjax.core.threads import map_in_threads
from ascendjax.core.words import Tensor, Words64, as_tensor, to_numpy
from ascendjax.runs.stacks.batch_result import BatchResult
from ascendjax.verification.result import Verification
from ascendjax.verification.screening import UNSURE
from ascendjax.verification.verdict import emptiness

MAX_ELEMENTS_KEPT = 10**6
_CHUNK_BYTES, _SCREENED_BYTES = 2**22, 2**24
_FEWEST_TO_SCREEN = 64
_FEWEST_CHUNKS = 16
"""To share evenly among threads."""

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
    sharding = NamedSharding(Mesh(np.array(devices), ("cases",)), PartitionSpec("cases"))

    def step_for(chunk_bytes: int, most: int) -> int:
        fitting = max(len(devices) * chunk_bytes // max(case_bytes, 1), 1)
        # With a multiple of 64, every chunk is aligned in memory as the first is.
        wanted = (fitting // 64 * 64 or fitting) if chunk is None else chunk
        return round_up(min(as_int(wanted, "validate_batch: chunk", low=1), most), len(devices))

    not_finite = np.full(cases, UNSURE)
    if screen is not None and cases >= _FEWEST_TO_SCREEN and not on_the_host:
        chunk_bytes = min(max(cases * case_bytes // _FEWEST_CHUNKS, _CHUNK_BYTES), _SCREENED_BYTES)
        not_finite = _screened(screen, stacks, step_for(chunk_bytes, cases), sharding)
    # The first is always judged in full, which shows the form of a verdict.
    not_finite[0] = UNSURE
    unsure = np.flatnonzero(not_finite == UNSURE)
    step = step_for(_CHUNK_BYTES, min(cases, 8 ** ceil_div(unsure.size.bit_length(), 3)))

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
    settled = not_finite[not_finite != UNSURE]
    finite = totals.pop("finite_compared")
    finite += settled.size * math.prod(wrong[0].shape[1:]) - int(settled.sum())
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


def _screened(
    screen: Screen, stacks: Sequence[Tensor], step: int, sharding: NamedSharding
) -> np.ndarray:
    cases, has_x64 = np.arange(stacks[0].shape[0]), jax.config.values["jax_enable_x64"]
    found = np.full(cases.size, UNSURE)

    def launch(start: int) -> None:
        indices = cases[start : start + step]
        with jax.enable_x64(has_x64):
            result = _screen_chunk(screen, _chunk(stacks, indices, step, sharding), sharding)
        if result is not None:
            found[indices] = np.asarray(result)[: indices.size]

    launch(0)
    # If most are left for the full check anyway, it is no use going on.
    if np.mean(found[:step] == UNSURE) < 0.5:
        list(map_in_threads(launch, range(step, cases.size, step), is_large=True))
    return found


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
    return _on_each_device(jax.vmap(screen), parts, sharding)


def _on_each_device(
    work: Callable[..., _Result], parts: list[Tensor], sharding: NamedSharding
) -> _Result:
    mesh, spec = sharding.mesh, sharding.spec
    shared = jax.shard_map(work, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    return shared(*unwrapped(parts))
