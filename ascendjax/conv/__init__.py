"""Conv3D. `api`, `problem` and `operands` say what a call is, and `precision` how the cube runs it.

`tiling` states the struct's geometry once. Five engines compute, each for its own purpose:

- `forward` is fast on a CPU. It follows the tiling's order of addition, in blocks that suit caches.
- `backward` gives derivatives on a CPU, in float32 and blind to the tiling.
- `accelerated` does the work of both on a GPU or TPU, in one step each.
- `simulator` is slow and faithful. It takes every step that a core takes, and counts the traffic.
- `reference` gives the sums that goldens and verdicts rest on.
"""
