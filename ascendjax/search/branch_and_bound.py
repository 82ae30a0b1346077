"""Depth-first branch and bound, most hopeful boxes first, for many problems at once."""

import collections
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import TypeAlias

import numpy as np

from ascendjax.search.scoring import Question, Scorer, Subject
from ascendjax.search.space import VARIABLES, Boxes, Space

RESOLUTION = 2e-6
"""Costs closer than this share count as equal: float32 cannot tell them apart."""

_FIRST_BATCH, _LARGEST_BATCH = 2**11, 2**17
_AT_ONCE = 32
_SHAPE = [VARIABLES.index(name) for name in ("mL0", "kL0", "nL0")]

Asking: TypeAlias = Generator[Question, np.ndarray, None]
"""A search never calls a device. It yields a question and is sent the answer."""


class BranchAndBound:
    """With `distinct`, it keeps only the best tiling of each L0 tile shape."""

    def __init__(
        self, subject: Subject, space: Space, start: Boxes, keep: int, distinct: bool
    ) -> None:
        self.subject, self.space, self.keep, self.distinct = subject, space, keep, distinct
        self.points = np.empty((0, len(VARIABLES)), np.int64)
        """The cheapest tilings so far, best first."""
        self.costs, self.evaluated = np.empty(0, np.float32), 0
        self._asking = self._run(start)

    def advance(self, answer: np.ndarray | None) -> Question | None:
        """None once the search is over."""
        try:
            question = next(self._asking) if answer is None else self._asking.send(answer)
        except StopIteration:
            return None
        self.evaluated += question.size
        return question

    def _run(self, start: Boxes) -> Asking:
        """`start` holds any tilings that are known to be good."""
        if start.size:
            yield from self._offer(start)
        yield from self._descend(self.space.root, 0)

    @property
    def _threshold(self) -> float:
        return self.costs[-1] * (1 - RESOLUTION) if len(self.costs) == self.keep else np.inf

    def _descend(self, parents: Boxes, depth: int) -> Asking:
        levels = self.space.levels
        if depth == len(levels):
            yield from self._offer(parents)
            return
        choices = levels[depth]
        bounds = yield Question(parents, choices)
        parent, choice = np.nonzero(bounds < self._threshold)
        order = np.argsort(bounds[parent, choice], kind="stable")
        parent, choice = parent[order], choice[order]
        bounds = bounds[parent, choice]

        # A small first batch finds a good tiling soon; larger ones then fill the chunks.
        fan_out = levels[depth + 1].shape[-1] if depth + 1 < len(levels) else 16
        done, candidates = 0, _FIRST_BATCH
        while done < (alive := int(np.searchsorted(bounds, self._threshold))):
            batch = slice(done, min(done + max(candidates // max(fan_out, 8), 8), alive))
            children = np.maximum(parents.take(parent[batch], -1), choices.take(choice[batch], -1))
            if self.distinct:
                children = children[..., bounds[batch] < self._best_of_shape(children)]
            if children.size:
                yield from self._descend(children, depth + 1)
            done, candidates = batch.stop, min(4 * candidates, _LARGEST_BATCH)

    def _best_of_shape(self, boxes: Boxes) -> np.ndarray:
        """What each must beat, if it has only one shape left and that is already among the best."""
        low, high, best = boxes[0, _SHAPE].T, -boxes[1, _SHAPE].T, np.full(boxes.shape[-1], np.inf)
        for shape, cost in zip(self.points[:, _SHAPE], self.costs, strict=True):
            best[((low == shape) & (high == shape)).all(axis=1)] = cost * (1 - RESOLUTION)
        return best

    def _offer(self, points: Boxes) -> Asking:
        costs = yield Question(points)
        if not (wins := costs < self._threshold).any():
            return
        candidates = np.vstack([self.points, points[0].T[wins].astype(np.int64)])
        costs, best = np.append(self.costs, costs[wins]), dict[bytes, int]()
        for index in np.argsort(costs, kind="stable"):
            best.setdefault(
                candidates[index, _SHAPE if self.distinct else slice(None)].tobytes(), index
            )
            if len(best) == self.keep:
                break
        self.points, self.costs = candidates[[*best.values()]], costs[[*best.values()]]


def run_together(searches: Iterable[BranchAndBound], scorer: Scorer) -> Iterator[BranchAndBound]:
    """Yields each as it ends. Two teams take turns, so that the host and the devices both work."""
    waiting = iter(searches)
    teams = collections.deque[tuple[list[BranchAndBound], Callable[[], list[np.ndarray]]]](
        [([], list)] * 2
    )
    while teams:
        team, answers = teams.popleft()
        turns: list[tuple[BranchAndBound, np.ndarray | None]] = [*zip(team, answers(), strict=True)]
        asking = []
        for search, answer in itertools.chain(turns, zip(waiting, itertools.repeat(None))):
            if (question := search.advance(answer)) is None:
                yield search
            else:
                asking.append((search, question))
            if len(asking) >= _AT_ONCE:
                break
        if asking:
            asked = [(search.subject, question) for search, question in asking]
            teams.append(([search for search, _ in asking], scorer.ask(asked)))
