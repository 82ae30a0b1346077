"""Random problems, tilings that obey R1 to R7, and integer-valued data for them."""

import dataclasses

import numpy as np
from hypothesis import strategies as st

import ascendjax as aj
from ascendjax.conv import contractions
from ascendjax.cube.reference import Reference
from ascendjax.layout.view import TensorView
from tests.reference import conv, layouts


def _up(size):
    return -(-size // 16) * 16


def random_problem(rng, most_channels=50):
    pick = lambda low, high, count=None: rng.integers(low, high + 1, count).tolist()
    kernel, stride, dilation, padding = pick(1, 3, 3), pick(1, 3, 3), pick(1, 2, 3), pick(0, 3, 6)
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    least = [max(1, spans[i] - padding[2 * i] - padding[2 * i + 1]) for i in range(3)]
    sizes = [low + pick(0, more) for low, more in zip(least, (4, 12, 12), strict=True)]
    ci, co = pick(1, most_channels, 2)
    dtype, bias = str(rng.choice(["float16", "bfloat16"])), bool(pick(0, 1))
    return aj.Conv3DProblem(
        (pick(1, 2), ci, *sizes), (co, ci, *kernel), stride, padding, dilation, dtype, bias
    )


def random_tiling(rng, problem):
    pick = lambda options: int(rng.choice(list(options)))
    (co, ci, kd, kh, kw), (_, _, do, ho, wo) = problem.weight_shape, problem.output_shape
    c0, co = 32 // problem.dtype.itemsize, co // problem.groups
    together, _ = layouts.merged_groups(ci, co, problem.groups, c0)
    co, c1, unit = together * co, -(-together * ci // c0), kh * kw * c0
    k_blocks = [c * unit for c in range(1, kd * c1 + 1) if c1 % c == 0 or c % c1 == 0]
    core_m, core_co = pick([ho * wo, pick(range(1, ho * wo + 1))]), pick([*range(16, co, 16), co])
    m, n, k_a, k_b = pick([16, 32, 48]), pick([16, 32]), pick(k_blocks), pick([0, *k_blocks])
    m_block = pick([m, 2 * m, 3 * m, max(m, _up(core_m))])
    n_block = pick([n, 2 * n, max(n, _up(core_co))]) if k_b else 0
    return dataclasses.replace(
        aj.get_tiling(problem),
        singleCoreDo=pick(range(1, do + 1)),
        singleCoreCo=core_co,
        singleCoreM=core_m,
        mL0=m,
        nL0=n,
        kL0=pick(k for k in range(c0, 257, c0) if k_a % k == k_b % k == 0),
        kAL1=k_a,
        kBL1=k_b,
        mAL1=m_block,
        nBL1=n_block,
        al1FullLoad=pick([0, k_a == k_blocks[-1] and m_block >= core_m]),
        bl1FullLoad=pick([0, k_b == k_blocks[-1] and n_block >= core_co]),
        iterateMNOrder=pick([0, 1]),
        biasFullLoadFlag=pick([0, 1]),
        pBufferFlag=pick(range(32)),
    )


def random_case(seed, **limits):
    rng = np.random.default_rng(seed)
    problem = random_problem(rng, **limits)
    return problem, random_tiling(rng, problem)


def operator_problem(rng, most_channels=20):
    """One that the API cannot run: float32, HF32, groups or depthwise."""
    dtype, hf32 = [("float16", 0), ("bfloat16", 0), ("float32", 0), ("float32", 1)][rng.integers(4)]
    groups = int(rng.choice([1, 1, 2, 3, 5, 20][0 if dtype == "float32" else 2 :]))
    is_depthwise = groups > 1 and rng.random() < 0.3
    one = random_problem(rng, 1 if is_depthwise else 4 if groups > 5 else most_channels)
    (n, ci, *sizes), (co, _, *kernel) = one.input_shape, one.weight_shape
    shapes = {"input_shape": (n, groups * ci, *sizes), "weight_shape": (groups * co, ci, *kernel)}
    return dataclasses.replace(one, **shapes, dtype=dtype, groups=groups, hf32=bool(hf32))


def operator_case(seed, **limits):
    rng = np.random.default_rng(seed)
    problem = operator_problem(rng, **limits)
    return problem, random_tiling(rng, problem)


tiled_problems = st.integers(0, 2**32).map(random_case)


def integer_data(problem, seed=0):
    """Small whole numbers: every float32 sum is exact, and most float16 results need rounding."""
    rng = np.random.default_rng(seed)
    draw = lambda shape, dtype: rng.integers(-30, 31, shape).astype(dtype)
    x, weight = draw(problem.input_shape, problem.dtype), draw(problem.weight_shape, problem.dtype)
    return x, weight, draw(weight.shape[0], problem.bias_dtype) if problem.bias else None


def blocked(x, weight, fill=0):
    groups, c0 = x.shape[1] // weight.shape[1], 32 // x.dtype.itemsize
    return layouts.store(x, "NDC1HWC0", c0, fill), layouts.store_weight(weight, groups, c0, fill)


def exact(problem, x, weight, bias):
    if problem.hf32:
        x, weight = conv.hf32(x), conv.hf32(weight)
    return conv.conv3d(x, weight, bias, problem.stride, problem.padding, problem.dilation)


CONTRACTIONS = {
    "output": contractions.forward_contraction,
    "input": contractions.input_gradient_contraction,
    "weight": contractions.filter_gradient_contraction,
}


def reference_of(problem, a, b, bias=None, result="output", **options):
    """The package's own reference for the "output", or for the "input" or "weight" gradient."""
    contraction = CONTRACTIONS[result](problem, problem.precision)
    views = [each if isinstance(each, TensorView) else TensorView(each) for each in (a, b)]
    return Reference(contraction, *views, bias, **options)


def golden(problem, x, weight, bias):
    """The float64 result, rounded once, in NDC1HWC0."""
    with np.errstate(over="ignore", invalid="ignore"):
        out = exact(problem, x, weight, bias).astype(problem.dtype)
    return layouts.store(out, "NDC1HWC0", 32 // out.dtype.itemsize)
