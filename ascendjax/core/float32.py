"""The limits of float32, and the bit patterns that tell its kinds of value apart."""

import numpy as np

MANTISSA_BITS = 23
SMALLEST_NORMAL = 2.0**-126
UNIT_ROUNDOFF = 2.0**-24
"""The most by which one rounding to float32 changes a value, as a share of it."""

SIGN_BIT = np.uint32(2**31)
INFINITY_BITS = 0x7F80_0000
"""Without the sign, every finite value has smaller bits than these, and every NaN larger ones."""
SMALLEST_NORMAL_BITS = 0x0080_0000
