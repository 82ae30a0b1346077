"""Sums that started from the wrong value."""

import math

import numpy as np

from ascendjax.cube.mode import GRANULE
from ascendjax.verification.diagnosis.places import name_of_place
from ascendjax.verification.diagnosis.probe import MARGIN_BITS, Cause, Probe

_MOST_SOURCES, _FIRST_ROUND = 2**19, 3


def bias_missing_or_doubled(probe: Probe) -> Cause | None:
    found = probe.first_fitting([probe.products - probe.bias, probe.products + probe.bias])
    if found is None:
        return None
    code, text = (("bias_missing", "missing"), ("bias_doubled", "added twice"))[found]
    return probe.cause(code, f"Every wrong value is right if the bias is {text}.")


def stale_accumulator(probe: Probe) -> Cause | None:
    """What L0C still held is what the device wrote for another tile, so it is looked for there."""
    n, co, do, ho, wo = probe.output.shape
    # As (plane of any item, channel, position).
    own = np.c_[
        probe.points[:, 0] * do + probe.points[:, 2],
        probe.points[:, 1],
        probe.points[:, 3] * wo + probe.points[:, 4],
    ]
    sizes = np.array([n * do, co, ho * wo])

    def written(places: np.ndarray) -> np.ndarray:
        plane, channel, position = np.moveaxis(places.clip(0, sizes - 1), -1, 0)
        values = probe.output.at([plane // do, channel, plane % do, *np.divmod(position, wo)])
        return np.where(
            ((places >= 0) & (places < sizes)).all(axis=-1), values.astype(float), np.nan
        )

    sources = _sources(own[0], sizes)
    values, shifts = written(sources), sources - own[0]
    # The bias may start the sums or be added on the way out, and the stale start may replace it.
    ways = [(0, 0), (0, 1), (1, 0), (1, 1)] if probe.biases.any() else [(0, 0)]
    best: tuple[float, np.ndarray] | None = None
    for theirs, ours in ways:

        def misses(
            row: int, held: np.ndarray, channels: np.ndarray, way: tuple[int, int] = (theirs, ours)
        ) -> np.ndarray:
            """As shares of what rounding allows."""
            start = (
                held - way[0] * probe.biases[channels.clip(0, co - 1)] - way[1] * probe.bias[row]
            )
            return np.abs(start - probe.residual[row]) / (
                probe.tolerance[row] + probe.half_step(held)
            )

        fits = misses(0, values, sources[:, 1]) <= 1
        chance, alive = (fits.sum() + 1) / (len(fits) + 1), shifts[fits]
        scores = np.zeros(len(alive))
        for row in range(1, len(own)):
            miss = misses(row, written(own[row] + alive), own[row, 1] + alive[:, 1])
            scores += np.where(miss <= 1, 1 - miss / len(own), 0)
            # A shorter tile leaves some of L0C as it was, so not every output need agree.
            is_kept = np.ceil(scores) >= (row - _FIRST_ROUND) / 2 + (row >= _FIRST_ROUND)
            alive, scores = alive[is_kept], scores[is_kept]
        if alive.size and _is_no_chance(math.ceil(scores.max()), len(own) - 1, chance, fits.sum()):
            best = max(best or (0, own), (scores.max(), alive[scores.argmax()]), key=lambda b: b[0])
    if best is None:
        return None
    plane, channel, position = (own[0] + best[1]).tolist()
    source = (plane // do, channel, plane % do, *divmod(position, wo))
    here, there = (
        name_of_place(at, probe.tiling, probe.mode) for at in (probe.points[0].tolist(), source)
    )
    text = f"L0C was not cleared: {here} started from the sums of {there}."
    return probe.cause(
        "stale_accumulator", text, 0, output=probe.points[0].tolist(), source=list(source)
    )


def _sources(own: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The other outputs that may have had the same place in L0C, in the nearest planes."""
    channels = np.arange(own[1] % GRANULE, sizes[1], GRANULE)
    room = max(_MOST_SOURCES // len(channels), 4)
    positions = _nearest(own[2], sizes[2], room // min(sizes[0], 3))
    planes = _nearest(own[0], sizes[0], room // len(positions))
    places = np.stack(np.meshgrid(planes, channels, positions, indexing="ij"), -1).reshape(-1, 3)
    return places[(places != own).any(axis=1)]


def _nearest(index: int, size: int, most: int) -> np.ndarray:
    """Mostly earlier ones."""
    start = max(min(index - 3 * most // 4, size - most), 0)
    return np.arange(start, min(start + most, size))


def _is_no_chance(agreeing: int, others: int, chance: float, tried: int) -> bool:
    odds = tried * math.comb(others, agreeing) * chance**agreeing
    return 2 * agreeing >= others and odds < 2.0 ** -(MARGIN_BITS + 2)
