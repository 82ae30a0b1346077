"""Judging a stack of cases that share one shape: `validate_batch`."""
