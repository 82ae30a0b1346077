"""The jobs of `ascendjax verify` that judge a result by its inputs: convolutions and products."""

import dataclasses
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from ascendjax.conv.contractions import forward_contraction
from ascendjax.conv.problem import Conv3DProblem, mode_of, storage_of
from ascendjax.conv.quantised import checked_scaling
from ascendjax.conv.tiling.check import require_same_problem
from ascendjax.core.args import Shape
from ascendjax.core.errors import AscendError
from ascendjax.cube.reference import Reference
from ascendjax.cube.scaling import as_scale, scale_factors, scaled_mode
from ascendjax.io.tensors.convolution import ConvFiles
from ascendjax.io.tensors.file import TensorFile, agreed_dtype
from ascendjax.io.tensors.formatted import read_stored_tensor
from ascendjax.io.tensors.matrices import MatmulFiles, read_bias, read_scale
from ascendjax.io.tensors.printed import RESOLUTION
from ascendjax.io.tilings.fields import StoredTiling
from ascendjax.layout.view import TensorView
from ascendjax.matrix.problem import MatmulProblem, matmul_mode
from ascendjax.runs.file_jobs.verify import Job, chip_for, snap_to_print_precision
from ascendjax.verification import rules
from ascendjax.verification.conv import scaled_reference, tiled_golden
from ascendjax.verification.diagnosis import Diagnosis
from ascendjax.verification.judge import against_inputs


@dataclasses.dataclass(frozen=True, kw_only=True)
class SumOptions:
    """What the user chose for such a job."""

    standard: str | None
    thresholds: rules.Thresholds
    saturate: bool
    soc: str | None
    out_dtype: str | None = None
    """The result's type, where the operands' does not decide it and no header gives it."""
    offset_x: int = 0


def convolution_job(
    files: ConvFiles,
    problem: Conv3DProblem,
    options: SumOptions,
    *,
    stored: StoredTiling | None,
    stack: Shape,
) -> Job:
    """Prepare to judge a convolution's output by its inputs. `stored` is the tiling that it ran."""
    if stored is not None:
        require_same_problem("verify", stored.tiling, problem)
    if "scale" in files.files:
        return _scaled_convolution_job(files, problem, options, stack)
    if options.out_dtype or options.offset_x:
        raise AscendError("for a convolution, --out-dtype and --offset-x belong with --scale.")
    contraction = forward_contraction(problem, mode_of(problem, chip_for(options.soc, stored)))
    stacks = _read_convolution(files, problem, stack, ("output", "input", "weight", "bias"))
    tiling = None if stored is None else stored.tiling

    def diagnose(case: int) -> Diagnosis:
        tensors = {name: tensor[case] if stack else tensor for name, tensor in stacks.items()}
        actual, x, weight = (
            TensorView(tensors[name], files.stored(name, problem))
            for name in ("output", "input", "weight")
        )
        reference = Reference(contraction, x, weight, tensors.get("bias"), options.saturate)
        printed = [
            stacks[name] for name in stacks if name != "output" and files.files[name].is_printed
        ]
        rule = _rule(reference, options, printed)
        actual = _as_printed(actual, files.files["output"], reference)
        return against_inputs(actual, reference, rule, tiled_golden(reference, tiling, rule))

    return Job(stack, diagnose)


def _scaled_convolution_job(
    files: ConvFiles, problem: Conv3DProblem, options: SumOptions, stack: Shape
) -> Job:
    """Prepare to judge an int8 convolution. All cases share its scale and its bias."""
    output_file = files.files["output"]
    dtype = agreed_dtype(options.out_dtype, output_file, default="float16", option="--out-dtype")
    channels = problem.weight_shape[0]
    scale = read_scale(files.files["scale"], channels)
    bias = None
    if "bias" in files.files:
        mode = scaled_mode("verify", scale.itemsize == 8, dtype)
        bias = read_bias(files.files["bias"], channels, mode)
    scaling = checked_scaling("verify", problem, scale, bias, dtype, options.offset_x)
    storage = dataclasses.replace(storage_of(problem, "output", blocked=False), dtype=dtype)
    outputs = read_stored_tensor(output_file, dataclasses.replace(storage, batch=stack))
    stacks = _read_convolution(files, problem, stack, ("input", "weight"))

    def diagnose(case: int) -> Diagnosis:
        x, weight = (
            TensorView(tensor[case] if stack else tensor, files.stored(name, problem))
            for name, tensor in stacks.items()
        )
        reference = scaled_reference(problem, x, weight, scaling)
        reference = dataclasses.replace(reference, saturate=options.saturate)
        actual = TensorView(outputs[case] if stack else outputs, storage)
        actual = _as_printed(actual, output_file, reference)
        return against_inputs(actual, reference, _rule(reference, options, printed=[]))

    return Job(stack, diagnose)


