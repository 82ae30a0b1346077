"""Conv3D. `api`, `problem` and `operands` say what a call is, and `precision` how the cube runs it.

`tiling` states the struct's geometry once. Four engines compute, each for its own purpose:

- `forward` is fast. It follows the tiling's order of addition, in blocks that suit the host.
- `backward` gives derivatives, in float32 and blind to the tiling.
- `simulator` is slow and faithful. It takes every step that a core takes, and counts the traffic.
- `reference` gives the sums that goldens and verdicts rest on.
"""
