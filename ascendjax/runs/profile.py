"""price_profile: each cube kernel of a user's profile, beside the cost model's best."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.tiling.struct import TConv3DApiTiling
from ascendjax.core.chips import Soc, SocLike, get_soc, list_socs
from ascendjax.core.errors import AscendError
from ascendjax.core.tables import Table, times
from ascendjax.io.profiles.kernels import KernelLayer, LayerFinder
from ascendjax.io.profiles.rows import MAX_KERNELS, Calls, Signature, Totals, read_profile
from ascendjax.io.tilings.layers import Layer
from ascendjax.search.api import ProblemError, SearchResult, search_tilings

_SEARCHED_AT_ONCE = 100
_TITLES = (
    "Kernel",
    "Inputs",
    "Measured, us",
    "Pipe",
    "Model's best, us",
    "Limit",
    "Could save, us",
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProfiledKernel:
    """The calls of one kernel that have the same shapes.

    Attributes:
        name: that of the first call.
        type: the operator, as in "MatMulV3".
        line: the first call's line in the file.
        input_shapes: as the profile has them.
        calls: how many there are.
        microseconds: the mean time of one.
        measured_pipe: the busiest pipe, or "" if the profile has none.
        problem: the layer that was priced. A matrix product has a 1x1x1 kernel.
        tiling: the model's best for it.
        best_microseconds: the modelled time of one call with that tiling.
        limit: what limits that: a pipe, or "start-up".
        inferred: the stride and whatever else was guessed, as the profile does not record it.
        is_gradient: if so, `problem` is the forward layer, which has the same products.
        reason: why it has no price, if it has none. The fields from `problem` on are then empty.
    """

    name: str
    type: str
    line: int
    input_shapes: str
    calls: int
    microseconds: float
    measured_pipe: str
    problem: Conv3DProblem | None = None
    tiling: TConv3DApiTiling | None = None
    best_microseconds: float | None = None
    limit: str = ""
    inferred: str = ""
    is_gradient: bool = False
    reason: str = ""

    @property
    def saving(self) -> float:
        """The microseconds that all calls together take beyond the model's best."""
        if self.best_microseconds is None:
            return 0.0
        return self.calls * max(self.microseconds - self.best_microseconds, 0)


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class Profile:
    """What `price_profile` gives. Print it for a table.

    Attributes:
        kernels: those on the cube, with the largest `.saving` first.
        soc: the chip on which they were priced.
        microseconds: the time of all the profile's kernels, on the cube or not.
        conversion_share: the share of that which went to layout conversion.
        notes: sentences on what was assumed, and on what was left out.
    """

    kernels: tuple[ProfiledKernel, ...]
    soc: Soc
    microseconds: float
    conversion_share: float
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        return f"<Profile: {len(self.kernels)} cube kernel(s) of {self.microseconds:.1f} us>"

    def __str__(self) -> str:
        return self.explain()

    def explain(self, most: int | None = None) -> str:
        """Put the profile in words.

        Args:
            most: how many kernels to show; by default, all.

        Returns:
            A table of the kernels, the shares of the time, and what was inferred.
        """
        shown = self.kernels[:most]
        on_the_cube = sum(kernel.calls * kernel.microseconds for kernel in self.kernels)
        saving = sum(kernel.saving for kernel in self.kernels)
        whole = self.microseconds or 1
        lead = (
            f"Of {self.microseconds:.1f} us, the cube's kernels take {on_the_cube / whole:.1%} and "
            f"layout conversion {self.conversion_share:.1%}. By the model, {saving / whole:.1%} "
            "could be saved on the cube."
        )
        notes = []
        if len(shown) < len(self.kernels):
            notes.append(f"... and {len(self.kernels) - len(shown)} more kernels.")
        if any(kernel.is_gradient for kernel in shown):
            notes.append("A gradient is priced as its forward layer, which has the same products.")
        rows = [_cells(kernel) for kernel in shown]
        return Table((*_TITLES, "Remark"), rows, [*notes, *self.notes], [lead]).text()

    def records(self) -> list[dict[str, object]]:
        """Export the kernels, as for `json.dump` or `pandas.DataFrame`.

        Returns:
            Plain data for each.
        """
        records = []
        for kernel in self.kernels:
            record = vars(kernel) | {"saving": kernel.saving}
            if kernel.problem is not None and kernel.tiling is not None:
                dtype = kernel.problem.dtype.name
                record["problem"] = dataclasses.asdict(kernel.problem) | {"dtype": dtype}
                record["tiling"] = dict(vars(kernel.tiling))
            records.append(record)
        return records


def _cells(kernel: ProfiledKernel) -> tuple[str, ...]:
    is_priced = kernel.best_microseconds is not None
    inferred = f"inferred: {kernel.inferred}" if kernel.inferred else ""
    return (
        f"{kernel.type} (line {kernel.line})",
        ";".join(kernel.input_shapes.split(";")[:3]),
        f"{kernel.microseconds:.1f}{times(kernel.calls)}",
        kernel.measured_pipe,
        f"{kernel.best_microseconds:.1f}" if is_priced else "",
        kernel.limit,
        f"{kernel.saving:.1f}" if is_priced else "",
        inferred if is_priced else f"not priced: {kernel.reason}",
    )


