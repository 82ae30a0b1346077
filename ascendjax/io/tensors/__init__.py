"""Tensor files: headerless dumps, `.npy`, ATB's dumps, PyTorch, safetensors and kernel logs."""
