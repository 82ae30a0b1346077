"""One small call of every public operation on tensors: its function and its array arguments."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import ascendjax as aj
from tests.conv.cases import blocked, golden, integer_data
from tests.support import BF16, random_bits

call = functools.partial


def _floats(shape, dtype, seed=0):
    return np.random.default_rng(seed).integers(-90, 90, shape).astype(dtype)


def _convolutions(dtype):
    problem = aj.Conv3DProblem((2, 20, 3, 6, 5), (18, 20, 2, 3, 3), 1, 1, 1, dtype, True)
    tiling, (x, weight, bias) = aj.get_tiling(problem), integer_data(problem)
    device, out = (*blocked(x, weight), bias), golden(problem, x, weight, bias)
    simulate = lambda x, w, b, t=tiling, **k: aj.simulate_conv3d(x, w, t, b, **k).output
    calls = {
        "conv3d": (lambda x, w, b: aj.conv3d(x, w, tiling, b, saturate=True), *device),
        "conv3d_ncdhw": (call(aj.conv3d_ncdhw, padding=1), x, weight, bias),
        "conv3d library": (lambda x, w, b: aj.conv3d(x, w, tiling, b, engine="library"), *device),
        "simulate_conv3d": (simulate, *device),
        "verify_conv3d": (
            lambda y, x, w, b: aj.verify_conv3d(y, x, w, tiling, b).passed,
            out,
            *device,
        ),
        "nn.Conv3d": (lambda layer, x: layer(x), _layer(dtype), np.float32(x[0])),
    }
    return {f"{name} {dtype}": each for name, each in calls.items()}


def _operator():
    x, weight = _floats((1, 6, 2, 4, 4), "float32"), _floats((4, 3, 1, 2, 2), "float32", 1)
    grad, steps = _floats((1, 4, 2, 3, 3), "float32", 2), {"groups": 2, "hf32": True}
    return {
        "conv3d_ncdhw grouped": (call(aj.conv3d_ncdhw, **steps), x, weight),
        "conv3d_backprop_input": (
            call(aj.conv3d_backprop_input, input_shape=x.shape, **steps),
            grad,
            weight,
        ),
        "conv3d_backprop_filter": (
            call(aj.conv3d_backprop_filter, weight_shape=weight.shape, **steps),
            x,
            grad,
        ),
        "nn.emulate": (
            aj.nn.emulate(lambda x, w: jax.lax.conv(x, w, (1, 1), "SAME")),
            x[:, :3, 0] // 9,
            weight[:, :, 0] // 9,
        ),
        "conv3d_transpose": (aj.conv3d_transpose, np.float16(grad // 9), np.float16(weight // 9)),
    }


def _products():
    a, b, bias = _floats((2, 5, 20), "int8"), _floats((20, 7), "int8", 1), _floats(7, "int32")
    x, weight = _floats((1, 6, 4, 4), "int8"), _floats((7, 6, 2, 2), "int8", 1)
    scale = np.linspace(0.01, 0.02, 7, dtype="float32")
    halves = np.float16(a // 9), np.float16(b // 9)
    return {
        "matmul": (aj.matmul, *halves),
        "matmul hf32": (call(aj.matmul, hf32=True), np.float32(a), np.float32(b)),
        "matmul int8": (aj.matmul, a, b, bias),
        "matmul scaled": (lambda a, b, scale: aj.matmul(a, b, scale=scale), a, b, scale),
        "verify_matmul": (
            lambda out, a, b: aj.verify_matmul(out, a, b).passed,
            halves[0] @ halves[1],
            *halves,
        ),
        "pack_scale": (aj.pack_scale, scale),
        "quant_conv3d": (aj.quant_conv3d, x, weight, scale, np.float32(bias)),
        "quant_conv3d packed": (
            lambda x, w, s, b: aj.quant_conv3d(x, w, aj.pack_scale(s), b, padding=1, offset_x=-3),
            x,
            weight,
            scale,
            bias,
        ),
    }


def _layer(dtype):
    layer = aj.nn.Conv3d(20, 18, 2, (1, 2, 1), "SAME", key=jax.random.key(0), compute_dtype=dtype)
    return jax.tree.map(lambda leaf: _floats(leaf.shape, "float32"), layer)


def _tilings():
    problem = aj.Conv3DProblem((1, 20, 2, 6, 5), (18, 20, 2, 3, 3))
    tiling, device = aj.get_tiling(problem), blocked(*integer_data(problem)[:2])
    stack = aj.stack_tilings([tiling, tiling])
    simulate = lambda t, x, w: aj.simulate_conv3d(x, w, t, bounds=tiling, stop_after=3).l0c
    return {
        "check_tiling": (jax.vmap(lambda t: aj.check_tiling(t, problem).ok), stack),
        "estimate": (jax.vmap(lambda t: aj.estimate(t, problem).cycles), stack),
        "simulate_conv3d batch": (jax.vmap(simulate, (0, None, None)), stack, *device),
    }


def _vectors():
    a, b, halves = _floats(128, "float32"), _floats(128, "float32", 1), _floats(256, "float16")
    mask, words = random_bits(16, "uint8"), aj.Words64(random_bits(32, "int64"))
    strided = {
        "mask": 20,
        "repeat_time": 2,
        "repeat_params": aj.BinaryRepeatParams(src0RepStride=4),
    }
    volume, shape = _floats((1, 20, 2, 16), BF16), (1, 20, 2, 3, 5)
    return {
        "convert_format": (
            call(aj.convert_format, src_format="NCHW", dst_format="NC1HWC0"),
            volume,
        ),
        "trans_data": (lambda x: aj.trans_data(x, "NCDHW", "NDC1HWC0", shape), volume),
        "nn.to_blocked": (aj.nn.to_blocked, volume),
        "nn.from_blocked": (call(aj.nn.from_blocked, channels=20), volume.reshape(2, 2, 2, 5, 16)),
        "compare": (call(aj.compare, mode="LT"), a, b),
        "compare strided": (call(aj.compare, mode="NE", soc="350", **strided), a, b),
        "compare int64": (call(aj.compare, mode="GE", soc="350"), words, words),
        "compares": (call(aj.compares, mode="GT"), a, np.float32(3)),
        "pack_bits": (aj.pack_bits, a > b),
        "unpack_bits": (aj.unpack_bits, mask),
        "select": (aj.select, mask, a, b),
        "select scalar": (lambda mask, a: aj.select(mask, a, 0.5), mask, a),
        "gather_mask": (call(aj.gather_mask, pattern=3), a),
        "gather_mask pattern": (aj.gather_mask, a, mask.view("uint32")),
        "cast odd": (call(aj.cast, dtype="half", round_mode="ODD"), a / 7),
        "cast int8": (call(aj.cast, dtype="int8", round_mode="FLOOR"), halves / 7),
        "cast int32": (call(aj.cast, dtype="float", round_mode="CEIL"), random_bits(64, "int32")),
        "cast float8": (call(aj.cast, dtype="float8_e4m3fn", round_mode="RINT", soc="950"), a / 7),
        "cast hifloat8": (call(aj.cast, dtype="hifloat8", round_mode="HYBRID", soc="950"), a / 7),
        "cast int4": (call(aj.cast, dtype="int4", round_mode="CEIL"), halves / 7),
        "fake_cast": (call(aj.fake_cast, dtype="int8", via="half"), a / 7),
        "reg.pack": (aj.reg.pack, words),
        "reg.unpack": (aj.reg.unpack, random_bits(64, "int32")),
        "reg.create_mask": (lambda x: x & aj.reg.create_mask("int8", "M3"), np.ones(256, bool)),
        "reg.update_mask": (call(aj.reg.update_mask, "half"), np.uint32(70)),
        "reg.squeeze": (aj.reg.squeeze, a[:64], b[:64] > 0),
        "reg.load_align": (lambda x: aj.reg.load_align(aj.LocalTensor(x, soc="350")[16]), halves),
        "reg.store_align": (aj.reg.store_align, b, a[:64], b[:64] > 0),
        **{
            f"verify {rule}": (lambda a, b, rule=rule: aj.verify(a, b, rule).passed, a, b)
            for rule in ("exact", "close", "mixed", "relative", "dual_thousandth")
        },
        "verify cross_check": (lambda a, b: aj.verify(a, b, "cross_check", control=a).passed, a, b),
    }


def _gradients():
    a, b = _floats(128, "float32"), _floats(128, "float32", 1)
    relu = lambda a: aj.select(aj.compares(a, 0, "GT"), aj.fake_cast(a, "bf16"), 0).sum()
    x = _floats((20, 3, 4, 5), "float32") // 30
    return {
        "gradient of select": (jax.grad(relu), a + b),
        "gradient of nn.Conv3d": (jax.grad(lambda c, x: jnp.sum(c(x)), (0, 1)), _layer("half"), x),
    }


CONVOLUTIONS = _convolutions("float16") | _convolutions("bfloat16")
OPERATIONS = CONVOLUTIONS | _operator() | _products() | _tilings() | _vectors() | _gradients()
