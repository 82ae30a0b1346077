"""Diagnosis says where a failed result is wrong, and which fault explains it.

`report` has `Diagnosis`, which is the way in. `error_map` records the wrong elements, and
`tile_map` counts them by a tiling's blocks and tiles.

`cause_order` says in which order causes are tried, so read that first. The causes themselves are in
`value_causes`, `bit_causes`, `misplaced_rows` and `place_causes`, which look only at the result and
at what it should be, and in `hypotheses`, which recomputes a convolution with a fault in it.
"""

from ascendjax.verification.diagnosis.report import Diagnosis

__all__ = ["Diagnosis"]
