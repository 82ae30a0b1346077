"""The one source of the sums that goldens and verdicts rest on."""

from ascendjax.conv.reference.reference import Reference
from ascendjax.conv.reference.sums import Sums

__all__ = ["Reference", "Sums"]
