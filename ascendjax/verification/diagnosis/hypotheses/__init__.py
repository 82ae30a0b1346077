"""Faults of a convolution kernel, each named only if recomputing with it gives the device's values.

A hypothesis is a function from a `Probe` to a `Cause`, or to None if it does not fit. To add one,
write it here and put it in a list in `cause_order`. `probe` holds the products behind a few wrong
outputs, and `trials` chooses those outputs. Every other file holds hypotheses.
"""
