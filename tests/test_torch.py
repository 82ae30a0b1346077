"""PyTorch's tensors work wherever NumPy's arrays do."""

import jax
import numpy as np
import pytest

import ascendjax as aj
from ascendjax.io.tensors.file import open_tensor
from tests.operations import OPERATIONS
from tests.support import BF16, assert_same_bits, refused

torch = pytest.importorskip("torch")

THROUGH_JAX = ("gradient", "batch", "create_mask", "emulate")
"""These hand their arguments to JAX, or take no tensor."""


def as_torch(array):
    if not isinstance(array, np.ndarray) or array.dtype.name in ("uint16", "uint32"):
        return array
    tensor = (
        torch.tensor(np.float32(array)).bfloat16() if array.dtype == BF16 else torch.tensor(array)
    )
    return tensor.requires_grad_(tensor.is_floating_point())


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name for name in OPERATIONS if not any(part in name for part in THROUGH_JAX)]
)
def test_every_operation(name):
    function, *arguments = OPERATIONS[name]
    results = (jax.tree.leaves(function(*each)) for each in (map(as_torch, arguments), arguments))
    for actual, expected in zip(*results, strict=True):
        assert_same_bits(actual, np.asarray(expected))


def test_stacks_dtypes_and_64_bits():
    x = torch.rand(3, 1, 2, 2, 4, 4, requires_grad=True).bfloat16()
    weight = torch.rand(5, 2, 1, 3, 3).bfloat16()
    actual = torch.conv3d(x[:, 0].double(), weight.double()).bfloat16()[:, None]
    assert aj.validate_batch(aj.conv3d_ncdhw, x, actual, weight=weight).passed
    assert aj.Conv3DProblem(x.shape[1:], weight.shape, dtype=x.dtype).dtype == BF16
    assert np.asarray(aj.Words64(torch.tensor([2**40]))).tolist() == [2**40]


def test_a_saved_tensor_is_read_and_a_pickle_is_not_run(tmp_path):
    torch.save(torch.arange(6).bfloat16(), tmp_path / "t.pt")
    assert_same_bits(open_tensor(tmp_path / "t.pt").read(BF16), np.arange(6).astype(BF16))
    torch.save({"a": [torch.zeros(2), torch.ones(3)], "step": 4}, tmp_path / "t.pt")
    assert open_tensor(tmp_path / "t.pt:a.1").mapped.tolist() == [1, 1, 1]
    with refused(r"holds 2 tensors.*a.0 \(float32\[2\]\), a.1"):
        open_tensor(tmp_path / "t.pt")
    torch.save(print, tmp_path / "t.pt")
    with refused("plain PyTorch tensors"):
        open_tensor(tmp_path / "t.pt")
