"""The orders in which a kernel may walk through K, and the ways to share it among cores.

An *order* names some of K's axes, the slowest first. It leaves out those whose loops lie around it:
(row, column) is one plane's part of a filter gradient's K, walked anew for each item and plane. An
axis that the cube holds in blocks of C0 may appear whole, or as its block "c1" and its lane "c0".
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ascendjax.core.arith import ceil_div, round_up
from ascendjax.cube.contraction import Contraction, Names
from ascendjax.cube.mode import GRANULE

_PLAIN_WORDS = {"do": "plane", "ho": "row", "wo": "column"}
_CORE_COUNTS = (*range(2, 33), 40, 48, 64)
_STEPS_IN_BLOCKS = (1, 2, 4, 8, 16, 32, 64)


class KOrder(NamedTuple):
    """One order, with the size of each of its axes."""

    names: Names
    sizes: tuple[int, ...]
    around: Names = ()
    """The axes of more than one element that it leaves out."""

    @property
    def length(self) -> int:
        return math.prod(self.sizes)

    @property
    def units(self) -> list[int]:
        """The number of products in one step along each of its axes, the largest first."""
        units = {math.prod(self.sizes[start:]) for start in range(1, len(self.sizes) + 1)}
        return sorted(units - {self.length}, reverse=True) or [1]

    def ends_of(self, run: range) -> tuple[Names, list[int], list[int]]:
        """Give the first and last index of a run, without a "c0" that it covers whole."""
        first, last = np.transpose(np.unravel_index([run[0], run[-1]], self.sizes)).tolist()
        if self.names[-1] == "c0" and (first[-1], last[-1]) == (0, self.sizes[-1] - 1):
            return self.names[:-1], first[:-1], last[:-1]
        return self.names, first, last

    def describe(self, run: range) -> str:
        """Name a run of products by its ends, as in "(kh, kw) = (0, 1) to (2, 2), for every kd"."""
        names, first, last = self.ends_of(run)
        text = f"{_bracketed([_PLAIN_WORDS.get(name, name) for name in names])} = "
        text += _bracketed(first) if first == last else f"{_bracketed(first)} to {_bracketed(last)}"
        if self.around:
            around = " and ".join(_PLAIN_WORDS.get(name, name) for name in self.around)
            text += f", for every {around}"
        return text

    def details(self, run: range) -> dict[str, object]:
        """Give the same facts as plain data. "k" counts along the order, pad lanes included."""
        names, first, last = self.ends_of(run)
        return {
            "k": [run.start, run.stop],
            "axes": list(names),
            "first_step": first,
            "last_step": last,
        }


def _bracketed(parts: list[str] | list[int]) -> str:
    text = ", ".join(map(str, parts))
    return f"({text})" if len(parts) > 1 else text


class Split(NamedTuple):
    """One way to cut an order into parts."""

    order: KOrder
    edges: np.ndarray
    """Where each piece starts, and then where the last ends."""
    cores: int = 0
    """The pieces are dealt to so many cores in turn. With 0, each is a part of its own."""

    def parts(self, running_totals: np.ndarray) -> np.ndarray:
        """Give each part's sum, as (output, part), from the totals along the order."""
        pieces = np.diff(running_totals[:, self.edges], axis=1)
        if not self.cores:
            return pieces
        dealt = np.zeros((len(pieces), round_up(pieces.shape[1], self.cores)))
        dealt[:, : pieces.shape[1]] = pieces
        return dealt.reshape(len(pieces), -1, self.cores).sum(axis=1)


