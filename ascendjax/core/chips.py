"""One frozen record per SoC: its cores, buffers and rates."""

from __future__ import annotations

import dataclasses
import json
import math
import os
from pathlib import Path
from typing import TypeAlias

from ascendjax.core.errors import AscendError, listed
from ascendjax.core.product_lines import PRODUCT_LINES, ProductLine

_KIB = 1024


@dataclasses.dataclass(frozen=True, kw_only=True)
class PipeRates:
    """The cost model's constants: rates in bytes per cycle per core, overheads in cycles.

    `experiments/calibration.py` fits the first six; the rest are as published.
    """

    gm_rate: float = 133.0
    """GM to L1, with the chip otherwise idle."""
    gm_shared_rate: float = 82.0
    """Each core's share when all of them read, mostly from L2."""
    gm_copy_overhead: float = 178.0
    cube_step_overhead: float = 32.0
    l0_load_overhead: float = 20.0
    startup: float = 24060.0
    """Once for each launch: fetching the kernel and its tiling, and setting up."""
    l0b_rate: float = 128.0
    bypass_rate: float = 120.0
    bypass_overhead: float = 200.0
    fixpipe_rate: float = 65.0
    fixpipe_overhead: float = 80.0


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
        l2_bytes: the cache that all cores share. The cost model does not read this.
        memory_rate: of reads that miss L2.
        l2_read_rate: of reads from L2. Nor this: it fits `pipes.gm_shared_rate` instead.
        l2_write_rate: of writes to it. Nor this.
        pipes: the cost model's constants: those of A2 and A3, the only products with Conv3D.
    """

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
        """What a tiling may fill of L1."""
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
CHIP_FILE_VERSION = 1

# L1, L0C, UB and the bias table in KiB; L2 read and write rates; bytes of L1 held back.
_CORE_DESIGNS = {
    "A2": (512, 128, 192, 1, 110, 86, 256),
    "A3": (512, 128, 192, 1, 110, 86, 256),
    "350": (512, 256, 248, 4, 100, 100, 0),
    "200I": (1024, 128, 248, 1, 256, 128, 0),
    "inference": (1024, 256, 256, 0, 114, 114, 0),
    "inference-vector": (0, 0, 256, 0, 114, 114, 0),
    "training": (1024, 256, 256, 0, 110, 86, 0),
}

# Name, product, cube cores, MHz, L2 in MiB, memory rate.
_PARTS = (
    ("910B1", "A2", 24, 1850, 192, 32),
    ("910B2", "A2", 24, 1800, 192, 32),
    ("910B2C", "A2", 24, 1800, 192, 32),
    ("910B3", "A2", 20, 1800, 192, 32),
    ("910B4", "A2", 20, 1500, 96, 32),
    ("910B4-1", "A2", 20, 1500, 168, 32),
    ("910_9391", "A3", 24, 1850, 192, 32),
    ("910_9392", "A3", 24, 1850, 192, 32),
    ("910_9381", "A3", 24, 1800, 192, 32),
    ("910_9382", "A3", 24, 1800, 192, 32),
    ("910_9372", "A3", 20, 1800, 192, 32),
    ("910_9362", "A3", 20, 1500, 168, 32),
    ("910_9363", "A3", 20, 1500, 168, 32),
    ("950PR_9589", "350", 32, 1650, 128, 31),
    ("950PR_9579", "350", 28, 1650, 128, 31),
    ("950PR_957b", "350", 28, 1650, 112, 27),
    ("950PR_958b", "350", 32, 1650, 112, 27),
    ("310B1", "200I", 1, 1224, 4, 17),
    ("310B4", "200I", 1, 500, 4, 8),
    ("310P3", "inference", 8, 1060, 16, 17),
    ("310P1", "inference", 10, 1060, 16, 17),
    ("310P3-VectorCore", "inference-vector", 0, 1060, 16, 17),
    ("910A", "training", 32, 1000, 32, 32),
)


def _record(part: str, product: str, cores: int, mhz: int, l2_mib: int, memory_rate: int) -> Soc:
    l1, l0c, ub, bias_table, l2_read, l2_write, l1_reserved = _CORE_DESIGNS[product]
    return Soc(
        name=f"Ascend{part}",
        product=PRODUCT_LINES[product],
        cube_cores=cores,
        mhz=mhz,
        l1_bytes=l1 * _KIB,
        l1_reserved_bytes=l1_reserved,
        l0c_bytes=l0c * _KIB,
        ub_bytes=ub * _KIB,
        bias_table_bytes=bias_table * _KIB,
        l2_bytes=l2_mib * _KIB * _KIB,
        memory_rate=memory_rate,
        l2_read_rate=l2_read,
        l2_write_rate=l2_write,
    )


_EVERYDAY_NAMES = {
    "A2": ("dav-2201",),
    "A3": ("910C", "910_93"),
    "350": ("950", "950PR", "A5", "dav-3510"),
    "inference": ("310P", "300I Duo"),
    "200I": ("310B",),
}


def _key(name: str) -> str:
    return name.lower().replace(" ", "").removeprefix("ascend").removeprefix("atlas")


_SOCS = tuple(_record(*part) for part in _PARTS)
_BY_NAME = {_key(soc.name): soc for soc in _SOCS}
_BY_NAME |= {_key(name): _BY_NAME[_key(p.default_soc)] for name, p in PRODUCT_LINES.items()}
_BY_NAME |= {_key(n): _BY_NAME[_key(p)] for p, names in _EVERYDAY_NAMES.items() for n in names}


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
        return _read_chip(Path(soc))
    if found := _BY_NAME.get(_key(str(soc))):
        return found
    if _key(str(soc)) == "910b":
        raise AscendError(
            f"soc={soc!r} is unknown: the SoC of that name is a first-generation part, though "
            "people also use it for A2. For that, give A2, or a SoC such as Ascend910B3."
        )
    raise AscendError(
        f"soc={soc!r} is unknown; use a product ({listed(PRODUCT_LINES, 'or')}) or a SoC "
        f"({listed((known.name for known in _SOCS), 'or')})."
    )


def calibrated(chip: Soc, pipes: PipeRates, **errors: tuple[float, ...]) -> CalibratedSoc:
    own = {field.name: getattr(chip, field.name) for field in dataclasses.fields(Soc)}
    own.update(errors, pipes=pipes)
    return CalibratedSoc(**own)


def chip_document(chip: CalibratedSoc) -> dict[str, object]:
    errors = {"errors": chip.errors, "errors_before": chip.errors_before}
    return {
        "format_version": CHIP_FILE_VERSION,
        "soc": chip.name,
        "pipes": vars(chip.pipes),
        **errors,
    }


def _read_chip(path: Path) -> CalibratedSoc:
    try:
        document = json.loads(path.read_bytes())
        version, base = document["format_version"], _BY_NAME[_key(document["soc"])]
        pipes = PipeRates(**{name: float(value) for name, value in document["pipes"].items()})
        errors = {k: tuple(map(float, document.get(k, ()))) for k in ("errors", "errors_before")}
    except OSError as error:
        raise AscendError(f"cannot read the chip file {path}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise AscendError(
            f"{path} is not a chip file with format_version, soc and pipes ({error!r}); `tiling "
            "calibrate` writes one."
        ) from None
    if version != CHIP_FILE_VERSION:
        raise AscendError(f"{path} has format_version {version!r}; upgrade ascendjax.")
    for name, value in vars(pipes).items():
        if not 0 <= value < math.inf or (name.endswith("rate") and not value):
            raise AscendError(f"{path}: {name}={value} must be a positive number.")
    return calibrated(base, pipes, **errors)


def is_in_series(soc: Soc, series: str) -> bool:
    """Whether a name in the vendor's tables and build files covers the chip. There, 910B is A2."""
    named = _BY_NAME.get("a2" if _key(series) == "910b" else _key(series))
    is_one_soc = named is not None and _key(named.name) == _key(series)
    return named is not None and (
        named.name == soc.name if is_one_soc else named.product == soc.product
    )


def require_ub(api: str, soc: Soc, buffers: dict[str, int]) -> None:
    """Refuse buffers, given in bytes by name, that one device call could not hold together."""
    needed = sum(buffers.values())
    if needed > soc.ub_bytes:
        parts = " + ".join(f"{name} {size}" for name, size in buffers.items())
        raise AscendError(
            f"{api}: one call needs {needed} B of the Unified Buffer ({parts}) and {soc.name} has "
            f"{soc.ub_bytes}; split the tensor, or drop strict=True."
        )
