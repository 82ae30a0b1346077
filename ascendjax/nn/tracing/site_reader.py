"""Reading one equation of a trace as a site: its layer, its role, and what the cube computes."""

import dataclasses
import math
import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Var

from ascendjax.conv.bilinear import BILINEAR
from ascendjax.conv.forward import CONVOLUTION
from ascendjax.core.dtypes import is_float
from ascendjax.nn.general import GeneralConv, GeneralProduct, reason_to_leave
from ascendjax.nn.sites import Role, Site
from ascendjax.nn.tracing.bias import BiasAddition, BiasFinder, array_type
from ascendjax.nn.tracing.operators import MOVES

_LIBRARIES = ("jax", "equinox", "flax", "haiku", "ascendjax", "jaxtyping", "beartype")
_LIBRARY_FILE = re.compile(
    rf"[/\\]({'|'.join(_LIBRARIES)})[/\\](?!tests|experiments)|^<(?!stdin|ipython)"
)
"""Matches the files of those libraries, and generated code, but not a prompt or a notebook."""


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class TracedSite(Site):
    """A site with its equation."""

    equation: JaxprEqn
    bias: BiasAddition | None = None
    """Any bias that is added straight afterwards."""
    has_weight: bool = False
    """Whether its second operand comes from the model's parameters alone."""
    has_own_gradient: bool = False
    """Whether it lies under a custom derivative rule."""

    @property
    def dtype(self) -> np.dtype:
        """The type of its result in the trace."""
        return array_type(self.equation.outvars[0]).dtype


class Context(NamedTuple):
    """What the loops, branches and calls around an equation mean for it."""

    repeats: int = 1
    remark: str = ""
    reason: str = ""
    is_gradient: bool = False
    has_own_gradient: bool = False


class Origin(NamedTuple):
    """Where a value comes from."""

    name: str = ""
    """The layer of a parameter that went into it."""
    is_weight: bool = False
    """Whether nothing but parameters did."""


