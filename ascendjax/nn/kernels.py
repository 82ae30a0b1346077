"""`Emulation`: the options of `emulate` and `drift`, and how a site is computed under them."""

from __future__ import annotations

import dataclasses
import difflib
import functools
import warnings
from collections.abc import Callable, Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ascendjax.conv.bilinear import as_multiplied, input_gradient
from ascendjax.conv.engines.choice import Engine
from ascendjax.conv.forward import PLAIN, ConvPlan, convolve
from ascendjax.conv.operands import require_indexable
from ascendjax.conv.problem import Conv3DProblem, transposed_problem
from ascendjax.conv.tiling.check import check_tiling
from ascendjax.conv.tiling.heuristic import get_tiling, plain_tiling
from ascendjax.core.args import as_flag
from ascendjax.core.bits import narrowed, straight_through
from ascendjax.core.chips import Soc, SocLike, get_soc
from ascendjax.core.dtypes import DTypeLike, as_dtype, type_name
from ascendjax.core.errors import AscendError, listed
from ascendjax.cube.mode import MODES, CubeMode, cube_mode
from ascendjax.nn.general import GeneralConv, GeneralProduct
from ascendjax.nn.numerics import Numerics
from ascendjax.nn.sites import Role, Scope, Site, matches


@dataclasses.dataclass(frozen=True, kw_only=True)
class Emulation:
    """The checked arguments of `emulate` or of `drift`, whose name is `api`."""

    api: str
    mode: CubeMode
    soc: Soc
    scope: Scope
    keep: tuple[str, ...]
    saturate: bool
    backward: str

    @functools.cached_property
    def numerics(self) -> Numerics:
        return Numerics(self.mode, self.saturate, self.backward)

    @property
    def rounds_gradients(self) -> bool:
        return self.backward == "device"

    def takes(self, site: Site) -> bool:
        """Tell whether a site is ours to compute, be it as on the chip or kept in float32."""
        return site.is_in(self.scope) and not site.reason and not site.is_own

    def keeps(self, layer: str) -> bool:
        """Tell whether a layer stays in float32."""
        return any(matches(pattern, layer) for pattern in self.keep)

    def require_kept_among(self, layers: Sequence[str]) -> None:
        """Refuse a pattern of `keep` that names no layer, since the cure would seem to fail."""
        for pattern in self.keep:
            if not any(matches(pattern, layer) for layer in layers):
                nearest = difflib.get_close_matches(pattern, set(layers), cutoff=0)
                hint = f"; the nearest names are {listed(nearest)}" if nearest else ""
                raise AscendError(f"{self.api}: keep has {pattern!r}, which names no layer{hint}.")

    def compute(self, site: Site, a: Array, b: Array, bias: Array | None) -> Array:
        """Compute a site of the forward pass as the chip would. The result is rounded, but wide."""
        if isinstance(site.general, GeneralProduct):
            return _emulate_product(site.general, self.numerics, a, b, bias)
        # A chip whose tilings are not modelled adds in the order of A2's.
        soc = self.soc if self.soc.product.conv3d else get_soc("A2")
        return _emulate(site.general, self.numerics, soc, a, b, bias)

    def gradient(
        self, site: Site, multiply: Callable[[Array, Array], Array], a: Array, b: Array
    ) -> Array:
        """Compute a site of the backward pass, given the function that does so in float32."""
        operands = []
        for place, operand in enumerate((jnp.float32(a), jnp.float32(b))):
            if self.rounds_gradients or place != site.gradient_operand:
                operand = as_multiplied(self.numerics.clamped(operand), self.mode)
            operands.append(operand)
        out = multiply(*operands)
        if not self.rounds_gradients:
            return out
        return _round_through(self.numerics.clamped(out), self.mode.output_dtype)

    def round_other(self, values: Array) -> Array:
        """Round the operand or the result of an operator that does not run on the cube."""
        return _round_other(self.numerics, values)

    def warn_of_missing_tilings(self, sites: Iterable[Site]) -> None:
        """Warn the user about each layer that was emulated with the smallest tiles."""
        for site in dict.fromkeys(sites):
            # A transposed layer runs as an input gradient, which takes no tiling.
            if not isinstance(site.general, GeneralConv) or site.general.is_transposed:
                continue
            if (
                site.role is not Role.FORWARD
                or self.keeps(site.layer)
                or not self.soc.product.conv3d
            ):
                continue
            reason = why_no_tiling(site.general.problem(self.mode, site.has_bias), self.soc)
            if reason:
                warnings.warn(
                    f"{self.api} runs {site.name} with the smallest tiles, because {reason} The "
                    "chip would run it in another way, and may add in another order.",
                    stacklevel=3,
                )


