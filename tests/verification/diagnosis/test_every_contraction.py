"""Causes in products, gradients and int8; the right outputs' say; ties; and two bugs at once."""

import collections

import numpy as np
import pytest

import ascendjax as aj
from ascendjax.verification.result import diagnose
from experiments import slip_study
from tests.reference import conv, scaling

RNG = np.random.default_rng(0)
A, B, BIAS = (np.float16(RNG.normal(size=shape)) for shape in ((100, 300), (300, 80), 80))
SUMS = A.astype(float) @ B


def product(values, bias=None, **keywords):
    return diagnose(aj.verify_matmul(np.float16(values), A, B, bias, **keywords))


def without(start, stop):
    return SUMS - A[:, start:stop].astype(float) @ B[start:stop]


def in_tiles(values, *tiles):
    out = SUMS.copy()
    for m, n in tiles:
        box = np.s_[32 * m : 32 * m + 32, 16 * n : 16 * n + 16]
        out[box] = values[box]
    return out


@pytest.mark.slow
def test_the_study_of_slips():
    def total(bugs):
        return sum(slip_study.study(bugs, 2, first_seed=500).values(), collections.Counter())

    listed = total(slip_study.CLASSIC + slip_study.OTHERS)
    assert listed["right name"] >= 0.8 * listed["cases"]
    assert listed["wrong name"] == total(slip_study.UNLISTED)["wrong name"] == 0


def test_a_run_is_given_in_the_products_own_k():
    found = product(without(256, 300))
    assert found.causes == {"k_missing": "The device left out the products at k = 256 to 299."}


def test_a_bug_in_some_tiles_is_reported_for_them_and_their_size_is_inferred():
    found = product(in_tiles(without(32, 64), (1, 1), (2, 3)))
    assert found.causes["k_missing"].endswith("That is so only in 2 of 20 tiles.")
    assert "They fill tiles of M=32 by N=16" in "\n".join(found.lines())


def test_noise_gets_a_place_and_no_cause():
    found = product(in_tiles(SUMS + RNG.normal(size=SUMS.shape), (1, 1)))
    assert found.lines()[-1] == "Place: The errors are confined to one tile m=32..63 n=16..31."
    assert list(found.causes) == ["one_tile"]


def test_scattered_errors_show_no_tiles():
    found = product(SUMS + (RNG.random(SUMS.shape) < 0.01) * RNG.normal(size=SUMS.shape))
    assert (found.causes, found.wrong_tiles) == ({}, [])


def test_causes_that_fit_equally_are_both_named():
    found = product(2 * SUMS)
    assert list(found.causes) == ["scaled", "stale_accumulator"]
    assert found.causes["stale_accumulator"].startswith("Or, fitting equally well")


@pytest.mark.parametrize(
    ("values", "bias", "codes"),
    [
        (without(288, 300), BIAS, ["bias_missing", "k_missing"]),
        (np.maximum(without(288, 300), 0), None, ["activation", "k_missing"]),
        (
            in_tiles(without(0, 16), (0, 0), (2, 2)) + in_tiles(3 * SUMS, (1, 1), (1, 4)) - SUMS,
            None,
            ["k_missing", "scaled"],
        ),
    ],
)
def test_two_bugs_are_both_named(values, bias, codes):
    assert sorted(product(values, bias).causes) == codes


@pytest.mark.parametrize(
    ("values", "details"),
    [
        (SUMS + np.tile(BIAS[:16], 5), {"operand": "bias", "period": 16}),
        (np.c_[SUMS[:, :16], SUMS[:, :-16]] + BIAS, {"operand": "matrix B", "offset": -16}),
    ],
)
def test_a_wrong_offset_names_its_operand(values, details):
    found = product(values, BIAS)
    assert list(found.causes) == ["wrong_offset"]
    assert found.details.items() >= details.items()


def test_operands_cut_to_float16_are_no_narrow_accumulator():
    a, b = (np.float32(RNG.normal(size=shape)) for shape in ((40, 8), (8, 30)))
    out = np.float16(a).astype(float) @ np.float16(b)
    for result in (np.float32(out), np.float32(np.float16(out))):
        assert list(aj.verify_matmul(result, a, b).causes()) == ["narrow_operands"]


def test_a_stride_is_not_blamed_for_a_few_rows_that_lack_their_last_step():
    x, weight = (np.float16(RNG.normal(size=s)) for s in ((1, 16, 2, 2, 40), (32, 16, 1, 2, 1)))
    problem = aj.Conv3DProblem(x.shape, weight.shape, dilation=(2, 1, 1))
    out = conv.conv3d(x, weight)
    # A dilation of 2 along H would give these outputs too, but not the others.
    out[..., 5:7] = conv.conv3d(x[:, :, :, :1], weight[:, :, :, :1])[..., 5:7]
    result = aj.verify_conv3d(np.float16(out), x, weight, problem, data_format="NCDHW")
    assert list(result.causes()) == ["k_missing"]