def price_profile(
    path: str | os.PathLike[str],
    *,
    soc: SocLike | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Profile:
    """Read a profile, and set each kernel on the cube beside the model's best time for it.

    Args:
        path: PyTorch's `kernel_details.csv`, or msprof's `op_summary`, of any length.
        soc: the chip. A profile names none, so by default it is told from the clock and the cores.
        progress: called with the layers that have been searched, and their number.

    Returns:
        The `.kernels`, sorted by the time that could be saved, and the `.conversion_share`.
    """
    totals = read_profile(Path(path))
    chip, note = _guess_chip(totals) if soc is None else (get_soc(soc), "")
    finder = LayerFinder(totals.conversions)
    layers: dict[Signature, KernelLayer] = {}
    reasons: dict[Signature, str] = {}
    for signature in totals.kernels:
        try:
            layers[signature] = finder.layer(signature)
        except AscendError as reason:
            reasons[signature] = str(reason)
    distinct_problems = list(dict.fromkeys(layer.problem for layer in layers.values()))
    found = _search(distinct_problems, chip, progress)

    kernels = []
    for signature, calls in totals.kernels.items():
        kernel = _measured(signature, calls)
        layer = layers.get(signature)
        best = reasons[signature] if layer is None else found[layer.problem]
        if layer is None or isinstance(best, str):
            kernels.append(dataclasses.replace(kernel, reason=str(best)))
            continue
        priced = dataclasses.replace(
            kernel,
            **layer._asdict(),
            tiling=best.best,
            best_microseconds=float(best.cost.microseconds),
            limit=str(best.cost.limit),
        )
        kernels.append(priced)
    kernels.sort(key=lambda kernel: (-kernel.saving, -kernel.calls * kernel.microseconds))

    notes = [f"Times are modelled for {chip.name}{note}."]
    if totals.surplus_microseconds:
        lost = f"{totals.surplus_microseconds:.1f} us"
        notes.append(f"Left out: {lost} in kernels beyond the first {MAX_KERNELS} that differ.")
    if totals.untimed_rows:
        notes.append(f"Left out: {totals.untimed_rows} row(s) with no duration.")
    return Profile(
        kernels=tuple(kernels),
        soc=chip,
        microseconds=totals.microseconds,
        conversion_share=totals.conversion_microseconds / (totals.microseconds or 1),
        notes=tuple(notes),
    )


def _measured(signature: Signature, calls: Calls) -> ProfiledKernel:
    pipe, busy = calls.busy.most_common(1)[0]
    return ProfiledKernel(
        name=calls.name,
        type=signature.type,
        line=calls.line,
        input_shapes=signature.input_shapes,
        calls=calls.count,
        microseconds=calls.microseconds / calls.count,
        measured_pipe=pipe if busy else "",
    )


def _search(
    problems: list[Conv3DProblem], chip: Soc, progress: Callable[[int, int], None] | None
) -> dict[Conv3DProblem, SearchResult | str]:
    """Give each problem its best tiling, or else the reason why the search refuses it."""
    found: dict[Conv3DProblem, SearchResult | str] = {}
    for start in range(0, len(problems), _SEARCHED_AT_ONCE):
        part = problems[start : start + _SEARCHED_AT_ONCE]
        while part:
            try:
                found.update(zip(part, search_tilings(part, soc=chip), strict=True))
                break
            except ProblemError as error:
                found[part.pop(error.index)] = str(error.reason).removeprefix("search_tilings: ")
        if progress is not None:
            progress(len(found), len(problems))
    return found


def _guess_chip(totals: Totals) -> tuple[Soc, str]:
    """Return the chip with the profile's clock and cores, and a clause that says how sure it is."""
    if totals.is_first_generation:
        return get_soc("A2"), ", although the profile is a first-generation 910's, not modelled"
    if not totals.clocks:
        return get_soc("A2"), ", which is assumed, as the profile has no cycles; give the chip"
    ((mhz, _),) = totals.clocks.most_common(1)
    used = max(int(signature.cores or 0) for signature in totals.kernels)
    cores = totals.core_counts.most_common(1)[0][0] if totals.core_counts else used
    chips = [chip for chip in list_socs() if chip.product.conv3d]
    chip = min(chips, key=lambda chip: (abs(chip.cube_cores - cores), abs(chip.mhz - mhz)))
    if chip.mhz == mhz or not mhz:
        return chip, f", inferred from {cores} cores at {mhz} MHz"
    reclocked = dataclasses.replace(chip, mhz=mhz)
    return reclocked, f" at the profile's {mhz} MHz, which no known chip has"


def forward_kernels(profile: Profile, path: Path) -> list[ProfiledKernel]:
    """Return the kernels whose own layer was priced, in the file's order. There must be one."""
    kernels = [kernel for kernel in profile.kernels if kernel.problem and not kernel.is_gradient]
    if not kernels:
        raise AscendError(f"{path} has no convolution or matrix product that can be priced.")
    return sorted(kernels, key=lambda kernel: kernel.line)


def layers_of(profile: Profile, path: Path) -> list[Layer]:
    """Return a profile's layers, for `search_network`. A name says if its stride is inferred."""
    layers = []
    for kernel in forward_kernels(profile, path):
        assert kernel.problem is not None
        remark = " (inferred)" if kernel.inferred else ""
        layers.append(
            Layer(f"{kernel.type} line {kernel.line}{remark}", kernel.problem, kernel.calls)
        )
    return layers
