"""Sums that started from the wrong value."""

import functools
import math
from typing import NamedTuple

import numpy as np

from ascendjax.conv.contractions import is_forward
from ascendjax.cube.mode import GRANULE
from ascendjax.verification.diagnosis.functions import common_ratio
from ascendjax.verification.diagnosis.hypotheses.fitting import (
    MARGIN_BITS,
    Fault,
    best_fault,
    cause_at,
)
from ascendjax.verification.diagnosis.hypotheses.probe import Probe
from ascendjax.verification.diagnosis.result_axes import axes_of

_MOST_SOURCES = 2**18
"""A stale value is looked for among about this many other outputs."""
_TRIAL_ROWS = 3
"""A source is dropped unless it fits one of this many further outputs, and half of the rest."""


def output_not_zeroed(probe: Probe) -> Fault | None:
    """Test whether atomic adds met an output that held one value, or an earlier run's result.

    The forward convolution stores each output once, so it cannot have this fault.
    """
    if is_forward(probe.contraction) or probe.mode.scale_path is not None:
        return None
    start = "The output was not zeroed before the sums were added to it: it held"
    cause = cause_at(probe, "stale_accumulator", f"{start} the result of an earlier run.")
    faults = [Fault(cause, lambda probe: probe.expected)]

    fill = common_ratio(probe.residual, np.ones(len(probe)), probe.tolerance)
    # On data of one sign, a small loss or a factor is about the same everywhere too.
    varies = np.ptp(probe.expected) > 16 * np.median(probe.tolerance)
    is_sharp = fill and abs(fill) > 16 * np.median(probe.tolerance)
    is_a_bias = probe.column_biases.any() and len(np.unique(probe.columns)) < 2
    if fill and varies and is_sharp and not is_a_bias:
        cause = cause_at(probe, "stale_accumulator", f"{start} {fill:g}.", {"fill": fill})
        faults.append(Fault(cause, lambda probe: np.full(len(probe), fill), may_be_local=True))
    # The value was fitted, which uses up one output's evidence.
    return best_fault(probe, faults, tried=2**12)


def stale_accumulator(probe: Probe) -> Fault | None:
    """Test whether the sums started from what L0C still held.

    That is what the device wrote for another tile, so it is looked for in the result.
    """
    search = _SourceSearch(probe)
    bias_uses = _BIAS_USES if probe.column_biases.any() else _BIAS_USES[:1]
    matches = [search.best_match(bias_use) for bias_use in bias_uses]
    convincing = [match for match in matches if match is not None]
    if not convincing:
        return None

    best = max(convincing, key=lambda match: match.score)
    output = probe.points[0].tolist()
    source = search.points(search.places[0] + best.shift).tolist()
    text = (
        f"L0C was not cleared: {probe.scene.tile_name(output)} started from the sums of "
        f"{probe.scene.tile_name(source)}."
    )
    cause = cause_at(probe, "stale_accumulator", text, {"output": output, "source": source}, k=0)
    return Fault(cause, lambda probe: _SourceSearch(probe).change(best), may_be_local=True)


class _BiasUse(NamedTuple):
    """One way in which a kernel's biases may have met a stale value."""

    is_added_on_the_way_out: bool
    """If so, L0C held the other tile's outputs less their bias."""
    is_replaced: bool
    """If so, the stale value took the place of this tile's own bias."""


_BIAS_USES = (
    _BiasUse(is_added_on_the_way_out=False, is_replaced=False),
    _BiasUse(is_added_on_the_way_out=False, is_replaced=True),
    _BiasUse(is_added_on_the_way_out=True, is_replaced=False),
    _BiasUse(is_added_on_the_way_out=True, is_replaced=True),
)


class _Match(NamedTuple):
    bias_use: _BiasUse
    shift: np.ndarray
    """What to add to an output's place to reach the place of its stale value."""
    score: float
    """It is just under the number of outputs that agree, and higher if they agree closely."""


