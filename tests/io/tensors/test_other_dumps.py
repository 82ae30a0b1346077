"""Tensors that other tools dumped: PyTorch on an NPU, msit, and the runtime's INFO log."""

import itertools
import sys
import types

import numpy as np
import pytest

import ascendjax as aj
from ascendjax.io.tensors.file import open_tensor
from tests.support import BF16, assert_same_bits, refused


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


class Call:
    """This is pickled as a call of a function."""

    def __init__(self, function, *arguments):
        self.call = (function, arguments)

    def __reduce_ex__(self, protocol):
        return self.call


def save_as_on_an_npu(torch, path, tensor, shape=None, **keywords):
    def _rebuild_npu_tensor(*arguments):
        raise AssertionError("the file's own function was run")

    name = "torch_npu.utils.storage"
    _rebuild_npu_tensor.__module__ = name
    _rebuild_npu_tensor.__qualname__ = "_rebuild_npu_tensor"
    storage = torch.TypedStorage(
        wrap_storage=tensor.untyped_storage(), dtype=tensor.dtype, _internal=True
    )
    layout = (tensor.storage_offset(), shape or tuple(tensor.shape), tensor.stride())
    with pytest.MonkeyPatch.context() as patch:
        for module in ("torch_npu", "torch_npu.utils", name):
            patch.setitem(sys.modules, module, types.ModuleType(module))
        sys.modules[name]._rebuild_npu_tensor = _rebuild_npu_tensor
        patch.setattr(torch.serialization, "location_tag", lambda storage: "npu:0")
        torch.save(Call(_rebuild_npu_tensor, storage, *layout, False, {}, 29), path, **keywords)


@pytest.mark.parametrize("as_zip", [True, False])
def test_a_tensor_that_was_saved_on_an_npu(torch, tmp_path, as_zip):
    path = tmp_path / "t.pt"
    tensor = torch.arange(12).bfloat16().reshape(3, 4)[1:].T
    allowed_before = set(torch.serialization.get_safe_globals())
    save_as_on_an_npu(torch, path, tensor, _use_new_zipfile_serialization=as_zip)
    expected = np.arange(12).astype(BF16).reshape(3, 4)[1:].T
    assert_same_bits(open_tensor(path).read(BF16), expected)
    assert set(torch.serialization.get_safe_globals()) == allowed_before

    save_as_on_an_npu(torch, path, tensor, (4, 9), _use_new_zipfile_serialization=as_zip)
    with refused("not a whole file"):
        open_tensor(path)


def test_other_code_in_a_file_is_named_and_not_run(torch, tmp_path):
    torch.save(Call(np.save, str(tmp_path / "ran.npy"), 1), tmp_path / "t.pt")
    with refused("needs numpy.save, which is not run"):
        open_tensor(tmp_path / "t.pt")
    assert not (tmp_path / "ran.npy").exists()


@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_sparse_tensor_is_read_as_its_values(torch, tmp_path):
    path = tmp_path / "t.pt"
    for sparse in (torch.eye(3).to_sparse(), torch.eye(3).to_sparse_csr()):
        torch.save(sparse, path)
        assert_same_bits(open_tensor(path).mapped, np.eye(3, dtype="float32"))
        assert aj.verify(sparse, np.eye(3, dtype="float32"), "exact")
    torch.save(torch.sparse_coo_tensor([[0]], [1.0], (2**40,)), path)
    with refused("over the limit"):
        open_tensor(path)
    torch.save(torch.sparse_coo_tensor([[9]], [1.0], (2,), check_invariants=False), path)
    with refused("not a whole file"):
        open_tensor(path)


@pytest.mark.parametrize(
    ("code", "dtype"), [(1, "float16"), (4, "uint8"), (6, "int16"), (7, "uint16"), (8, "uint32")]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_header_of_msit_tensor_view(tmp_path, code, dtype, newline):
    values = np.arange(6, dtype=dtype).reshape(2, 3)
    path = tmp_path / "t.bin"
    header = f"dtype={code}\ndims=2,3\n$End=1\n".replace("\n", newline).encode()
    path.write_bytes(header + values.tobytes())
    assert_same_bits(open_tensor(path).mapped, values)
    path.write_bytes(header[:-8] + values.tobytes())
    with refused(r"lacks \$End=1"):
        open_tensor(path)


def printed(first, desc=5, size=4):
    header = f"desc={desc}, addr=0x40, data_type=int32, position=UB, dump_size={size}"
    return [f"DumpTensor: {header}", f"[{first}, 2, ", "3, 4]"]


def logged(first, process=71, **keywords):
    prefix = f"[INFO] IDEDD({process},python3):2025-01-02-03:04:05.678 [dump.cpp:12][tid:9] "
    header, *values = printed(first, **keywords)
    return [f"{prefix}{header}.", *(f"{prefix}DumpTensor: {line}" for line in values)]


def interleaved(*outputs):
    return [*itertools.chain(*zip(*outputs, strict=True))]


@pytest.mark.parametrize(
    "lines",
    [
        logged(1),
        printed(1) + logged(1),
        interleaved(printed(1), logged(1)),
        interleaved(logged(1), printed(1)),
        printed(1)[:2] + logged(1),
        printed(1) + logged(1)[:2],
        printed(1, size=8),
        ["[INFO] RUNTIME(71,python3): waiting"] * 200 + logged(1),
    ],
)
def test_one_dump_on_the_terminal_or_in_the_log_or_in_both(tmp_path, lines):
    (tmp_path / "plog").write_text("\n".join(lines))
    assert open_tensor(tmp_path / "plog").mapped.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("lines", "firsts"),
    [
        (interleaved(printed(7), logged(7)) * 2 + printed(8) + logged(8), [7, 7, 8]),
        (interleaved(logged(7), logged(8, process=72)), [7, 8]),
        (printed(7) + logged(8), [7, 8]),
    ],
)
def test_different_dumps_stay_apart(tmp_path, lines, firsts):
    path = tmp_path / "k.log"
    path.write_text("\n".join(lines))
    with refused(f"holds {len(firsts)} tensors"):
        open_tensor(path)
    for index, first in enumerate(firsts):
        assert open_tensor(tmp_path / f"k.log:5.{index}").mapped.tolist() == [first, 2, 3, 4]


@pytest.mark.parametrize(
    ("lines", "message"),
    [(logged(1)[:2], "2 values of 4; it may be cut short"), (logged(1, size=3), "dump_size of 3")],
)
def test_a_damaged_dump_in_the_log_is_refused(tmp_path, lines, message):
    (tmp_path / "k.log").write_text("\n".join(lines))
    with refused(message):
        open_tensor(tmp_path / "k.log")
