"""The four APIs as a table runs them: on the host, with no compilation for each new shape."""

import inspect
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from ascendjax import reg
from ascendjax.conv.flat_kernel import flat_sums, plan_flat
from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.sums import reference_sums
from ascendjax.core.args import Shape
from ascendjax.core.errors import AscendError
from ascendjax.io.tensor_file import require_size
from ascendjax.layout.formats import LAYOUTS, DataFormat
from ascendjax.layout.stored import StoredTensor
from ascendjax.layout.transdata import plan_trans_data
from ascendjax.reg.packing import plan_pack
from ascendjax.reg.register import REGISTER_BYTES
from ascendjax.sweep.case_data import Slot
from ascendjax.vector.comparison import compare, compared_lanes, plan_comparison
from ascendjax.vector.lanes import Form
from ascendjax.vector.operand import as_operand

_LARGE_SHAPES_KEPT = 8
_large_calls = itertools.count(1)


class Operation:
    """One case's API call. `shapes` are those that its output may be given, the usual one first."""

    dtype: np.dtype
    shapes: list[Shape]
    storage: StoredTensor | None = None

    def accepts(self, dtype: np.dtype) -> bool:
        return dtype == self.dtype

    def golden(self, *inputs: np.ndarray) -> np.ndarray:
        """The output as its file holds it, from inputs in logical order."""
        raise NotImplementedError


def host_sums(
    x: np.ndarray, weight: np.ndarray, bias: np.ndarray, problem: Conv3DProblem
) -> np.ndarray:
    if plan := plan_flat(problem):
        return flat_sums(x, weight, bias, plan)
    if next(_large_calls) % _LARGE_SHAPES_KEPT == 0:
        # Each large shape compiles a program that no later case is likely to use.
        jax.clear_caches()
    return np.asarray(reference_sums(x, weight, bias, problem))


class Convolution(Operation):
    def __init__(self, problem: Conv3DProblem, storage: StoredTensor, sums_are_exact: bool) -> None:
        self.problem, self.output, self.sums_are_exact = problem, storage, sums_are_exact
        self.dtype, self.shapes, self.storage = problem.dtype, storage.shapes, storage

    def golden(self, *inputs: np.ndarray) -> np.ndarray:
        x, weight, *bias = inputs
        start = bias[0].astype(np.float32) if bias else np.zeros(len(weight), np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            return self.output.store(host_sums(x, weight, start, self.problem).astype(self.dtype))


class TransData(Operation):
    def __init__(self, sources: list[np.ndarray], attributes: dict[str, Any]) -> None:
        self.move = move = _call(plan_trans_data, sources, attributes)
        target = next(name for name in DataFormat if LAYOUTS[name] == move.dst)
        self.dtype = sources[0].dtype
        self.storage = StoredTensor(target, move.batch, move.shape, self.dtype, pads_hw=True)
        self.shapes = [
            s for s in self.storage.shapes if math.prod(s) == math.prod(self.storage.shape)
        ]

    def golden(self, *inputs: np.ndarray) -> np.ndarray:
        return self.move(*inputs)


def _plan_compare(
    src0: np.ndarray,
    src1: np.ndarray,
    mode: Any,
    *,
    count: Any = None,
    mask: Any = None,
    repeat_time: Any = None,
    repeat_params: Any = None,
    soc: Any = None,
    strict: bool = False,
) -> tuple[Any, ...]:
    sources = {"src0": as_operand(src0, "compare: src0"), "src1": as_operand(src1, "compare: src1")}
    form = Form(count, mask, repeat_time, repeat_params)
    return plan_comparison("compare", sources, mode, form, None, soc, strict)


class Compare(Operation):
    def __init__(self, sources: list[np.ndarray], attributes: dict[str, Any]) -> None:
        self.plan, self.lanes, *_ = _call(_plan_compare, sources, attributes)
        self.soc = attributes.get("soc")
        self.dtype, self.shapes = np.dtype("uint8"), [(*self.plan.batch, self.lanes.count // 8)]

    def accepts(self, dtype: np.dtype) -> bool:
        return dtype.name in ("uint8", "int8")

    def golden(self, *inputs: np.ndarray, mode: Any = None) -> np.ndarray:
        a, b, enabled = compared_lanes(self.plan, self.lanes, *inputs)
        left, right = (_bucketed(side.ravel(), 4096) for side in (a, b))
        bits = np.asarray(compare(left, right, mode or self.plan.mode, soc=self.soc))[: a.size // 8]
        return (bits & np.packbits(enabled, axis=None, bitorder="little")).view(self.dtype)


class Pack(Operation):
    def __init__(self, sources: list[np.ndarray], attributes: dict[str, Any]) -> None:
        _call(plan_pack, sources, attributes)
        self.attributes, self.dtype = attributes, np.dtype(f"uint{4 * sources[0].itemsize}")
        self.shapes = [(*sources[0].shape[:-1], REGISTER_BYTES // self.dtype.itemsize)]

    def golden(self, *inputs: np.ndarray) -> np.ndarray:
        registers = inputs[0].reshape(-1, inputs[0].shape[-1])
        return np.asarray(reg.pack(_bucketed(registers, 64), **self.attributes))[: len(registers)]


VECTOR_OPERATIONS = {"trans_data": TransData, "compare": Compare, "pack": Pack}


def vector_operation(name: str, slots: Sequence[Slot], attributes: dict[str, Any]) -> Operation:
    stand_ins = [np.broadcast_to(np.zeros((), slot.dtype), slot.shape) for slot in slots]
    operation = VECTOR_OPERATIONS[name](stand_ins, attributes)
    require_size("the output", operation.shapes[0], operation.dtype)
    if 0 in operation.shapes[0]:
        raise AscendError("the call writes nothing")
    return operation


def _call(plan: Callable[..., Any], sources: list[np.ndarray], attributes: dict[str, Any]) -> Any:
    try:
        bound = inspect.signature(plan).bind(*sources, **attributes)
    except TypeError as error:
        raise AscendError(f"the inputs and attributes do not fit the function: {error}") from None
    tensors = [name for name, value in bound.arguments.items() if isinstance(value, np.ndarray)]
    if "dst" in attributes or tensors != [
        name for name in bound.arguments if name.rstrip("01") == "src"
    ]:
        raise AscendError("the function's sources must be the row's inputs, and it takes no dst")
    return plan(*sources, **attributes)


def _bucketed(array: np.ndarray, least: int) -> np.ndarray:
    """Zeros appended up to `least` times a power of four, so that few sizes are ever compiled."""
    while least < len(array):
        least *= 4
    return np.concatenate([array, np.zeros((least - len(array), *array.shape[1:]), array.dtype)])
