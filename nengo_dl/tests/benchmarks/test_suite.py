import json

import pytest

from nengo_dl.benchmarks import scaling
from nengo_dl.benchmarks.__main__ import main
from nengo_dl.benchmarks.fresh import in_fresh_process, in_peer_process
from nengo_dl.benchmarks.irregular import random_graph
from nengo_dl.benchmarks.suite import SECTIONS, select


def test_a_benchmark_is_measured_beside_nengo(tmp_path, capsys):
    figures, picture = tmp_path / "a.json", tmp_path / "a.png"
    main(["tiny", "--json", str(figures), "--plot", str(picture)])

    (row,) = json.loads(figures.read_text())["open"]
    assert row["speedup"] == row["nengo_us"] / row["us"] > 0
    assert row["max_64"] < 1e-9 and 0 < row["rms_32"] < 0.05
    assert min(row["nengo_mib"], row["mib"]) > 20
    assert f"geometric mean {row['speedup']:.1f}" in capsys.readouterr().out
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_a_peer_is_measured_without_our_simulator():
    loaded = "import nengo_dl, sys; assert 'nengo_dl.simulator' not in sys.modules"
    in_peer_process(exec, loaded, {})
    with pytest.raises(AssertionError):
        in_fresh_process(exec, loaded, {})


def test_planning_is_timed_apart_from_the_builder(monkeypatch):
    monkeypatch.setitem(scaling.SIZES, "planning", (20,))
    (row,) = scaling.by_size("planning", None)
    assert min(row[key] for key in ("nengo_build_s", "build_s", "plan_s", "ns")) > 0


def test_names_select_benchmarks_and_sections():
    assert select(["pes", "length"]) == {"open": ["pes"], "length": ["memory"]}
    assert list(select(["all"])) == list(SECTIONS)


def test_an_unknown_name_is_refused_with_the_known_ones(capsys):
    with pytest.raises(SystemExit):
        main(["tiny", "tinny"])
    assert "'tinny'" in (message := capsys.readouterr().err) and "cconv" in message


def test_the_random_graph_decodes_each_ensemble_into_two_others():
    net = random_graph(30)
    assert {ens.dimensions for ens in net.ensembles} == {1, 2, 3, 4}
    for ens in net.ensembles:
        targets = {conn.post for conn in net.connections if conn.pre is ens}
        assert len(targets & set(net.ensembles) - {ens}) == 2
