"""price and list_convolutions: find where a model uses the cube, and price each place."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence

import equinox as eqx

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.tiling.heuristic import get_tiling
from ascendjax.conv.tiling.setting import Setting, resolve_setting
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.args import as_int
from ascendjax.core.chips import Soc, SocLike
from ascendjax.core.dtypes import DTypeLike
from ascendjax.core.errors import AscendError, listed
from ascendjax.nn.front_ends import front_end_for
from ascendjax.nn.general import GeneralConv, GeneralProduct
from ascendjax.nn.kernels import checked_emulation, why_no_tiling
from ascendjax.nn.listing import ConvolutionList, ListedConvolution
from ascendjax.nn.sites import Scope, Site, unique_names, warn_of_coverage
from ascendjax.search.api import search_tiling
from ascendjax.search.conversion import layer_conversions
from ascendjax.search.cost import estimate
from ascendjax.search.pins import PRESETS


def price(
    fn: Callable[..., object],
    *,
    dtype: DTypeLike = "float16",
    hf32: bool = False,
    tiling: str = "default",
    soc: SocLike = "A2",
    scope: str = "convolutions",
) -> Callable[..., ConvolutionList]:
    """List a model's convolutions, or all that it runs on the cube, with their modelled times.

    Args:
        fn: as for `emulate`.
        dtype: float16, bfloat16 or float32. An `aj.nn.Conv3d` keeps its own.
        hf32: whether float32 runs as HF32.
        tiling: "default" for `get_tiling`'s or a layer's own, "search" for the best, or a preset.
        soc: the chip.
        scope: "convolutions", or "cube" for the matrix products too. "model" prices the same.

    Returns:
        A function with the arguments of `fn`, which may be `jax.ShapeDtypeStruct`s or PyTorch's
        meta tensors. It gives the `.layers`, their total `.microseconds`, and what was `.left` out.
    """
    known = ("default", "search", *PRESETS)
    if tiling not in known:
        raise AscendError(f"price: tiling={tiling!r} is unknown; use {listed(known, 'or')}.")
    checked = checked_emulation("price", fn, dtype, hf32, soc, scope)
    setting = resolve_setting("price", None, soc, dtype=dtype, hf32=hf32)
    pricer = _Pricer(setting=setting, tiling=tiling, scope=checked.scope)

    def list_prices(*args: object, **kwargs: object) -> ConvolutionList:
        prices = pricer.price_sites(front_end_for(fn, args, kwargs).sites(fn, args, kwargs))
        warn_of_coverage("price", prices.covered_share, checked.scope, stacklevel=2)
        return prices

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
    checked = checked_emulation("list_convolutions", model, "float16", False, soc or "A2", "cube")
    pricer = _Pricer(
        setting=resolve_setting("list_convolutions", None, checked.soc, dtype="float16"),
        tiling="default",
        batch=as_int(batch, "list_convolutions: batch", low=1),
        uses_layers_chips=soc is None,
    )
    model = eqx.nn.inference_mode(model)
    return pricer.price_sites(front_end_for(model, args, kwargs).sites(model, args, kwargs))


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Pricer:
    """The options with which a model's sites are priced."""

    setting: Setting
    tiling: str
    """How tilings are picked: "default", "search" or the name of a preset."""
    scope: Scope = Scope.CONVOLUTIONS
    batch: int = 1
    """The factor by which every convolution's batch is multiplied."""
    uses_layers_chips: bool = False
    """Whether a layer of this package is priced for its own chip, and not for the setting's."""

    def price_sites(self, sites: Sequence[Site]) -> ConvolutionList:
        """Price every site of the scope that can be priced, and say why not for the others."""
        # A function with no multiplications has shares of zero.
        all_flops = sum(site.work for site in sites) or 1
        outside = 0.0
        layers = []
        reasons = []
        shares = []
        for site in sites:
            if not site.is_in(self.scope):
                outside += site.work
                continue
            outcome = site.reason or self._price_site(site)
            if isinstance(outcome, ListedConvolution):
                layers.append(outcome)
            else:
                reasons.append((site.name, outcome))
                shares.append((site.name, site.work / all_flops))
        return ConvolutionList(
            layers=tuple(layers),
            left=unique_names(reasons),
            left_shares=unique_names(shares),
            product_share=outside / all_flops,
            scope=self.scope.value,
        )

    def _price_site(self, site: Site) -> ListedConvolution | str:
        """Price one site, or return the reason why it has no price."""
        if site.plan is None and site.general is None:
            return "it is a gradient operator of this package, whose tiling is not modelled."
        chip = self._chip(site)
        problem = self._problem(site)
        own_tiling = self._own_tiling(site)
        remarks = [site.remark] if site.remark else []
        useful_share = 1.0
        if isinstance(site.general, GeneralConv) and site.general.is_transposed:
            remarks.append("transposed, priced as the convolution of its input with zeros between")
            useful_share = min(site.flops * self.batch / problem.flops, 1)
        is_product = isinstance(site.general, GeneralProduct)
        if own_tiling is None and not is_product and _is_matrix_product(problem):
            k = math.prod(problem.weight_shape[1:])
            product = GeneralProduct.of_sizes(1, problem.batch, k, problem.weight_shape[0])
            problem = product.problem(problem.precision, problem.bias)
            is_product = True
        if is_product and site.is_convolution:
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
            useful_share=useful_share,
            conversion_microseconds=0.0 if is_product else layer_conversions(problem, chip),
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
            problem = site.general.problem(self.setting.mode, site.has_bias)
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
