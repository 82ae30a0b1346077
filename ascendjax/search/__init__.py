"""The cost model, and the search for the tiling that it prices lowest."""
