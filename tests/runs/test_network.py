"""A network's search, its totals and its files, with no command line."""

import json

import pytest

import ascendjax as aj
from ascendjax.io.tilings.layers import Layer
from ascendjax.runs import network
from tests.support import refused

SMALL = aj.Conv3DProblem((1, 32, 2, 12, 12), (48, 32, 1, 3, 3))
WIDE = aj.Conv3DProblem((1, 32, 2, 12, 12), (96, 32, 1, 3, 3))
LAYERS = [Layer("stem", SMALL, calls=5), Layer("head", WIDE, calls=1)]


@pytest.fixture(scope="module")
def tuned():
    return network.search_network(LAYERS, preset="operator")


@pytest.mark.slow
def test_the_totals_count_every_call(tuned):
    def searched(problem):
        return aj.search_tiling(problem, preset="operator").cost.microseconds

    def default(problem):
        return aj.estimate(aj.get_tiling(problem), problem).microseconds

    assert tuned.microseconds == pytest.approx(5 * searched(SMALL) + searched(WIDE))
    assert tuned.default_microseconds == pytest.approx(5 * default(SMALL) + default(WIDE))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The operator will not load")
@pytest.mark.parametrize("name", ["net.json", "net.txt", "net_runtime_kb.json"])
def test_a_saved_network_gives_its_tilings_back(tuned, tmp_path, name):
    network.save_network(tmp_path / name, tuned)
    assert aj.read_tilings(tmp_path / name) == [each.search.best for each in tuned.layers]


@pytest.mark.slow
def test_json_and_headers_name_the_layers(tuned, tmp_path):
    network.save_network(tmp_path / "net.json", tuned)
    document = json.loads((tmp_path / "net.json").read_text())
    counts = {each["name"]: each["count"] for each in document["tilings"]}
    assert counts == {"stem": 5, "head": 1}
    assert document["total"]["microseconds"] == tuned.microseconds

    network.save_network(tmp_path / "net.h", tuned)
    assert "constexpr Tiling k_head =" in (tmp_path / "net.h").read_text()


@pytest.mark.slow
def test_the_binary_struct_cannot_hold_a_network(tuned, tmp_path):
    with refused("holds one tiling"):
        network.save_network(tmp_path / "net.bin", tuned)
    assert not (tmp_path / "net.bin").exists()


@pytest.mark.slow
def test_a_refusal_names_its_layer():
    with refused("stem: .*mL0"):
        network.search_network(LAYERS, pin={"mL0": 7})


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The operator will not load")
@pytest.mark.parametrize(("name", "count"), [("t.json", 3), ("t.bin", 1), ("t_runtime_kb.json", 1)])
def test_a_file_gets_as_many_candidates_as_its_kind_holds(tmp_path, name, count):
    found = aj.search_tiling(SMALL, top_k=3, distinct=True, preset="operator")
    network.save_candidates(tmp_path / name, found.tilings, SMALL, aj.get_soc("A2"))
    assert aj.read_tilings(tmp_path / name) == list(found.tilings[:count])


def test_a_knowledge_base_needs_the_operators_preset(tmp_path):
    assert network.preset_for_file(tmp_path / "t.json", "api") == "api"
    assert network.preset_for_file(tmp_path / "t_runtime_kb.json", None) == "operator"
    with refused("only what --preset operator finds"):
        network.preset_for_file(tmp_path / "t_runtime_kb.json", "api")
