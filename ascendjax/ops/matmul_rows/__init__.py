"""Rows of matrix products. `reading.py` makes cases of them, and `generate.py` random ones."""
