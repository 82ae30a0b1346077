"""The Equinox layer `Conv3d`, and the conversions for a stack of them that stays blocked."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ascendjax.conv.engines.choice import Engine
from ascendjax.conv.forward import BLOCKED, PLAIN, ConvPlan, convolve
from ascendjax.conv.operands import require_indexable
from ascendjax.conv.problem import Conv3DProblem, PerAxis, mode_of
from ascendjax.conv.tiling.heuristic import tiling_for
from ascendjax.conv.tiling.struct import TConv3DApiTiling, as_static
from ascendjax.core.args import Shape, as_enum, as_int
from ascendjax.core.arith import ceil_div
from ascendjax.core.chips import Soc, SocLike, get_soc
from ascendjax.core.dtypes import DTypeLike, as_dtype, is_float
from ascendjax.core.errors import AscendError
from ascendjax.core.snapshots import snapshots
from ascendjax.core.words import ArrayLike, to_jax
from ascendjax.cube.mode import MODES
from ascendjax.layout.convert import FormatLike, convert_format
from ascendjax.layout.formats import DataFormat
from ascendjax.nn.numerics import Numerics

_DEFAULT_C0 = 16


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
        groups = as_int(groups, "Conv3d: groups", low=1)
        parameter_dtype = as_dtype("float32" if dtype is None else dtype, "Conv3d: dtype")
        # Equinox's own layer reads the arguments and draws the parameters, so the two agree.
        try:
            plain = eqx.nn.Conv3d(
                in_channels=in_channels,
                out_channels=out_channels,
                kernel_size=kernel_size,
                stride=stride,
                padding=padding,
                dilation=dilation,
                groups=groups,
                use_bias=use_bias,
                padding_mode=padding_mode,
                dtype=parameter_dtype,
                key=key,
            )
        except ValueError as error:
            raise AscendError(f"Conv3d: {error}") from None
        self.num_spatial_dims = plain.num_spatial_dims
        self.weight = plain.weight
        self.bias = plain.bias
        self.in_channels = plain.in_channels
        self.out_channels = plain.out_channels
        self.kernel_size = plain.kernel_size
        self.stride = plain.stride
        if isinstance(plain.padding, str):
            self.padding = plain.padding
        else:
            # Equinox keeps pairs that were given as lists, which a static field cannot hash.
            self.padding = tuple((before, after) for before, after in plain.padding)
        self.dilation = plain.dilation
        self.groups = groups
        self.use_bias = plain.use_bias
        self.padding_mode = plain.padding_mode

        self.compute_dtype = as_dtype(compute_dtype, "Conv3d: compute_dtype")
        self.tiling = None if tiling is None else as_static("Conv3d", tiling)
        self.soc = get_soc(soc)
        self.data_format = as_enum(DataFormat, data_format, "Conv3d: data_format")
        self.hf32 = hf32
        self.saturate = bool(saturate)
        self.backward = backward

    def __check_init__(self) -> None:
        reason = why_not_padding_mode(self.padding_mode)
        if reason:
            raise AscendError(f"Conv3d: {reason}")
        if self.data_format not in (PLAIN, BLOCKED):
            raise AscendError(
                f"Conv3d: data_format={self.data_format.name} must be NCDHW or NDC1HWC0."
            )
        if self.tiling is None:
            volume = smallest_volume(self)
        else:
            volume = (self.tiling.orgDi, self.tiling.orgHi, self.tiling.orgWi)
        problem = layer_problem(self, volume, self.compute_dtype, self.hf32)
        # Both are made only for their refusals, which should not wait for the first call.
        tiling_for("Conv3d", problem, self.tiling, self.soc)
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
        mode = mode_of(problem, self.soc)
        plan = ConvPlan(
            problem=problem,
            mode=mode,
            tiling=tiling,
            engine=Engine.QUICKEST if self.tiling is None else Engine.TILED,
            data_format=self.data_format,
            weight_format=PLAIN,
            soc=self.soc,
        )
        if self.bias is None:
            bias = jnp.zeros(self.out_channels, mode.accumulator_dtype)
        else:
            bias = self.bias.ravel()
        numerics = Numerics(mode, self.saturate, self.backward)
        # A model's loader may have put NumPy arrays in the place of the parameters.
        weight, bias = snapshots((self.weight, bias))
        return _convolve(plan, numerics, x[None], weight, bias)[0]

    def problem(self, shape: Sequence[int], *, batch: int = 1) -> Conv3DProblem:
        """Describe this layer for `search_tiling` and `estimate`.

        Args:
            shape: of one example.
            batch: examples per call on the chip.

        Returns:
            The convolution that the layer would run.
        """
        shape = tuple(shape)
        if self.data_format is PLAIN:
            expected = f"({self.in_channels}, D, H, W)"
            fits = len(shape) == 4 and shape[0] == self.in_channels
            volume = shape[1:]
        else:
            c0 = MODES[self.compute_dtype].c0
            c1 = ceil_div(self.in_channels, c0)
            expected = f"(D, {c1}, H, W, {c0}), from to_blocked"
            fits = len(shape) == 5 and shape[1] == c1 and shape[4] == c0
            volume = shape[:1] + shape[2:4]
        if not fits:
            raise AscendError(
                f"Conv3d: x has shape {shape}, but this layer takes one example of shape "
                f"{expected}; use jax.vmap for a batch."
            )
        return layer_problem(self, volume, self.compute_dtype, self.hf32, batch)


@functools.partial(jax.jit, static_argnames=("plan", "numerics"))
def _convolve(
    plan: ConvPlan, numerics: Numerics, x: jax.Array, weight: jax.Array, bias: jax.Array
) -> jax.Array:
    """Run a layer's checked convolution, with its saturation and its rounding of gradients."""
    return numerics.apply(functools.partial(convolve, plan), x, weight, bias)


