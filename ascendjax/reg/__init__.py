"""Register-level operations of the Atlas 350. The last axis is one 256-byte register."""

from ascendjax.reg.packing import pack

__all__ = ["pack"]