def checked_emulation(
    api: str,
    fn: object,
    dtype: DTypeLike,
    hf32: bool,
    soc: SocLike,
    scope: str,
    keep: Sequence[str] = (),
    saturate: bool = False,
    backward: str = "float32",
) -> Emulation:
    """Check the arguments of `emulate`, `drift` or `price`."""
    if not callable(fn):
        raise AscendError(f"{api}: fn must be a function or a model, not a {type(fn).__name__}.")
    chip = get_soc(soc)
    if not chip.product.conv3d and not chip.product.has_unmodelled_conv3d:
        raise AscendError(f"{api}: the cube of {chip.name} is not modelled; use A2, A3 or the 950.")
    dtype = as_dtype(dtype, f"{api}: dtype")
    floats = [each for each, mode in MODES.items() if not mode.adds_exactly]
    if dtype not in floats:
        raise AscendError(
            f"{api}: {type_name(dtype)} is not modelled in a whole model; use "
            f"{listed(floats, 'or')}."
        )
    if scope not in list(Scope):
        raise AscendError(f"{api}: scope={scope!r} is unknown; use {listed(Scope, 'or')}.")
    patterns = tuple(keep) if isinstance(keep, Iterable) and not isinstance(keep, str) else (keep,)
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise AscendError(f"{api}: keep={keep!r} must list names of layers, or glob patterns.")
    mode = cube_mode(api, chip, dtype, as_flag(hf32, f"{api}: hf32"))
    # This is made only for its refusals, which should not wait for the first call.
    Numerics(mode, bool(saturate), backward)
    return Emulation(
        api=api,
        mode=mode,
        soc=chip,
        scope=Scope(scope),
        keep=patterns,
        saturate=bool(saturate),
        backward=backward,
    )


@functools.lru_cache(maxsize=1024)
def why_no_tiling(problem: Conv3DProblem, soc: Soc) -> str:
    """Say which of the host's limits a layer breaks. The text is empty if `get_tiling` takes it."""
    try:
        get_tiling(problem, soc=soc)
    except AscendError as error:
        # What the smallest tiles cannot do, no tiles can.
        violations = check_tiling(plain_tiling(problem), problem, soc=soc).violations
        limits = "; ".join(message for rule, message in violations if rule == "host")
        return f"no tiling exists: {limits}." if limits else str(error)
    return ""


@functools.partial(jax.jit, static_argnames="numerics")
def _round_other(numerics: Numerics, values: Array) -> Array:
    rounded = _round_through(numerics.clamped(values), numerics.mode.output_dtype)
    return numerics.with_its_gradient(rounded)


@functools.partial(jax.jit, static_argnames=("general", "numerics"))
def _emulate_product(
    general: GeneralProduct, numerics: Numerics, a: Array, b: Array, bias: Array | None
) -> Array:
    """Compute a product. Its rounded operands stay in float32, and so then do their gradients."""
    mode = numerics.mode

    def multiply(a: Array, b: Array, bias: Array) -> Array:
        sums = lax.dot_general(
            as_multiplied(a, mode),
            as_multiplied(b, mode),
            general.numbers,
            precision="highest",
            out_sharding=general.out_sharding,
        )
        axes = (general.bias_axis % sums.ndim,) if bias.ndim else ()
        sums += lax.broadcast_in_dim(_round_through(bias, mode.bias_dtype), sums.shape, axes)
        return _round_through(sums, mode.output_dtype)

    start = jnp.float32(0 if bias is None else bias)
    return numerics.apply(multiply, jnp.float32(a), jnp.float32(b), start)