class KOrders:
    """The orders of one contraction. Its factors have a dimension for each of `names`."""

    def __init__(self, c: Contraction) -> None:
        self.c0 = c.mode.c0
        self.lanes = c.lanes if c.lanes in c.k else None
        """The axis of K that is held in blocks, if there is one."""
        self.names = c.lanes_last(c.k)
        self._cube_names = c.k
        self._sizes = {name: c.size((name,)) for name in self.names}
        if self.lanes is not None:
            lanes = round_up(c.merged_groups * self._sizes[self.lanes], self.c0)
            self._sizes |= {self.lanes: lanes, "c1": lanes // self.c0, "c0": self.c0}
            self._cube_names = (*("c1" if name == self.lanes else name for name in c.k), "c0")
        self.shape = tuple(self._sizes[name] for name in self.names)
        self.cube = self.order(self._cube_names)
        """The cube's own order."""

    def order(self, names: Names) -> KOrder:
        """Describe the order of these axes."""
        around = [name for name in self._axes_for(names) if name not in names]
        return KOrder(
            names,
            sizes=tuple(self._sizes[name] for name in names),
            around=tuple(name for name in around if self._sizes[name] > 1),
        )

    def _axes_for(self, names: Names) -> Names:
        return (*self.names[:-1], "c1", "c0") if {"c0", "c1"} & set(names) else self.names

    @functools.cached_property
    def likely(self) -> list[KOrder]:
        """The cube's order, those with the channels last or first, and the inner loops of each."""
        whole = [self._cube_names]
        if self.lanes is not None:
            whole += [self.names, (self.lanes, *self.names[:-1])]
        distinct: dict[Names, KOrder] = {}
        for names in whole:
            for start in range(len(names)):
                inner = names[start:]
                if "c1" in inner or "c0" not in inner:
                    long_axes = tuple(name for name in inner if self._sizes[name] > 1)
                    distinct.setdefault(long_axes, self.order(inner))
        distinct.pop((), None)
        return list(distinct.values())

    def along(self, order: KOrder, values: np.ndarray) -> np.ndarray:
        """Lay out values, one for each product, as (output, place in the order).

        They are summed over the axes that the order leaves out.
        """
        axes = self._axes_for(order.names)
        values = values.reshape(len(values), *(self._sizes[name] for name in axes))
        kept = [1 + axes.index(name) for name in order.names]
        summed = [axis for axis in range(1, values.ndim) if axis not in kept]
        values = values.transpose(0, *summed, *kept).reshape(len(values), -1, order.length)
        return values[:, 0] if values.shape[1] == 1 else values.sum(axis=1)

    def describe_step(self, length: int) -> str:
        """Put a length along the cube's order in words, which counts no pad lane as a product."""
        if self.lanes is None or length % self.c0:
            return f"{length} products"
        return f"{length // self.c0} block(s) of {self.c0} channels"

    def even_splits(self, order: KOrder) -> list[Split]:
        """List the ways to give each of some cores one run of an order, of about equal length."""
        distinct = {}
        for unit, cores in itertools.product({*order.units, GRANULE, self.c0}, _CORE_COUNTS):
            count = ceil_div(order.length, unit)
            if cores > count:
                continue
            for starts in _even_starts(count, cores):
                edges = np.append(unit * starts[starts < count], order.length)
                distinct[edges.tobytes()] = Split(order, edges)
        return list(distinct.values())

    @functools.cached_property
    def dealt_splits(self) -> list[Split]:
        """The ways to deal steps of the cube's order to some cores in turn."""
        length = self.cube.length
        steps = {*self.cube.units, *(blocks * self.c0 for blocks in _STEPS_IN_BLOCKS)}
        splits = []
        for step in sorted(steps, reverse=True):
            if step > 1 and length // step <= 2**14:
                edges = np.append(np.arange(0, length, step), length)
                cores = [count for count in _CORE_COUNTS if count < len(edges) - 1]
                splits += [Split(self.cube, edges, count) for count in cores]
        return splits


def _even_starts(count: int, cores: int) -> Iterator[np.ndarray]:
    """Give where each core's share starts, for each usual way to handle the remainder."""
    core = np.arange(cores)
    yield core * ceil_div(count, cores)
    yield core * (count // cores)
    yield core * (count // cores) + np.minimum(core, count % cores)
    yield core * count // cores
