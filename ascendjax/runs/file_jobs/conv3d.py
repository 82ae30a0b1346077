"""The work of `ascendjax conv3d`: running one convolution, timing it and checking samples of it."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from ascendjax.conv.api import conv3d
from ascendjax.conv.contractions import forward_contraction
from ascendjax.conv.problem import Conv3DProblem, mode_of, with_rank
from ascendjax.conv.tiling.check import TilingCheck, check_tiling
from ascendjax.conv.tiling.heuristic import tiling_for
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.errors import AscendError
from ascendjax.cube.reference import Reference
from ascendjax.io.atomic import require_writable
from ascendjax.io.tensors.convolution import ConvFiles
from ascendjax.io.tensors.file import write_tensor
from ascendjax.io.tilings.fields import StoredTiling
from ascendjax.layout.convert import convert_format
from ascendjax.layout.view import TensorView
from ascendjax.verification.shortcuts import SampledError, sampled_error


class Conv3DRun(NamedTuple):
    """What running one convolution showed."""

    problem: Conv3DProblem
    tiling: Tiling
    check: TilingCheck
    """Whether the chip would accept that tiling."""
    seeded: list[str]
    """Those of "input" and "weight" that were drawn from the seed, for lack of a file."""
    backend: str
    compile_seconds: float
    run_seconds: float
    error: SampledError

    @property
    def gflops(self) -> float:
        """The speed of the run on this machine."""
        return self.problem.flops / self.run_seconds / 1e9


def run_conv3d(
    files: ConvFiles,
    problem: Conv3DProblem,
    *,
    stored: StoredTiling | None,
    soc: str | None,
    saturate: bool,
    seed: int,
    samples: int,
    out: Path | None,
    announce: Callable[[str], None],
    rank: int = 5,
) -> Conv3DRun:
    """Run a convolution, and check it against float64 at sampled outputs.

    Args:
        files: the tensors that the user gave. An absent input or weight is drawn from the seed.
        problem: the convolution.
        stored: the tiling to run; by default, `get_tiling`'s.
        soc: the chip; by default the tiling file's, or else A2.
        saturate: whether infinities become the finite limits, and NaN becomes 0.
        seed: for the data and for the choice of samples.
        samples: how many outputs to check.
        out: where to save the result, in the layout of the files.
        announce: called with the name of each stage as it starts.
        rank: the number of axes that the user's tensors have, and so the saved result too.

    Returns:
        The tiling that ran, the times, and the error at the samples.
    """
    if problem.precision.adds_exactly:
        raise AscendError("this command runs floats; for int8, call quant_conv3d, or use verify.")
    if stored is None:
        soc = soc or "A2"
        tiling = tiling_for("conv3d", problem, None, soc)
    else:
        soc = soc or stored.setting.get("soc", "A2")
        tiling = tiling_for("conv3d", problem, stored.tiling, soc)
    check = check_tiling(tiling, problem, soc=soc)
    if out is not None:
        require_writable(out)

    announce("Preparing the tensors")
    bias = files.bias(problem)
    x = files.tensor("input", problem, seed)
    weight = files.tensor("weight", problem, seed)
    blocked_x = convert_format(x, "NCDHW", "NDC1HWC0")
    blocked_weight = convert_format(weight, "NCDHW", "FRACTAL_Z_3D", groups=problem.groups)
    # JAX works in the background, and these conversions must not count in the times.
    jax.block_until_ready((blocked_x, blocked_weight))

    @jax.jit
    def convolve(x: jax.Array, weight: jax.Array, bias: jax.Array | None) -> jax.Array:
        return conv3d(x, weight, tiling, bias, saturate=saturate, hf32=problem.hf32, soc=soc)

    announce("Compiling")
    started = time.perf_counter()
    compiled = convolve.lower(blocked_x, blocked_weight, bias).compile()
    compile_seconds = time.perf_counter() - started

    announce(f"Convolving {problem.flops / 1e9:.1f} GFLOP")
    started = time.perf_counter()
    blocked_result = compiled(blocked_x, blocked_weight, bias).block_until_ready()
    run_seconds = time.perf_counter() - started

    announce("Checking")
    result = np.asarray(
        convert_format(blocked_result, "NDC1HWC0", "NCDHW", shape=problem.output_shape)
    )
    contraction = forward_contraction(problem, mode_of(problem, soc))
    reference = Reference(contraction, TensorView(x), TensorView(weight), bias, saturate)
    error = sampled_error(result, reference, samples=samples, seed=seed)
    if out is not None:
        if files.device_layout:
            write_tensor(out, blocked_result if rank == 5 else blocked_result[:, 0])
        else:
            write_tensor(out, result.reshape(with_rank(result.shape, rank)))
    return Conv3DRun(
        problem=problem,
        tiling=tiling,
        check=check,
        seeded=[name for name in ("input", "weight") if name not in files.files],
        backend=jax.default_backend(),
        compile_seconds=compile_seconds,
        run_seconds=run_seconds,
        error=error,
    )
