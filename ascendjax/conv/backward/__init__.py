"""Derivatives of the convolution."""