@pytest.mark.parametrize(
    ("lost", "words"),
    [
        (np.s_[:, :, :, -1, 3:], "(row, column) = (6, 3) to (6, 8), for every item and plane"),
        (np.s_[1, :, 2:], "(item, plane, row, column) = (1, 2, 0, 0) to (1, 3, 6, 8)"),
    ],
)
def test_a_filter_gradients_cause_is_in_its_own_axes(lost, words):
    x, dy = (np.float16(RNG.normal(size=(2, channels, 4, 7, 9))) for channels in (6, 5))
    kept = dy.copy()
    kept[lost] = 0
    out = np.einsum("nodhw,nidhw->oi", kept, x, dtype=float).reshape(1, 5, 6, 1, 1, 1)
    stack = aj.validate_batch(
        "conv3d_backprop_filter", (x[None], dy[None]), np.float32(out), weight_shape=out.shape[1:]
    )
    assert words in stack.case(0).causes()["k_missing"]


A8, B8 = (RNG.integers(-128, 128, shape, np.int8) for shape in ((60, 200), (200, 48)))
SUMS8 = A8.astype(np.int64) @ B8
SCALE = np.float32(RNG.uniform(0.001, 0.002, 48))
BIAS8 = RNG.integers(-3000, 3000, 48, np.int32)
CUT = scaling.cut_to_ten_bits(SCALE)


@pytest.mark.parametrize(
    ("is_packed", "values", "code"),
    [
        (False, (SUMS8 + BIAS8) * SCALE, "bias_wrong_side"),
        (True, SUMS8 * CUT + BIAS8, "bias_wrong_side"),
        (False, SUMS8 * CUT + BIAS8, "scale_truncation"),
        (
            True,
            (SUMS8 + BIAS8) * CUT * (1 + RNG.uniform(0.5, 1, 48) * 2.0**-10),
            "scale_truncation",
        ),
        (False, SUMS8 * SCALE, "bias_missing"),
        (True, (SUMS8 + BIAS8) * CUT[0], "wrong_offset"),
        (False, A8[:, :192].astype(np.int64) @ B8[:192] * SCALE + BIAS8, "k_missing"),
    ],
)
def test_int8(is_packed, values, code):
    scale, bias = (aj.pack_scale(SCALE), BIAS8) if is_packed else (SCALE, np.float32(BIAS8))
    assert list(aj.verify_matmul(np.float16(values), A8, B8, bias, scale=scale).causes()) == [code]


@pytest.mark.parametrize("seed", range(24))
def test_no_shape_or_value_breaks_a_diagnosis(seed):
    rng = np.random.default_rng(seed)
    dtype = rng.choice(["float16", "bfloat16", "float32", "int8"])
    size = lambda: int(rng.choice([1, 1, 2, 17, 33]))
    drawn = lambda *shape: (rng.normal(size=shape) * rng.choice([0, 3, 3, 3, 50])).astype(dtype)
    if seed % 2 or dtype == "int8":
        k = size()
        batches = [((), ()), ((2,), ()), ((), (2,)), ((2, 1), (1, 3)), ((1,), (1,))][seed % 5]
        inputs = drawn(*batches[0], size(), k), drawn(*batches[1], k, size())
        scaled = dtype == "int8" and seed % 3
        keywords = {"scale": np.float32(rng.integers(0, 3, inputs[1].shape[-1]))} if scaled else {}
        name = "matmul"
    else:
        groups, kernel = int(rng.choice([1, 3])), int(rng.integers(1, 3))
        x = drawn(1, groups * size(), 2, kernel, 3)
        weight = drawn(groups * size(), x.shape[1] // groups, kernel, kernel, 1)
        keywords = {"groups": groups, "stride": int(rng.integers(1, 3))}
        dy = drawn(*aj.Conv3DProblem(x.shape, weight.shape, **keywords).output_shape)
        name, inputs, shape = [
            ("conv3d_ncdhw", (x, weight), {}),
            ("conv3d_backprop_input", (dy, weight), {"input_shape": x.shape}),
            ("conv3d_backprop_filter", (x, dy), {"weight_shape": weight.shape}),
        ][seed % 3]
        keywords |= shape
    right = np.array(getattr(aj, name)(*inputs, **keywords))
    wide = right.astype(float)
    for wrong in (wide + 1, wide * 2, np.roll(wide, 1), wide * np.nan, wide + np.inf, wide // 2):
        with np.errstate(all="ignore"):
            out = np.where(rng.random(wide.shape) < rng.choice([0.1, 1]), wrong, wide)
            out = out.astype(right.dtype)
        stacks = tuple(each[None] for each in inputs)
        result = aj.validate_batch(name, stacks, out[None], **keywords)
        assert result.passed or "FAILED" in result.explain()


def swapped(values):
    out = values.copy()
    out[:32, :16], out[32:64, 48:64] = values[32:64, 48:64], values[:32, :16]
    return out


@pytest.mark.parametrize(
    ("values", "code", "words"),
    [
        (SUMS.T.reshape(SUMS.shape), "layout", "axis 0 and axis 1 transposed"),
        (swapped(SUMS), "misplaced", "changed places"),
        (SUMS / 8, "scaled", "The result is scaled by 0.125."),
        (in_tiles(-SUMS, (1, 1)), "scaled", "A part of the result is scaled by -1."),
        (np.maximum(SUMS, 0), "activation", "The result went through ReLU."),
        (in_tiles(np.maximum(SUMS, 0), (1, 1)), "activation", "A part of the result"),
        (in_tiles(np.zeros_like(SUMS), (1, 1)), "never_written", "Part of the output"),
    ],
)
def test_from_a_golden_alone_and_from_the_inputs(values, code, words):
    causes = aj.verify(np.float16(values), np.float16(SUMS)).causes()
    assert list(causes) == [code]
    assert words in causes[code]
    assert next(iter(product(values).causes)) == code