class SiteReader:
    """Reads the sites of one body in order, so that a gradient's is matched with its layer."""

    def __init__(self, jaxpr: Jaxpr) -> None:
        self._biases = BiasFinder(jaxpr)
        self._forward_layers: dict[Var, tuple[str, bool]] = {}
        """For each operand of a forward site: its layer, and whether it is the weight."""

    def site(self, equation: JaxprEqn, origins: list[Origin], context: Context) -> TracedSite:
        """Describe a convolution or a product, ours or `lax`'s."""
        source = _source_line(equation)
        is_convolution = equation.primitive.name != "dot_general"
        first, second = origins[:2]
        weights = [each.name for each in (second, first) if each.is_weight and each.name]
        layer = (
            second.name if is_convolution and not context.is_gradient else next(iter(weights), "")
        )
        site = TracedSite(
            layer=layer or source,
            source=source,
            is_convolution=is_convolution,
            flops=_count_flops(equation),
            repeats=context.repeats,
            remark=context.remark,
            equation=equation,
            has_weight=second.is_weight,
            has_own_gradient=context.has_own_gradient,
        )
        if equation.primitive in (CONVOLUTION, BILINEAR):
            plan = equation.params["plan"] if equation.primitive is CONVOLUTION else None
            return dataclasses.replace(site, plan=plan, is_own=True)
        if context.is_gradient:
            site = self._as_a_gradient(site)
        else:
            has_weight_first = not is_convolution and first.is_weight and not second.is_weight
            for place, atom in enumerate(equation.invars):
                if isinstance(atom, Var):
                    self._forward_layers[atom] = (site.layer, place != has_weight_first)
        reason = context.reason or _reason_to_leave(site)
        if reason:
            return dataclasses.replace(site, reason=reason)
        return self._with_general(site, first.is_weight and not second.is_weight)

    def _as_a_gradient(self, site: TracedSite) -> TracedSite:
        """Find which gradient a site computes, by the operand that it shares with its layer."""
        first, second = site.equation.invars
        writer = self._biases.writers.get(second) if isinstance(second, Var) else None
        # JAX mirrors the kernel for an input's gradient, and puts x first for a weight's.
        is_for_a_weight = site.is_convolution and (writer is None or writer.primitive.name != "rev")
        shared: Any = first if is_for_a_weight else second
        while isinstance(shared, Var) and shared not in self._forward_layers:
            writer = self._biases.writers.get(shared)
            shared = writer.invars[0] if writer and writer.primitive.name in MOVES else None
        layer, is_the_weight = site.layer, site.has_weight
        if isinstance(shared, Var):
            layer, is_the_weight = self._forward_layers[shared]
        if not site.is_convolution:
            is_for_a_weight = not is_the_weight
        return dataclasses.replace(
            site,
            layer=layer,
            role=Role.WEIGHT_GRADIENT if is_for_a_weight else Role.INPUT_GRADIENT,
            gradient_operand=int(site.is_convolution and is_for_a_weight),
        )

    def _with_general(self, site: TracedSite, has_weight_first: bool) -> TracedSite:
        """Add what the cube computes for a site, and any bias."""
        params = site.equation.params
        a, b = (array_type(atom).shape for atom in site.equation.invars)
        out = array_type(site.equation.outvars[0]).shape
        numbers = params["dimension_numbers"]
        general: GeneralConv | GeneralProduct
        if not site.is_convolution:
            general = GeneralProduct(
                numbers=tuple(tuple(map(tuple, pair)) for pair in numbers),  # type: ignore[arg-type]
                a_shape=a,
                b_shape=b,
                has_weight_first=has_weight_first,
                out_sharding=params.get("out_sharding"),
            )
            # What is added to a batch of products, such as attention's mask, is no bias.
            last_of_a = len(a) - len(numbers[0][0]) - 1
            axes = [] if numbers[1][0] else [len(out) - 1, last_of_a]
        elif site.role is Role.WEIGHT_GRADIENT:
            groups = params["batch_group_count"] * params["feature_group_count"]
            channels = out[numbers.out_spec[1]]
            sizes = (math.prod(out) // channels, math.prod(b) // channels, channels // groups)
            general = GeneralProduct.of_sizes(groups, *sizes)
        else:
            general = GeneralConv.from_params(a, b, params)
            axes = [numbers.out_spec[1]]

        bias = None
        if site.role is Role.FORWARD:
            found = (self._biases.find_after(site.equation, axis) for axis in axes if axis >= 0)
            bias = next(filter(None, found), None)
        if bias is not None and isinstance(general, GeneralProduct):
            general = dataclasses.replace(general, bias_axis=bias.result_axis)
        return dataclasses.replace(site, general=general, bias=bias, has_bias=bias is not None)


def _reason_to_leave(site: TracedSite) -> str:
    """Say why the cube cannot run a site. The text is empty if it can."""
    a, b, out = map(array_type, (*site.equation.invars, *site.equation.outvars))
    if not all(is_float(tensor.dtype) for tensor in (a, b, out)):
        return f"it is of {a.dtype}, and only floats are modelled."
    if 0 in (a.size, b.size, out.size):
        return "it is empty, or reads only padding."
    if not site.is_convolution or site.role is Role.WEIGHT_GRADIENT:
        return ""
    return reason_to_leave(a.shape, b.shape, site.equation.params)


def _source_line(equation: JaxprEqn) -> str:
    """Return the file and line of the user's code that made an equation."""
    traceback = equation.source_info.traceback
    frames: Sequence[Any] = traceback.frames if traceback else ()
    for frame in frames:
        if not _LIBRARY_FILE.search(frame.file_name):
            return f"{os.path.basename(frame.file_name)}:{frame.line_num}"
    return "layer"


def _count_flops(equation: JaxprEqn) -> float:
    """Count a site's work, without the products with the zeros of an input dilation."""
    params = equation.params
    if "plan" in params:
        return params["plan"].problem.flops * math.prod(
            stack.size for stack in params["plan"].stacks
        )
    a, b, out = map(array_type, (*equation.invars, *equation.outvars))
    if equation.primitive.name == "dot_general":
        (summed_axes, _), _ = params["dimension_numbers"]
        return 2.0 * out.size * math.prod(a.shape[axis] for axis in summed_axes)
    output_channels = b.shape[params["dimension_numbers"].rhs_spec[0]]
    return 2 * out.size * b.size / max(output_channels, 1) / math.prod(params["lhs_dilation"])
