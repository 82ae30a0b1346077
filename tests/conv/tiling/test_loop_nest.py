import numpy as np
import pytest

from ascendjax.conv.tiling.loop_nest import block_numbers, core_block
from tests.conv.cases import random_case


@pytest.mark.parametrize("seed", range(5))
def test_a_blocks_number_leads_back_to_its_place(seed):
    problem, t = random_case(seed)
    for (item, d, n, m), number in np.ndenumerate(block_numbers(t, problem.batch)):
        block = core_block(t, int(number))
        starts = block.item, block.planes.start, block.channels.start, block.positions.start
        assert starts == (item, d * t.singleCoreDo, n * t.singleCoreCo, m * t.singleCoreM)
