import pytest

from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.loop_nest import block_number, core_block
from tests.conv.cases import operator_case, random_case


@pytest.mark.parametrize("case", [random_case, operator_case])
@pytest.mark.parametrize("seed", range(5))
def test_a_blocks_first_and_last_output_lead_back_to_its_number(case, seed):
    problem, t = case(seed)
    mode = problem.precision
    for number in range(geometry.core_blocks(t, mode, problem.batch)):
        block = core_block(t, mode, number)
        spans = block.channels, block.planes, block.positions
        if block.channels.size:
            assert block_number(t, mode, block.item, *(span.start for span in spans)) == number
            assert block_number(t, mode, block.item, *(sum(span) - 1 for span in spans)) == number
