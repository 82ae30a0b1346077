"""The two gradient operators and the transposed convolution, and their bounds."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ascendjax as aj
from tests.conv.cases import integer_data, operator_problem, random_problem
from tests.conv.test_operator import seeds
from tests.reference import conv


def case(seed):
    """A problem, its keywords, (x, weight, gradient), and both true gradients."""
    rng = np.random.default_rng(seed)
    p = (operator_problem if seed % 4 else random_problem)(rng, 12)
    x, weight, _ = integer_data(p)
    grad = rng.integers(-30, 31, p.output_shape).astype(p.dtype)
    keywords = {k: getattr(p, k) for k in ("stride", "padding", "dilation", "groups", "hf32")}
    return (
        p,
        keywords,
        (x, weight, grad),
        conv.gradients(x, weight, grad, p.stride, p.padding, p.dilation),
    )


@pytest.mark.parametrize("seed", seeds(1, 8))
def test_all_three_are_exact_on_whole_numbers(seed):
    p, keywords, (x, weight, grad), (of_x, of_weight) = case(seed)
    got = aj.conv3d_backprop_input(grad, weight, x.shape, **keywords)
    np.testing.assert_array_equal(got, of_x.astype(p.dtype), strict=True)
    got = aj.conv3d_backprop_filter(x, grad, weight.shape, **keywords)
    np.testing.assert_array_equal(got, of_weight.astype("float32"), strict=True)
    bias = (np.arange(x.shape[1]) / 3).astype(p.dtype)
    extra = [axis.padded - axis.reach(axis.out) for axis in p.axes]
    twice = np.float32(of_x.astype(p.dtype)) + np.float32(bias)[:, None, None, None]
    got = aj.conv3d_transpose(grad, weight, bias, output_padding=extra, **keywords)
    np.testing.assert_array_equal(got, twice.astype(p.dtype), strict=True)


def test_hf32_rounds_both_operands_of_both_gradients():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 1, 1, 1, 1, 1)).astype("float32")
    expected = (conv.hf32(a) * conv.hf32(b)).item()
    assert expected != (a * b).item()
    assert aj.conv3d_backprop_input(a, b, a.shape, hf32=True).item() == expected
    assert aj.conv3d_backprop_filter(a, b, a.shape, hf32=True).item() == expected


def test_output_padding_up_to_the_dilation():
    x, weight = (
        np.float16([1, 10]).reshape(1, 1, 1, 1, 2),
        np.float16([1, 2]).reshape(1, 1, 1, 1, 2),
    )
    steps = {"dilation": (1, 1, 3), "output_padding": (0, 0, 2), "padding": (0, 0, 1)}
    out = aj.conv3d_transpose(x, weight, **steps)
    assert out.ravel().tolist() == [10, 0, 2, 20, 0]
    assert aj.validate_batch("conv3d_transpose", [x[None]], out[None], weight=weight, **steps)


@pytest.mark.slow
def test_they_batch_and_differentiate_and_equal_the_derivative_rule():
    rng = np.random.default_rng(1)
    draw = lambda *shape: jnp.float32(rng.integers(-4, 5, shape))
    x, weight, steps = draw(1, 6, 3, 4, 4), draw(4, 3, 2, 2, 2), {"groups": 2, "stride": (1, 2, 1)}
    out, pull_back = jax.vjp(lambda x, w: aj.conv3d_ncdhw(x, w, **steps), x, weight)
    grads = draw(3, *out.shape)
    of_x = lambda g, w=weight: aj.conv3d_backprop_input(g, w, x.shape, **steps)
    of_weight = lambda g: aj.conv3d_backprop_filter(x, g, weight.shape, **steps)
    for ours, rule in zip((of_x, of_weight), jax.vmap(pull_back)(grads), strict=True):
        np.testing.assert_array_equal(jax.vmap(ours)(grads), rule)
    # All three are derivatives of one sum, that of gradient x input x weight.
    by_grad, by_weight = jax.grad(lambda g, w: (of_x(g, w) * x).sum(), (0, 1))(grads[0], weight)
    np.testing.assert_array_equal(by_grad, out)
    np.testing.assert_array_equal(by_weight, of_weight(grads[0]))
    np.testing.assert_array_equal(jax.grad(lambda g: (of_weight(g) * weight).sum())(grads[0]), out)


def test_a_transposed_result_passes_rounded_once_or_twice_and_not_a_step_further():
    rng = np.random.default_rng(2)
    x, weight, bias = (
        rng.normal(size=s).astype("float16") for s in ((1, 8, 2, 6, 6), (8, 5, 2, 2, 2), 5)
    )
    sums = conv.gradients(np.zeros((1, 5, 3, 7, 7)), weight, x, (1,) * 3, (0,) * 6, (1,) * 3)[0]
    per_channel = bias[:, None, None, None]
    once, twice = np.float16(sums + per_channel), np.float16(sums) + per_channel
    assert (once != twice).mean() > 0.1
    stack = np.stack([once, twice, np.nextafter(np.maximum(once, twice), np.float16(99))])
    result = aj.validate_batch(
        aj.conv3d_transpose, [np.stack([x] * 3)], stack, weight=weight, bias=bias
    )
    assert result.failing.tolist() == [2]
    assert len(result.elements) > 0.9 * once.size


def test_validate_batch_finds_the_wrong_element_of_each_gradient():
    p, keywords, (x, weight, grad), (of_x, of_weight) = case(1)
    for op, inputs, right, shape in (
        ("conv3d_backprop_input", (grad, weight), of_x.astype(p.dtype), {"input_shape": x.shape}),
        (
            "conv3d_backprop_filter",
            (x, grad),
            np.float32(of_weight),
            {"weight_shape": weight.shape},
        ),
    ):
        actual = np.stack([right] * 3)
        actual[1, 0, 0, 0, 0, 0] += 500
        stacks = [np.stack([each] * 3) for each in inputs]
        result = aj.validate_batch(op, stacks, actual, chunk=2, **shape, **keywords)
        assert result.elements.tolist() == [[1, 0, 0, 0, 0, 0]]
        assert "FAILED bound" in result.explain()


ONES = np.ones((1, 2, 1, 1, 4), "float16")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: aj.conv3d_backprop_input(ONES, ONES, (1, 2, 1, 1, 9)), "grad_output is float16"),
        (lambda: aj.conv3d_backprop_filter(ONES, np.float32(ONES), (2, 2, 1, 1, 1)), "is float32"),
        (lambda: aj.conv3d_transpose(ONES, ONES), "the weight takes 1"),
        (lambda: aj.conv3d_transpose(ONES, ONES.swapaxes(0, 1), output_padding=1), "must be below"),
        (lambda: aj.conv3d_transpose(ONES, ONES.swapaxes(0, 1), ONES.ravel()), "bias is float16"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(aj.AscendError, match=message):
        call()