@functools.partial(jax.jit, static_argnames=("general", "numerics", "soc"))
def _emulate(
    general: GeneralConv, numerics: Numerics, soc: Soc, x: Array, weight: Array, bias: Array | None
) -> Array:
    """Compute a convolution in NCDHW, and return it in its own layout. It is rounded, but wide."""
    mode = numerics.mode
    wide = mode.accumulator_dtype
    x, weight = general.as_volumes(x.astype(wide), weight.astype(wide))
    start = jnp.zeros(len(weight), wide) if bias is None else bias.astype(wide)
    if general.is_transposed:
        operator = functools.partial(_convolve_transposed, general, mode)
    else:
        problem = general.problem(mode, has_bias=bias is not None)
        operator = functools.partial(convolve, _plan(problem, mode, soc))
        x = _pad_or_crop(x, general.cuts)
    return general.from_volume(numerics.apply(operator, x, weight, start))


def _plan(problem: Conv3DProblem, mode: CubeMode, soc: Soc) -> ConvPlan:
    """Plan a convolution with the default tiling, or with the smallest tiles if it has none."""
    require_indexable("emulate", problem)
    # The operator has ways to run such a layer that are not modelled. They round alike.
    has_no_tiling = bool(why_no_tiling(problem, soc))
    return ConvPlan(
        problem=problem,
        mode=mode,
        tiling=plain_tiling(problem) if has_no_tiling else get_tiling(problem, soc=soc),
        engine=Engine.QUICKEST,
        data_format=PLAIN,
        weight_format=PLAIN,
        soc=soc,
    )


def _convolve_transposed(
    general: GeneralConv, mode: CubeMode, x: Array, weight: Array, bias: Array
) -> Array:
    """Convolve a dilated input as an input gradient, which multiplies none of the zeros in it."""
    # The gradient's weight is mirrored, and each group's inputs and outputs change places.
    groups = general.groups
    outputs, inputs, *kernel = weight.shape
    by_group = jnp.flip(weight, (2, 3, 4)).reshape(groups, outputs // groups, inputs, *kernel)
    weight = by_group.swapaxes(1, 2).reshape(groups * inputs, -1, *kernel)
    problem = transposed_problem(
        x_shape=x.shape,
        weight_shape=weight.shape,
        stride=general.input_dilation,
        padding=0,
        output_padding=0,
        dilation=general.dilation,
        dtype=mode.operand_dtype,
        groups=groups,
        hf32=mode.is_hf32,
    )
    sums = input_gradient(x, weight, problem, mode)

    # Those are the sums for a padding of span - 1 on every side, and for a stride of 1.
    extra_padding = []
    for (before, after), axis in zip(general.padding, problem.axes, strict=True):
        extra_padding.append((before - axis.span + 1, after - axis.span + 1))
    sums = _pad_or_crop(sums, extra_padding)
    sums = lax.slice(sums, (0, 0, 0, 0, 0), sums.shape, strides=(1, 1, *general.stride))

    sums += _round_through(bias, mode.bias_dtype).reshape(1, -1, 1, 1, 1)
    return _round_through(sums, mode.output_dtype)


def _round_through(values: Array, dtype: np.dtype) -> Array:
    """Round the values to a type and widen them again, with a gradient that is never rounded."""
    return straight_through(lambda each: narrowed(each, dtype).astype(each.dtype), values)


def _pad_or_crop(volume: Array, sides: list[tuple[int, int]]) -> Array:
    """Pad D, H and W with zeros, by a (before, after) for each. A negative size crops."""
    if not np.any(sides):
        return volume
    widths = [(before, after, 0) for before, after in [(0, 0), (0, 0), *sides]]
    return lax.pad(volume, volume.dtype.type(0), widths)
