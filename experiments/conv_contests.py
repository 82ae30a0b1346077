"""Our convolutions beside PyTorch's, on whole numbers, so that both must give the same bits.

The peer is the faster of PyTorch in the layer's own type, and in float32 with casts.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch

import ascendjax as aj
from ascendjax.core.words import to_numpy
from experiments.common import race

ON_GPU = jax.default_backend() == "gpu" and torch.cuda.is_available()
torch.backends.cudnn.allow_tf32 = False
torch.backends.cudnn.benchmark = True


class Contest(NamedTuple):
    ours: Callable[[], Any]
    theirs: list[Callable[[], torch.Tensor]]
    """PyTorch's ways to do it. The first gives the result to agree with."""
    logical: Callable[[Any], Any] = lambda result: result
    """Puts our result in PyTorch's order."""

    def agrees(self) -> bool:
        return np.array_equal(self.logical(self.ours()), to_numpy(self.theirs[0]().cpu()))

    def seconds(self, budget: float = 1.5) -> tuple[float, float]:
        """Our time, and that of PyTorch's faster way."""
        self.theirs[0](), self.ours()
        ours, *theirs = race(self.ours, *self.theirs, budget=budget)
        return ours, min(theirs)

    def ratio(self, budget: float = 1.5) -> float:
        """PyTorch's time over ours."""
        ours, theirs = self.seconds(budget)
        return theirs / ours


def integer_tensors(problem: aj.Conv3DProblem) -> list[np.ndarray | None]:
    """Input, weight, bias and the output's gradient."""
    rng = np.random.default_rng(0)
    shapes = problem.input_shape, problem.weight_shape, problem.weight_shape[:1]
    x, weight, bias, gradient = (
        rng.integers(-2, 3, shape, np.int8).astype(problem.dtype)
        for shape in (*shapes, problem.output_shape)
    )
    return [x, weight, bias if problem.bias else None, gradient]


def _as_torch(array: np.ndarray) -> torch.Tensor:
    dtype = getattr(torch, array.dtype.name)
    return torch.from_numpy(array.astype("float32")).to("cuda" if ON_GPU else "cpu", dtype)


@functools.cache
def _is_worth_timing(dtype: torch.dtype) -> bool:
    """Without instructions for a type, PyTorch can take fifty times as long as in float32."""
    shapes = (1, 32, 4, 16, 16), (32, 32, 3, 3, 3)
    own, wide = (
        functools.partial(torch.conv3d, *(torch.ones(shape, dtype=each) for shape in shapes))
        for each in (dtype, torch.float32)
    )
    own_seconds, wide_seconds = race(own, wide, budget=0.5)
    return own_seconds < 5 * wide_seconds


def _in_torch(
    compute: Callable[..., torch.Tensor], *tensors: np.ndarray | None, rounds: bool = True
) -> list[Callable[[], torch.Tensor]]:
    held = jax.tree.map(_as_torch, tensors)
    dtype = held[0].dtype

    def with_casts() -> torch.Tensor:
        result = compute(*jax.tree.map(torch.Tensor.float, held))
        return result.to(dtype) if rounds else result

    def in_own_type() -> torch.Tensor:
        result = compute(*held)
        if ON_GPU:
            torch.cuda.synchronize()
        return result

    if ON_GPU or dtype == torch.float32:
        return [in_own_type]
    return [with_casts, in_own_type] if _is_worth_timing(dtype) else [with_casts]


def _geometry(problem: aj.Conv3DProblem) -> dict[str, Any]:
    """For a layer whose padding is even."""
    names = "stride", "dilation", "groups"
    return {name: getattr(problem, name) for name in names} | {"padding": problem.padding[::2]}


