"""The kernels that compute a convolution. Each has a purpose of its own.

- `tiled` is the forward pass in the tiling's order of addition, on any backend.
- `banded` is a CPU's way where no tiling matters: for gradients, and if none was given.
- `depthwise` stands in for both where a group has one input channel, and so no matrix to multiply.
- `library` is one of XLA's own convolutions, which is quickest on a GPU or TPU.
- `simulator` is slow and faithful. It takes every step that a core takes, and counts the traffic.

`choice` picks among them, and `unrolling` spares the CPU's engines a huge padding.
"""
