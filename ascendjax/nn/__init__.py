"""Equinox layers that compute as the chip does, and tools for whole models."""

from ascendjax.nn.conv import Conv3d, from_blocked, to_blocked
from ascendjax.nn.listing import ConvolutionList, ListedConvolution, list_convolutions
from ascendjax.nn.swap import Swapped, swap_convolutions

__all__ = [
    "Conv3d",
    "ConvolutionList",
    "ListedConvolution",
    "Swapped",
    "from_blocked",
    "list_convolutions",
    "swap_convolutions",
    "to_blocked",
]