def why_not_padding_mode(padding_mode: str) -> str:
    """Say why the chip lacks one of Equinox's padding modes. The text is empty if it has it."""
    if padding_mode == "ZEROS":
        return ""
    return (
        f"padding_mode={padding_mode!r} is not supported; the device pads with zeros only, so pad "
        "the input with jnp.pad first."
    )


def smallest_volume(layer: Conv3d | eqx.nn.Conv) -> Shape:
    """Return the (D, H, W) of a layer's dilated kernel. If that has no tiling, no input has."""
    axes = zip(layer.kernel_size, layer.dilation, strict=True)
    return tuple((kernel - 1) * dilation + 1 for kernel, dilation in axes)


def layer_problem(
    layer: Conv3d | eqx.nn.Conv, volume: Shape, dtype: np.dtype, hf32: bool, batch: int = 1
) -> Conv3DProblem:
    """Describe the convolution that a layer, ours or Equinox's, is on inputs of (D, H, W)."""
    return Conv3DProblem(
        input_shape=(batch, layer.in_channels, *volume),
        weight_shape=(layer.out_channels, layer.in_channels // layer.groups, *layer.kernel_size),
        stride=layer.stride,
        padding=layer.padding,
        dilation=layer.dilation,
        dtype=dtype,
        bias=layer.bias is not None,
        groups=layer.groups,
        hf32=hf32,
    )


def to_blocked(x: ArrayLike, *, c0: int = _DEFAULT_C0) -> jax.Array:
    """Store one example as a blocked layer takes it.

    Args:
        x: (C, D, H, W), of any type.
        c0: lanes per block: 16, or 8 for a layer that computes in float32.

    Returns:
        (D, C1, H, W, c0), with zeros in the pad lanes.
    """
    batch = _batch_of_one("to_blocked", x, axes=4)
    return jnp.asarray(convert_format(batch, PLAIN, BLOCKED, c0=c0))[0]


def from_blocked(x: ArrayLike, channels: int) -> jax.Array:
    """Undo `to_blocked`.

    Args:
        x: one example, as (D, C1, H, W, C0).
        channels: how many of its lanes are real.

    Returns:
        (channels, D, H, W).
    """
    batch = _batch_of_one("from_blocked", x, axes=5)
    _, depth, _, height, width, lanes = batch.shape
    shape = (1, as_int(channels, "from_blocked: channels", low=1), depth, height, width)
    # Any other number of lanes is a mistake, which `convert_format` names.
    is_from_a_layer = any(mode.output_c0 == lanes for mode in MODES.values())
    c0 = lanes if is_from_a_layer else _DEFAULT_C0
    return jnp.asarray(convert_format(batch, BLOCKED, PLAIN, shape=shape, c0=c0))[0]


def _batch_of_one(api: str, x: ArrayLike, axes: int) -> jax.Array:
    """Add a batch axis to one example, or refuse it if it has another number of axes."""
    if np.ndim(x) != axes:
        raise AscendError(
            f"{api}: x has shape {np.shape(x)}, but one example has {axes} axes; use jax.vmap for "
            "a batch."
        )
    return to_jax(x)[None]
