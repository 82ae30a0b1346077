"""Conv3D, its two gradients and the transposed convolution.

A call goes down through these parts:

- `api` and `gradient_api` check the arguments, through `problem` and `operands`.
- `tiling` picks or checks the tiling, and states its geometry once.
- `forward` and `bilinear` are the two JAX primitives, which pick an engine for the platform.
- `primitives` and `stacks` give both their rules for `vmap` and for sharding.
- `engines` compute.

`contractions` describes the same sums to `cube`, for goldens and verdicts.
"""
