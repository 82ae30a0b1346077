"""The one source of the sums that goldens and verdicts rest on."""

from ascendjax.conv.reference.reference import Reference

__all__ = ["Reference"]
