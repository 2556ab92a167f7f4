import pickle
import threading
import warnings

import nengo
import numpy as np
import pytest
import threadpoolctl
from nengo import dists, solvers
from nengo.builder import Builder, Model
from nengo.exceptions import BuildError
from nengo.utils import least_squares_solvers as methods

import nengo_dl
from nengo_dl.builder import build_model, draws, steps
from nengo_dl.tests.builder.comparison import assert_same_model, by_nengo, by_us


class Normalized(nengo.LIF):
    """Its rates depend on all the points together."""

    def rates(self, x, gain, bias):
        rates = super().rates(x, gain, bias)
        return 300 * rates / rates.max()


class Shuffled(dists.Distribution):
    def sample(self, n, d=None, rng=np.random):
        assert type(rng) is np.random.RandomState
        points = rng.uniform(-1, 1, (n, d))
        rng.shuffle(points)
        return points


class Halved(solvers.LstsqL2):
    def __call__(self, A, Y, rng=np.random):
        decoders, info = super().__call__(A, Y, rng)
        return decoders / 2, info


NEURON_TYPES = [
    nengo.LIF(),
    nengo.LIF(tau_rc=0.05, tau_ref=0.001, amplitude=0.1),
    nengo.LIFRate(tau_ref=0),
    nengo.AdaptiveLIF(),
    nengo.AdaptiveLIFRate(amplitude=2),
    nengo.RectifiedLinear(amplitude=0.5),
    nengo.SpikingRectifiedLinear(),
    nengo.Sigmoid(tau_ref=0.002),
    nengo.Tanh(tau_ref=0.002),
    nengo.RegularSpiking(nengo.Tanh(tau_ref=0.002), amplitude=3),
    nengo.PoissonSpiking(nengo.LIFRate()),
    nengo.StochasticSpiking(nengo.RectifiedLinear()),
    nengo.Direct(),
    Normalized(),
]
POINTS = [
    dists.ScatteredHypersphere(),
    dists.ScatteredHypersphere(min_magnitude=0.3, method="tfww"),
    dists.ScatteredHypersphere(base=dists.Uniform(0, 1)),
    dists.QuasirandomSequence(),
    dists.UniformHypersphere(),
    dists.Gaussian(0, 0.5),
    Shuffled(),
]
SOLVERS = [
    *6 * [solvers.LstsqL2()],
    solvers.LstsqL2(reg=0.01),
    solvers.LstsqL2(reg=0.005),
    solvers.LstsqL2(reg=1e-5),
    solvers.LstsqL2(weights=True),
    solvers.LstsqL2(solver=methods.SVD()),
    solvers.LstsqL2(solver=methods.Cholesky(transpose=True)),
    solvers.LstsqL2nz(),
    solvers.LstsqL2nz(reg=0.02, weights=True),
    solvers.Lstsq(),
    solvers.LstsqNoise(solver=methods.SVD()),
    solvers.LstsqDrop(),
    solvers.NnlsL2(),
    solvers.NoSolver(),
    Halved(),
]
FUNCTIONS = [
    *3 * [None],
    np.square,
    np.sin,
    np.signbit,
    abs,
    np.sum,
    lambda x: x[0] * x[-1],
    lambda x: [x[0], 1, 0.5],
    lambda x: (x, 2 * x),
    lambda x: np.float32(x),
]
SYNAPSES = [None, 0, 0.01, nengo.Alpha(0.01), nengo.Triangle(0.004)]
SYNAPSES += [nengo.LinearFilter([1], [1, 0, 0], analog=False), nengo.Lowpass(0.01)]


