"""Parts of K that were left out, or added twice. A *run* is a range of places in an order of K."""

import functools
from collections.abc import Iterator

import numpy as np

from ascendjax.conv.tiling.loop_nest import counting_within
from ascendjax.cube.reference.gathering import values_at
from ascendjax.layout.view import TensorView
from ascendjax.verification.diagnosis.hypotheses.fitting import (
    Fault,
    best_fault,
    best_of_many,
    cause_at,
)
from ascendjax.verification.diagnosis.hypotheses.k_orders import KOrder, Split
from ascendjax.verification.diagnosis.hypotheses.probe import Probe

_MOST_EDGES = 2**15
"""A run may start and stop at any two of up to this many places."""
_MOST_RUNS = 2**20
_MOST_TAPS = 343


def k_missing(probe: Probe) -> Fault | None:
    """Test whether one run of K was left out."""
    return _run_fault(probe, -1, "k_missing", "The device left out the products at {}.")


def k_added_twice(probe: Probe) -> Fault | None:
    """Test whether one run of K was added twice."""
    return _run_fault(probe, 1, "wrong_k_step", "The device added twice the products at {}.")


def _run_fault(probe: Probe, sign: int, code: str, text: str) -> Fault | None:
    """Find the run whose sum, times `sign`, is what the fault added to each output."""
    for order in probe.orders.likely:
        run = _fitting_run(probe, order, sign)
        # All of K twice is a doubled result, which has other names.
        if run is None or (sign > 0 and len(run) == order.length):
            continue
        is_the_cubes = order == probe.orders.cube
        cause = cause_at(
            probe,
            code,
            text.format(order.describe(run)),
            order.details(run),
            k=run.start if is_the_cubes else None,
        )
        return Fault(cause, functools.partial(_run_sums, order, run, sign), may_be_local=True)
    return None


def _run_sums(order: KOrder, run: range, sign: int, probe: Probe) -> np.ndarray:
    totals = probe.running_totals(order)
    return sign * (totals[:, run.stop] - totals[:, run.start])


def _fitting_run(probe: Probe, order: KOrder, sign: int) -> range | None:
    """Try the runs of an order, from the likeliest kind to the most general."""
    step = probe.scene.step_length
    for starts, stops, tried in _runs_that_fit_first(probe.first, order, sign):
        if not len(starts):
            continue
        # Products that meet only padding add nothing, so several runs may fit. Whole steps win.
        score = np.zeros(len(starts), int)
        for unit in (step, step, *order.units):
            score += (starts % unit == 0) * 1 + ((stops % unit == 0) | (stops == order.length))
        ranking = np.lexsort((stops - starts, -score))
        runs = np.stack([starts, stops])[:, ranking]

        def changes(row: int, numbers: np.ndarray, runs: np.ndarray = runs) -> np.ndarray:
            before, after = probe.output(row).running_totals(order)[0, runs[:, numbers]]
            return sign * (after - before)

        found = best_of_many(probe, changes, len(ranking), tried)
        if found is not None:
            return range(*runs[:, found].tolist())
    return None


