"""price and list_convolutions: trace a function, compute nothing, and price its convolutions."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable

import equinox as eqx

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.tiling.heuristic import get_tiling
from ascendjax.conv.tiling.setting import Setting
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.args import as_int
from ascendjax.core.arith import ceil_div
from ascendjax.core.chips import Soc, SocLike
from ascendjax.core.dtypes import DTypeLike
from ascendjax.core.errors import AscendError, listed
from ascendjax.cube.mode import GRANULE
from ascendjax.nn.emulation import setting_for, why_no_tiling
from ascendjax.nn.listing import ConvolutionList, ListedConvolution
from ascendjax.nn.tracing.program import Program, Site, unique_names
from ascendjax.nn.tracing.trace import trace_with_names
from ascendjax.search.api import search_tiling
from ascendjax.search.cost import estimate
from ascendjax.search.pins import PRESETS


def price(
    fn: Callable[..., object],
    *,
    dtype: DTypeLike = "float16",
    hf32: bool = False,
    tiling: str = "default",
    soc: SocLike = "A2",
) -> Callable[..., ConvolutionList]:
    """List every convolution of a JAX function, with its modelled time.

    Args:
        fn: any function that `jax.jit` could trace, such as an Equinox or Flax model.
        dtype: float16, bfloat16 or float32. An `aj.nn.Conv3d` keeps its own.
        hf32: whether float32 runs as HF32.
        tiling: "default" for `get_tiling`'s or a layer's own, "search" for the best, or a preset.
        soc: the chip.

    Returns:
        A function with the arguments of `fn`, which may be `jax.ShapeDtypeStruct`s. It computes
        nothing, and gives the `.layers`, their total `.microseconds`, and what was `.left` out.
    """
    known = ("default", "search", *PRESETS)
    if tiling not in known:
        raise AscendError(f"price: tiling={tiling!r} is unknown; use {listed(known, 'or')}.")
    pricer = _Pricer(setting=setting_for("price", fn, dtype, hf32, soc), tiling=tiling)

    def list_prices(*args: object, **kwargs: object) -> ConvolutionList:
        return pricer.price_program(trace_with_names(fn, args, kwargs).program)

    return list_prices


def list_convolutions(
    model: Callable[..., object],
    *args: object,
    batch: int = 1,
    soc: SocLike | None = None,
    **kwargs: object,
) -> ConvolutionList:
    """Do what `price` does for an Equinox model, in inference mode and for a batch.

    Args:
        model: an Equinox module.
        *args: its positional arguments, which may be `jax.ShapeDtypeStruct`s.
        batch: examples per call on the chip. The model's own `vmap` multiplies it.
        soc: the chip; by default, each layer's own.
        **kwargs: the model's keyword arguments.

    Returns:
        The `.layers` with their costs, the total `.microseconds`, and what was `.left` out.
    """
    pricer = _Pricer(
        setting=setting_for("list_convolutions", model, "float16", hf32=False, soc=soc or "A2"),
        tiling="default",
        batch=as_int(batch, "list_convolutions: batch", low=1),
        uses_layers_chips=soc is None,
    )
    trace = trace_with_names(eqx.nn.inference_mode(model), args, kwargs)
    return pricer.price_program(trace.program)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Pricer:
    """The options with which a program's convolutions are priced."""

    setting: Setting
    tiling: str
    """How tilings are picked: "default", "search" or the name of a preset."""
    batch: int = 1
    """The factor by which every convolution's batch is multiplied."""
    uses_layers_chips: bool = False
    """Whether a layer of this package is priced for its own chip, and not for the setting's."""

    def price_program(self, program: Program) -> ConvolutionList:
        """Price every convolution that can be priced, and say why not for the others."""
        sites = list(program.sites())
        all_flops = sum(site.flops * site.repeats for site in sites) + program.product_flops
        # A function with no multiplications has shares of zero.
        all_flops = all_flops or 1
        layers = []
        reasons = []
        shares = []
        for site in sites:
            outcome = site.reason or self._price_site(site)
            if isinstance(outcome, ListedConvolution):
                layers.append(outcome)
            else:
                reasons.append((site.name, outcome))
                shares.append((site.name, site.flops * site.repeats / all_flops))
        return ConvolutionList(
            layers=tuple(layers),
            left=unique_names(reasons),
            left_shares=unique_names(shares),
            product_share=program.product_flops / all_flops,
        )

    def _price_site(self, site: Site) -> ListedConvolution | str:
        """Price one convolution, or return the reason why the chip cannot run it."""
        chip = self._chip(site)
        problem = self._problem(site)
        own_tiling = self._own_tiling(site)
        remarks = [site.remark] if site.remark else []
        if site.general is not None and site.general.is_transposed:
            remarks.append("transposed, priced as the convolution of its input with zeros between")
        if own_tiling is None and _is_matrix_product(problem):
            problem = _as_matrix_product(problem)
            remarks.append("priced as the matrix product that the chip runs")
        try:
            tiling = own_tiling or self._pick_tiling(problem, chip)
            cost = estimate(tiling, problem, soc=chip)
        except AscendError as error:
            return why_no_tiling(problem, chip) or str(error)
        return ListedConvolution(
            path=site.name,
            problem=problem,
            tiling=tiling,
            soc=chip.name,
            cost=cost,
            repeats=site.repeats,
            source=site.source,
            remark="; ".join(remarks),
        )

    def _chip(self, site: Site) -> Soc:
        """Return the chip for which a convolution is priced."""
        if self.uses_layers_chips and site.plan is not None and site.plan.soc is not None:
            return site.plan.soc
        return self.setting.soc

    def _problem(self, site: Site) -> Conv3DProblem:
        """Return what the chip runs for a convolution: all the cases of a `vmap` are one batch."""
        if site.plan is not None:
            problem = site.plan.problem
            batch = problem.batch * site.plan.cases * self.batch
        else:
            assert site.general is not None
            problem = site.general.problem(self.setting.mode, has_bias=site.bias is not None)
            batch = problem.batch * self.batch
        return dataclasses.replace(problem, input_shape=(batch, *problem.input_shape[1:]))

    def _own_tiling(self, site: Site) -> Tiling | None:
        """Return the tiling that a convolution was given, unless another kind was asked for."""
        if self.tiling == "default" and site.plan is not None and site.plan.has_own_tiling:
            return site.plan.tiling
        return None

    def _pick_tiling(self, problem: Conv3DProblem, chip: Soc) -> Tiling:
        """Pick a tiling in the way that was asked for."""
        if self.tiling == "default":
            return get_tiling(problem, soc=chip)
        preset = None if self.tiling == "search" else self.tiling
        return search_tiling(problem, soc=chip, preset=preset).best


def _is_matrix_product(problem: Conv3DProblem) -> bool:
    """Say whether the kernel is the whole input, so that each item has one output position."""
    return problem.input_shape[1:] == problem.weight_shape[1:] and not any(problem.padding)


def _as_matrix_product(problem: Conv3DProblem) -> Conv3DProblem:
    """Restate such a layer with a 1x1x1 kernel. Its items become positions, in rows of 16."""
    k = math.prod(problem.weight_shape[1:])
    width = min(problem.batch, GRANULE)
    return Conv3DProblem(
        input_shape=(1, k, 1, ceil_div(problem.batch, width), width),
        weight_shape=(problem.weight_shape[0], k, 1, 1, 1),
        dtype=problem.dtype,
        bias=problem.bias,
        hf32=problem.hf32,
    )
