"""What a convolution moves and does, as the simulator counts it and the cost model predicts it."""

from typing import NamedTuple

from ascendjax.core.arith import Real


class Traffic(NamedTuple):
    """Bytes on each path, and cube steps, over all cores. GM is global memory."""

    gm_to_l1_input: Real
    gm_to_l1_weight: Real
    gm_to_l1_bias: Real
    l1_to_l0a: Real
    l1_to_l0b: Real
    gm_to_l0b: Real
    l0c_to_gm: Real
    cube_steps: Real

    @property
    def gm_to_l1(self) -> Real:
        """The input, the weight and the bias together."""
        return self.gm_to_l1_input + self.gm_to_l1_weight + self.gm_to_l1_bias
