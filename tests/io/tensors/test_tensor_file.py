import numpy as np
import pytest

from ascendjax.io.atomic import atomic_file
from ascendjax.io.tensors.file import open_tensor, write_tensor
from tests.support import BF16, assert_same_bits, random_bits, refused

F16 = np.dtype("float16")
DATA = np.arange(6, dtype=F16).reshape(2, 3)


@pytest.mark.parametrize("name", ["t.bin", "t.npy", "t.NPY", "t"])
@pytest.mark.parametrize("dtype", [F16, BF16, np.dtype("uint64")])
def test_round_trip(tmp_path, name, dtype):
    data = random_bits((3, 4), dtype)
    write_tensor(tmp_path / name, data.T)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert_same_bits(open_tensor(tmp_path / name).read(dtype, (4, 3)), data.T)


@pytest.mark.parametrize(
    "saved",
    [
        np.asfortranarray(DATA),
        DATA.astype(">f2"),
        DATA.ravel(),
        DATA.astype(BF16),
        np.asfortranarray(DATA.astype(BF16)),
    ],
    ids=["fortran", "big-endian", "flat", "void", "fortran void"],
)
def test_npy_as_numpy_saves_it(tmp_path, saved):
    np.save(tmp_path / "t.npy", saved)
    dtype = BF16 if saved.dtype == BF16 else F16
    assert_same_bits(open_tensor(tmp_path / "t.npy").read(dtype, (2, 3)), DATA.astype(dtype))


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (DATA.T, r"has shape \(3, 2\), but \(2, 3\)"),
        (DATA.view("int16"), "holds int16 values, but float16"),
        (DATA.astype("V4"), "4-byte void"),
        (DATA.astype(object), "not a whole .npy"),
        (DATA[:1], "6 bytes .* needs 12"),
        (DATA[:0], "empty"),
    ],
)
def test_npy_refusals(tmp_path, saved, message):
    np.save(tmp_path / "t.npy", saved)
    with refused(message):
        open_tensor(tmp_path / "t.npy").read(F16, (2, 3))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.bin", bytes(24), "24 bytes of data, but .* needs 12.*such as float32"),
        ("t.bin", bytes(36), "3 such tensors"),
        ("t.bin", bytes(11), "cut short"),
        ("t.bin", b"", "empty"),
        ("t.bin", b"\x93NUMPY" + bytes(6), "name it .npy"),
        ("t.npy", bytes(12), "name it .bin"),
        ("t.npz", bytes(12), "not supported"),
    ],
)
def test_a_wrong_file_gets_its_likely_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with refused(message):
        open_tensor(tmp_path / name).read(F16, (2, 3))


def test_a_vast_file_is_refused_unread(tmp_path):
    with (tmp_path / "t.bin").open("wb") as file:
        file.truncate(2**31 + 2)
    with refused("the limit is 2147483648"):
        open_tensor(tmp_path / "t.bin")


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    def interrupted():
        with atomic_file(tmp_path / "t.bin") as file:
            file.write(b"new")
            raise KeyboardInterrupt

    (tmp_path / "t.bin").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_link_is_written_through_and_a_folder_is_refused(tmp_path):
    (tmp_path / "link.bin").symlink_to(tmp_path / "real.bin")
    write_tensor(tmp_path / "link.bin", DATA)
    assert (tmp_path / "real.bin").read_bytes() == DATA.tobytes()
    with refused("folder or a device"):
        write_tensor(tmp_path, DATA)


@pytest.mark.parametrize("name", ["a.log", "a.bin", "a"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_text_is_never_read_as_a_tensor(tmp_path, name, encoding):
    (tmp_path / name).write_text("[1.500000, -2.000000, 0.113037, 4.000000]\n" * 4, encoding)
    with refused("is text, not a tensor"):
        open_tensor(tmp_path / name)


@pytest.mark.parametrize("data", [b"<" * 512, b"0@" * 256, bytes(range(32, 127)) * 4])
def test_values_whose_bytes_are_printable_are_still_a_tensor(tmp_path, data):
    (tmp_path / "t.bin").write_bytes(data)
    assert open_tensor(tmp_path / "t.bin").mapped.tobytes() == data


def test_an_atb_header_gives_the_type_and_shape(tmp_path):
    values = np.arange(6).astype(BF16).reshape(2, 3)
    header = b"$Version=1.0\n$Object.Count=1\nformat=2\ndtype=27\ndims=2,3\n$End=1\n"
    (tmp_path / "t.bin").write_bytes(header + values.tobytes())
    file = open_tensor(tmp_path / "t.bin")
    assert_same_bits(file.read(file.dtype), values)
    (tmp_path / "t.bin").write_bytes(header + values.tobytes()[:-2])
    with refused("10 bytes after its ATB header"):
        open_tensor(tmp_path / "t.bin")


def test_an_empty_log_is_called_empty_even_if_a_tensor_is_named(tmp_path):
    (tmp_path / "k.log").touch()
    with refused("k.log is empty"):
        open_tensor(tmp_path / "k.log:5")
