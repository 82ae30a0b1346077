"""Sums that started from the wrong value."""

import math
from typing import NamedTuple

import numpy as np

from ascendjax.cube.mode import GRANULE
from ascendjax.verification.diagnosis.cause import Cause
from ascendjax.verification.diagnosis.hypotheses.probe import MARGIN_BITS, Probe
from ascendjax.verification.diagnosis.value_causes import BIAS_FAULTS

_MOST_SOURCES = 2**19
"""A stale value is looked for among about this many other outputs."""
_TRIAL_ROWS = 3
"""A source is dropped unless it fits one of this many further outputs, and half of the rest."""


def bias_missing_or_doubled(probe: Probe) -> Cause | None:
    """Test whether the bias was left out, or added twice."""
    found = probe.best_sums([probe.sums + fault.extra * probe.bias for fault in BIAS_FAULTS])
    if found is None:
        return None
    return probe.cause(BIAS_FAULTS[found].code, BIAS_FAULTS[found].text)


def stale_accumulator(probe: Probe) -> Cause | None:
    """Test whether the sums started from what L0C still held.

    That is what the device wrote for another tile, so it is looked for in the result.
    """
    search = _SourceSearch(probe)
    bias_uses = _BIAS_USES if probe.channel_biases.any() else _BIAS_USES[:1]
    matches = [search.best_match(bias_use) for bias_use in bias_uses]
    convincing = [match for match in matches if match is not None]
    if not convincing:
        return None

    best = max(convincing, key=lambda match: match.score)
    output = probe.points[0].tolist()
    source = [int(index) for index in search.indices(search.places[0] + best.shift)]
    text = (
        f"L0C was not cleared: {probe.tile_name(output)} started from the sums of "
        f"{probe.tile_name(source)}."
    )
    return probe.cause("stale_accumulator", text, {"output": output, "source": source}, k=0)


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
        items, channels, self._depth, height, self._width = probe.result.shape
        self._sizes = np.array([items * self._depth, channels, height * self._width])
        item, channel, plane, row, column = probe.points.T
        self.places = np.c_[item * self._depth + plane, channel, row * self._width + column]
        self._sources = _possible_sources(self.places[0], self._sizes)
        self._source_values = self._written_at(self._sources)

    def indices(self, places: np.ndarray) -> list[np.ndarray]:
        """Turn places, along the last axis, into the five indices of the result."""
        plane, channel, position = np.moveaxis(places, -1, 0)
        item, plane_of_item = np.divmod(plane, self._depth)
        row, column = np.divmod(position, self._width)
        return [item, channel, plane_of_item, row, column]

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
        return _Match(shifts[scores.argmax()], scores.max())

    def _written_at(self, places: np.ndarray) -> np.ndarray:
        """Return what the device wrote at some places, or NaN for those outside the result."""
        is_inside = ((places >= 0) & (places < self._sizes)).all(axis=-1)
        values = self._probe.result.at(self.indices(places.clip(0, self._sizes - 1)))
        return np.where(is_inside, values.astype(float), np.nan)

    def _misses(
        self, row: int, sources: np.ndarray, written: np.ndarray, bias_use: _BiasUse
    ) -> np.ndarray:
        """Measure how far each source is from explaining an output, in units of what rounds."""
        probe = self._probe
        added = written
        if bias_use.is_added_on_the_way_out:
            added = added - probe.channel_biases.take(sources[:, 1], mode="clip")
        if bias_use.is_replaced:
            added = added - probe.bias[row]
        tolerance = probe.tolerance[row] + probe.half_step(written)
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
