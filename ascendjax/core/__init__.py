"""Chips, dtypes, bit views and the error type."""
