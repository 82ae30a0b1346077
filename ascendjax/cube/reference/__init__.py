"""The true sums of a contraction, on which every golden and verdict rests.

`Reference` is the way in. It computes them in bulk on the host (`bulk`) or on accelerators
(`on_devices`), at chosen points (`points`), and under `jit` (`traced` and `traced_golden`).
"""

from ascendjax.cube.reference.reference import Reference
from ascendjax.cube.reference.sums import Sums

__all__ = ["Reference", "Sums"]
