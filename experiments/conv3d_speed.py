"""conv3d against PyTorch and `lax.conv_general_dilated`, on the layers under 100 GFLOP."""

import functools
import statistics

import jax
import jax.numpy as jnp
import numpy as np
import torch

import ascendjax as aj
from experiments.common import print_header, print_machine, print_row, race, seconds, workloads

ON_GPU = jax.default_backend() == "gpu" and torch.cuda.is_available()
MATMUL_SIDE = 2048 if jax.default_backend() == "cpu" else 8192

OPERATOR_LAYERS = {
    "X3D-M res2, depthwise": aj.Conv3DProblem(
        (1, 54, 16, 56, 56), (54, 1, 3, 3, 3), 1, 1, groups=54
    ),
    "X3D-M res4, depthwise": aj.Conv3DProblem(
        (1, 216, 16, 28, 28), (216, 1, 3, 3, 3), (1, 2, 2), 1, groups=216
    ),
    "X3D-M stem, depthwise": aj.Conv3DProblem(
        (1, 24, 16, 112, 112), (24, 1, 5, 1, 1), 1, (2, 0, 0), groups=24
    ),
    "ResNeXt-101 3D conv3, 32 groups": aj.Conv3DProblem(
        (1, 256, 8, 14, 14), (256, 8, 3, 3, 3), 1, 1, groups=32
    ),
    "C3D conv2, float32": aj.Conv3DProblem(
        (1, 64, 16, 56, 56), (128, 64, 3, 3, 3), 1, 1, dtype="float32"
    ),
    "R3D-18 stem.0, float32": aj.Conv3DProblem(
        (1, 3, 16, 112, 112), (64, 3, 3, 7, 7), (1, 2, 2), (1, 3, 3), dtype="float32"
    ),
}


def torch_conv(
    problem: aj.Conv3DProblem, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
) -> torch.Tensor:
    """What a golden script does: widen, convolve in float32, round. cuDNN needs no widening."""
    wide = x.dtype if ON_GPU else torch.float32
    before, after, x = problem.padding[::2], problem.padding[1::2], x.to(wide)
    if before != after:
        sides = [side for axis in reversed(problem.axes) for side in (axis.before, axis.after)]
        x, before = torch.nn.functional.pad(x, sides), (0, 0, 0)
    bias = None if bias is None else bias.to(wide)
    out = torch.conv3d(
        x, weight.to(wide), bias, problem.stride, before, problem.dilation, problem.groups
    )
    return finished(out.to(weight.dtype))


def finished(result: torch.Tensor) -> torch.Tensor:
    if ON_GPU:
        torch.cuda.synchronize()
    return result


def to_torch(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array).to("cuda" if ON_GPU else "cpu")


@functools.partial(jax.jit, static_argnums=0)
def lax_conv(
    problem: aj.Conv3DProblem, x: jax.Array, weight: jax.Array, bias: jax.Array | None
) -> jax.Array:
    padding = [(axis.before, axis.after) for axis in problem.axes]
    wide = x.astype(jnp.float32), weight.astype(jnp.float32)
    out = jax.lax.conv_general_dilated(
        *wide, problem.stride, padding, None, problem.dilation, feature_group_count=problem.groups
    )
    return (out if bias is None else out + bias[:, None, None, None]).astype(x.dtype)


def integer_tensors(problem: aj.Conv3DProblem) -> list[np.ndarray | None]:
    """Input, weight, bias and cotangent: whole numbers, so that all contenders must agree."""
    rng = np.random.default_rng(0)
    shapes = problem.input_shape, problem.weight_shape, problem.weight_shape[:1]
    x, weight, bias, cotangent = (
        rng.integers(-2, 3, shape, np.int8).astype(problem.dtype)
        for shape in (*shapes, problem.output_shape)
    )
    return [x, weight, bias if problem.bias else None, cotangent]


