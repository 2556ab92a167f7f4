import tracemalloc

import nengo
import numpy as np
import pytest
from nengo.cache import DecoderCache
from nengo.exceptions import BuildError

from nengo_dl.builder import decoders, tuning
from nengo_dl.tests.builder.comparison import assert_same_model, by_nengo, by_us
from nengo_dl.tests.builder.test_build import channel


def interleaved(functions):
    with nengo.Network(seed=2) as net:
        ensembles = [nengo.Ensemble(40, 2) for _ in range(3)]
        for function in functions:
            for ens in ensembles:
                nengo.Connection(ens, ens, function=function)
        nengo.Probe(ensembles[0][1])
    return net


FUNCTIONS = [None, lambda x: x[::-1], np.square, None, lambda x: [x[0], 1]]


def test_an_ensemble_is_factored_once_for_all_its_connections(factorings):
    net = interleaved(FUNCTIONS)
    assert_same_model(by_us(net), by_nengo(net))
    assert len(factorings) == 3


def test_threads_and_a_full_waiting_room_change_no_bit(monkeypatch, request):
    net = interleaved(FUNCTIONS)
    models = [by_us(net)]
    request.getfixturevalue("two_threads")
    models.append(by_us(net))
    monkeypatch.setattr(decoders, "_WAITING_ROOM", 0)
    models.append(by_us(net))
    for conn in net.connections:
        assert len({model.params[conn].weights.tobytes() for model in models}) == 1


def test_another_connection_changes_no_bit_of_the_first():
    alone, among = interleaved([np.square]), interleaved([np.square, None])
    for net in (alone, among):
        net.ensembles[0].seed = 3
    weights = [by_us(net).params[net.connections[0]].weights for net in (alone, among)]
    assert np.array_equal(*weights)


def test_python_functions_are_called_as_often_and_in_the_same_order():
    calls = []

    def noisy(x):
        calls.append(x.copy())
        return x + np.sin(len(calls))

    net = interleaved([noisy, None, noisy])
    calls.clear()
    ours, our_calls = by_us(net), np.array(calls)
    calls.clear()
    assert_same_model(ours, by_nengo(net))
    assert np.array_equal(our_calls, calls)


def test_points_that_lie_on_intercepts_fire_as_in_nengo(factorings):
    grid = np.linspace(-1, 1, 201)
    ensemble = {"eval_points": grid[:, None], "intercepts": grid[:190], "radius": 1.7}
    net = channel(190, ensemble)
    assert_same_model(by_us(net), by_nengo(net))
    assert factorings


@pytest.mark.parametrize("solver", [nengo.solvers.LstsqL2(), nengo.solvers.LstsqL2nz()])
@pytest.mark.parametrize("cached", [False, True])
def test_a_large_activity_matrix_never_exists(solver, cached, monkeypatch, tmp_path):
    monkeypatch.setattr(tuning, "_BLOCK", 2**15)
    net = channel(150, {"n_eval_points": 20_001}, solver=solver, function=np.square)
    expected, options = by_nengo(net), {}
    if cached:
        options["decoder_cache"] = DecoderCache(cache_dir=tmp_path)
    by_us(net)
    tracemalloc.start()
    try:
        ours = by_us(net, **options)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_same_model(ours, expected)
    assert peak < 20_001 * 150 * 8 / 4


@pytest.mark.parametrize(
    "error, ensemble, function",
    [
        (BuildError, {"gain": np.ones(30), "bias": np.full(30, -9.0)}, None),
        (ValueError, {}, np.sqrt),
        (ValueError, {}, lambda x: np.inf if x[0] > 0.5 else 0),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_a_hopeless_solve_gives_nengos_error(error, ensemble, function):
    net, messages = channel(30, ensemble, function=function), []
    for build in (by_us, by_nengo):
        with pytest.raises(error) as caught:
            build(net)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_a_badly_conditioned_system_is_solved_by_nengo_itself(factorings):
    ensemble = {
        "neuron_type": nengo.Tanh(),
        "gain": np.ones(30),
        "bias": np.full(30, -9.0),
    }
    ensemble["bias"][0] = -0.9999
    ensemble["eval_points"] = np.linspace(-1, 1, 99)[:, None]
    for net in (channel(30, ensemble), channel(solver=nengo.solvers.LstsqL2(reg=1e-6))):
        ours, theirs = by_us(net).params[net.conn], by_nengo(net).params[net.conn]
        assert np.array_equal(ours.weights, theirs.weights)


@pytest.mark.parametrize("first", [by_us, by_nengo])
@pytest.mark.parametrize("second", [by_us, by_nengo])
def test_both_builders_share_the_entries_of_nengos_cache(
    first, second, tmp_path, factorings
):
    net, cache = interleaved(FUNCTIONS), DecoderCache(cache_dir=tmp_path)
    filled = first(net, decoder_cache=cache)
    files = cache.get_files()
    factorings.clear()
    read = second(net, decoder_cache=cache)
    assert files and cache.get_files() == files and not factorings
    for conn in net.connections:
        assert np.array_equal(read.params[conn].weights, filled.params[conn].weights)
    assert_same_model(read, by_nengo(net))


def test_an_unseeded_network_is_not_cached(tmp_path):
    net, cache = channel(), DecoderCache(cache_dir=tmp_path)
    net.seed = None
    by_us(net, decoder_cache=cache)
    assert not cache.get_files()
