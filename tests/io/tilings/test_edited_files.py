"""Tiling files and measurements as people and their tools edit them."""

import json

from ascendjax.io.tilings.file import read_stored
from ascendjax.io.tilings.measurements import read_measurements
from tests.support import DATA, refused


def test_a_null_in_the_setting_is_as_if_it_were_left_out(tmp_path):
    document = json.loads((DATA / "tuned_v1.json").read_text())
    path = tmp_path / "t.json"
    path.write_text(json.dumps(document | {"batch": None, "microseconds": 20}))
    (stored,) = read_stored(path)
    assert "batch" not in stored.setting
    (measurement,), *_ = read_measurements(path)
    assert measurement.problem.batch == 1


def test_a_type_code_in_quotes_is_named_as_the_mistake(tmp_path):
    entry = json.loads((DATA / "tuned_v1_runtime_kb.json").read_text())
    entry["info_dict"]["aDtype"] = "1"
    path = tmp_path / "t_runtime_kb.json"
    path.write_text(json.dumps(entry))
    with refused("gives aDtype as the text '1'"):
        read_stored(path)


def test_a_row_that_names_no_tiling_file_is_refused_with_its_line(tmp_path):
    path = tmp_path / "times.csv"
    path.write_text(f"tiling,microseconds\n{DATA / 'tuned_v1.json'},20\nTotal,20\n")
    with refused("line 3: cannot read the tiling file .*Total"):
        read_measurements(path)
