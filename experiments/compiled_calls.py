"""What `experiments.compilers` compiles. A call is a function, and then its arguments' shapes."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import ShapeDtypeStruct as Shaped
from jax import lax
from jax.sharding import Mesh

import ascendjax as aj
from ascendjax.conv.problem import storage_of
from ascendjax.cube.reference import on_devices
from tests.operations import OPERATIONS

Call = tuple[Any, ...]

LAUNCH = "a table's launch"
LARGE = 2**24
LAYERS = {
    "README's layer": ((1, 64, 16, 56, 56), (128, 64, 3, 3, 3)),
    "Dense layer": ((1, 256, 8, 28, 28), (256, 256, 3, 3, 3)),
}


def by_size(device: jax.Device) -> dict[str, dict[str, Call]]:
    return {
        "Small": OPERATIONS | {LAUNCH: _launch(device, pool=2**20, tiles=16)},
        "Small, stacked to 2^24 elements": {n: _stacked(*call) for n, call in OPERATIONS.items()},
        "Large": _large_vectors() | _large_layers() | {LAUNCH: _launch(device, 2**26, 1024)},
    }


def beside_plain_convolutions() -> dict[str, tuple[Call, Call]]:
    """Ours, and one `lax` convolution that is as exact."""

    def plain(x: jax.Array, weight: jax.Array) -> jax.Array:
        return lax.conv_general_dilated(x, weight, (1, 1, 1), [(1, 1)] * 3)

    functions, pairs = (functools.partial(aj.conv3d_ncdhw, padding=1), plain), {}
    for name, shapes in LAYERS.items():
        x, weight = (Shaped(shape, jnp.bfloat16) for shape in shapes)
        gradient = jax.eval_shape(plain, x, weight)
        pairs[f"{name}, forward"] = tuple((f, x, weight) for f in functions)
        pairs[f"{name}, backward"] = tuple((_backward(f), gradient, x, weight) for f in functions)
    return pairs


def _backward(function: Callable[..., jax.Array]) -> Callable[..., Any]:
    return lambda gradient, *operands: jax.vjp(function, *operands)[1](gradient)


def _stacked(function: Callable[..., Any], *arguments: Any) -> Call:
    cases = LARGE // max(math.prod(leaf.shape) for leaf in jax.tree.leaves(arguments))
    stacks = jax.tree.map(lambda leaf: Shaped((cases, *leaf.shape), leaf.dtype), arguments)
    return jax.vmap(function), *stacks


def _large_vectors() -> dict[str, Call]:
    floats, halves = Shaped((LARGE,), np.float32), Shaped((LARGE,), np.float16)
    mask = Shaped((LARGE // 8,), np.uint8)
    arguments = {
        "compare": (floats, floats),
        "compares": (floats, np.float32(3)),
        "pack_bits": (Shaped((LARGE,), bool),),
        "unpack_bits": (mask,),
        "select": (mask, floats, floats),
        "gather_mask": (floats,),
        "gather_mask pattern": (floats, Shaped((LARGE // 32,), np.uint32)),
        "cast odd": (floats,),
        "cast int8": (halves,),
        "fake_cast": (floats,),
        "convert_format": (Shaped((16, 64, 128, 128), jnp.bfloat16),),
        "nn.to_blocked": (Shaped((64, 64, 64, 64), jnp.bfloat16),),
        "reg.unpack": (Shaped((LARGE // 64, 64), np.int32),),
        **{name: (floats, floats) for name in OPERATIONS if name.startswith("verify ")},
    }
    calls = {name: (OPERATIONS[name][0], *shapes) for name, shapes in arguments.items()}
    shape = (2, 128, 16, 56, 56)
    blocked = functools.partial(aj.trans_data, src_format="NCDHW", dst_format="NDC1HWC0")
    return calls | {
        "trans_data": (lambda x: blocked(x, shape=shape), Shaped((*shape[:3], 56**2), np.float16)),
        "reg.pack": (aj.reg.pack, Shaped((LARGE // 64, 64), np.int32)),
    }


def _large_layers() -> dict[str, Call]:
    problem = aj.Conv3DProblem(*LAYERS["README's layer"], padding=1)
    tiling, tensors = aj.get_tiling(problem), ("input", "weight", "output")
    x, weight, out = (Shaped(getattr(problem, f"{t}_shape"), problem.dtype) for t in tensors)
    *operands, result = (Shaped(storage_of(problem, t).shape, problem.dtype) for t in tensors)
    smallest_k = {"kAL1": 144, "kL0": 16, "kBL1": 0, "nBL1": 0, "al1FullLoad": 0, "bl1FullLoad": 0}
    in_k_blocks = dataclasses.replace(tiling, **smallest_k)
    depthwise = Shaped((64, 1, 3, 3, 3), problem.dtype)

    def padded(function: Callable[..., Any], **keywords: Any) -> Callable[..., Any]:
        return functools.partial(function, padding=1, **keywords)

    return {
        "conv3d": (lambda x, weight: aj.conv3d(x, weight, tiling), *operands),
        "conv3d, in K blocks": (lambda *a: aj.conv3d(*a, in_k_blocks), *operands),
        "conv3d library": (lambda *a: aj.conv3d(*a, tiling, engine="library"), *operands),
        "simulate_conv3d": (lambda *a: aj.simulate_conv3d(*a, tiling).output, *operands),
        "verify_conv3d": (lambda *a: aj.verify_conv3d(*a, tiling).passed, result, *operands),
        "conv3d_ncdhw depthwise": (padded(aj.conv3d_ncdhw, groups=64), x, depthwise),
        "conv3d_backprop_input": (
            padded(aj.conv3d_backprop_input, input_shape=x.shape),
            out,
            weight,
        ),
        "conv3d_backprop_filter": (
            padded(aj.conv3d_backprop_filter, weight_shape=weight.shape),
            x,
            out,
        ),
        "conv3d_transpose": (padded(aj.conv3d_transpose, stride=2), out, weight),
    }


def _launch(device: jax.Device, pool: int, tiles: int) -> Call:
    """The one kernel behind `golden --device`."""
    number = Shaped((tiles,), np.int32)
    fields = on_devices.Tiles(
        a_rows=Shaped((tiles, on_devices.TILE_ROWS), np.int32),
        b_rows=Shaped((tiles, on_devices.TILE_COLUMNS), np.int32),
        a_first_step=number,
        b_first_step=number,
        depth=number,
    )
    dtype = np.float32 if device.platform == "tpu" else np.float64
    launch = functools.partial(on_devices.launch, mesh=Mesh(np.array([device]), ("tiles",)))
    return launch, on_devices.Pools(Shaped((pool,), dtype), Shaped((pool,), np.int32)), fields