def _runs_that_fit_first(
    first: Probe, order: KOrder, sign: int
) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
    """Give the starts and stops of the runs that give one output, and how many were looked at."""
    (totals,) = first.running_totals(order)
    wanted = sign * first.residual[0]
    tolerance = first.tolerance[0]

    def between(edges: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        # A run's sum is the difference of two totals, so sorting them finds all pairs that fit.
        by_total = edges[np.argsort(totals[edges], kind="stable")]
        rising = totals[by_total]
        low = np.searchsorted(rising, rising + wanted - tolerance)
        counts = np.searchsorted(rising, rising + wanted + tolerance, side="right") - low
        counts[counts.cumsum() > _MOST_RUNS] = 0
        starts = np.repeat(by_total, counts)
        stops = by_total[np.repeat(low, counts) + counting_within(counts)]
        return starts[starts < stops], stops[starts < stops], len(edges) ** 2 // 2

    yield between(_round_edges(first, order))
    # A head or a tail may have any length.
    heads = np.flatnonzero(np.abs(totals - wanted) <= tolerance)
    tails = np.flatnonzero(np.abs(totals[-1] - totals - wanted) <= tolerance)
    starts = np.concatenate([tails, np.zeros_like(heads)])
    stops = np.concatenate([np.full_like(tails, order.length), heads])
    yield starts, stops, 2 * order.length
    if order.length <= _MOST_EDGES:
        yield between(np.arange(order.length + 1))
    else:
        shares = [split.edges for split in first.orders.even_splits(order)]
        yield between(np.unique(np.concatenate(shares)))


def _round_edges(probe: Probe, order: KOrder) -> np.ndarray:
    """List the places at which a block of the cube starts, or a step along one of the axes."""
    step = probe.orders.c0
    while order.length // step > _MOST_EDGES:
        step *= 2
    units = [unit for unit in (step, *order.units) if unit > 1]
    edges = [np.arange(0, order.length, u) for u in units if order.length // u <= _MOST_EDGES]
    return np.unique(np.concatenate([*edges, [order.length]]))


def core_missing(probe: Probe) -> Fault | None:
    """Test whether cores took steps of K in turn, and the sums of one, or the first few, are lost.

    A core that stores its sum, where it should add it, loses those of the cores before it.
    """
    totals = probe.first.running_totals(probe.orders.cube)
    faults = []
    tried = 0
    for split in probe.orders.dealt_splits:
        (parts,) = split.parts(totals)
        tried += 2 * len(parts)
        lost = np.stack([parts, parts.cumsum()])
        fits = np.abs(lost + probe.residual[0]) <= probe.tolerance[0]
        for is_from_the_first, last in np.argwhere(fits).tolist():
            cores = range(0 if is_from_the_first else last, last + 1)
            run = range(split.edges[cores.start], split.edges[cores.stop])
            text = (
                f"The device lost the partial sums of {len(cores)} of {split.cores} cores that "
                f"take steps of K in turn. The first that are lost are {split.order.describe(run)}."
            )
            details = split.order.details(run) | {"cores": split.cores}
            cause = cause_at(probe, "k_missing", text, details, k=run.start)
            faults.append(Fault(cause, functools.partial(_without_parts, split, cores), True))
    return best_fault(probe, faults, tried)


def _without_parts(split: Split, parts: range, probe: Probe) -> np.ndarray:
    return -split.parts(probe.running_totals(split.order))[:, parts].sum(axis=1)


def last_tails_missing(probe: Probe) -> Fault | None:
    """Test whether the last few planes of a filter gradient's K each lost the same tail."""
    orders = probe.orders
    if orders.lanes is not None or len(orders.names) < 3:
        return None
    planes = orders.order(orders.names[:-2])._replace(around=())
    positions = orders.order(orders.names[-2:])._replace(around=())
    shape = (planes.length, positions.length)

    def changes(row: int, corners: np.ndarray) -> np.ndarray:
        backwards = probe.output(row).products.reshape(shape)[::-1, ::-1]
        return -backwards.cumsum(axis=1).cumsum(axis=0).ravel()[corners]

    found = best_of_many(probe, changes, planes.length * positions.length)
    if found is None:
        return None
    plane, position = np.subtract(shape, np.unravel_index(found, shape)) - 1
    tail = range(position, positions.length)
    text = (
        f"The device left out the products at {positions.describe(tail)}, for "
        f"{planes.describe(range(plane, planes.length))}."
    )

    def change(probe: Probe) -> np.ndarray:
        return -probe.products.reshape(-1, *shape)[:, plane:, position:].sum(axis=(1, 2))

    cause = cause_at(probe, "k_missing", text, positions.details(tail))
    return Fault(cause, change, may_be_local=True)


def sum_overwritten(probe: Probe) -> Fault | None:
    """Test whether one tap, or every tap, overwrote the outputs that it reaches.

    Near the border, and with strides, a tap reaches only some. So what is lost is no fixed run.
    """
    orders = probe.orders
    if orders.lanes is None:
        return None
    taps = orders.names[:-1]
    faults = []
    for names in (taps, taps[:1], taps[:2], taps[1:], taps[2:]):
        order = orders.order(names)
        if not 1 < order.length <= _MOST_TAPS:
            continue
        everyone = np.ones(order.length, bool)
        text = f"Each tap along ({', '.join(names)}) overwrote the sum, so that only one is left."
        for direction in (1, -1):
            change = functools.partial(_overwritten, order, everyone, direction)
            faults.append(Fault(cause_at(probe, "k_missing", text), change, may_be_local=True))
        for tap in _taps_that_fit_first(probe.first, order):
            where = order._replace(around=()).describe(range(tap, tap + 1))
            text = f"The tap {where} overwrote the sum, and did not add to it."
            change = functools.partial(_overwritten, order, np.arange(order.length) == tap, 1)
            faults.append(Fault(cause_at(probe, "k_missing", text), change, may_be_local=True))
    return best_fault(probe, faults, tried=3 * orders.order(taps).length)


def _taps_that_fit_first(first: Probe, order: KOrder) -> list[int]:
    (totals,) = first.running_totals(order)
    return np.flatnonzero(np.abs(totals[:-1] + first.residual) <= first.tolerance).tolist()


def _overwritten(order: KOrder, overwrites: np.ndarray, direction: int, probe: Probe) -> np.ndarray:
    """Return what is lost if the flagged steps of an order, walked either way, overwrite."""
    a = probe.contraction.a
    everywhere = TensorView(np.broadcast_to(True, a.shape))
    is_read = values_at(everywhere, a.indices(probe.coordinates))
    is_read = np.broadcast_to(is_read, probe.products.shape)
    reaches = probe.orders.along(order, is_read)[:, ::direction] > 0
    steps = probe.orders.along(order, probe.products)[:, ::direction]
    numbers = np.arange(order.length)
    last = np.where(reaches & overwrites, numbers, 0).max(axis=1, keepdims=True)
    return -(steps * (numbers < last)).sum(axis=1)
