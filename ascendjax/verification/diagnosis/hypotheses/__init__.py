"""Faults of a kernel on the cube, each named only if recomputing with it gives the device's values.

A hypothesis is a function from a `Probe` to a `Fault`, or to None if it does not fit. To add one,
write it here and put it in a list in `cause_order`.

`probe` holds the products behind a few outputs, and `k_orders` walks through them. `fitting` picks
the fault that reproduces a probe. `sampling` chooses the outputs, and `trials` decides which faults
are named. Every other file holds hypotheses.
"""
