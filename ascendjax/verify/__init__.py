"""Judging results against a high-precision reference."""
