"""Register-level operations of the Atlas 350. The last axis is one 256-byte register."""

from ascendjax.reg.masks import MaskPattern, create_mask, squeeze, update_mask
from ascendjax.reg.packing import pack, unpack
from ascendjax.reg.register import load_align, store_align

__all__ = [
    "MaskPattern",
    "create_mask",
    "load_align",
    "pack",
    "squeeze",
    "store_align",
    "unpack",
    "update_mask",
]