def random_network(seed):
    rng = np.random.RandomState(seed)

    def pick(options):
        return options[rng.randint(len(options))]

    def sliced(ens):
        d = ens.dimensions
        return pick([ens, ens, ens[0], ens[::-1], ens[rng.permutation(d)[:2].tolist()]])

    def ensemble():
        n, d = rng.randint(10, 50), pick([1, 1, 2, 3, 6])
        given = rng.uniform(-1, 1, (n, d))
        surface = dists.ScatteredHypersphere(surface=True)
        points = pick([*POINTS, rng.uniform(-1, 1, (70, d))])
        drawn = isinstance(points, dists.Distribution)
        return nengo.Ensemble(
            n,
            d,
            radius=pick([1, 0.3, 2.5]),
            neuron_type=pick(NEURON_TYPES),
            encoders=pick([surface, surface, dists.UniformHypersphere(), given]),
            intercepts=pick([dists.Uniform(-1, 0.9), dists.CosineSimilarity(d + 4)]),
            max_rates=pick([dists.Uniform(260, 400), np.full(n, 300)]),
            eval_points=points,
            n_eval_points=pick([None, 101, 101, 30]) if drawn else None,
            noise=pick([None, None, nengo.processes.WhiteNoise()]),
            seed=pick([None, None, 5]),
        )

    def connect(pre, post):
        points = pick([None, None, None, pick(POINTS)])
        view, function = sliced(pre) if points is None else pre, pick(FUNCTIONS)
        size = np.size((function or np.array)(np.ones(view.size_out)))
        direct = isinstance(pre.neuron_type, nengo.Direct)
        if not direct and rng.rand() < 0.1:
            view, points = pre, rng.uniform(-1, 1, (60, pre.dimensions))
            function = rng.randint(-3, 3, (60, size)).astype(pick([int, float]))
        solver = SOLVERS[0] if direct else pick(SOLVERS)
        if isinstance(post.neuron_type, nengo.Direct) and solver.weights:
            solver = SOLVERS[0]
        shape = post.dimensions, size
        transforms = [
            rng.normal(size=shape),
            dists.Gaussian(0, 1),
            dists.Choice([[1] * size]),
        ]
        transforms += 3 * [None, 0.5] if shape[0] == shape[1] else []
        nengo.Connection(
            view,
            post,
            function=function,
            transform=pick(transforms),
            solver=solver,
            eval_points=points,
            scale_eval_points=pick([True, False]),
            synapse=pick(SYNAPSES),
        )

    with nengo.Network(seed=seed) as net, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        ensembles = [ensemble(), ensemble()]
        with nengo.Network():
            ensembles += [ensemble(), ensemble()]
            for _ in range(3):
                connect(pick(ensembles[2:]), pick(ensembles))
        for _ in range(9):
            connect(pick(ensembles), pick(ensembles))
        for ens in ensembles:
            nengo.Probe(sliced(ens), synapse=pick(SYNAPSES))
        nengo.Connection(
            nengo.Node(np.sin), nengo.Ensemble(9, 1).neurons[3], transform=2
        )
    return net


def channel(n_neurons=30, ensemble=None, **connection):
    with nengo.Network(seed=1) as net:
        net.ens = nengo.Ensemble(n_neurons, **{"dimensions": 1, **(ensemble or {})})
        net.conn = nengo.Connection(net.ens, net.ens, **connection)
        net.probe = nengo.Probe(net.ens)
    return net


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("threads", [False, True])
def test_random_networks_are_built_as_nengo_builds_them(threads, factorings, request):
    if threads:
        request.getfixturevalue("two_threads")
    for seed in range(100, 110) if threads else range(40):
        net = random_network(seed)
        assert_same_model(by_us(net), by_nengo(net))
    assert len(factorings) > 20


@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_many_more_random_networks_are_built_as_nengo_builds_them():
    for seed in range(1000, 1300):
        net = random_network(seed)
        assert_same_model(by_us(net), by_nengo(net))


def test_nengos_own_networks_and_rules_are_built_as_nengo_builds_them():
    with nengo.Network(seed=0) as net:
        nengo.networks.CircularConvolution(20, 2)
        nengo.networks.BasalGanglia(2, 20)
        pre, post = nengo.Ensemble(20, 1), nengo.Ensemble(20, 1)
        slow = nengo.Ensemble(10, 1, neuron_type=nengo.Izhikevich(), n_eval_points=20)
        nengo.Connection(slow, pre, learning_rule_type=nengo.Voja())
        learned = nengo.Connection(pre, post, learning_rule_type=nengo.PES())
        nengo.Connection(post, learned.learning_rule)
        nengo.Probe(learned, "weights", synapse=0.1)
    assert_same_model(by_us(net), by_nengo(net))


