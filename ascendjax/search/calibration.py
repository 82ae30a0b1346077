"""calibrate: fit the cost model's constants to measured times."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
from scipy.optimize import least_squares

from ascendjax.conv.problem import Conv3DProblem, require_problem
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.geometry import Buffer
from ascendjax.conv.tiling.setting import resolve_setting
from ascendjax.conv.tiling.struct import TConv3DApiTiling, as_static
from ascendjax.core.chips import CalibratedSoc, PipeRates, Soc, SocLike, calibrated, get_soc
from ascendjax.core.errors import AscendError
from ascendjax.search.cost import estimate_in
from ascendjax.search.counts import count_work
from ascendjax.search.timing import Cycles, block_cycles, layer_of

FITTED = (
    *("gm_rate", "gm_shared_rate", "gm_copy_overhead"),
    *("cube_step_overhead", "l0_load_overhead", "startup"),
)
MAX_MEASUREMENTS = 10_000
_MOST_FOLDS = 20
_PULL = 0.1
"""Doubling a constant costs as much as an error of 7% on one measurement."""
_OUTLIER = 0.1
"""Errors beyond this count in proportion, not squared, so that one bad time does little harm."""


class Measured(NamedTuple):
    problem: Conv3DProblem
    tiling: TConv3DApiTiling
    microseconds: Mapping[str, float]
    """The "total", and the busy time of any pipes."""


class Fit:
    """What the cores do depends on no constant, so it is counted once."""

    def __init__(
        self, runs: Sequence[Measured], chip: Soc, pull: float | np.ndarray = _PULL
    ) -> None:
        """`pull` may have an entry for each of `FITTED`."""
        self.chip, self._pull, rows = chip, pull, []
        for problem, t, _ in runs:
            setting = resolve_setting("calibrate", problem, chip)
            cost, p = estimate_in(setting, t, problem), setting.mode
            work = count_work(t, p, problem.batch, setting.bias_bytes)[0]
            doubled = {buffer: geometry.copies(t, buffer) == 2 for buffer in Buffer}
            layer = layer_of(t, p, problem.batch)
            rows.append(
                (work, doubled, geometry.bypasses_l1(t), cost.core_blocks, layer, cost.rounds)
            )
        *self._blocks, self._rounds = jax.tree.map(
            lambda *column: np.array(column, bool if isinstance(column[0], bool) else float), *rows
        )
        self._measured = np.array(
            [[run.microseconds.get(k, np.nan) for run in runs] for k in Cycles._fields]
        )

    def errors(self, pipes: PipeRates) -> Cycles:
        """As shares, for every run. NaN stands for a time that was not measured."""
        cycles = block_cycles(*self._blocks, dataclasses.replace(self.chip, pipes=pipes))  # type: ignore[call-arg]
        modelled = np.array(cycles) * self._rounds
        modelled[-1] += pipes.startup
        return Cycles(*(modelled / self.chip.mhz / self._measured - 1))

    def pipes(self, without: np.ndarray | slice = slice(0)) -> PipeRates:
        """Pulled toward the chip's own, which therefore stay where the times say nothing."""
        counts = np.isfinite(self._measured)
        counts[:, without] = False

        def scaled(logs: np.ndarray) -> PipeRates:
            own = self.chip.pipes
            values = {
                k: getattr(own, k) * math.exp(log) for k, log in zip(FITTED, logs, strict=True)
            }
            return dataclasses.replace(own, **values)

        def residuals(logs: np.ndarray) -> np.ndarray:
            return np.append(
                np.log1p(np.array(self.errors(scaled(logs)))[counts]), self._pull * logs
            )

        start = np.zeros(len(FITTED))
        return scaled(
            least_squares(residuals, start, bounds=(-5, 5), loss="soft_l1", f_scale=_OUTLIER).x
        )

    def left_out_errors(self) -> Cycles:
        errors = np.empty_like(self._measured)
        folds = min(errors.shape[1], _MOST_FOLDS)
        for fold in (slice(first, None, folds) for first in range(folds)):
            errors[:, fold] = np.array(self.errors(self.pipes(without=fold)))[:, fold]
        return Cycles(*errors)


def calibrate(
    measurements: Iterable[tuple[Conv3DProblem, TConv3DApiTiling, float]], *, soc: SocLike = "A2"
) -> CalibratedSoc:
    """Fit the cost model to times that you measured. The fit is pulled toward the chip's constants.

    Args:
        measurements: up to 10,000 triples of a problem, its tiling and the kernel's microseconds.
        soc: the chip that they were measured on.

    Returns:
        A chip for any `soc=`, with its `.pipes` fitted. Its `.errors` are those of fits that left
        each measurement out, or with more than 20, a twentieth of them.
    """
    chip, runs = get_soc(soc), [_checked(*numbered) for numbered in enumerate(measurements)]
    if not 1 <= len(runs) <= MAX_MEASUREMENTS:
        raise AscendError(f"calibrate: give 1 to {MAX_MEASUREMENTS} measurements, not {len(runs)}.")
    fit = Fit(runs, chip)
    after, before = (
        tuple(np.ravel(each.total).tolist())
        for each in (fit.left_out_errors(), fit.errors(chip.pipes))
    )
    return calibrated(chip, fit.pipes(), errors=after, errors_before=before)


def _checked(index: int, measurement: tuple[Conv3DProblem, TConv3DApiTiling, float]) -> Measured:
    where = f"calibrate: measurement {index}"
    if not isinstance(measurement, tuple | list) or len(measurement) != 3:
        raise AscendError(f"{where} must be (problem, tiling, microseconds).")
    problem, tiling, time = measurement
    time = time.item() if isinstance(time, np.ndarray | jax.Array) and time.size == 1 else time
    if (
        isinstance(time, bool)
        or not isinstance(time, numbers.Real)
        or not 0 < float(time) < math.inf
    ):
        raise AscendError(f"{where} has microseconds={time!r}; give a positive number.")
    return Measured(
        require_problem(where, problem), as_static(where, tiling), {"total": float(time)}
    )
