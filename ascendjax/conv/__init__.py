"""Conv3D: the problem, the tiling struct, its rules and its executors."""
