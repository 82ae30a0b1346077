"""conv3d and conv3d_ncdhw: check in Python, then call one jitted body."""

import functools

import jax
import numpy.typing as npt

from ascendjax.conv.default_tiling import get_tiling
from ascendjax.conv.derivative import PLAIN, Convolution, differentiable_conv
from ascendjax.conv.operands import Operands, checked_operands, checked_rest, runnable, saturated
from ascendjax.conv.problem import Conv3DProblem, PerAxis
from ascendjax.conv.rules import complaints, problem_rules
from ascendjax.conv.tiling import TConv3DApiTiling
from ascendjax.core.chips import SocLike
from ascendjax.core.errors import AscendError
from ascendjax.core.words import as_tensor


def conv3d(
    x: npt.ArrayLike,
    weight: npt.ArrayLike,
    tiling: TConv3DApiTiling,
    bias: npt.ArrayLike | None = None,
    *,
    saturate: bool = False,
) -> jax.Array:
    """Convolve NDC1HWC0 input with FRACTAL_Z_3D weights into NDC1HWC0, as the tiling directs.

    Sums are float32. They start from the bias, take K in blocks of `kAL1`, in order, and are
    rounded once, to nearest even. The result is bit-exact wherever those sums are. Channel pad
    lanes are ignored, and zero in the result. The tiling must be static and obey R1 to R7, but
    need not fit a chip's buffers.

    Args:
        x: float16 or bfloat16, like `weight`.
        bias: one value per output channel; float16 for float16 data, float32 for bfloat16.
        saturate: turn infinities into the finite limits and NaN into 0, where by default they stay.
    """
    tiling = runnable("conv3d", tiling)
    return _conv3d(checked_operands("conv3d", x, weight, bias, tiling), tiling, bool(saturate))


def conv3d_ncdhw(
    x: npt.ArrayLike,
    weight: npt.ArrayLike,
    bias: npt.ArrayLike | None = None,
    *,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    tiling: TConv3DApiTiling | None = None,
    saturate: bool = False,
    soc: SocLike = "A2",
) -> jax.Array:
    """`conv3d` on (N, Cin, D, H, W) input and (Cout, Cin, KD, KH, KW) weights, giving NCDHW.

    Without a `tiling`, `get_tiling` picks one for `soc`. A given one must describe the same
    shapes, stride, padding and dilation.

    >>> import numpy as np
    >>> x, weight = np.ones((1, 3, 4, 5, 5), "float16"), np.ones((8, 3, 3, 3, 3), "float16")
    >>> conv3d_ncdhw(x, weight, padding=1)[0, 0, 1, 1].tolist()
    [54.0, 81.0, 81.0, 81.0, 54.0]
    """
    api = "conv3d_ncdhw"
    source, taps = as_tensor(x, f"{api}: x"), as_tensor(weight, f"{api}: weight")
    problem = Conv3DProblem(
        source.shape, taps.shape, stride, padding, dilation, source.dtype, bias is not None
    )
    operands = Operands(source, taps, checked_rest(api, taps, bias, problem), problem)
    return _conv3d_ncdhw(operands, tiling_for(api, problem, tiling, soc), bool(saturate))


def tiling_for(
    api: str, problem: Conv3DProblem, tiling: TConv3DApiTiling | None, soc: SocLike
) -> TConv3DApiTiling:
    """The default tiling, or the given one if it can run this problem."""
    if tiling is None:
        return get_tiling(problem, soc=soc)
    tiling = runnable(api, tiling)
    if broken := complaints(tiling, problem_rules(tiling, problem)):
        raise AscendError(
            f"{api}: the tiling is for another convolution: "
            f"{'; '.join(text for _, text in broken)}. Give its shapes, stride, padding and "
            "dilation."
        )
    return tiling


@functools.partial(jax.jit, static_argnums=2)
def _conv3d(operands: Operands, tiling: TConv3DApiTiling, saturate: bool) -> jax.Array:
    out = differentiable_conv(Convolution(operands.problem, tiling), *operands.widened())
    return saturated(out) if saturate else out


@functools.partial(jax.jit, static_argnums=2)
def _conv3d_ncdhw(operands: Operands, tiling: TConv3DApiTiling, saturate: bool) -> jax.Array:
    conv = Convolution(operands.problem, tiling, PLAIN, PLAIN)
    out = differentiable_conv(conv, operands.x, operands.weight, operands.start())
    return saturated(out) if saturate else out
