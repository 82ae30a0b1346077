"""Choosing the outputs on which hypotheses are tried, and those that then put them to the test."""

import functools

import numpy as np

from ascendjax.conv.contractions import ConvContraction, is_forward
from ascendjax.cube.mode import GRANULE
from ascendjax.verification.diagnosis.error_map import ErrorMap
from ascendjax.verification.diagnosis.hypotheses.probe import Probe, Scene
from ascendjax.verification.diagnosis.result_axes import axes_of

_MOST_OUTPUTS = 64
_FEWEST_OUTPUTS = 6
_MOST_PRODUCTS = 2**22
"""A probe has fewer outputs where they would take more products than this."""
_RANDOM_LOOKS = 4096
"""Right outputs are looked for among this many."""
_REACH = 32
"""Neighbours lie up to this many positions away."""


class Sampler:
    """Makes the probes of one result."""

    def __init__(self, errors: ErrorMap, scene: Scene) -> None:
        self._errors = errors
        self._scene = scene
        self._axes = axes_of(scene.reference.contraction)
        affordable = _MOST_PRODUCTS // scene.orders.cube.length
        self._count = min(max(affordable, _FEWEST_OUTPUTS), _MOST_OUTPUTS)
        self._right_beside: dict[bytes, Probe | None] = {}

    @functools.cached_property
    def wrong(self) -> Probe:
        """Wrong outputs from all over the result."""
        sample = self._errors.sample
        shuffled = np.random.default_rng(0).permutation(sample.points[sample.wrong])
        return Probe(self._scene, shuffled[: self._count])

    @functools.cached_property
    def right(self) -> Probe | None:
        """Right outputs from all over the result, if any can be found."""
        shape = self._errors.shape
        points = np.random.default_rng(0).integers(0, shape, (_RANDOM_LOOKS, len(shape)))
        return self._probe(points[~self._errors.is_wrong(points)][: self._count])

    def right_beside(self, wrong: Probe) -> Probe | None:
        """Give right outputs that share a tile with some wrong ones, if there are any."""
        centres = wrong.points[:8]
        key = centres.tobytes()
        if key not in self._right_beside:
            rng = np.random.default_rng(0)
            found = []
            for centre in centres:
                points = self._around(centre, is_sure_of_the_tile=True)
                found.append(rng.permutation(points[~self._errors.is_wrong(points)])[:8])
            shuffled = rng.permutation(np.concatenate(found))
            self._right_beside[key] = self._probe(shuffled[: self._count])
        return self._right_beside[key]

    def neighbours(self, centre: np.ndarray) -> Probe:
        """Give the wrong outputs nearest to a wrong one that share its tile, or are likely to."""
        points = self._around(centre, is_sure_of_the_tile=False)
        count = max(self._count // 2, _FEWEST_OUTPUTS)
        return Probe(self._scene, points[self._errors.is_wrong(points)][:count])

    def _probe(self, points: np.ndarray) -> Probe | None:
        return Probe(self._scene, points) if len(points) else None

    def _around(self, centre: np.ndarray, is_sure_of_the_tile: bool) -> np.ndarray:
        """List the outputs around one, in the same granule of channels and the nearest first."""
        item, channel, plane, position = self._axes.places(centre).tolist()
        _, channel_count, _, position_count = self._axes.sizes
        first_channel = channel - channel % GRANULE
        channels = np.arange(first_channel, min(first_channel + GRANULE, channel_count))
        positions = np.arange(max(position - _REACH, 0), min(position + _REACH, position_count))

        c = self._scene.reference.contraction
        if isinstance(c, ConvContraction) and not is_forward(c):
            # Only the forward pass is known to run neighbouring groups as one.
            channels = channels[channels // c.size(c.n) == channel // c.size(c.n)]

        tiles = self._scene.tiles
        if tiles is not None:
            start, size = tiles.m.span(tiles.m.tile_at(position))
            positions = positions[(positions >= start) & (positions < start + size)]
        elif is_sure_of_the_tile:
            positions = positions[positions // GRANULE == position // GRANULE]
        positions = positions[np.argsort(np.abs(positions - position), kind="stable")]
        places = np.broadcast_arrays(item, channels[None], plane, positions[:, None])
        return self._axes.points(np.stack(places, axis=-1).reshape(-1, 4))
