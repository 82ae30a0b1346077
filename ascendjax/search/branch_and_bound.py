"""Depth-first branch and bound, lowest bounds first, for many layers at once.

A search never calls a device itself. It is a generator that yields a `ScoreRequest` and is sent
the scores, so that the requests of many searches can share one call.
"""

import collections
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import TypeAlias, TypeVar

import numpy as np

from ascendjax.search.scoring import PackedLayer, Scorer, ScoreRequest
from ascendjax.search.space import LOW, NEGATED_HIGH, VARIABLES, Boxes, Space, count_boxes

_RESOLUTION = 2e-6
"""Costs that differ by less than this share count as equal, as float32 cannot tell them apart."""

# These limit the scores that one request asks for. A small first request finds a good tiling soon,
# and the larger ones that follow keep the devices full.
_FIRST_REQUEST_SIZE = 2**11
_LARGEST_REQUEST_SIZE = 2**17

_SEARCHES_PER_BATCH = 32

_TILE_SHAPE = [VARIABLES.index(name) for name in ("mL0", "kL0", "nL0")]
"""The places in a point of the three variables that give the shape of an L0 tile."""

_Steps: TypeAlias = Generator[ScoreRequest, np.ndarray, None]


class BranchAndBound:
    """The search for the cheapest tilings of one layer.

    Args:
        layer: the layer, as the scorer takes it.
        space: the tree to walk.
        start: a tiling that is likely to be good, which gives the first cost to beat.
        keep: how many tilings to find.
        distinct: whether to keep only the best tiling of each L0 tile shape.

    Attributes:
        points: the cheapest tilings so far, best first, each as a row of values for `VARIABLES`.
        costs: their cycles.
        evaluated: how many scores it has asked for.
    """

    def __init__(
        self, layer: PackedLayer, space: Space, start: Boxes | None, keep: int, distinct: bool
    ) -> None:
        self.layer = layer
        self.space = space
        self.keep = keep
        self.distinct = distinct
        self.points = np.empty((0, len(VARIABLES)), np.int64)
        self.costs = np.empty(0, np.float32)
        self.evaluated = 0
        self._steps = self._run(start)

    def advance(self, scores: np.ndarray | None) -> ScoreRequest | None:
        """Take the scores of the last request, or None at first, and return the next request.

        The result is None once the search is over.
        """
        try:
            request = next(self._steps) if scores is None else self._steps.send(scores)
        except StopIteration:
            return None
        self.evaluated += request.size
        return request

    def _run(self, start: Boxes | None) -> _Steps:
        """Price the starting tiling, and then walk the whole tree."""
        if start is not None:
            yield from self._price(start)
        yield from self._descend(self.space.root, depth=0)

    @property
    def _cost_to_beat(self) -> float:
        """Return the cost below which a tiling would be among those that are kept."""
        if len(self.costs) < self.keep:
            return np.inf
        return self.costs[-1] * (1 - _RESOLUTION)

    def _descend(self, parents: Boxes, depth: int) -> _Steps:
        """Search all of some boxes, in which the first `depth` levels have been chosen."""
        if depth == len(self.space.levels):
            yield from self._price(parents)
            return

        choices = self.space.levels[depth]
        table = yield ScoreRequest(self.layer, parents, choices)
        parent_index, choice_index = np.nonzero(table < self._cost_to_beat)
        bounds = table[parent_index, choice_index]
        order = np.argsort(bounds, kind="stable")
        parent_index = parent_index[order]
        choice_index = choice_index[order]
        bounds = bounds[order]

        start = 0
        request_size = _FIRST_REQUEST_SIZE
        while True:
            # The cost to beat falls as the search goes on, and cuts off more of the sorted list.
            promising = int(np.searchsorted(bounds, self._cost_to_beat))
            if start >= promising:
                return
            stop = min(start + self._children_per_request(request_size, depth + 1), promising)
            children = np.maximum(
                parents.take(parent_index[start:stop], axis=-1),
                choices.take(choice_index[start:stop], axis=-1),
            )
            if self.distinct:
                children = children[..., bounds[start:stop] < self._best_of_same_shape(children)]
            if count_boxes(children) > 0:
                yield from self._descend(children, depth + 1)
            start = stop
            request_size = min(4 * request_size, _LARGEST_REQUEST_SIZE)

    def _children_per_request(self, request_size: int, depth: int) -> int:
        """Return how many boxes at a depth make a request for about `request_size` scores."""
        levels = self.space.levels
        # Below the last level, the price of a tiling is counted as 16 bounds.
        scores_per_child = count_boxes(levels[depth]) if depth < len(levels) else 16
        # The scorer's grids are 8 boxes high, so fewer than that along either side save nothing.
        return max(request_size // max(scores_per_child, 8), 8)

    def _best_of_same_shape(self, boxes: Boxes) -> np.ndarray:
        """Return the cost that each box must beat to replace a kept tiling of the same tile shape.

        It is infinite for a box that still has several shapes, or whose shape is not among those.
        """
        low = boxes[LOW, _TILE_SHAPE].T
        high = -boxes[NEGATED_HIGH, _TILE_SHAPE].T
        to_beat = np.full(count_boxes(boxes), np.inf)
        for shape, cost in zip(self.points[:, _TILE_SHAPE], self.costs, strict=True):
            has_only_this_shape = ((low == shape) & (high == shape)).all(axis=1)
            to_beat[has_only_this_shape] = cost * (1 - _RESOLUTION)
        return to_beat

    def _price(self, tilings: Boxes) -> _Steps:
        """Price single tilings, and keep those that are among the best so far."""
        new_costs = yield ScoreRequest(self.layer, tilings)
        is_better = new_costs < self._cost_to_beat
        if not is_better.any():
            return
        points = np.vstack([self.points, tilings[LOW].T[is_better].astype(np.int64)])
        costs = np.append(self.costs, new_costs[is_better])

        # The starting tiling can turn up again, so even without `distinct` there are duplicates.
        keys = points[:, _TILE_SHAPE] if self.distinct else points
        cheapest_by_key: dict[bytes, int] = {}
        for index in np.argsort(costs, kind="stable"):
            cheapest_by_key.setdefault(keys[index].tobytes(), index)
            if len(cheapest_by_key) == self.keep:
                break
        kept = list(cheapest_by_key.values())
        self.points = points[kept]
        self.costs = costs[kept]


Search = TypeVar("Search", bound=BranchAndBound)


def run_together(searches: Iterable[Search], scorer: Scorer) -> Iterator[Search]:
    """Run many searches on one scorer, and yield each as it ends.

    Two batches of searches take turns, so that the host advances one while the devices score the
    other. Where a search ends, one that has not started takes its place.
    """
    not_started = iter(searches)
    # Each entry holds a batch's searches, and the function that waits for their scores.
    in_flight: collections.deque[tuple[list[Search], Callable[[], list[np.ndarray]]]]
    in_flight = collections.deque([([], lambda: []), ([], lambda: [])])
    while in_flight:
        batch, wait_for_scores = in_flight.popleft()
        resumed = zip(batch, wait_for_scores(), strict=True)
        newcomers = ((search, None) for search in not_started)
        next_batch = []
        requests = []
        for search, scores in itertools.chain(resumed, newcomers):
            request = search.advance(scores)
            if request is None:
                yield search
                continue
            next_batch.append(search)
            requests.append(request)
            if len(next_batch) == _SEARCHES_PER_BATCH:
                break
        if next_batch:
            in_flight.append((next_batch, scorer.submit(requests)))
