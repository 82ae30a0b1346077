"""The codes of a diagnosis that name no fault. Reports need them, so this must not import JAX."""

PLACES = ("one_tile", "one_core", "tail_tiles", "border")
"""Each says only where the errors lie."""
