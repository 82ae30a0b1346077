"""Tables on accelerators. Without one, virtual CPU devices take the same path."""

import json
import shutil
import threading
from pathlib import Path

import jax
import numpy as np
import pytest

import ascendjax as aj
from ascendjax.cube.reference.on_devices import Launcher
from ascendjax.io.tables.rows import write_table
from ascendjax.ops.record import GeneratorOptions
from ascendjax.runs.tables.generate import generate_rows, generated_columns
from tests.support import DATA, in_a_fresh_process, refused

OPERATIONS = ["conv3d", "conv3d_backprop_input", "conv3d_backprop_filter", "conv3d_transpose"]


def check_a_table(folder, count=40):
    root = Path(folder)
    devices = jax.local_devices()
    table = root / "cases.csv"
    options = GeneratorOptions("L2", aj.get_soc("A2"), operator=True)
    rows = generate_rows(count, 0, [*OPERATIONS, "compare"], options)
    write_table(table, generated_columns(options), rows)
    launches = []
    launch = Launcher.__call__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Launcher, "__call__", lambda s, w: launches.append(len(w)) or launch(s, w))
        written = aj.write_goldens(table, root / "device", device=devices)
    assert written.passed
    assert max(launches) > count / 2
    assert written.cases[0].backend == devices[0].platform
    record = json.loads((root / "device/.ascendjax/conv3d_00000.json").read_text())
    assert record["backend"] == devices[0].platform

    aj.write_goldens(table, root / "host")
    (root / "out").mkdir()
    for index, path in enumerate(sorted(root.glob("host/*/golden_0*"))):
        dump = root / "out" / f"{path.parent.name}_dyn_output_0.bin"
        shutil.copy(root / "device" / path.parent.name / path.name, dump)
        if index % 3 == 0:
            (np.fromfile(dump, np.uint8) ^ 0x20).tofile(dump)
    on_host, on_devices = (
        aj.validate_table(table, root / "host", root / "out", device=device)
        for device in ("cpu", devices)
    )
    assert on_devices.counts["failed"] == -(-count // 3)
    for a, b in zip(on_host.cases, on_devices.cases, strict=True):
        assert (a.status, a.first_wrong, a.causes) == (b.status, b.first_wrong, b.causes)


@pytest.mark.slow
def test_a_table_on_several_devices(tmp_path):
    code = f"from tests.runs.test_devices import check_a_table; check_a_table({str(tmp_path)!r})"
    in_a_fresh_process(code, JAX_NUM_CPU_DEVICES="3")


def test_a_failed_launch_leaves_no_thread_waiting(tmp_path, monkeypatch):
    def fail(self, work):
        raise KeyboardInterrupt

    monkeypatch.setattr(Launcher, "__call__", fail)
    threads = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        aj.write_goldens(DATA / "cases.csv", tmp_path, device=jax.local_devices())
    assert threading.active_count() == threads


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="an accelerator is at hand")
@pytest.mark.parametrize(
    ("device", "message"),
    [
        ("gpu", r"JAX finds none here; pip install .ascendjax\[cuda\]"),
        ("TPU", "JAX finds none here"),
        ("npu", "use cpu, gpu or tpu"),
        ([], "a list of JAX devices"),
    ],
)
def test_a_device_that_is_not_there_is_refused_before_anything_is_written(
    tmp_path, device, message
):
    with refused(message):
        aj.write_goldens(DATA / "cases.csv", tmp_path / "goldens", device=device)
    assert not list(tmp_path.iterdir())


def test_chosen_devices_belong_to_one_process(tmp_path):
    with refused("only one process can hold"):
        aj.write_goldens(DATA / "cases.csv", tmp_path, device=jax.local_devices(), workers=2)
