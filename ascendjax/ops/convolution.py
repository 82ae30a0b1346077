"""The convolution that frameworks call, and its backward pass. Only tables hold these."""

from ascendjax.ops.conv_rows import framework, recipes
from ascendjax.ops.record import TableOperation
from ascendjax.verification.standards import BOUND

CONVOLUTION = TableOperation(
    name="aclnnconvolution",
    op_names=("torch.ops.aten.convolution", "torch.ops.aten.convolution.default"),
    standard=BOUND,
    parse=framework.parse_forward,
    references=recipes.references,
)

CONVOLUTION_BACKWARD = TableOperation(
    name="aclnnconvolutionbackward",
    outputs=("gradInput", "gradWeight", "gradBias"),
    standard=BOUND,
    parse=framework.parse_backward,
    references=recipes.references,
)
