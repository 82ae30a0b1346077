"""Derivatives of the convolution, the chip's two gradient operators, and the transposed one."""
