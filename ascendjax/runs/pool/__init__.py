"""Spreading the rows of a table over processes, accelerators and machines."""
