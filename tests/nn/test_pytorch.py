"""emulate, drift and price on PyTorch's modules."""

import contextlib
import copy

import numpy as np
import pytest

import ascendjax as aj
from tests.support import refused

torch = pytest.importorskip("torch")
nn = torch.nn


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def whole(*shape):
    return torch.randint(-60, 61, shape).float()


def with_whole_numbers(module):
    for parameter in module.parameters():
        parameter.data = whole(*parameter.shape)
    return module


def error(out, true):
    return float((out.float() - true).norm() / true.norm())


def small_resnet():
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(inplace=True), nn.Dropout(0.1)),
        *(nn.Conv2d(16, 16, 3, groups=4), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten()),
        nn.Linear(256, 64),
    )


def transformer():
    return nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).eval()


MODES = [contextlib.nullcontext, torch.no_grad, torch.inference_mode]


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.Conv1d(4, 6, 3, 2, 1), (2, 4, 9)),
        (lambda: nn.Conv2d(4, 6, 2, padding=1, dilation=2, groups=2), (4, 5, 6)),
        (lambda: nn.Conv3d(2, 3, 2, bias=False), (1, 2, 3, 4, 5)),
        (lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2), (1, 4, 3, 4)),
        (lambda: nn.ConvTranspose1d(4, 2, 3, padding=1), (1, 4, 5)),
        (lambda: nn.Linear(24, 7), (2, 3, 24)),
    ],
)
def test_a_layer_is_rounded_once_in_every_mode_and_has_its_gradients(layer, shape):
    layer, x = with_whole_numbers(layer()), whole(*shape).requires_grad_()
    emulated = aj.nn.emulate(layer, scope="cube")
    for mode in MODES:
        with mode():
            assert torch.equal(emulated(x), layer(x).half().float())
    leaves = [x, *layer.parameters()]
    ours, true = (torch.autograd.grad(each(x).sum(), leaves) for each in (emulated, layer))
    assert all(map(torch.equal, ours, true))


def test_functions_of_tensors():
    a, b = whole(3, 4, 24), whole(3, 24, 5)
    for function in (
        torch.matmul,
        lambda a, b: torch.einsum("bik,bkj->bji", a, b),
        lambda a, b: a[0] @ b[0, :, 0],
    ):
        assert torch.equal(
            aj.nn.emulate(function, scope="cube")(a, b), function(a, b).half().float()
        )
    with pytest.warns(UserWarning, match="leaves out 100.0%"):
        assert torch.equal(aj.nn.emulate(torch.matmul)(a, b), a @ b)
    (layer,) = aj.nn.drift(torch.matmul, scope="cube")(a, b).layers
    assert layer.name.startswith("test_pytorch.py:")


@pytest.mark.parametrize("mode", MODES)
def test_a_transformer_shows_all_its_products(mode):
    model, x = transformer(), torch.randn(2, 10, 32)
    with mode():
        report = aj.nn.drift(model, scope="cube")(x)
        out = aj.nn.emulate(model, scope="cube")(x)
        assert error(out, model(x)) == pytest.approx(report.output_error, rel=0.02)
    assert [layer.name for layer in report.layers] == [
        *("self_attn.in_proj_weight", "self_attn.product1", "self_attn.product2"),
        *("self_attn.out_proj", "linear1", "linear2"),
    ]
    assert sum(layer.blame for layer in report.layers) == pytest.approx(1, abs=0.02)


def test_a_recurrent_layer_shows_its_products():
    report = aj.nn.drift(nn.LSTM(8, 8), scope="cube")(torch.randn(3, 2, 8))
    assert [(each.name, each.calls) for each in report.layers][-1] == ("weight_hh_l0", 3)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(
    ("make", "shape"), [(small_resnet, (8, 3, 8, 8)), (transformer, (2, 10, 32))]
)
def test_the_model_scope_is_near_the_model_cast_to_the_type(make, shape, dtype):
    model, x = make().eval(), torch.randn(shape)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.running_var.uniform_(0.5, 2)
    narrow = copy.deepcopy(model).to(getattr(torch, dtype))
    with torch.no_grad():
        cast = error(narrow(x.to(getattr(torch, dtype))), model(x))
    report = aj.nn.drift(model, dtype=dtype, scope="model")(x)
    assert cast / 1.5 < report.output_error < cast * 1.5
    assert report.other_blame > 0.1
    already_narrow = aj.nn.drift(narrow, dtype=dtype, scope="cube")(x.to(getattr(torch, dtype)))
    assert cast / 3 < already_narrow.output_error < cast * 1.5


def test_the_module_is_left_as_it_was_and_both_runs_drop_the_same_values():
    model, x = small_resnet().train(), torch.randn(8, 3, 8, 8)
    before = copy.deepcopy(model.state_dict())
    assert aj.nn.drift(model, scope="model")(x).output_error < 5e-3
    aj.nn.price(model, scope="cube")(x)
    aj.nn.price(model, scope="cube")(x.to("meta"))
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())
    assert all(parameter.grad is None for parameter in model.parameters())
    assert not any(module._forward_hooks for module in model.modules())


def test_price_runs_on_meta_tensors():
    with torch.device("meta"):
        model, x = (
            nn.TransformerEncoderLayer(4096, 32, batch_first=True),
            torch.empty(64, 512, 4096),
        )
    listing = aj.nn.price(model, scope="cube")(x)
    assert (len(listing.layers), listing.covered_share) == (6, 1)
    assert listing.layers[-1].problem.weight_shape[:2] == (4096, 2048)


def test_keep_takes_a_modules_name_even_with_frozen_weights_and_tokens():
    block = nn.Sequential(nn.Linear(16, 16), nn.Tanh())
    model = nn.Sequential(nn.Embedding(9, 16), block, nn.Linear(16, 16)).requires_grad_(False)
    tokens = torch.arange(9)
    kept, other = aj.nn.drift(model, scope="cube", keep=["1"])(tokens).layers
    assert (kept.name, kept.local_error, kept.blame) == ("1.0", 0, 0)
    assert other.blame == pytest.approx(1, abs=0.01)
    assert torch.equal(aj.nn.emulate(model, scope="model", keep=["*"])(tokens), model(tokens))
    with refused("names no layer"):
        aj.nn.emulate(model, scope="cube", keep=["head"])(tokens)


@pytest.mark.slow
@pytest.mark.parametrize("scope", ["cube", "model"])
def test_training(scope):
    model, x = small_resnet().eval(), torch.randn(8, 3, 8, 8)
    weights = [model[0].weight, model[8].weight]

    def gradients(x, scale, run=model):
        return torch.autograd.grad(scale * run(x).square().mean(), weights)

    true = gradients(x, 1)
    for backward in ("float32", "device"):
        run = aj.nn.emulate(model, scope=scope, backward=backward)
        assert 0 < error(gradients(x, 256, run)[0] / 256, true[0]) < 0.05
        assert gradients(x, 1e-9, run)[0].any() == (backward == "float32")

    report = aj.nn.drift(gradients, scope=scope)(x, 1e-6)
    assert [layer.name for layer in report.layers][3:] == [
        *("8 (input gradient)", "8 (weight gradient)", "4 (input gradient)", "0 (weight gradient)")
    ]
    lowest, highest = report.loss_scales
    assert report.output_error > 0.5
    scale = 1e-6 * np.sqrt(lowest * highest)
    assert aj.nn.drift(gradients, scope=scope)(x, scale).output_error < 0.05
