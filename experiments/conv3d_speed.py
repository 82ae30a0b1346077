"""conv3d against PyTorch and `lax.conv_general_dilated`, on the layers under 100 GFLOP."""

import functools
import statistics

import jax
import jax.numpy as jnp
import numpy as np
import torch

import ascendjax as aj
from experiments.common import print_header, print_machine, print_row, race, seconds, workloads


def torch_conv(
    problem: aj.Conv3DProblem, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
) -> torch.Tensor:
    """What a golden script does: widen, convolve in float32, round."""
    before, after, x = problem.padding[::2], problem.padding[1::2], x.float()
    if before != after:
        sides = [side for axis in reversed(problem.axes) for side in (axis.before, axis.after)]
        x, before = torch.nn.functional.pad(x, sides), (0, 0, 0)
    bias = None if bias is None else bias.float()
    return torch.conv3d(x, weight.float(), bias, problem.stride, before, problem.dilation).half()


@functools.partial(jax.jit, static_argnums=0)
def lax_conv(
    problem: aj.Conv3DProblem, x: jax.Array, weight: jax.Array, bias: jax.Array | None
) -> jax.Array:
    padding = [(axis.before, axis.after) for axis in problem.axes]
    wide = x.astype(jnp.float32), weight.astype(jnp.float32)
    out = jax.lax.conv_general_dilated(*wide, problem.stride, padding, None, problem.dilation)
    return (out if bias is None else out + bias[:, None, None, None]).astype(x.dtype)


def integer_tensors(problem: aj.Conv3DProblem) -> list[np.ndarray | None]:
    """Whole numbers, so that every contender must give the same result."""
    rng = np.random.default_rng(0)
    shapes = problem.input_shape, problem.weight_shape, problem.weight_shape[:1]
    x, weight, bias = (rng.integers(-2, 3, shape, np.int8).astype("float16") for shape in shapes)
    return [x, weight, bias if problem.bias else None]


def measure(problem: aj.Conv3DProblem) -> tuple[float, list[float]]:
    """Seconds to compile, and to run ours, PyTorch's and lax's."""
    tensors = integer_tensors(problem)
    x, weight, bias = on_device = jax.device_put(tensors)
    blocked = (
        aj.convert_format(x, "NCDHW", "NDC1HWC0"),
        aj.convert_format(weight, "NCDHW", "FRACTAL_Z_3D"),
    )
    arguments = jax.block_until_ready((*blocked, aj.get_tiling(problem), bias))
    compile_seconds = seconds(lambda: jax.jit(aj.conv3d).lower(*arguments).compile())
    ours = functools.partial(aj.conv3d, *arguments)
    theirs = functools.partial(torch_conv, problem, *jax.tree.map(torch.from_numpy, tensors))
    result = aj.convert_format(ours(), "NDC1HWC0", "NCDHW", shape=problem.output_shape)
    np.testing.assert_array_equal(result, theirs().numpy())
    return compile_seconds, race(ours, theirs, lambda: lax_conv(problem, *on_device))


def main() -> None:
    print_machine("torch")
    print_header("Layer", "GFLOP", "Compile, s", "GFLOP/s", "x PyTorch", "x lax")
    ratios = []
    for name, problem in workloads().items():
        if (gflop := problem.flops / 1e9) < 100:
            compile_seconds, (ours, *peers) = measure(problem)
            ratios.append([peer / ours for peer in peers])
            figures = f"{gflop:.1f}", f"{compile_seconds:.2f}", f"{gflop / ours:.0f}"
            print_row([name, *figures, *(f"{ratio:.2f}" for ratio in ratios[-1])])
    means = (statistics.geometric_mean(column) for column in zip(*ratios, strict=True))
    print_row(["**Geometric mean**", "", "", "", *(f"**{mean:.2f}**" for mean in means)])


if __name__ == "__main__":
    main()
