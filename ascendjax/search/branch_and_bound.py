"""Depth-first branch and bound, most hopeful boxes first."""

import numpy as np

from ascendjax.search.scoring import Scorer
from ascendjax.search.space import VARIABLES, Boxes, Space

RESOLUTION = 2e-6
"""Costs closer than this share count as equal: float32 cannot tell them apart."""

_FIRST_BATCH = 2**14
_LARGEST_BATCH = 2**20


class BranchAndBound:
    def __init__(self, space: Space, scorer: Scorer, keep: int) -> None:
        self.space, self.scorer, self.keep = space, scorer, keep
        self.points = np.empty((0, len(VARIABLES)), np.int64)
        self.costs = np.empty(0, np.float32)

    def run(self, start: Boxes) -> list[list[int]]:
        """The cheapest tilings, best first. `start` holds any that are known to be good."""
        if start.size:
            self._offer(start)
        self._descend(self.space.root, 0)
        return self.points.tolist()

    @property
    def _threshold(self) -> float:
        return self.costs[-1] * (1 - RESOLUTION) if len(self.costs) == self.keep else np.inf

    def _descend(self, parents: Boxes, depth: int) -> None:
        levels = self.space.levels
        if depth == len(levels):
            return self._offer(parents)
        choices = levels[depth]
        bounds = self.scorer.bounds(parents, choices)
        parent, choice = np.nonzero(bounds < self._threshold)
        order = np.argsort(bounds[parent, choice], kind="stable")
        parent, choice = parent[order], choice[order]
        bounds = bounds[parent, choice]

        # A small first batch finds a good tiling soon; larger ones then fill the chunks.
        fan_out = levels[depth + 1].shape[-1] if depth + 1 < len(levels) else 16
        done, candidates = 0, _FIRST_BATCH
        while done < (alive := int(np.searchsorted(bounds, self._threshold))):
            batch = slice(done, min(done + max(candidates // max(fan_out, 16), 1), alive))
            self._descend(
                np.maximum(parents[..., parent[batch]], choices[..., choice[batch]]), depth + 1
            )
            done, candidates = batch.stop, min(4 * candidates, _LARGEST_BATCH)

    def _offer(self, points: Boxes) -> None:
        costs = self.scorer.cycles(points)
        wins = costs < self._threshold
        candidates = np.vstack([self.points, points[0].T[wins].astype(np.int64)])
        costs = np.append(self.costs, costs[wins])
        distinct = np.sort(np.unique(candidates, axis=0, return_index=True)[1])
        best = distinct[np.argsort(costs[distinct], kind="stable")[: self.keep]]
        self.points, self.costs = candidates[best], costs[best]
