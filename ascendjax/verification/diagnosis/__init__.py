"""Where a failed result is wrong, and which fault explains it."""

from ascendjax.verification.diagnosis.explanation import Diagnosis

__all__ = ["Diagnosis"]
