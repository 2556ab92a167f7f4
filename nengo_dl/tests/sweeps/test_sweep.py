import io
import pickle
import random
import threading
import warnings

import nengo
import numpy as np
import pytest
from nengo.exceptions import ValidationError
from nengo.utils.progress import ProgressBar

from nengo_dl.sweeps import CaseError, sweep
from nengo_dl.tests.sweeps.studies import alone, channel, decoded

CASES = [{"seed": 1}, {"seed": 2, "gain": -0.5}, {"seed": 1, "n_neurons": 31}]


def test_each_case_gives_what_nengo_gives_for_it_in_order(threads):
    results = sweep(channel, iter(CASES), 0.02, executor=threads, dtype="float64")
    assert len(results) == 3 and results.cases == CASES and not results.errors
    for case, result in zip(CASES, results, strict=True):
        net = channel(**case)
        with nengo.Simulator(net, optimize=False, progress_bar=False) as sim:
            sim.run(0.02)
        assert list(result) == ["decoded", "probe"]
        np.testing.assert_allclose(result["decoded"], sim.data[net.probe], atol=1e-9)
        np.testing.assert_allclose(result["probe"], sim.data[net.probes[1]])
    assert results[-1] is results[2] and results[1:][0] is results[1]
    with pytest.raises(IndexError):
        results[3]


def test_measure_has_an_open_simulator_with_the_options(threads):
    def measure(sim, net):
        sim.run_steps(2)
        return sim.dt, sim.data[net.probe].shape

    options = {"dt": 0.002, "minibatch_size": 3, "executor": threads}
    assert sweep(channel, [{}], 0.02, measure=measure, **options)[0] == (
        0.002,
        (3, 12, 1),
    )
    assert sweep(channel, [{}], 0, measure=measure, **options)[0] == (0.002, (3, 2, 1))
    assert list(sweep(channel, [], 1)) == []


def test_the_table_has_a_row_of_arguments_and_results_for_each_case(threads):
    def measure(sim, net):
        return {"seed": sim.seed, "n": net.ens.n_neurons}

    with pytest.warns(UserWarning):
        cases = [{"fault": "raise"}, *CASES[1:]]
        results = sweep(channel, cases, 0.001, measure=measure, executor=threads)
    table = results.table()
    assert table.columns == (
        *("fault", "seed", "gain", "n_neurons"),
        *("result.seed", "n", "error"),
    )
    assert table.rows[1:] == [
        (None, 2, -0.5, None, 3, 20, None),
        (None, 1, None, 31, 2, 31, None),
    ]
    assert "n_neurons" in table.column("error")[0]
    plain = sweep(channel, CASES[:1], 0.001, measure=lambda *_: 5, executor=threads)
    assert (plain.table().columns, plain.table().rows) == (("seed", "result"), [(1, 5)])


def test_a_case_that_raises_is_named_and_loses_no_other(threads):
    cases = [CASES[0], {"seed": 7, "fault": "raise"}, CASES[1]]
    named = r"Case 1 \(seed=7, fault='raise'\) failed. ValidationError: .*n_neurons"
    with pytest.warns(UserWarning, match=f"1 of 3 cases failed: 1.*{named}"):
        results = sweep(channel, cases, 0.02, measure=decoded, executor=threads)
    with pytest.raises(CaseError, match=named) as caught:
        list(results)
    assert "in channel" in caught.value.__notes__[0]
    assert [case for case, _ in results.succeeded()] == CASES[:2]
    for case, value in results.succeeded():
        assert np.array_equal(value, alone(case))
    copied = pickle.loads(pickle.dumps(results))
    assert copied.errors[1].case == cases[1] and np.array_equal(copied[0], results[0])


@pytest.mark.parametrize(
    "make, measure, message",
    [
        (lambda: (channel(), 1), None, "Return the network alone"),
        (channel, lambda sim, net: threading.Lock(), "measure returned cannot be"),
        (lambda: exit(3), None, "SystemExit: 3"),
    ],
)
def test_a_sweep_in_which_every_case_fails_raises(make, measure, message, threads):
    with pytest.raises(CaseError, match=f"Case 0 .*{message}"):
        sweep(make, [{}, {}], 0.001, measure=measure, executor=threads)


def test_unseeded_cases_differ_but_follow_the_callers_random_state(threads):
    def measure(sim, net):
        return sim.model.seeds[net], random.random()

    def draws():
        np.random.seed(0)
        cases = 4 * [{"seed": None}]
        return list(sweep(channel, cases, 0, measure=measure, executor=threads))

    before, first = random.getstate(), draws()
    assert len({value for pair in first for value in pair}) == 8 and draws() == first
    assert random.getstate() == before


def test_the_warnings_of_cases_reach_the_caller_once(threads):
    def make():
        warnings.warn("mind the gain", RuntimeWarning, stacklevel=1)
        return channel()

    with pytest.warns(RuntimeWarning, match="mind the gain") as caught:
        sweep(make, [{}, {}], 0, executor=threads)
    assert [w.filename for w in caught if w.category is RuntimeWarning] == [__file__]


def test_the_progress_bar_counts_cases(threads):
    class Bar(ProgressBar):
        def update(self, progress):
            self.last = progress.n_steps, progress.max_steps, progress.finished

    sweep(channel, CASES, 0.001, executor=threads, progress_bar=(bar := Bar()))
    assert bar.last == (3, 3, True)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"make": nengo.Network()}, "sweep.make: expected a function"),
        ({"measure": "probe"}, "sweep.measure"),
        ({"cases": {"seed": [1, 2]}}, "sweep.cases: expected dicts"),
        ({"cases": [{}, 2]}, "case 1 is 2"),
        ({"time": -1}, "sweep.time"),
        ({"dt": 0}, "sweep.dt"),
        ({"workers": 0}, "sweep.workers"),
        ({"executor": io.StringIO()}, "sweep.executor"),
        ({"folder": 3}, "sweep.folder"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(arguments, message, tmp_path):
    given = {"make": channel, "cases": [{}], "time": 1, "folder": tmp_path / "new"}
    with pytest.raises(ValidationError, match=message):
        sweep(**given | arguments)
    assert not list(tmp_path.iterdir())


def test_a_misspelt_argument_is_refused():
    with pytest.raises(TypeError, match="Did you mean 'measure'"):
        sweep(channel, [{}], 1, measures=decoded)
