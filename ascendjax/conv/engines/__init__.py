"""The kernels that compute a convolution. Each has a purpose of its own.

- `tiled` is the forward pass on a CPU. It adds in the tiling's order, in blocks that suit caches.
- `banded` gives derivatives and both gradients on a CPU. It does not read the tiling.
- `depthwise` stands in for both where a group has one input channel, and so no matrix to multiply.
- `library` does all their work on a GPU or TPU, with one of XLA's own convolutions.
- `simulator` is slow and faithful. It takes every step that a core takes, and counts the traffic.
"""
