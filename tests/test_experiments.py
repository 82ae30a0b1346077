import numpy as np
import pytest

import ascendjax as aj
from experiments import loss_scaling, port_kernel, train
from tests.support import flax_or_skip


def test_the_ported_kernel(capsys):
    port_kernel.main(cases=20)
    assert "All 20 cases equal NumPy's" in capsys.readouterr().out


@pytest.mark.slow
def test_training_with_ascend_numerics_follows_float32(tmp_path):
    plain, *others = train.main(steps=12, out=tmp_path / "loss.png").values()
    assert plain[-1] < 0.8 * plain[0]
    for curve in others:
        assert 0 < np.abs(curve / plain - 1).max() < 0.02
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_device_gradients_stall_without_loss_scaling():
    plain, stalled, scaled = loss_scaling.main(steps=25).values()
    assert stalled[-1] == stalled[0]
    assert scaled[-1] == pytest.approx(plain[-1], rel=0.02)
    assert plain[-1] < plain[0] / 2


@pytest.mark.slow
def test_every_convolution_of_the_three_models_is_taken():
    flax_or_skip()
    from experiments import any_model

    listings = [aj.nn.price(model)(*arguments) for model, arguments in any_model.models().values()]
    assert [(len(each.layers), each.left) for each in listings] == [(5, {}), (4, {}), (3, {})]