class _SourceSearch:
    """Searches the result for the values from which a probe's outputs started.

    A *place* is an output's (plane, channel, position), with the planes of all items in one run.
    """

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._axes = axes_of(probe.contraction)
        items, channels, self._depth, positions = self._axes.sizes
        self._sizes = np.array([items * self._depth, channels, positions])
        item, channel, plane, position = self._axes.places(probe.points).T
        self.places = np.c_[item * self._depth + plane, channel, position]

    @functools.cached_property
    def _sources(self) -> np.ndarray:
        return _possible_sources(self.places[0], self._sizes)

    @functools.cached_property
    def _source_values(self) -> np.ndarray:
        return self._written_at(self._sources)

    def points(self, places: np.ndarray) -> np.ndarray:
        """Turn places, along the last axis, into the result's indices."""
        plane, channel, position = np.moveaxis(places, -1, 0)
        item, plane_of_item = np.divmod(plane, self._depth)
        return self._axes.points(np.stack([item, channel, plane_of_item, position], axis=-1))

    def change(self, match: _Match) -> np.ndarray:
        """Return what a match adds to each output: its residual if the source has it, or 0."""
        sources = self.places + match.shift
        misses = self._misses(slice(None), sources, self._written_at(sources), match.bias_use)
        return np.where(misses <= 1, self._probe.residual, 0)

    def best_match(self, bias_use: _BiasUse) -> _Match | None:
        """Return the shift that explains most outputs, or None if chance could do as well."""
        # The first output picks the candidates, and the others then test them.
        fits = self._misses(0, self._sources, self._source_values, bias_use) <= 1
        shifts = self._sources[fits] - self.places[0]
        scores = np.zeros(len(shifts))
        output_count = len(self.places)
        for row in range(1, output_count):
            sources = self.places[row] + shifts
            misses = self._misses(row, sources, self._written_at(sources), bias_use)
            scores += np.where(misses <= 1, 1 - misses / output_count, 0)
            # A shorter tile leaves some of L0C as it was, so not every output need agree.
            if row >= _TRIAL_ROWS:
                is_kept = np.ceil(scores) >= 1 + (row - _TRIAL_ROWS) / 2
                shifts = shifts[is_kept]
                scores = scores[is_kept]
        if not shifts.size:
            return None

        agreeing = math.ceil(scores.max())
        others = output_count - 1
        chance_of_one = (fits.sum() + 1) / (len(fits) + 1)
        chance_of_all = fits.sum() * math.comb(others, agreeing) * chance_of_one**agreeing
        # The margin has two more bits, since four uses of the bias are tried.
        if 2 * agreeing < others or chance_of_all >= 2.0 ** -(MARGIN_BITS + 2):
            return None
        return _Match(bias_use, shifts[scores.argmax()], scores.max())

    def _written_at(self, places: np.ndarray) -> np.ndarray:
        """Return what the device wrote at some places, or NaN for those outside the result."""
        is_inside = ((places >= 0) & (places < self._sizes)).all(axis=-1)
        values = self._probe.scene.result.take(self.points(places.clip(0, self._sizes - 1)))
        return np.where(is_inside, values.astype(float), np.nan)

    def _misses(
        self, row: int | slice, sources: np.ndarray, written: np.ndarray, bias_use: _BiasUse
    ) -> np.ndarray:
        """Measure how far each source is from explaining an output, in units of what rounds."""
        probe = self._probe
        columns = sources[:, 1]
        scales = probe.column_scales.take(columns, mode="clip")
        biases = probe.column_biases.take(columns, mode="clip")
        added = written / scales
        if probe.has_late_bias:
            added = added - biases / scales
        elif bias_use.is_added_on_the_way_out:
            added = added - biases
        if bias_use.is_replaced:
            added = added - probe.bias[row]
        tolerance = probe.tolerance[row] + probe.half_step(written) / np.abs(scales)
        return np.abs(added - probe.residual[row]) / tolerance


def _possible_sources(place: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """List the places nearby whose outputs may have used the same part of L0C as `place`."""
    plane, channel, position = place
    plane_count, channel_count, position_count = sizes
    # Tiles start at whole granules of channels, so a channel keeps its lane.
    channels = np.arange(channel % GRANULE, channel_count, GRANULE)
    room = max(_MOST_SOURCES // len(channels), 4)
    positions = _window(position, position_count, room // min(plane_count, 3))
    planes = _window(plane, plane_count, room // len(positions))
    grid = np.meshgrid(planes, channels, positions, indexing="ij")
    sources = np.stack(grid, axis=-1).reshape(-1, 3)
    return sources[(sources != place).any(axis=1)]


def _window(index: int, size: int, most: int) -> np.ndarray:
    """Return up to `most` indices around `index`. Most lie before it, as those tiles ran first."""
    start = max(min(index - 3 * most // 4, size - most), 0)
    return np.arange(start, min(start + most, size))
