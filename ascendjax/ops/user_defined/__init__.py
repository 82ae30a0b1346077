"""Operations that the user adds to a table's run, as plain NumPy or JAX functions."""
