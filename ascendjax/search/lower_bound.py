"""The least that a legal tiling in a box can cost, or infinity if it holds none worth trying.

Each count of `counts.py` is taken at its most hopeful end of the box, and priced by the same
`block_cycles`. All is float32, which vectorises where integer division does not.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ascendjax.conv import geometry
from ascendjax.conv.geometry import ACCUMULATOR_BYTES, C0, ITEM_BYTES, Axis
from ascendjax.conv.setting import Setting
from ascendjax.conv.tiling import TConv3DApiTiling
from ascendjax.core.arith import all_of
from ascendjax.core.chips import Soc
from ascendjax.search.cost import rounds_of
from ascendjax.search.counts import RowModel, Stream, Work, row_model
from ascendjax.search.space import DOUBLE_BUFFERS, VARIABLES
from ascendjax.search.timing import Layer, block_cycles, layer_of


class Facts(NamedTuple):
    """The problem as run-time numbers, so that another layer compiles nothing."""

    batch: Any
    do: Any
    co: Any
    m: Any
    k: Any
    unit: Any
    wo: Any
    height: Axis
    row_bytes: Any
    bias_bytes: Any
    rows: RowModel
    layer: Layer
    pinned: dict[str, Any]
    """The pinned M and N tile sizes, or 0."""


def facts_of(t: TConv3DApiTiling, setting: Setting, pins: Mapping[str, int]) -> Facts:
    facts = Facts(
        setting.batch,
        t.orgDo,
        t.orgCo,
        geometry.m_total(t),
        geometry.k_total(t),
        geometry.k_unit(t),
        t.orgWo,
        geometry.axes(t)[1],
        t.orgWi * C0 * ITEM_BYTES,
        setting.bias_bytes,
        row_model(t),
        layer_of(t, setting.batch),
        {name: pins.get(name, 0) for name in ("mL0", "mAL1", "nL0", "nBL1")},
    )
    return jax.tree.map(lambda value: jnp.asarray(float(value), jnp.float32), facts)


# Whole numbers are divided half a unit off, so that an inexact division cannot cross an integer.
def _ceil(a: Any, b: Any) -> Any:
    return jnp.ceil((a - 0.5) / b)


def _floor(a: Any, b: Any) -> Any:
    return jnp.floor((a + 0.5) / b)


def _divides(a: Any, b: Any) -> Any:
    return _floor(b, a) * a == b


def lower_bound(box: Sequence[Sequence[jax.Array]], facts: Facts, soc: Soc) -> jax.Array:
    """`box` is (2, variables), with the core split already fixed."""
    low = dict(zip(VARIABLES, box[0], strict=True))
    high = {name: -end for name, end in zip(VARIABLES, box[1], strict=True)}
    return _Box(low, high, facts, soc).cycles()


@dataclasses.dataclass
class _Box:
    low: dict[str, Any]
    high: dict[str, Any]
    facts: Facts
    soc: Soc

    def __post_init__(self) -> None:
        low, f = self.low, self.facts
        self.planes, self.m = low["singleCoreDo"], low["singleCoreM"]
        self.m_padded, self.n_padded = C0 * _ceil(self.m, C0), C0 * _ceil(low["singleCoreCo"], C0)
        splits = _ceil(f.do, self.planes) * _ceil(f.co, low["singleCoreCo"]) * _ceil(f.m, self.m)
        self.blocks = f.batch * splits
        self.is_possible = self._narrow()
        self.m_tiles, self.n_tiles = (
            _ceil(self.m, self.high["mL0"]),
            _ceil(self.n_padded, self.high["nL0"]),
        )
        by_area = _ceil(self.m_padded * self.n_padded, self._room("L0C") / ACCUMULATOR_BYTES)
        self.tiles = self.planes * jnp.maximum(self.m_tiles * self.n_tiles, by_area)

    def _copies(self, buffer: str) -> Any:
        return 1 + self.low[f"double{buffer}"]

    def _room(self, buffer: str) -> Any:
        return geometry.capacities(self.soc)[buffer] / self._copies(buffer)

    def _raise(self, name: str, least: Any) -> None:
        self.low[name] = jnp.maximum(self.low[name], least)

    def _cap(self, name: str, most: Any, granule: Any = C0) -> None:
        self.high[name] = jnp.minimum(self.high[name], granule * _floor(most, granule))

    def _is_fixed(self, *names: str) -> Any:
        return all_of(*(self.low[name] == self.high[name] for name in names))

    def _narrow(self) -> Any:
        """Shrink the ranges by the rules and the capacities; tell whether anything is left."""
        low, high, f = self.low, self.high, self.facts
        nests = [
            ~self._is_fixed(small, large) | _divides(low[small], low[large]) | (low[large] >= whole)
            for small, large, whole in (
                ("kL0", "kAL1", jnp.inf),
                ("kL0", "kBL1", jnp.inf),
                ("mL0", "mAL1", self.m),
                ("nL0", "nBL1", self.n_padded),
            )
        ]
        uses_l1 = low["kBL1"] > 0
        self._raise("kAL1", jnp.maximum(low["kL0"], f.k * low["al1FullLoad"]))
        self._raise("kBL1", f.k * low["bl1FullLoad"])
        self._raise("mAL1", jnp.maximum(low["mL0"], self.m_padded * low["al1FullLoad"]))
        self._raise("nBL1", jnp.where(uses_l1, low["nL0"], 0))
        self._raise("nBL1", self.n_padded * low["bl1FullLoad"])

        # A tile larger than the core's block takes more room to do the same work.
        for tile, block, whole in (("mL0", "mAL1", self.m_padded), ("nL0", "nBL1", self.n_padded)):
            useful = jnp.maximum(whole, f.pinned[tile])
            self._cap(tile, useful)
            self._cap(block, jnp.maximum(useful, f.pinned[block]))
        bias_table = jnp.where(f.bias_bytes > 0, self._table_lanes(), jnp.inf)
        self._cap(
            "mL0", jnp.minimum(high["mAL1"], self._room("L0C") / ACCUMULATOR_BYTES / low["nL0"])
        )
        self._cap("nL0", jnp.minimum(bias_table, jnp.where(uses_l1, high["nBL1"], jnp.inf)))
        l0_depth = jnp.minimum(self._room("L0A") / low["mL0"], self._room("L0B") / low["nL0"])
        self._cap("kL0", l0_depth / ITEM_BYTES)

        bias = jnp.where(low["biasFullLoadFlag"] > 0, self.n_padded, low["nL0"]) * f.bias_bytes
        rows = _floor(jnp.minimum(low["mAL1"], self.m), f.wo) + 1
        rows = jnp.minimum(f.height.size, rows * f.height.stride + self._span())
        per_unit = rows * f.row_bytes * self._copies("AL1")
        per_weight = ITEM_BYTES * self._copies("BL1")
        room = self.soc.l1_usable_bytes - bias
        self.input_room = room - low["kBL1"] * low["nBL1"] * per_weight
        self.weight_room = (room - _ceil(low["kAL1"], f.unit) * per_unit) / per_weight
        self._cap("kAL1", f.unit * _floor(self.input_room, per_unit), f.unit)
        self._cap(
            "kBL1", jnp.maximum(self.weight_room, 0) / jnp.maximum(low["nBL1"], low["nL0"]), f.unit
        )
        self._cap("kL0", jnp.minimum(high["kAL1"], jnp.where(uses_l1, high["kBL1"], jnp.inf)))
        return all_of(*nests, *(low[name] <= high[name] for name in VARIABLES))

    def _table_lanes(self) -> int:
        return self.soc.bias_table_bytes // ACCUMULATOR_BYTES

    def _span(self) -> Any:
        return (self.facts.height.kernel - 1) * self.facts.height.dilation + 1

    def cycles(self) -> jax.Array:
        f, k = self.facts, self.facts.k
        l0a_bytes = self.planes * self.m_padded * self.n_tiles * k * ITEM_BYTES
        l0b_bytes = self.planes * self.m_tiles * self.n_padded * k * ITEM_BYTES
        by_size = jnp.maximum(l0a_bytes / self._room("L0A"), l0b_bytes / self._room("L0B"))
        steps = jnp.maximum(self.tiles * _ceil(k, self.high["kL0"]), by_size)
        is_full = self.high["biasFullLoadFlag"] > 0
        bias_bytes = (
            jnp.where(is_full, 1, self.planes * self.m_tiles) * self.n_padded * f.bias_bytes
        )
        work = Work(
            input=self._input(),
            weight=self._weight(),
            bias=Stream(bias_bytes, jnp.where(is_full, 1, self.tiles) * jnp.sign(f.bias_bytes), 0),
            l0a_bytes=l0a_bytes,
            l0b_bytes=l0b_bytes,
            output_bytes=self.planes * self.m * self.n_padded * ITEM_BYTES,
            fractals=self.planes * self.m_padded * self.n_padded * k / C0**3,
            steps=steps,
            tiles=self.tiles,
        )
        doubled = {buffer: self.high[name] > 0 for name, buffer in DOUBLE_BUFFERS.items()}
        bypassed = work._replace(weight=Stream(l0b_bytes, steps, 0))
        through_l1, past_l1 = (
            block_cycles(w, doubled, bypass, self.blocks, f.layer, self.soc).total
            for w, bypass in ((work, False), (bypassed, True))
        )
        least = jnp.minimum(
            jnp.where(self.high["kBL1"] > 0, through_l1, jnp.inf),
            jnp.where(self.low["kBL1"] + self.low["nBL1"] == 0, past_l1, jnp.inf),
        )
        return jnp.where(self.is_possible, rounds_of(self.blocks, self.soc) * least, jnp.inf)

    def _fewest_n_blocks(self) -> Any:
        widest = jnp.minimum(self.high["nBL1"], self.weight_room / jnp.maximum(self.low["kBL1"], 1))
        return jnp.where(self.low["kBL1"] > 0, _ceil(self.n_padded, widest), 1)

    def _input(self) -> Stream:
        low, high, f = self.low, self.high, self.facts
        is_ragged = self._is_fixed("mAL1") & ~_divides(f.wo, jnp.minimum(low["mAL1"], self.m))
        halo = jnp.where(
            is_ragged | ~_divides(f.wo, self.m), f.rows.ragged_halo, f.rows.aligned_halo
        )
        most_blocks, most_tiles = _ceil(self.m, low["mAL1"]), _ceil(self.m, low["mL0"])

        def read(positions: Any, fewest: Any, most: Any) -> Any:
            halos = halo * jnp.where(halo < 0, most, fewest)
            return jnp.maximum(f.rows.per_position * positions + halos, 0) * f.rows.bytes

        blocks = self._fewest_m_blocks(f.k)
        once = read(self.m, blocks, most_blocks)
        visits = self.planes * jnp.where(high["iterateMNOrder"] > 0, 1, self._fewest_n_blocks())
        kept = Stream(visits * once, visits * blocks, once / most_blocks)
        per_tile = read(_extents(self.m, high["mL0"], most_blocks), self.m_tiles, most_tiles)
        streamed = Stream(
            self.planes * self.n_tiles * per_tile,
            self.tiles * jnp.maximum(_ceil(f.k, high["kAL1"]), 2),
            per_tile / (most_tiles * _ceil(f.k, low["kAL1"])),
        )
        return _least(high["kAL1"] >= f.k, kept, low["kAL1"] < f.k, streamed)

    def _fewest_m_blocks(self, k_block: Any) -> Any:
        """When L1 holds `k_block` of K for each."""
        f = self.facts
        row_bytes = _ceil(k_block, f.unit) * f.row_bytes * self._copies("AL1")
        rows = _floor(self.input_room, row_bytes)
        longest = _floor(rows - self._span(), f.height.stride) * f.wo - 1
        longest = jnp.where(rows >= f.height.size, jnp.inf, jnp.maximum(longest, 1))
        return _ceil(self.m, jnp.minimum(longest, self.high["mAL1"]))

    def _weight(self) -> Stream:
        low, high, f = self.low, self.high, self.facts
        column = f.k * ITEM_BYTES
        most_blocks = _ceil(self.n_padded, jnp.maximum(low["nBL1"], low["nL0"]))
        m_blocks = self.planes * self._fewest_m_blocks(low["kAL1"])
        visits = jnp.where(low["iterateMNOrder"] > 0, m_blocks, 1)
        once = self.n_padded * column
        kept = Stream(visits * once, visits * self._fewest_n_blocks(), once / most_blocks)
        per_tile = _extents(self.n_padded, high["nL0"], most_blocks) * column
        streamed = Stream(
            self.planes * self.m_tiles * per_tile,
            self.tiles * jnp.maximum(_ceil(f.k, high["kBL1"]), 2),
            per_tile
            / (_ceil(self.n_padded, low["nL0"]) * _ceil(f.k, jnp.maximum(low["kBL1"], f.unit))),
        )
        may_stream = jnp.maximum(low["kBL1"], f.unit) < f.k
        return _least(high["kBL1"] >= f.k, kept, may_stream, streamed)


def _extents(size: Any, tile: Any, most_blocks: Any) -> Any:
    """The least sum, over tiles, of the block around each: equal blocks make it smallest."""
    return size * jnp.maximum(size / (tile * most_blocks), 1)


def _least(may_a: Any, a: Stream, may_b: Any, b: Stream) -> Stream:
    return Stream._make(
        jnp.where(may_a & may_b, jnp.minimum(x, y), jnp.where(may_a, x, y))
        for x, y in zip(a, b, strict=True)
    )
