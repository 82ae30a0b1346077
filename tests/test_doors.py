"""The same data and rule give the same verdict through every door.

A door is a way to ask for a verdict: a function, the same under `jit`, a command, or a table.
Each case's inputs are drawn by a table, from a seed, and its golden comes from the tests' oracle.
"""

import dataclasses
import functools
import json
from pathlib import Path

import jax
import numpy as np
import pytest
from typer.testing import CliRunner

import ascendjax as aj
from ascendjax.cli import app
from tests.cli.tables import write_table
from tests.conv.cases import exact, operator_problem, random_problem
from tests.reference import conv

RULES = ["bound", "exact", "binary", "close", "mixed", "relative", "cosine", "dual_thousandth"]
LAYERS = {
    "float32": aj.Conv3DProblem((1, 64, 3, 10, 10), (32, 64, 3, 3, 3), dtype="float32"),
    "random": random_problem(np.random.default_rng(5), 20),
    "grouped": operator_problem(np.random.default_rng(11), 6),
}
SCREENED = 64
"""A stack of so many cases is screened."""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def drawn_by_a_table(op_name, problem, inputs, **attributes):
    """Write a table of one row, and give the tensors that it drew. An input is (shape, dtype)."""
    attributes |= {
        "strides": [1, 1, *problem.stride],
        "pads": list(problem.padding),
        "dilations": [1, 1, *problem.dilation],
        "groups": problem.groups,
        "enable_hf32": problem.hf32,
    }
    row = {"testcase_name": "c", "op_name": op_name, "attributes": attributes}
    row["input_shapes"] = tuple(shape for shape, _ in inputs)
    row["input_dtypes"] = tuple(np.dtype(dtype).name for _, dtype in inputs)
    write_table(row)
    assert aj.write_goldens("t.csv", "g").passed
    paths = sorted(Path("g/c").glob("input_*"))
    return [np.fromfile(p, t).reshape(shape) for p, (shape, t) in zip(paths, inputs, strict=False)]


def results_around(golden):
    """Results from exactly right to plainly wrong, by name."""
    largest = np.unravel_index(np.argmax(np.abs(golden)), golden.shape)
    results = {name: golden.copy() for name in ("exact", "one step", "one value", "one NaN")}
    results["one step"].view(f"u{golden.itemsize}")[largest] += 1
    results["one value"][largest] *= -1
    results["one NaN"][largest] = np.nan
    results["scaled"] = (golden.astype(float) * 1.05).astype(golden.dtype)
    return results


def by_table(actual, rule):
    Path("out").mkdir(exist_ok=True)
    actual.tofile("out/c_dyn_output_0.bin")
    (case,) = aj.validate_table("t.csv", "g", "out", standard=rule).cases
    assert case.status in ("passed", "failed")
    return case.status == "passed"


def by_command(actual, rule, line):
    actual.tofile("actual")
    words = f"verify actual {line} --dtype {actual.dtype} --standard {rule} --json".split()
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert result.exit_code in (0, 1), result.output
    assert json.loads(result.stdout)["passed"] == (result.exit_code == 0)
    return result.exit_code == 0


def verdicts_of_a_stack(result):
    """Each case's verdict, which its own explanation must share."""
    verdicts = [index not in result.failing for index in range(result.cases)]
    assert verdicts[:5] == [bool(result.case(index)) for index in range(min(result.cases, 5))]
    return verdicts


def assert_one_verdict(verdicts, names):
    """`verdicts` has a list for each door, with an entry for each of the named results."""
    by_door = {door: dict(zip(names, map(bool, v), strict=True)) for door, v in verdicts.items()}
    agreed = by_door["table"]
    assert by_door == dict.fromkeys(by_door, agreed)
    assert agreed["exact"]
    assert not all(agreed.values())


@pytest.mark.slow
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("layer", LAYERS)
def test_a_convolution(layer, rule):
    p = LAYERS[layer]
    inputs = [(p.input_shape, p.dtype), (p.weight_shape, p.dtype)]
    inputs += [(p.weight_shape[:1], p.bias_dtype)] if p.bias else []
    x, weight, bias = [*drawn_by_a_table("conv3dv2", p, inputs), None][:3]
    golden = exact(p, x, weight, bias).astype(p.dtype)
    results = results_around(golden)
    stack = np.stack(list(results.values()))
    tiling = aj.get_tiling(p)

    def verify_conv3d(described_by, actual):
        keywords = {"data_format": "NCDHW", "standard": rule, "hf32": p.hf32}
        return aj.verify_conv3d(actual, x, weight, described_by, bias, **keywords).passed

    def validate_batch(cases):
        names = ("stride", "padding", "dilation", "groups", "hf32")
        shared = {name: getattr(p, name) for name in names} | {"weight": weight, "bias": bias}
        xs = np.broadcast_to(x, (cases, *x.shape))
        # Most cases must be right, or the screen gives up.
        actual = np.concatenate([stack, np.broadcast_to(golden, (cases - 5, *golden.shape))])
        result = aj.validate_batch("conv3d_ncdhw", xs, actual, standard=rule, **shared)
        verdicts = verdicts_of_a_stack(result)
        assert all(verdicts[5:])
        return verdicts[:5]

    for name, tensor in {"x": x, "w": weight, "b": bias, "golden": golden}.items():
        np.asarray(tensor if tensor is not None else 0).tofile(name)
    aj.write_tiling("tiling.json", tiling, p)
    listed = lambda sizes: ",".join(map(str, sizes))
    files = "--input x --weight w" + " --bias b" * p.bias
    shapes = (
        f"--input-shape {listed(p.input_shape)} --weight-shape {listed(p.weight_shape)} "
        f"--stride {listed(p.stride)} --padding {listed(p.padding)} "
        f"--dilation {listed(p.dilation)} --groups {p.groups}" + " --hf32" * p.hf32
    )

    by_problem = functools.partial(verify_conv3d, p)
    by_tiling = functools.partial(verify_conv3d, tiling)
    verdicts = {
        "table": [by_table(actual, rule) for actual in stack],
        "problem": map(by_problem, stack),
        "problem under jit": jax.jit(jax.vmap(by_problem))(stack),
        "tiling": map(by_tiling, stack),
        "tiling under jit": jax.jit(jax.vmap(by_tiling))(stack),
        "short stack": validate_batch(5),
        "screened stack": validate_batch(SCREENED),
        "command": [by_command(actual, rule, f"{files} {shapes}") for actual in stack],
        "command with a tiling": [
            by_command(actual, rule, f"{files} --tiling tiling.json") for actual in stack
        ],
    }
    if rule != "bound":
        goldens = np.broadcast_to(golden, stack.shape)
        verdicts |= {
            "verify": [aj.verify(actual, golden, rule).passed for actual in stack],
            "goldens": verdicts_of_a_stack(aj.validate_batch(None, goldens, stack, standard=rule)),
            "command with a golden": [by_command(actual, rule, "golden") for actual in stack],
        }
    assert_one_verdict(verdicts, results)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("gradient", ["input", "filter"])
