"""The layer behind a profile's row. Its shapes are the stored ones, and it has no stride."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ascendjax.conv.problem import Conv3DProblem, product_problem, storage_of
from ascendjax.core.args import Shape
from ascendjax.core.arith import divisors
from ascendjax.core.errors import AscendError
from ascendjax.io.profiles.rows import Signature, parse_shapes

_DTYPES = {"FLOAT": "float32", "FLOAT32": "float32", "FLOAT16": "float16", "INT8": "int8"}
_DTYPES |= {"BF16": "bfloat16", "BFLOAT16": "bfloat16"}
_PRODUCT = re.compile(r"(quant)?(batch)?(matmul|gemm)(v\d)?")
_CONVOLUTION = re.compile(r"(?:depthwise)?conv[23]d(backpropinput|backpropfilter)?(?:v\d|d)?")
_LONGEST_STRIDE = 64


class KernelLayer(NamedTuple):
    """What is priced for a kernel."""

    problem: Conv3DProblem
    inferred: str = ""
    """What the profile does not record, as it was guessed."""
    is_gradient: bool = False
    """If so, the problem is the forward layer, which has the same products."""


class _Tensor(NamedTuple):
    shape: Shape
    format: str
    groups: int


class LayerFinder:
    """Finds layers. The profile's layout conversions tell it what some blocked tensors hold."""

    def __init__(self, conversions: Iterable[tuple[str, str]]) -> None:
        self._plain_shapes: dict[Shape, set[Shape]] = {}
        for texts in conversions:
            shapes = [each[0] for each in map(parse_shapes, texts) if each]
            for one, other in itertools.permutations(shapes, 2):
                self._plain_shapes.setdefault(one, set()).add(other)

    def layer(self, kernel: Signature) -> KernelLayer:
        """Return a kernel's layer, or raise an error that says why it has none."""
        kind = kernel.type.lower()
        convolution = _CONVOLUTION.fullmatch(kind)
        inputs = _tensors(kernel.input_shapes, kernel.input_formats)
        outputs = _tensors(kernel.output_shapes, kernel.output_formats)
        if len(inputs) < 2 or not outputs:
            raise AscendError("the profile has no shapes for it; record them, at level 1")
        if not convolution and not _PRODUCT.fullmatch(kind):
            raise AscendError("its type is not modelled")

        dtypes = [each.strip().upper().removeprefix("DT_") for each in kernel.dtypes.split(";")]
        # A gradient has its sizes among its inputs, as integers.
        dtype = next((each for each in dtypes if each not in ("INT32", "INT64")), "")
        if dtype not in _DTYPES:
            raise AscendError(f"its type of data, {dtype or 'none'}, is not modelled")
        hf32 = _DTYPES[dtype] == "float32" and kernel.hf32.upper() in ("YES", "TRUE")
        if not convolution:
            return KernelLayer(_product(inputs, outputs[0], _DTYPES[dtype], hf32))

        large = [tensor for tensor in inputs if len(tensor.shape) > 1]
        if len(large) < 2:
            raise AscendError("its shapes are not those of a convolution")
        gradient = convolution[1]
        first, second = large[:2]
        x, weight, y = {
            None: (first, second, outputs[0]),
            "backpropinput": (outputs[0], first, second),
            "backpropfilter": (first, outputs[0], second),
        }[gradient]
        has_bias = not gradient and len(inputs) > 2 and bool(inputs[2].shape)
        problem = self._convolution(x, weight, y, _DTYPES[dtype], hf32, has_bias)
        axes = slice(-3 if "3d" in kind else -2, None)
        padding = [f"{axis.before}" for axis in problem.axes][axes]
        inferred = f"stride {','.join(map(str, problem.stride[axes]))}, padding {','.join(padding)}"
        if self._kernel_of(weight) is None:
            inferred = f"kernel {','.join(map(str, problem.weight_shape[axes]))}, {inferred}"
        return KernelLayer(problem, inferred, is_gradient=bool(gradient))

    def _plain(self, tensor: _Tensor) -> Shape | None:
        """Return the shape that a blocked tensor was converted from or to, if there is just one."""
        shapes = self._plain_shapes.get(tensor.shape, set())
        return next(iter(shapes)) if len(shapes) == 1 else None

    def _channels_first(self, tensor: _Tensor) -> Shape:
        """Return the (N, C, ...) of an input or an output. Unknown channels fill their blocks."""
        shape = tensor.shape
        filled: Shape
        if tensor.format == "NC1HWC0" and len(shape) == 5:
            filled = (shape[0], shape[1] * shape[4], *shape[2:4])
        elif tensor.format == "NDC1HWC0" and len(shape) == 6:
            filled = (shape[0], shape[2] * shape[5], shape[1], *shape[3:5])
        elif tensor.format in ("NHWC", "NDHWC"):
            return (shape[0], shape[-1], *shape[1:-1])
        else:
            return shape
        plain = self._plain(tensor)
        return plain if plain and (plain[0], plain[2:]) == (filled[0], filled[2:]) else filled

    def _kernel_of(self, weight: _Tensor) -> Shape | None:
        if weight.format in ("HWCN", "DHWCN"):
            return weight.shape[:-2]
        plain = self._plain(weight) if weight.format.startswith("FRACTAL") else weight.shape
        return None if plain is None else plain[2:]

    def _convolution(
        self, x: _Tensor, weight: _Tensor, y: _Tensor, dtype: str, hf32: bool, has_bias: bool
    ) -> Conv3DProblem:
        batch, inputs, *sizes = self._channels_first(x)
        _, outputs, *output_sizes = self._channels_first(y)
        if not 2 <= len(sizes) == len(output_sizes) <= 3:
            raise AscendError("its shapes are not those of a convolution")
        kernel = self._kernel_of(weight)
        groups = weight.groups
        if kernel is not None and not weight.format.startswith("FRACTAL"):
            groups = max(inputs * outputs * math.prod(kernel) // math.prod(weight.shape), 1)
        # Channels that only fill a block belong to no group.
        inputs -= inputs % groups
        outputs -= outputs % groups

        def problem(kernel: Shape, **steps: object) -> Conv3DProblem:
            shapes = (batch, inputs, *sizes), (outputs, inputs // groups, *kernel)
            keywords = {"dtype": dtype, "bias": has_bias, "groups": groups, "hf32": hf32, **steps}
            return Conv3DProblem(*shapes, **keywords)  # type: ignore[arg-type]

        kernels = [kernel]
        if kernel is None or len(kernel) != len(sizes):
            one_tap = math.prod(storage_of(problem((1,) * len(sizes)), "weight").shape)
            kernels = list(_kernels(math.prod(weight.shape) / one_tap, len(sizes)))
        found = []
        for candidate in filter(None, kernels):
            axes = list(map(_likeliest_steps, sizes, candidate, output_sizes))
            if None not in axes:
                oddness, strides, padding = zip(*axes, strict=True)
                is_oblong = candidate[-1] != candidate[-2]
                found.append(
                    ((is_oblong, sum(oddness), max(candidate)), candidate, strides, padding)
                )
        if not found:
            raise AscendError("no stride and padding give its output's shape")
        _, kernel, strides, padding = min(found)
        return problem(kernel, stride=strides, padding=padding)


def _tensors(shapes: str, formats: str) -> list[_Tensor]:
    tensors = []
    for shape, text in zip(parse_shapes(shapes), [*formats.split(";"), *[""] * 99], strict=False):
        name, _, groups = text.strip().upper().removeprefix("FORMAT_").partition(":")
        tensors.append(_Tensor(shape, name, max(int(groups), 1) if groups.isdecimal() else 1))
    if any(0 in tensor.shape for tensor in tensors[:2]):
        raise AscendError("it is empty")
    return tensors


def _kernels(taps: float, axes: int) -> Iterator[Shape]:
    """Give each shape of a kernel that has so many taps."""
    if taps.is_integer() and taps < 2**16:
        for kernel in itertools.product(divisors(int(taps)), repeat=axes):
            if math.prod(kernel) == taps:
                yield kernel


def _likeliest_steps(size: int, kernel: int, out: int) -> tuple[int, int, tuple[int, int]] | None:
    """Guess one axis's stride and padding. The first figure says how unusual the guess is."""
    if size == kernel * out:
        return 0, kernel, (0, 0)
    half = (kernel - 1) // 2
    # Half of the kernel is the usual padding, and none the next. The last ones are causal.
    paddings = [(half, kernel - 1 - half), (0, 0), *((p, p) for p in range(1, kernel))]
    paddings += [(0, 1), (kernel - 1, 0)]
    for (oddness, padding), stride in itertools.product(
        enumerate(paddings), range(1, _LONGEST_STRIDE + 1)
    ):
        room = size + sum(padding) - kernel
        # A stride beyond the kernel skips data, which only a kernel of one tap usually does.
        if room >= 0 and room // stride + 1 == out and (stride <= kernel or kernel == 1):
            return min(oddness, 2), stride, padding
    return None


def _matrix(tensor: _Tensor) -> Shape:
    """Return a shape in ND. NZ is (column blocks, row blocks, rows, columns)."""
    if tensor.format not in ("FRACTAL_NZ", "NZ") or len(tensor.shape) < 4:
        return tensor.shape
    *batch, column_blocks, row_blocks, rows, columns = tensor.shape
    return (*batch, row_blocks * rows, column_blocks * columns)


def _product(inputs: list[_Tensor], output: _Tensor, dtype: str, hf32: bool) -> Conv3DProblem:
    """No transpose is recorded, but the output's M and N leave only one K."""
    a, b, out = map(_matrix, (*inputs[:2], output))
    if min(len(a), len(b), len(out)) < 2:
        raise AscendError("its shapes are not those of matrices")
    *batch, m, n = out
    # Under NZ, one side may have been rounded up to whole blocks.
    k = a[-1] if abs(a[-2] - m) <= abs(a[-1] - m) else a[-2]
    if not any(abs(first - k) < 32 > abs(second - n) for first, second in (b[-2:], b[:-3:-1])):
        raise AscendError("its shapes are not those of a product")
    items = math.prod(batch)
    if math.prod(b[:-2]) == 1:
        items, m = 1, items * m
    has_bias = len(inputs) > 2 and inputs[2].shape == (n,) and dtype != "int8"
    return product_problem((items, m, k, n), dtype, has_bias, hf32)
