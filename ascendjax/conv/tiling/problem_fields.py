"""Conversions between the struct and a `Conv3DProblem`, which `struct.py` defines."""

from ascendjax.conv.tiling.struct import problem_fields, problem_of

__all__ = ["problem_fields", "problem_of"]
