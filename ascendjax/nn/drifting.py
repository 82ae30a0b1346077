"""drift: where a model's emulated results depart from its float32 ones, layer by layer."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ascendjax.core.chips import SocLike
from ascendjax.core.dtypes import DTypeLike
from ascendjax.nn.comparison import Comparison
from ascendjax.nn.drift_report import Drift
from ascendjax.nn.front_ends import front_end_for
from ascendjax.nn.kernels import checked_emulation
from ascendjax.nn.sites import warn_of_coverage


def drift(
    fn: Callable[..., object],
    *,
    dtype: DTypeLike = "float16",
    hf32: bool = False,
    soc: SocLike = "A2",
    scope: str = "convolutions",
    keep: Sequence[str] = (),
) -> Callable[..., Drift]:
    """Run a model in float32 and as `emulate` does, and compare the two at every layer.

    If the function computes gradients, they are rounded as on the chip, and the report says which
    loss scales would work.

    Args:
        fn, dtype, hf32, soc, scope, keep: as for `emulate`.

    Returns:
        A function with the arguments of `fn`, to be called outside `jit`. It gives the `.layers`
        with their errors, peaks and blame, and the index of the `.first_overflow`.
    """
    emulation = checked_emulation("drift", fn, dtype, hf32, soc, scope, keep, backward="device")

    def measure(*args: object, **kwargs: object) -> Drift:
        comparison = Comparison(emulation)
        sites = front_end_for(fn, args, kwargs).compare(comparison, fn, args, kwargs)
        report = comparison.report(sites)
        emulation.warn_of_missing_tilings(sites)
        warn_of_coverage("drift", report.covered_share, emulation.scope, stacklevel=2)
        return report

    return measure
