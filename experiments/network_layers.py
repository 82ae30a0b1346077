"""Seeded random layers, drawn as video and volume networks build theirs."""

import dataclasses
import itertools
import random
from collections.abc import Callable, Iterator

import ascendjax as aj

_FEWEST_FLOPS, _MOST_FLOPS = 1e7, 2.5e10
_KERNELS = [(3, 3, 3)] * 4 + [(1, 3, 3)] * 2 + [(3, 1, 1), (1, 1, 1)]
_STEM_KERNELS = [(3, 3, 3), (3, 7, 7), (1, 7, 7), (5, 7, 7), (1, 3, 3)]
_DEPTHWISE_KERNELS = [(3, 3, 3)] * 4 + [(1, 3, 3), (5, 1, 1), (3, 1, 1), (1, 5, 5)]


def _stage(rng: random.Random) -> tuple[int, tuple[int, int, int, int]]:
    """Channels and (N, D, H, W). Each stage halves the planes' sides and doubles the channels."""
    stage, side = rng.randrange(5), rng.choice([112, 112, 128, 96, 160])
    channels = rng.choice([16, 24, 32, 32, 40, 48, 64]) << stage
    depth = max(rng.choice([8, 16, 32]) >> rng.randint(0, stage), 1)
    width = rng.choice([side, side, side * 3 // 2])
    return channels, (rng.choice([1, 1, 2, 4]), depth, side >> stage, width >> stage)


def _layer(
    rng: random.Random, volume: tuple[int, ...], ci: int, weight: tuple[int, ...], stride: int
) -> aj.Conv3DProblem:
    (n, *sizes), (_, of_group, *kernel) = volume, weight
    strides = rng.choice([1, stride]), stride, stride
    padding, groups = [k // 2 for k in kernel], ci // of_group
    bias = rng.random() < 0.5
    return aj.Conv3DProblem((n, ci, *sizes), weight, strides, padding, bias=bias, groups=groups)


def ordinary(rng: random.Random) -> aj.Conv3DProblem:
    """With one group. One in eight is a stem, which reads the picture's few channels."""
    ci, volume = _stage(rng)
    if rng.random() < 1 / 8:
        ci, side = rng.choice([1, 3, 3, 4]), rng.choice([64, 112, 160, 224])
        weight = (rng.choice([24, 32, 48, 64, 96]), ci, *rng.choice(_STEM_KERNELS))
        return _layer(rng, (*volume[:2], side, side), ci, weight, rng.choice([1, 2, 2]))
    co = int(ci * rng.choice([0.5, 1, 1, 1, 1.5, 2, 2.25]))
    return _layer(rng, volume, ci, (co, ci, *rng.choice(_KERNELS)), rng.choice([1, 1, 1, 2]))


def first_layer(rng: random.Random) -> aj.Conv3DProblem:
    """It reads 1 to 8 channels."""
    _, (items, depth, *_) = _stage(rng)
    ci = rng.choice([1, 1, 2, 3, 3, 3, 4, 6, 8])
    side = rng.choice([64, 96, 112, 160, 224])
    weight = (rng.choice([16, 24, 32, 48, 64, 96]), ci, *rng.choice(_STEM_KERNELS))
    return _layer(rng, (items, depth, side, side), ci, weight, rng.choice([1, 2, 2]))


def bfloat16(rng: random.Random) -> aj.Conv3DProblem:
    return dataclasses.replace(ordinary(rng), dtype="bfloat16")


def float32(rng: random.Random) -> aj.Conv3DProblem:
    return dataclasses.replace(ordinary(rng), dtype="float32")


def depthwise(rng: random.Random) -> aj.Conv3DProblem:
    channels, volume = _stage(rng)
    channels = int(channels * rng.choice([1, 1, 2.25]))
    weight = (channels, 1, *rng.choice(_DEPTHWISE_KERNELS))
    return _layer(rng, volume, channels, weight, rng.choice([1, 1, 1, 2]))


def grouped(rng: random.Random) -> aj.Conv3DProblem:
    (channels, volume), groups = _stage(rng), rng.choice([2, 4, 8])
    weight = (channels, channels // groups, *rng.choice(_KERNELS))
    return _layer(rng, volume, channels, weight, rng.choice([1, 1, 1, 2]))


def upsampling(rng: random.Random) -> aj.Conv3DProblem:
    """The convolution whose input gradient is a decoder's transposed layer."""
    ci, (n, *sizes) = _stage(rng)
    (kernel, padding), in_time = rng.choice([(2, 0), (2, 0), (3, 1), (4, 1)]), rng.random() < 0.7
    along_depth = (kernel, 2, padding) if in_time and sizes[0] > 1 else (1, 1, 0)
    kernels, strides, paddings = zip(along_depth, *[(kernel, 2, padding)] * 2, strict=True)
    return aj.Conv3DProblem(
        (n, ci, *sizes), (rng.choice([ci, 2 * ci]), ci, *kernels), strides, paddings
    )


def draw_layers(
    kind: Callable[[random.Random], aj.Conv3DProblem], count: int, seed: int
) -> Iterator[aj.Conv3DProblem]:
    """Those that take from 0.01 to 25 GFLOP, so that a run is quick."""
    rng = random.Random(f"{kind.__name__}/{seed}")
    drawn = (kind(rng) for _ in itertools.count())
    return itertools.islice((p for p in drawn if _FEWEST_FLOPS <= p.flops <= _MOST_FLOPS), count)


def is_dense(problem: aj.Conv3DProblem) -> bool:
    return min(problem.weight_shape[:2]) >= 32


def described(problem: aj.Conv3DProblem) -> str:
    shapes = problem.input_shape, problem.weight_shape, problem.stride
    return "{} by {}, stride {}".format(*("x".join(map(str, shape)) for shape in shapes))