def forward(problem: aj.Conv3DProblem) -> list[float]:
    """Seconds to compile, GFLOP/s, the share of a large matmul's rate, and the two ratios."""
    tensors = integer_tensors(problem)[:3]
    x, weight, bias = on_device = jax.device_put(tensors)
    blocked = (
        aj.convert_format(x, "NCDHW", "NDC1HWC0"),
        aj.convert_format(weight, "NCDHW", "FRACTAL_Z_3D", groups=problem.groups),
    )
    arguments = jax.block_until_ready((*blocked, aj.get_tiling(problem), bias))
    compile_seconds = seconds(lambda: jax.jit(aj.conv3d).lower(*arguments).compile())
    ours = functools.partial(aj.conv3d, *arguments)
    theirs = functools.partial(torch_conv, problem, *jax.tree.map(to_torch, tensors))
    result = aj.convert_format(ours(), "NDC1HWC0", "NCDHW", shape=problem.output_shape)
    np.testing.assert_array_equal(result, theirs().cpu().numpy())
    square = jnp.ones(
        (MATMUL_SIDE,) * 2, "float32" if jax.default_backend() == "cpu" else "float16"
    )
    own, *peers, matmul = race(
        ours, theirs, lambda: lax_conv(problem, *on_device), lambda: square @ square, budget=8
    )
    rate = problem.flops / own
    share = rate * matmul / (2 * MATMUL_SIDE**3)
    return [compile_seconds, rate / 1e9, share, *(peer / own for peer in peers)]


def with_backward(problem: aj.Conv3DProblem) -> list[float]:
    """The result and every gradient: the ratio to PyTorch, and the time over the forward pass's."""
    *tensors, cotangent = integer_tensors(problem)
    geometry = {
        name: getattr(problem, name) for name in ("stride", "padding", "dilation", "groups")
    }
    convolve = jax.jit(functools.partial(aj.conv3d_ncdhw, **geometry))

    @jax.jit
    def step(tensors: list[jax.Array], cotangent: jax.Array) -> list[jax.Array]:
        out, pull_back = jax.vjp(convolve, *tensors)
        return jax.tree.leaves((out, pull_back(cotangent)))

    on_device = jax.device_put((tensors, cotangent))
    leaves, seed = (
        jax.tree.map(lambda t: to_torch(t).requires_grad_(), tensors),
        to_torch(cotangent),
    )

    def theirs() -> list[torch.Tensor]:
        out = torch_conv(problem, *leaves)
        return [out, *map(finished, torch.autograd.grad(out, jax.tree.leaves(leaves), seed))]

    for a, b in zip(step(*on_device), theirs(), strict=True):
        np.testing.assert_array_equal(a, b.detach().cpu().numpy())
    own, peer, alone = race(
        lambda: step(*on_device), theirs, lambda: convolve(*on_device[0]), budget=8
    )
    return [peer / own, own / alone]


def print_table(layers: dict[str, aj.Conv3DProblem]) -> None:
    print_header(
        *("Layer", "GFLOP", "Compile, s", "GFLOP/s", "Of matmul", "x PyTorch", "x lax"),
        *("With backward: x PyTorch", "Over forward"),
    )
    rows = []
    for name, problem in layers.items():
        if (gflop := problem.flops / 1e9) < 100:
            compiling, rate, share, *ratios = forward(problem) + with_backward(problem)
            rows.append([share, *ratios])
            figures = f"{gflop:.1f}", f"{compiling:.2f}", f"{rate:.0f}", f"{share:.0%}"
            print_row([name, *figures, *(f"{ratio:.2f}" for ratio in ratios)])
    share, *means = map(statistics.geometric_mean, zip(*rows, strict=True))
    print_row(
        ["**Geometric mean**", "", "", "", f"**{share:.0%}**", *(f"**{m:.2f}**" for m in means)]
    )


def main() -> None:
    print_machine("torch")
    for layers in (workloads(), OPERATOR_LAYERS):
        print_table(layers)
        print()


if __name__ == "__main__":
    main()
