"""Rows of every kind of convolution: reading them into cases, and making random ones."""
