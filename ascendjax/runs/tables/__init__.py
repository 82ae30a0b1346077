"""Writing the goldens of a table of cases, and judging the outputs of a device."""
