import numpy as np
import pytest

from experiments import port_kernel, train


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
