"""price and list_convolutions: trace a function, compute nothing, and price its convolutions."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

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
from ascendjax.nn.emulation import setting_for
from ascendjax.nn.listing import ConvolutionList, ListedConvolution
from ascendjax.nn.tracing.program import Program, Site, batching_of, trace_with_names, unique_names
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
    if tiling not in (known := ("default", "search", *PRESETS)):
        raise AscendError(f"price: tiling={tiling!r} is unknown; use {listed(known, 'or')}.")
    pricer = _Pricer(setting_for("price", fn, dtype, hf32, soc), tiling)
    return lambda *args, **kwargs: pricer.listing(trace_with_names(fn, args, kwargs).program)


def list_convolutions(
    model: Callable[..., object],
    *args: object,
    batch: int = 1,
    soc: SocLike | None = None,
    **kwargs: object,
) -> ConvolutionList:
    """`price(model)(*args, **kwargs)` for an Equinox model, in inference mode and for a batch.

    Args:
        model: an Equinox module.
        *args: its positional arguments, which may be `jax.ShapeDtypeStruct`s.
        batch: examples per call on the chip. The model's own `vmap` multiplies it.
        soc: the chip; by default, each layer's own.
        **kwargs: the model's keyword arguments.

    Returns:
        The `.layers` with their costs, the total `.microseconds`, and what was `.left` out.
    """
    setting = setting_for("list_convolutions", model, "float16", False, soc or "A2")
    pricer = _Pricer(
        setting, "default", as_int(batch, "list_convolutions: batch", low=1), soc is None
    )
    return pricer.listing(trace_with_names(eqx.nn.inference_mode(model), args, kwargs).program)


class _Pricer(NamedTuple):
    setting: Setting
    tiling: str
    batch: int = 1
    keeps_chips: bool = False
    """Whether a layer of this package is priced for its own chip."""

    def listing(self, program: Program) -> ConvolutionList:
        sites, layers, left = list(program.sites()), [], []
        work = sum(site.flops * site.repeats for site in sites) + program.product_flops or 1
        for site in sites:
            try:
                layers.append(self._priced(site))
            except AscendError as error:
                reason = site.reason or str(error).partition(": ")[2]
                left.append((site.name, (reason, site.flops * site.repeats / work)))
        reasons, shares = (
            {k: pair[part] for k, pair in unique_names(left).items()} for part in (0, 1)
        )
        return ConvolutionList(tuple(layers), reasons, shares, program.product_flops / work)

    def _priced(self, site: Site) -> ListedConvolution:
        chip, own, remarks, items = self.setting.soc, None, [site.remark], self.batch
        if site.plan is not None:
            problem, items = site.plan.problem, items * batching_of(site.equation, site.plan)
            chip = site.plan.soc if self.keeps_chips and site.plan.soc else chip
            own = (
                site.plan.tiling if site.plan.has_own_tiling and self.tiling == "default" else None
            )
        elif site.general is not None:
            problem = site.general.problem(self.setting.mode, site.bias is not None)
            remarks += [
                "transposed, priced as the convolution of its input with zeros between"
            ] * site.general.is_transposed
        else:
            raise AscendError(site.reason)
        problem = dataclasses.replace(
            problem, input_shape=(problem.batch * items, *problem.input_shape[1:])
        )
        if own is None and (product := _as_matrix_product(problem)):
            problem, remarks = (
                product,
                [*remarks, "priced as the matrix product that the chip runs"],
            )
        t = own or self._tiling(problem, chip)
        cost, remark = estimate(t, problem, soc=chip), "; ".join(filter(None, remarks))
        return ListedConvolution(
            site.name, problem, t, chip.name, cost, site.repeats, site.source, remark
        )

    def _tiling(self, problem: Conv3DProblem, chip: Soc) -> Tiling:
        if self.tiling == "default":
            return get_tiling(problem, soc=chip)
        return search_tiling(
            problem, soc=chip, preset=self.tiling if self.tiling in PRESETS else None
        ).best


def _as_matrix_product(problem: Conv3DProblem) -> Conv3DProblem | None:
    """If the kernel is the whole input. The items then become positions, in rows of one fractal."""
    is_whole = problem.input_shape[1:] == problem.weight_shape[1:]
    if not is_whole or any(problem.padding):
        return None
    depth, width = math.prod(problem.weight_shape[1:]), min(problem.batch, GRANULE)
    shapes = (
        (1, depth, 1, ceil_div(problem.batch, width), width),
        (problem.weight_shape[0], depth, 1, 1, 1),
    )
    return Conv3DProblem(*shapes, dtype=problem.dtype, bias=problem.bias, hf32=problem.hf32)
