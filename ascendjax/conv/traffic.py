"""What a convolution moves and does, as the simulator counts it and the cost model predicts it."""

from typing import Any, NamedTuple


class Traffic(NamedTuple):
    """Bytes on each path, and cube steps, over all cores. GM is global memory."""

    gm_to_l1_input: Any
    gm_to_l1_weight: Any
    gm_to_l1_bias: Any
    l1_to_l0a: Any
    l1_to_l0b: Any
    gm_to_l0b: Any
    l0c_to_gm: Any
    cube_steps: Any

    @property
    def gm_to_l1(self) -> Any:
        return self.gm_to_l1_input + self.gm_to_l1_weight + self.gm_to_l1_bias
