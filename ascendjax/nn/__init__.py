"""The chip's numerics in any JAX function or PyTorch module, and as an Equinox layer."""

from ascendjax.nn.conv import Conv3d, from_blocked, to_blocked
from ascendjax.nn.drift_report import Drift, LayerDrift
from ascendjax.nn.drifting import drift
from ascendjax.nn.emulation import emulate
from ascendjax.nn.listing import ConvolutionList, ListedConvolution
from ascendjax.nn.pricing import list_convolutions, price
from ascendjax.nn.swap import Swapped, restore_convolutions, swap_convolutions

__all__ = [
    "Conv3d",
    "ConvolutionList",
    "Drift",
    "LayerDrift",
    "ListedConvolution",
    "Swapped",
    "drift",
    "emulate",
    "from_blocked",
    "list_convolutions",
    "price",
    "restore_convolutions",
    "swap_convolutions",
    "to_blocked",
]
