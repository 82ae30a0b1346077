"""Slow, obvious twins of each API, in NumPy. They import nothing from the package."""
