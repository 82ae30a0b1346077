import dataclasses

import numpy as np
import pytest

import ascendjax as aj
from ascendjax.core.dtypes import as_dtype
from tests.support import BF16, refused


@pytest.mark.parametrize(
    ("name", "soc", "cores", "mhz", "l1", "l0c", "ub", "l2"),
    [
        ("A2", "910B1", 24, 1850, 512, 128, 192, 192),
        ("a3", "910_9391", 24, 1850, 512, 128, 192, 192),
        ("350", "950PR_957b", 28, 1650, 512, 256, 248, 112),
        ("200i", "310B1", 1, 1224, 1024, 128, 248, 4),
        ("inference", "310P3", 8, 1060, 1024, 256, 256, 16),
        ("training", "910A", 32, 1000, 1024, 256, 256, 32),
        ("Ascend910B4-1", "910B4-1", 20, 1500, 512, 128, 192, 168),
        ("ascend950pr_9579", "950PR_9579", 28, 1650, 512, 256, 248, 128),
    ],
)
def test_records(name, soc, cores, mhz, l1, l0c, ub, l2):
    chip = aj.get_soc(name)
    assert (chip.name, chip.cube_cores, chip.mhz) == (f"Ascend{soc}", cores, mhz)
    sizes = chip.l1_bytes, chip.l0c_bytes, chip.ub_bytes, chip.l2_bytes
    assert sizes == (l1 << 10, l0c << 10, ub << 10, l2 << 20)


def test_every_record_is_found_by_its_name():
    assert len(aj.list_socs()) == 23
    assert all(aj.get_soc(soc.name) is soc for soc in aj.list_socs())


def test_an_unknown_name_lists_the_known_ones():
    with refused("'Ascend910B' is unknown.*A2.*Ascend910B3"):
        aj.get_soc("Ascend910B")


def test_a_changed_record_is_a_chip_too():
    small = dataclasses.replace(aj.get_soc("A2"), name="small", cube_cores=2, l0a_bytes=4096)
    problem = aj.Conv3DProblem((1, 64, 8, 32, 32), (64, 64, 3, 3, 3))
    assert not aj.check_tiling(aj.get_tiling(problem), soc=small).ok
    assert aj.check_tiling(aj.get_tiling(problem, soc=small), soc=small).ok


def test_a_missing_api_or_type_names_the_products_that_have_it():
    half, problem = np.zeros(128, "float16"), aj.Conv3DProblem((1,) * 5, (1,) * 5)
    with refused("not available on A2; it is on 350"):
        aj.reg.pack(half.view("int16"), soc="A2")
    with refused("not available on 350; it is on A2 and A3"):
        aj.get_tiling(problem, soc="350")
    with refused("not available on 200I; it is on A2, A3 and 350"):
        aj.trans_data_tmp_size("NCDHW", "NDC1HWC0", (1,) * 5, "half", soc="200I")
    with refused("not available on inference-vector; it is on A2, .* and training"):
        aj.compare(half, half, "LT", soc="inference-vector")
    with refused("bfloat16 is not supported on A2.*supported on 350"):
        aj.compare(half.view(BF16), half.view(BF16), "LT")


@pytest.mark.parametrize(
    ("spelling", "name"),
    [("FP16", "float16"), ("bf16", "bfloat16"), ("int32_t", "int32"), (np.float32, "float32")],
)
def test_dtype_spellings(spelling, name):
    assert as_dtype(spelling) == np.dtype(name)


@pytest.mark.parametrize("spelling", ["hifloat16", "str", "object", "f2,f2", "(", "", None])
def test_other_spellings_are_refused(spelling):
    with refused("not a numeric type"):
        as_dtype(spelling)


@pytest.mark.parametrize(
    ("name", "product"),
    [
        ("950PR", "350"),
        ("A5", "350"),
        ("910C", "A3"),
        ("ascend910_93", "A3"),
        ("300I Duo", "inference"),
        ("310B", "200I"),
        ("dav-2201", "A2"),
    ],
)
def test_everyday_names(name, product):
    assert aj.get_soc(name) == aj.get_soc(product)
