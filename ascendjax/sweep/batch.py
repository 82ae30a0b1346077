"""validate_batch: stacked cases of one shape, in chunks, over the local devices."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ascendjax import reg
from ascendjax.conv.api import conv3d
from ascendjax.core.args import as_int
from ascendjax.core.arith import round_up
from ascendjax.core.errors import AscendError, listed
from ascendjax.core.words import Words64, as_tensor, map_words
from ascendjax.layout.transdata import trans_data
from ascendjax.vector.comparison import compare
from ascendjax.verify.api import verify
from ascendjax.verify.conv import verify_conv3d
from ascendjax.verify.result import Verification

MAX_ELEMENTS_KEPT = 10**6
_CHUNK_BYTES = 2**22
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "trans_data": trans_data,
    "compare": compare,
    "pack": reg.pack,
    "conv3d": conv3d,
}


@dataclasses.dataclass(frozen=True)
class BatchResult:
    cases: int
    failing: np.ndarray
    """The indices of the cases that failed."""
    elements: np.ndarray
    """A row (case, *logical index) for each of their wrong elements, up to a million."""
    case: Callable[[int], Verification] = dataclasses.field(repr=False)
    """Judges one case again, in full."""
    _sources: Sequence[Any] | None = dataclasses.field(default=None, repr=False)
    """Compare's two stacks, with which a diagnosis can test for EQ."""

    @property
    def passed(self) -> bool:
        return not self.failing.size

    def __bool__(self) -> bool:
        return self.passed

    def summary(self) -> str:
        shown = ", ".join(map(str, self.failing[:10])) + (", ..." if self.failing.size > 10 else "")
        rule = self.case(0).evidence.standard
        line = f"{self.cases - self.failing.size} of {self.cases} cases pass {rule}."
        return line if self.passed else f"{line} Failing: {shown}."

    def explain(self) -> str:
        """The summary, and the diagnosis of the first failure."""
        if self.passed:
            return self.summary()
        index = int(self.failing[0])
        sources: Any = self._sources and [stack[index] for stack in self._sources]
        return f"{self.summary()}\nCase {index}: {self.case(index).explain(sources=sources)}"


def validate_batch(
    op: str | Callable[..., Any] | None,
    inputs: Any,
    actual: Any,
    *,
    standard: str | None = None,
    chunk: int | None = None,
    options: Mapping[str, Any] | None = None,
    **arguments: Any,
) -> BatchResult:
    """Judge `actual[i]` against `op(*(x[i] for x in inputs), **arguments)`, for every i.

    Arrays may be memory-mapped: only a chunk is read at a time. The four APIs default to their own
    rules: `exact`, with the H*W tail of `trans_data` set apart, and for `conv3d` the error bound.

    Args:
        op: "trans_data", "compare", "pack", "conv3d", or any function of one case. None means that
            `inputs` holds the goldens. The inputs of `conv3d` are x, weight and bias; those that
            all cases share go among the `arguments`, with the `tiling`.
        chunk: cases per step, rounded up to a multiple of the devices; by default about 4 MiB.
        options: keywords for `verify` or `verify_conv3d`, such as thresholds.
    """
    if isinstance(op, str):
        if op not in _OPERATIONS:
            raise AscendError(
                f"validate_batch: op={op!r} is unknown; use {listed(_OPERATIONS, 'or')}."
            )
        op = _OPERATIONS[op]
    if isinstance(op, functools.partial) and not op.args:
        arguments, op = op.keywords | arguments, op.func
    shared = {k: as_tensor(v, k) if isinstance(v, np.ndarray) else v for k, v in arguments.items()}
    stacks = [actual, *(inputs if isinstance(inputs, tuple | list) else [inputs])]
    judge = jax.tree_util.Partial(_judge_case, op, standard, dict(options or {}), shared)
    result = judge_stacks(judge, stacks, chunk)
    is_whole_compare = op is compare and len(stacks) == 3 and arguments.keys() <= {"mode", "soc"}
    return dataclasses.replace(result, _sources=stacks[1:]) if is_whole_compare else result


def _judge_case(
    op: Any,
    standard: str | None,
    options: dict[str, Any],
    arguments: dict[str, Any],
    actual: Any,
    *inputs: Any,
) -> Verification:
    if op is conv3d:
        arguments = dict(zip(("x", "weight", "bias"), inputs, strict=False)) | arguments
        if standard in (None, "bound"):
            return verify_conv3d(actual, **arguments, **options)
        inputs = ()
    elif op is trans_data:
        standard = standard or "exact"
        options = {
            "data_format": arguments.get("dst_format"),
            "shape": arguments.get("shape"),
        } | options
    if op is None:
        options = dict(zip(["control"], inputs[1:], strict=False)) | options
    return verify(
        actual, inputs[0] if op is None else op(*inputs, **arguments), standard, **options
    )


def judge_stacks(
    judge: jax.tree_util.Partial,
    stacks: Sequence[Any],
    chunk: int | None = None,
    track: Callable[[range], Iterable[int]] = iter,
) -> BatchResult:
    """`judge` maps one case of each stack to a `Verification`."""
    stacks = [
        s if isinstance(s, jax.Array | np.ndarray | Words64) else np.asarray(s) for s in stacks
    ]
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
    chunk = round_up(min(as_int(chunk, "validate_batch: chunk", low=1), cases), len(devices))
    sharding = NamedSharding(Mesh(np.array(devices), ("cases",)), PartitionSpec("cases"))

    def launch(start: int) -> tuple[int, jax.Array, jax.Array]:
        def filled(part: Any) -> Any:
            # The last chunk repeats its last case, so that it compiles nothing new.
            return part if len(part) == chunk else part[np.arange(chunk).clip(max=len(part) - 1)]

        parts = [as_tensor(stack[start : start + chunk], "validate_batch") for stack in stacks]
        return start, *_judge_chunk(
            judge, jax.device_put(map_words(filled, parts), sharding), sharding
        )

    failing, elements, kept = [np.empty(0, int)], [], 0
    for start, passed, wrong in _one_ahead(map(launch, track(range(0, cases, chunk)))):
        failed = np.flatnonzero(~np.asarray(passed)[: cases - start])
        failing.append(start + failed)
        where = np.empty((0, wrong.ndim), int)
        if failed.size and kept < MAX_ELEMENTS_KEPT:
            where = np.argwhere(np.asarray(wrong)[failed])[: MAX_ELEMENTS_KEPT - kept].copy()
            where[:, 0], kept = start + failed[where[:, 0]], kept + len(where)
        elements.append(where)
    return BatchResult(
        cases,
        np.concatenate(failing),
        np.concatenate(elements),
        lambda index: judge(*(stack[index] for stack in stacks)),
    )


def _one_ahead(launches: Iterable[Any]) -> Iterable[Any]:
    """Starts the next chunk before waiting for the last, so that reading overlaps computing."""
    pending: list[Any] = []
    for launched in launches:
        yield from pending
        pending = [launched]
    yield from pending


@eqx.filter_jit
def _judge_chunk(
    judge: Any, parts: list[Any], sharding: NamedSharding
) -> tuple[jax.Array, jax.Array]:
    def one(*case: Any) -> tuple[jax.Array, jax.Array]:
        result = judge(*case)
        return result.passed, result.wrong

    spec = sharding.spec
    return jax.shard_map(
        jax.vmap(one), mesh=sharding.mesh, in_specs=spec, out_specs=spec, check_vma=False
    )(*parts)
