"""Chips, dtypes, bit views, the error type, and the workarounds for JAX and XLA."""