def _forward_in_torch(problem: aj.Conv3DProblem) -> list[Callable[[], torch.Tensor]]:
    def convolve(x: torch.Tensor, *rest: torch.Tensor) -> torch.Tensor:
        if problem.padding[::2] == problem.padding[1::2]:
            return torch.conv3d(x, *rest, **_geometry(problem))
        sides = [side for axis in reversed(problem.axes) for side in (axis.before, axis.after)]
        padded = torch.nn.functional.pad(x, sides)
        return torch.conv3d(padded, *rest, **_geometry(problem) | {"padding": 0})

    return _in_torch(convolve, *integer_tensors(problem)[:3])


def forward(problem: aj.Conv3DProblem) -> Contest:
    """`conv3d` gets the device layouts, and walks the default tiling."""
    x, weight, bias, _ = integer_tensors(problem)
    blocked = (
        aj.convert_format(x, "NCDHW", "NDC1HWC0"),
        aj.convert_format(weight, "NCDHW", "FRACTAL_Z_3D", groups=problem.groups),
    )
    return Contest(
        functools.partial(aj.conv3d, *blocked, aj.get_tiling(problem), jax.device_put(bias)),
        _forward_in_torch(problem),
        lambda out: aj.convert_format(out, "NDC1HWC0", "NCDHW", shape=problem.output_shape),
    )


def plain_forward(problem: aj.Conv3DProblem, engine: str | None = None) -> Contest:
    """`conv3d_ncdhw` gets PyTorch's layouts, and no tiling."""
    tensors = jax.device_put(integer_tensors(problem)[:3])
    geometry = _geometry(problem) | {"padding": problem.padding}
    ours = functools.partial(aj.conv3d_ncdhw, *tensors, **geometry, engine=engine)
    return Contest(ours, _forward_in_torch(problem))


def share_of_one_product(problem: aj.Conv3DProblem) -> float:
    """Compare `conv3d_ncdhw` with XLA's float32 product of as much work, with nothing to gather."""
    channels, *patch = problem.weight_shape
    positions = math.prod(problem.output_shape) // channels
    # All the patches at once could take gigabytes, so the same ones are multiplied several times.
    repeats = math.ceil(positions / 4096)
    patches = jnp.ones((math.ceil(positions / repeats), math.prod(patch)))
    weight = jnp.ones((math.prod(patch), channels))
    multiply = jax.jit(functools.partial(jnp.matmul, precision="highest"))
    ours = plain_forward(problem).ours
    ours(), multiply(patches, weight)
    times = race(ours, lambda: [multiply(patches, weight) for _ in range(repeats)], budget=1.5)
    return times[1] / times[0]


def input_gradient(problem: aj.Conv3DProblem) -> Contest:
    _, weight, _, gradient = integer_tensors(problem)
    shape, geometry = problem.input_shape, _geometry(problem)
    theirs = functools.partial(torch.nn.grad.conv3d_input, shape, **geometry)
    tensors = jax.device_put((gradient, weight))
    return Contest(
        functools.partial(aj.conv3d_backprop_input, *tensors, shape, **geometry),
        _in_torch(theirs, weight, gradient),
    )


def weight_gradient(problem: aj.Conv3DProblem) -> Contest:
    x, _, _, gradient = integer_tensors(problem)
    shape, geometry = problem.weight_shape, _geometry(problem)
    tensors = jax.device_put((x, gradient))
    return Contest(
        functools.partial(aj.conv3d_backprop_filter, *tensors, shape, **geometry),
        _in_torch(
            lambda x, gradient: torch.nn.grad.conv3d_weight(x, shape, gradient, **geometry),
            x,
            gradient,
            rounds=False,
        ),
        # cuDNN rounds it to the layer's type.
        lambda sums: sums.astype(problem.dtype) if ON_GPU else sums,
    )


def transposed(problem: aj.Conv3DProblem) -> Contest:
    _, weight, _, x = integer_tensors(problem)
    geometry = _geometry(problem)
    return Contest(
        functools.partial(aj.conv3d_transpose, *jax.device_put((x, weight)), **geometry),
        _in_torch(functools.partial(torch.conv_transpose3d, **geometry), x, weight),
    )