def matmul_job(
    files: MatmulFiles, problem: MatmulProblem, options: SumOptions, *, dtype: np.dtype, hf32: bool
) -> Job:
    """Prepare to judge a matrix product of `dtype` operands. All cases share any bias and scale."""
    output_file = files.files["out"]
    out_dtype = options.out_dtype or output_file.dtype
    scale = None
    if "scale" in files.files:
        scale = as_scale("verify", read_scale(files.files["scale"], problem.n), problem.n)
    scale_dtype = None if scale is None else scale.dtype
    mode = matmul_mode("verify", dtype, out_dtype, scale_dtype, hf32, options.soc or "A2")
    contraction = problem.contraction(mode)
    factors = None if scale is None else scale_factors(scale, mode, problem.n)
    bias = read_bias(files.files["bias"], problem.n, mode) if "bias" in files.files else None

    def diagnose(case: int) -> Diagnosis:
        operands = {name: files.view(name, problem, dtype, case) for name in ("a", "b")}
        reference = Reference(
            contraction, operands["a"], operands["b"], bias, options.saturate, scale=factors
        )
        printed = [view.stored for name, view in operands.items() if files.files[name].is_printed]
        actual = files.view("out", problem, mode.output_dtype, case)
        actual = _as_printed(actual, output_file, reference)
        return against_inputs(actual, reference, _rule(reference, options, printed))

    return Job(files.stack, diagnose)


def _rule(reference: Reference, options: SumOptions, printed: list[np.ndarray]) -> rules.Rule:
    """Choose the rule. The bound is widened for each operand that was read from a log."""
    c = reference.contraction
    rule = rules.rule_for_sums(
        options.standard, reference.dtype, options.thresholds, exact_rule=c.mode.exact_rule
    )
    for operand in printed:
        if isinstance(rule, rules.Bound):
            rule = rule.widened(_share_lost_in_printing(operand), c.terms)
    return rule


def _as_printed(actual: TensorView, file: TensorFile, reference: Reference) -> TensorView:
    """Allow for the digits that a result has lost, if it was read from a log."""
    if not file.is_printed:
        return actual
    return snap_to_print_precision(actual, _whole_golden(reference))


def _read_convolution(
    files: ConvFiles, problem: Conv3DProblem, stack: Shape, names: Sequence[str]
) -> dict[str, np.ndarray]:
    """Read those of the named tensors that were given, as their files hold them."""
    tensors = {}
    for name in names:
        if name not in files.files:
            continue
        if name in ("output", "input"):
            tensors[name] = files.raw(name, problem, stack)
            continue
        # All cases of a stack may share one weight, or one bias.
        try:
            shared = files.raw(name, problem)
        except AscendError:
            tensors[name] = files.raw(name, problem, stack)
        else:
            tensors[name] = np.broadcast_to(shared, stack + shared.shape)
    return tensors


def _share_lost_in_printing(operand: np.ndarray) -> float:
    """Return what a printed operand has lost with its last digits, as a share of its values.

    It takes the loss to be spread evenly over them.
    """
    sizes = np.abs(operand[np.isfinite(operand)]).astype(float)
    # A large value is read back exactly, as its type's steps are coarser than the printed digits.
    is_inexact = sizes * float(ml_dtypes.finfo(operand.dtype).eps) < 4 * RESOLUTION
    return float(RESOLUTION * is_inexact.sum() / max(sizes.sum(), RESOLUTION))


def _whole_golden(reference: Reference) -> np.ndarray:
    golden = np.empty(reference.shape, reference.dtype)
    for box, piece in reference.golden():
        golden[box] = piece
    return golden
