"""Rows of every kind of convolution: reading them into cases, and generating random ones.

`kernel.py` reads the rows of the chip's four operators, and `framework.py` those of the calls that
frameworks make. Both finish in `case.py`. `quantised.py` and `restated.py` bring other rows into
one of those two forms. `generate.py` writes rows that `kernel.py` can read.
Their layers come from `random_layers.py`, or under `--cover` from `covering_layers.py`.
"""