def test_draws_in_many_dimensions_are_exact_though_blas_has_threads(two_threads):
    with nengo.Network(seed=0) as net:
        for dimensions in (1, 130):
            with nengo.Network():
                ens = nengo.Ensemble(20, dimensions, intercepts=dists.Uniform(-1, 0))
                nengo.Connection(ens, ens, eval_points=dists.ScatteredHypersphere())
    assert_same_model(by_us(net), by_nengo(net))


def test_a_quick_random_state_cannot_be_told_from_numpys():
    for seed in (0, 7, 2**32 - 1):
        expected = pickle.dumps(np.random.RandomState(seed))
        assert pickle.dumps(draws.random_state(seed)) == expected


def test_nengos_builder_still_uses_every_name_that_we_replace():
    for name, meaning, _ in steps._replacements():
        assert any(vars(module).get(name) is meaning for module in steps._MODULES), name


def test_a_progress_bar_follows_the_build(monkeypatch):
    class Noting(nengo.utils.progress.ProgressBar):
        def update(self, progress):
            seen.append(progress.progress)

    monkeypatch.setattr("nengo_dl.runtime.progress.INTERVAL", -1)
    seen, net = [], nengo.networks.EnsembleArray(10, 5)
    nengo_dl.Simulator(net, progress_bar=Noting()).close()
    assert len(set(seen)) > 10 and seen == sorted(seen) and seen[-1] > 0.9


def test_the_setting_leaves_the_whole_build_to_nengo(factorings):
    net = channel()
    with net:
        nengo_dl.configure_settings(fast_build=False)
    ours, theirs = by_us(net), by_nengo(net)
    assert np.array_equal(
        ours.params[net.conn].weights, theirs.params[net.conn].weights
    )
    assert not factorings


def test_registered_build_functions_and_own_builders_are_obeyed(
    monkeypatch, factorings
):
    def build_quiet(model, ens):
        nengo.builder.ensemble.build_ensemble(model, ens)
        built = model.params[ens]
        model.params[ens] = built._replace(gain=built.gain / 2)

    class Counting(Builder):
        calls = 0

        @classmethod
        def build(cls, *args, **kwargs):
            cls.calls += 1
            return super().build(*args, **kwargs)

    net = channel()
    assert_same_model(by_us(net, builder=Counting()), by_nengo(net, builder=Counting()))
    assert Counting.calls > 10 and not factorings
    monkeypatch.setitem(Builder.builders, nengo.Ensemble, build_quiet)
    assert_same_model(by_us(net), by_nengo(net))


@pytest.mark.parametrize(
    "owner, name",
    [
        (nengo.builder.connection, "get_targets"),
        (nengo.builder.ensemble, "gen_eval_points"),
        (nengo.LIFRate, "rates"),
    ],
)
def test_code_patched_into_nengo_is_obeyed(owner, name, monkeypatch):
    original, net = getattr(owner, name), channel()

    def patched(*args, **kwargs):
        values = original(*args, **kwargs)
        return values - values.mean(axis=0) / 2 + 0.1

    monkeypatch.setattr(owner, name, patched)
    assert_same_model(by_us(net), by_nengo(net))


def test_fail_fast_in_nengo_rc_still_tries_each_operator(monkeypatch):
    class Broken(nengo.Process):
        def make_step(self, *args):
            raise RuntimeError("no step")

    with nengo.Network() as net:
        nengo.Node(Broken(), size_out=1)
    by_us(net)
    monkeypatch.setitem(nengo.rc["nengo.Simulator"], "fail_fast", "True")
    with pytest.raises(RuntimeError, match="no step"):
        by_us(net)


def test_a_failed_build_leaves_the_model_blas_and_threads_as_they_were(two_threads):
    net = channel(function=lambda x: None if x[0] > 0.5 else x)
    with net:
        nengo.Probe(nengo.Ensemble(30, 1))
    model, before = Model(), threadpoolctl.threadpool_info()
    threads, attributes = threading.active_count(), dict(vars(model))
    with pytest.raises(BuildError, match="Building <Connection from .* returned None"):
        build_model(net, 0.001, "float32", model)
    assert model.builder is attributes["builder"]
    assert vars(model).keys() == attributes.keys()
    by_us(random_network(0))
    assert threadpoolctl.threadpool_info() == before
    assert threading.active_count() == threads
