"""The tiling struct, its geometry and rules, the default tiling, and the loop nest."""
