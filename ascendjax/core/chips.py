"""One frozen record per SoC: its cores, buffers and rates."""

from __future__ import annotations

import dataclasses
import json
import math
import os
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from ascendjax.core.errors import AscendError, listed
from ascendjax.core.product_lines import PRODUCT_LINES, ProductLine

_KIB = 1024


def _later_term(default: float) -> Any:
    """Declare a constant that version 1 lacks. See `chip_identity` for why `repr` leaves it out."""
    return dataclasses.field(default=default, repr=False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PipeRates:
    """These are the cost model's constants: bytes per cycle per core, cycles, or shares.

    `experiments/calibration.py` fits all but those of L0B and of bypass, which are as published.
    """

    gm_rate: float = 133.0
    """One core copies from global memory (GM) to L1 at this rate if the chip is otherwise idle."""
    gm_shared_rate: float = 86.8
    """Each core gets this rate when all of them read, mostly from L2."""
    gm_copy_overhead: float = 210.0
    cube_step_overhead: float = 31.0
    l0_load_overhead: float = 15.2
    startup: float = 12800.0
    """Each launch takes this long to fetch the kernel and its tiling, and to set up."""
    l0b_rate: float = 128.0
    bypass_rate: float = 120.0
    """Weights that bypass L1 go from global memory to L0B at this rate."""
    bypass_overhead: float = 200.0
    fixpipe_rate: float = 91.2
    """Finished sums leave L0C for global memory at this rate."""
    fixpipe_overhead: float = 75.3
    fixpipe_burst_overhead: float = _later_term(7.01)
    """Each granule of a tile's channels goes to a place of its own, which takes this long."""
    scalar_step: float = _later_term(115.0)
    """The scalar unit takes this long to issue the instructions of one step."""
    memory_slowdown: float = _later_term(0.0731)
    """Memory takes this share longer than its nominal rate says."""
    cold_stall: float = _later_term(0.371)
    """The cube waits for this share of the reads from memory, however they are buffered."""
    warm_input: float = _later_term(0.814)
    """An earlier kernel has left this share of the input in L2, as far as it fits."""
    warm_weights: float = _later_term(0.102)
    """This share of L2 still holds the weights from their last use."""
    reread_misses: float = _later_term(0.0287)
    """Of the repeated reads of data that L2 cannot hold, this share goes to memory again."""
    write_misses: float = _later_term(0.495)
    """Of the results that L2 cannot hold, this share waits for memory."""


SHARES = ("cold_stall", "warm_input", "warm_weights", "reread_misses", "write_misses")
"""These fields of `PipeRates` lie between 0 and 1."""

VERSION_1_PIPES = PipeRates(
    gm_rate=133.0,
    gm_shared_rate=82.0,
    gm_copy_overhead=178.0,
    cube_step_overhead=32.0,
    l0_load_overhead=20.0,
    startup=24060.0,
    fixpipe_rate=65.0,
    fixpipe_overhead=80.0,
    **{field.name: 0.0 for field in dataclasses.fields(PipeRates) if not field.repr},
)
"""The constants on which a chip file of version 1 rests. The terms that it lacks are off."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Soc:
    """A chip. Buffers are per core, except L2; rates are bytes per cycle per core.

    Model a variant with `dataclasses.replace(get_soc("A2"), cube_cores=8)`.

    Args:
        name: as in "Ascend910B1".
        product: what the APIs of its product line accept.
        cube_cores: how many cores have a cube, the unit that multiplies matrices.
        mhz: their clock.
        l1_bytes: the buffer between global memory and the cube's own.
        l1_reserved_bytes: the part of L1 that a tiling may not use.
        l0a_bytes: the cube's buffer for its left operand, the input.
        l0b_bytes: the one for its right operand, the weight.
        l0c_bytes: the one for its sums.
        ub_bytes: the Unified Buffer, where vector instructions work.
        bias_table_bytes: the buffer from which sums take their bias; 0 if no size is published.
        l2_bytes: the cache that all cores share.
        memory_rate: the rate of reads that miss L2.
        l2_read_rate: the rate of reads from L2. The cost model uses `pipes.gm_shared_rate` instead.
        l2_write_rate: the rate of writes to L2. The cost model does not read this.
        pipes: the cost model's constants: those of A2 and A3, the only products with Conv3D.
    """

    # `chip_identity` rests on the repr of this record and of `PipeRates`, so neither may change.
    name: str
    product: ProductLine = dataclasses.field(repr=False)
    cube_cores: int
    mhz: int
    l1_bytes: int
    l1_reserved_bytes: int = 0
    l0a_bytes: int = 64 * _KIB
    l0b_bytes: int = 64 * _KIB
    l0c_bytes: int
    ub_bytes: int
    bias_table_bytes: int
    l2_bytes: int
    memory_rate: int
    l2_read_rate: int
    l2_write_rate: int
    pipes: PipeRates = PipeRates()

    @property
    def l1_usable_bytes(self) -> int:
        """Return how much of L1 a tiling may fill."""
        return self.l1_bytes - self.l1_reserved_bytes


@dataclasses.dataclass(frozen=True, kw_only=True)
class CalibratedSoc(Soc):
    """A chip whose `pipes` were fitted to a user's own times. It works wherever a `Soc` does.

    Args:
        errors: for each measurement, the share by which a fit that left it out misses it.
        errors_before: the same for the chip's own constants.
    """

    errors: tuple[float, ...] = dataclasses.field(default=(), repr=False, compare=False)
    errors_before: tuple[float, ...] = dataclasses.field(default=(), repr=False, compare=False)


SocLike: TypeAlias = Soc | str | os.PathLike[str]
CHIP_FILE_VERSION = 2


class _CoreDesign(NamedTuple):
    """All SoCs of a product line have cores with these buffers and rates."""

    l1_kib: int
    l0c_kib: int
    ub_kib: int
    bias_table_kib: int
    l2_read_rate: int
    l2_write_rate: int
    l1_reserved_bytes: int


class _Part(NamedTuple):
    """These figures set one SoC apart from the others of its product line."""

    name: str
    product: str
    cube_cores: int
    mhz: int
    l2_mib: int
    memory_rate: int


# fmt: off
_CORE_DESIGNS = {
    #                                 L1  L0C   UB bias read write reserved
    "A2":               _CoreDesign( 512, 128, 192,   1, 110,   86,     256),
    "A3":               _CoreDesign( 512, 128, 192,   1, 110,   86,     256),
    "350":              _CoreDesign( 512, 256, 248,   4, 100,  100,       0),
    "200I":             _CoreDesign(1024, 128, 248,   1, 256,  128,       0),
    "inference":        _CoreDesign(1024, 256, 256,   0, 114,  114,       0),
    "inference-vector": _CoreDesign(   0,   0, 256,   0, 114,  114,       0),
    "training":         _CoreDesign(1024, 256, 256,   0, 110,   86,       0),
}

_PARTS = (
    #     name                product          cores   MHz   L2 memory
    _Part("910B1",            "A2",               24, 1850, 192,    32),
    _Part("910B2",            "A2",               24, 1800, 192,    32),
    _Part("910B2C",           "A2",               24, 1800, 192,    32),
    _Part("910B3",            "A2",               20, 1800, 192,    32),
    _Part("910B4",            "A2",               20, 1500,  96,    32),
    _Part("910B4-1",          "A2",               20, 1500, 168,    32),
    _Part("910_9391",         "A3",               24, 1850, 192,    32),
    _Part("910_9392",         "A3",               24, 1850, 192,    32),
    _Part("910_9381",         "A3",               24, 1800, 192,    32),
    _Part("910_9382",         "A3",               24, 1800, 192,    32),
    _Part("910_9372",         "A3",               20, 1800, 192,    32),
    _Part("910_9362",         "A3",               20, 1500, 168,    32),
    _Part("910_9363",         "A3",               20, 1500, 168,    32),
    _Part("950PR_9589",       "350",              32, 1650, 128,    31),
    _Part("950PR_9579",       "350",              28, 1650, 128,    31),
    _Part("950PR_957b",       "350",              28, 1650, 112,    27),
    _Part("950PR_958b",       "350",              32, 1650, 112,    27),
    _Part("310B1",            "200I",              1, 1224,   4,    17),
    _Part("310B4",            "200I",              1,  500,   4,     8),
    _Part("310P3",            "inference",         8, 1060,  16,    17),
    _Part("310P1",            "inference",        10, 1060,  16,    17),
    _Part("310P3-VectorCore", "inference-vector",  0, 1060,  16,    17),
    _Part("910A",             "training",         32, 1000,  32,    32),
)
# fmt: on

_ALIASES = {
    "A2": ("dav-2201",),
    "A3": ("910C", "910_93"),
    "350": ("950", "950PR", "A5", "dav-3510"),
    "inference": ("310P", "300I Duo"),
    "200I": ("310B",),
}
"""People also know the product lines by these names."""


def _build_soc(part: _Part) -> Soc:
    design = _CORE_DESIGNS[part.product]
    return Soc(
        name=f"Ascend{part.name}",
        product=PRODUCT_LINES[part.product],
        cube_cores=part.cube_cores,
        mhz=part.mhz,
        l1_bytes=design.l1_kib * _KIB,
        l1_reserved_bytes=design.l1_reserved_bytes,
        l0c_bytes=design.l0c_kib * _KIB,
        ub_bytes=design.ub_kib * _KIB,
        bias_table_bytes=design.bias_table_kib * _KIB,
        l2_bytes=part.l2_mib * _KIB * _KIB,
        memory_rate=part.memory_rate,
        l2_read_rate=design.l2_read_rate,
        l2_write_rate=design.l2_write_rate,
    )


def _lookup_key(name: str) -> str:
    """Reduce a chip's name to the form in which all of its spellings agree."""
    return name.lower().replace(" ", "").removeprefix("ascend").removeprefix("atlas")


def _index_by_name(socs: tuple[Soc, ...]) -> dict[str, Soc]:
    """Map every known name to its SoC. A product line's names stand for its default SoC."""
    index = {_lookup_key(soc.name): soc for soc in socs}
    for product in PRODUCT_LINES.values():
        default = index[_lookup_key(product.default_soc)]
        index[_lookup_key(product.name)] = default
        for alias in _ALIASES.get(product.name, ()):
            index[_lookup_key(alias)] = default
    return index


_SOCS = tuple(_build_soc(part) for part in _PARTS)
_BY_NAME = _index_by_name(_SOCS)


def list_socs() -> tuple[Soc, ...]:
    """List the chips.

    Returns:
        The record of every chip that has one.
    """
    return _SOCS


def get_soc(soc: SocLike) -> Soc:
    """Look up a chip.

    Args:
        soc: a product such as "A2", or a SoC (a system on a chip) such as "Ascend910B3", in any
            letter case; "Ascend" may be left off. A `Soc` is returned as it is, and a name
            that ends in `.json` is a chip file from `tiling calibrate`.

    Returns:
        Its record. A product stands for its first SoC.

    >>> get_soc("A2").name, get_soc("910b3").cube_cores
    ('Ascend910B1', 20)
    """
    if isinstance(soc, Soc):
        return soc
    if str(soc).lower().endswith(".json"):
        return _read_chip_file(Path(soc))
    key = _lookup_key(str(soc))
    if key in _BY_NAME:
        return _BY_NAME[key]
    if key == "910b":
        raise AscendError(
            f"soc={soc!r} is unknown: the SoC of that name is a first-generation part, though "
            "people also use it for A2. For that, give A2, or a SoC such as Ascend910B3."
        )
    raise AscendError(
        f"soc={soc!r} is unknown; use a product ({listed(PRODUCT_LINES, 'or')}) or a SoC "
        f"({listed((known.name for known in _SOCS), 'or')})."
    )


def is_in_series(soc: Soc, series: str) -> bool:
    """Return whether a name in the vendor's tables and build files covers the chip."""
    key = _lookup_key(series)
    if key == "910b":
        # In those files, 910B always means A2.
        key = "a2"
    named = _BY_NAME.get(key)
    if named is None:
        return False
    names_one_soc = key == _lookup_key(named.name)
    if names_one_soc:
        return named.name == soc.name
    return named.product == soc.product


def require_ub(api: str, soc: Soc, buffers: dict[str, int]) -> None:
    """Refuse buffers, given in bytes by name, that one device call could not hold together."""
    needed = sum(buffers.values())
    if needed > soc.ub_bytes:
        parts = " + ".join(f"{name} {size}" for name, size in buffers.items())
        raise AscendError(
            f"{api}: one call needs {needed} B of the Unified Buffer ({parts}) and {soc.name} has "
            f"{soc.ub_bytes}; split the tensor, or drop strict=True."
        )


def calibrated(
    chip: Soc, pipes: PipeRates, *, errors: tuple[float, ...], errors_before: tuple[float, ...]
) -> CalibratedSoc:
    """Return `chip` with fitted `pipes`. `CalibratedSoc` says what the errors are."""
    fields = {field.name: getattr(chip, field.name) for field in dataclasses.fields(Soc)}
    fields["pipes"] = pipes
    return CalibratedSoc(**fields, errors=errors, errors_before=errors_before)


def chip_identity(chip: Soc) -> str:
    """Return the text by which stored journals and results know their chip.

    No verdict depends on the cost model, so a refit of our own constants must not change it.
    """
    if chip.pipes == PipeRates():
        chip = dataclasses.replace(chip, pipes=VERSION_1_PIPES)
    return ascii(chip)


def chip_document(chip: CalibratedSoc) -> dict[str, object]:
    """Return the contents of the chip's file, ready to be written as JSON."""
    return {
        "format_version": CHIP_FILE_VERSION,
        "soc": chip.name,
        "mhz": chip.mhz,
        "pipes": vars(chip.pipes),
        "errors": chip.errors,
        "errors_before": chip.errors_before,
    }


def _read_chip_file(path: Path) -> CalibratedSoc:
    """Read a file whose contents came from `chip_document`."""
    try:
        document = json.loads(path.read_bytes())
        version = document["format_version"]
        base = _BY_NAME[_lookup_key(document["soc"])]
        base = dataclasses.replace(base, mhz=int(document.get("mhz", base.mhz)))
        constants = {name: float(value) for name, value in document["pipes"].items()}
        pipes = dataclasses.replace(VERSION_1_PIPES if version == 1 else PipeRates(), **constants)
        errors = tuple(map(float, document.get("errors", ())))
        errors_before = tuple(map(float, document.get("errors_before", ())))
    except OSError as error:
        raise AscendError(f"cannot read the chip file {path}: {error.strerror}.") from None
    except (ValueError, OverflowError, KeyError, TypeError, AttributeError) as error:
        raise AscendError(
            f"{path} is not a chip file with format_version, soc and pipes ({error!r}); `tiling "
            "calibrate` writes one."
        ) from None
    if not isinstance(version, int | float):
        raise AscendError(f"{path} has format_version {version!r}, which must be a number.")
    if version not in (1, CHIP_FILE_VERSION):
        raise AscendError(f"{path} has format_version {version!r}; upgrade ascendjax.")
    if base.mhz < 1:
        raise AscendError(f"{path}: mhz={base.mhz} must be a positive number.")
    for name, value in vars(pipes).items():
        # An overhead may be zero, but the cost model divides by a rate.
        is_zero_rate = name.endswith("rate") and value == 0
        if not math.isfinite(value) or value < 0 or is_zero_rate:
            raise AscendError(f"{path}: {name}={value} must be a positive number.")
        if name in SHARES and value > 1:
            raise AscendError(f"{path}: {name}={value} is a share, and must be at most 1.")
    return calibrated(base, pipes, errors=errors, errors_before=errors_before)
