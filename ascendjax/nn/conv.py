"""The Conv3d layer."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ascendjax.conv.forward import PLAIN, ConvPlan, differentiable_conv
from ascendjax.conv.operands import require_indexable
from ascendjax.conv.problem import Conv3DProblem, PerAxis, mode_of
from ascendjax.conv.tiling.heuristic import tiling_for
from ascendjax.conv.tiling.struct import TConv3DApiTiling, as_static
from ascendjax.core.args import Shape, as_enum, as_int
from ascendjax.core.arith import ceil_div
from ascendjax.core.chips import Soc, SocLike, get_soc
from ascendjax.core.dtypes import DTypeLike, as_dtype, is_float
from ascendjax.core.errors import AscendError
from ascendjax.core.words import ArrayLike, to_jax
from ascendjax.cube.mode import FLOAT16, FLOAT32, MODES
from ascendjax.layout.convert import FormatLike, convert_format
from ascendjax.layout.formats import DataFormat
from ascendjax.nn.numerics import Numerics

BLOCKED = DataFormat.NDC1HWC0


@functools.partial(jax.jit, static_argnums=(0, 1))
def _convolve(
    plan: ConvPlan, numerics: Numerics, x: jax.Array, weight: jax.Array, bias: jax.Array
) -> jax.Array:
    return numerics.around(functools.partial(differentiable_conv, plan), x, weight, bias)


class Conv3d(eqx.Module):
    """`eqx.nn.Conv3d`, computed by the tiled `conv3d` on operands rounded as on the chip.

    It takes Equinox's arguments, and one key gives the same `weight` and `bias`. They are float32
    unless `dtype` says otherwise. The result is rounded to `compute_dtype` and returned in the
    input's type. Gradients see the rounded operands.

    Args:
        in_channels: of the input.
        out_channels: of the result.
        kernel_size: an int, or (D, H, W).
        stride: an int, or (D, H, W).
        padding: an int, (D, H, W), a pair for each axis, "SAME", "SAME_LOWER" or "VALID".
        dilation: an int, or (D, H, W).
        groups: into how many independent parts the channels are split.
        use_bias: whether to add one.
        padding_mode: only "ZEROS", as on the device.
        dtype: of the parameters.
        key: for their initial values.
        compute_dtype: float16, bfloat16 or float32.
        tiling: fixes the input's size. Without one, `get_tiling` picks for each size.
        soc: the chip for which it picks.
        data_format: of input and result. NCDHW is (C, D, H, W); NDC1HWC0 is (D, C1, H, W, C0).
        hf32: with a `compute_dtype` of float32, round the operands to 11 mantissa bits.
        saturate: clamp to the finite limits of `compute_dtype`, and turn NaN into 0.
        backward: "float32" never rounds a gradient, and "device" rounds them as the chip does.

    >>> layer = Conv3d(3, 8, 3, padding="SAME", key=jax.random.key(0))
    >>> layer(jnp.ones((3, 4, 5, 6))).shape
    (8, 4, 5, 6)
    """

    num_spatial_dims: int = eqx.field(static=True)
    weight: jax.Array
    bias: jax.Array | None
    in_channels: int = eqx.field(static=True)
    out_channels: int = eqx.field(static=True)
    kernel_size: Shape = eqx.field(static=True)
    stride: Shape = eqx.field(static=True)
    padding: str | tuple[tuple[int, int], ...] = eqx.field(static=True)
    dilation: Shape = eqx.field(static=True)
    groups: int = eqx.field(static=True)
    use_bias: bool = eqx.field(static=True)
    padding_mode: str = eqx.field(static=True)
    compute_dtype: np.dtype = eqx.field(static=True)
    tiling: TConv3DApiTiling | None = eqx.field(static=True)
    soc: Soc = eqx.field(static=True, repr=False)
    data_format: DataFormat = eqx.field(static=True)
    hf32: bool = eqx.field(static=True)
    saturate: bool = eqx.field(static=True)
    backward: str = eqx.field(static=True)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = (1, 1, 1),
        padding: str | PerAxis | Sequence[tuple[int, int]] = (0, 0, 0),
        dilation: PerAxis = (1, 1, 1),
        groups: int = 1,
        use_bias: bool = True,
        padding_mode: str = "ZEROS",
        dtype: DTypeLike | None = None,
        *,
        key: jax.Array,
        compute_dtype: DTypeLike = "float16",
        tiling: TConv3DApiTiling | None = None,
        soc: SocLike = "A2",
        data_format: FormatLike = "NCDHW",
        hf32: bool = False,
        saturate: bool = False,
        backward: str = "float32",
    ) -> None:
        self.saturate, self.backward = bool(saturate), backward
        groups, self.hf32 = as_int(groups, "Conv3d: groups", low=1), hf32
        shape = (in_channels, out_channels, kernel_size, stride, padding, dilation)
        master = as_dtype("float32" if dtype is None else dtype, "Conv3d: dtype")
        try:
            plain = eqx.nn.Conv3d(*shape, groups, use_bias, padding_mode, master, key=key)
        except ValueError as error:
            raise AscendError(f"Conv3d: {error}") from None
        self.weight, self.bias, self.use_bias = plain.weight, plain.bias, plain.use_bias
        self.in_channels, self.out_channels = plain.in_channels, plain.out_channels
        self.kernel_size, self.stride = plain.kernel_size, plain.stride
        self.dilation, self.padding_mode = plain.dilation, plain.padding_mode
        self.num_spatial_dims, self.groups = 3, groups
        pads = plain.padding
        self.padding = pads if isinstance(pads, str) else tuple((low, high) for low, high in pads)
        self.compute_dtype = as_dtype(compute_dtype, "Conv3d: compute_dtype")
        self.tiling = None if tiling is None else as_static("Conv3d", tiling)
        self.soc = get_soc(soc)
        self.data_format = as_enum(DataFormat, data_format, "Conv3d: data_format")

    def __check_init__(self) -> None:
        if self.padding_mode != "ZEROS":
            raise AscendError(
                f"Conv3d: padding_mode={self.padding_mode!r} is not supported; the device pads "
                "with zeros only, so pad the input with jnp.pad first."
            )
        if self.data_format not in (PLAIN, BLOCKED):
            raise AscendError(
                f"Conv3d: data_format={self.data_format.name} must be NCDHW or NDC1HWC0."
            )
        # What the smallest input cannot run, none can.
        t = self.tiling
        problem = self._problem(self._spans() if t is None else (t.orgDi, t.orgHi, t.orgWi), 1)
        tiling_for("Conv3d", problem, t, self.soc)
        Numerics(mode_of(problem, self.soc), self.saturate, self.backward)

    def __call__(self, x: ArrayLike, *, key: jax.Array | None = None) -> jax.Array:
        """Convolve one example; use `jax.vmap` for a batch.

        Args:
            x: floats in the layer's `data_format`, with no batch axis.
            key: ignored, as in Equinox.

        Returns:
            The result, in the format and type of `x`.
        """
        x = to_jax(x)
        if not is_float(x.dtype):
            raise AscendError(f"Conv3d: x is {x.dtype}; cast it to a floating-point type.")
        problem = self.problem(x.shape)
        require_indexable("Conv3d", problem)
        tiling = tiling_for("Conv3d", problem, self.tiling, self.soc)
        if self.weight.shape != problem.weight_shape:
            raise AscendError(
                f"Conv3d: weight has shape {self.weight.shape}, not {problem.weight_shape}."
            )
        bias = jnp.zeros(self.out_channels, np.float32) if self.bias is None else self.bias.ravel()
        plan = ConvPlan(
            problem,
            mode_of(problem, self.soc),
            tiling,
            self.data_format,
            PLAIN,
            self.soc,
            self.tiling is not None,
        )
        return _convolve(
            plan,
            Numerics(mode_of(problem, self.soc), self.saturate, self.backward),
            x[None],
            self.weight,
            bias,
        )[0]

    def problem(self, shape: Sequence[int], *, batch: int = 1) -> Conv3DProblem:
        """Describe this layer for `search_tiling` and `estimate`.

        Args:
            shape: of one example.
            batch: examples per call on the chip.

        Returns:
            The convolution that the layer would run.
        """
        shape, c0 = tuple(shape), MODES[self.compute_dtype].c0
        c1 = ceil_div(self.in_channels, c0)
        if self.data_format == PLAIN:
            wanted, volume = f"({self.in_channels}, D, H, W)", shape[1:]
            fits = len(shape) == 4 and shape[0] == self.in_channels
        else:
            wanted, volume = f"(D, {c1}, H, W, {c0}), from to_blocked", shape[:1] + shape[2:4]
            fits = len(shape) == 5 and (shape[1], shape[4]) == (c1, c0)
        if not fits:
            raise AscendError(
                f"Conv3d: x has shape {shape}, but this layer takes one example of shape {wanted}; "
                "use jax.vmap for a batch."
            )
        return self._problem(volume, batch)

    def _spans(self) -> Shape:
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel_size, self.dilation, strict=True))

    def _problem(self, volume: Shape, batch: int) -> Conv3DProblem:
        return Conv3DProblem(
            (batch, self.in_channels, *volume),
            (self.out_channels, self.in_channels // self.groups, *self.kernel_size),
            self.stride,
            self.padding,
            self.dilation,
            self.compute_dtype,
            self.bias is not None,
            groups=self.groups,
            hf32=self.hf32,
        )


def to_blocked(x: ArrayLike, *, c0: int = 16) -> jax.Array:
    """Store one example as a blocked layer takes it.

    Args:
        x: (C, D, H, W), of any type.
        c0: lanes per block: 16, or 8 for a layer that computes in float32.

    Returns:
        (D, C1, H, W, c0), with zeros in the pad lanes.
    """
    example = _example("to_blocked", x, 4)
    return jnp.asarray(convert_format(example, PLAIN, BLOCKED, c0=c0))[0]


def from_blocked(x: ArrayLike, channels: int) -> jax.Array:
    """Undo `to_blocked`.

    Args:
        x: one example, as (D, C1, H, W, C0).
        channels: how many of its lanes are real.

    Returns:
        (channels, D, H, W).
    """
    example = _example("from_blocked", x, 5)
    _, d, _, h, w, lanes = example.shape
    shape = (1, as_int(channels, "from_blocked: channels", low=1), d, h, w)
    c0 = FLOAT32.c0 if lanes == FLOAT32.c0 else FLOAT16.c0
    return jnp.asarray(convert_format(example, BLOCKED, PLAIN, shape=shape, c0=c0))[0]


def _example(api: str, x: ArrayLike, axes: int) -> jax.Array:
    if np.ndim(x) != axes:
        raise AscendError(
            f"{api}: x has shape {np.shape(x)}, but one example has {axes} axes; use jax.vmap for "
            "a batch."
        )
    return to_jax(x)[None]
