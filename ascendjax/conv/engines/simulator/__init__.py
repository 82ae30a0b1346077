"""The device's walk, step by step: `cube_core` is one core, and `simulation` the loops round it."""