def test_a_gradient(gradient, rule):
    p = dataclasses.replace(LAYERS["random"], bias=False)
    steps = {"stride": p.stride, "padding": p.padding, "dilation": p.dilation}
    x, weight, grad = (
        (shape, p.dtype) for shape in (p.input_shape, p.weight_shape, p.output_shape)
    )
    sizes = ((5,), "int32")
    op = f"conv3d_backprop_{gradient}"
    if gradient == "input":
        _, weight, grad = drawn_by_a_table(op, p, [sizes, weight, grad], input_size=p.input_shape)
        sums, _ = conv.gradients(np.zeros(p.input_shape), weight, grad, **steps)
        golden = (sums + 0.0).astype(p.dtype)
        shared = {"weight": weight, "input_shape": p.input_shape}
    else:
        x, _, grad = drawn_by_a_table(op, p, [x, sizes, grad], filter_size=p.weight_shape)
        _, sums = conv.gradients(x, np.zeros(p.weight_shape), grad, **steps)
        golden = (sums + 0.0).astype("float32")
        shared = {"x": x, "weight_shape": p.weight_shape}
    results = results_around(golden)
    stack = np.stack(list(results.values()))
    grads = np.stack([grad] * len(stack))

    batch = aj.validate_batch(op, grads, stack, standard=rule, **shared, **steps)
    verdicts = {
        "table": [by_table(actual, rule) for actual in stack],
        "stack": verdicts_of_a_stack(batch),
    }
    if rule != "bound":
        verdicts["verify"] = [aj.verify(actual, golden, rule).passed for actual in stack]
    assert_one_verdict(verdicts, results)


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["exact", "close"])
def test_a_tiling_also_admits_its_own_order_of_addition(rule):
    p = LAYERS["float32"]
    rng = np.random.default_rng(0)
    x = rng.standard_normal(p.input_shape).astype("float32")
    weight = rng.standard_normal(p.weight_shape).astype("float32")
    tiling = aj.get_tiling(p)
    own = np.asarray(aj.conv3d_ncdhw(x, weight, tiling=tiling))

    def verify(described_by, actual):
        return aj.verify_conv3d(actual, x, weight, described_by, data_format="NCDHW", standard=rule)

    assert verify(tiling, own)
    assert jax.jit(functools.partial(verify, tiling))(own)
    assert rule != "exact" or not verify(p, own)
    for cases in (2, SCREENED):
        xs, owns = (np.stack([each] * cases) for each in (x, own))
        assert aj.validate_batch(
            "conv3d_ncdhw", xs, owns, standard=rule, weight=weight, tiling=tiling
        )
        quickest = np.stack([aj.conv3d_ncdhw(x, weight)] * cases)
        assert aj.validate_batch("conv3d_ncdhw", xs, quickest, standard=rule, weight=weight)

    # A failure is told against the golden that is nearer, so only the spoilt value is wrong.
    for nearly_right in (own.copy(), exact(p, x, weight, None).astype("float32")):
        nearly_right[0, 3, 0, 1, 1:4] += 1
        for result in (verify(tiling, nearly_right), jax.jit(verify)(tiling, nearly_right)):
            assert not result
            assert rule != "exact" or result.figures["wrong"] == 3


@pytest.mark.parametrize("chunk", [None, 16])
def test_a_users_function_is_not_fused(chunk):
    a, b, c = np.random.default_rng(0).standard_normal((3, 100, 64)).astype("float32")
    multiply_add = lambda a, b, c: a * b + c
    actual = a * b + c
    assert aj.validate_batch(multiply_add, (a, b, c), actual, standard="exact", chunk=chunk)

    actual[[40, 99], 7] += 1
    result = aj.validate_batch(multiply_add, (a, b, c), actual, standard="exact", chunk=chunk)
    assert result.elements.tolist() == [[40, 7], [99, 7]]
    assert [index for index in range(100) if not result.case(index)] == [40, 99]
    assert "Case 40: FAILED exact: 1 of 64" in result.explain()


def test_a_failure_is_explained_by_the_evaluation_that_failed():
    offsets = [1]
    x = np.ones((3, 4), "float32")
    result = aj.validate_batch(lambda x: x + offsets[0], x, x)
    offsets[0] = 0
    assert "Case 0: FAILED" in result.explain()
