"""The forward pass on any backend, which adds up K in the order that the tiling gives.

- `executor` is the entry. It deals with groups.
- `walk` plans, in Python, how tiles are merged into output blocks, and K is cut into steps.
- `blocks` runs that plan for one group, block after block.
- `step` loads, gathers and multiplies for one step of K.
"""
