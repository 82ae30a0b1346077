"""Tensor files: headerless dumps and `.npy`."""
