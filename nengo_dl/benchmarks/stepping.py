"""What Python costs: single steps, code that cannot be compiled, and noise."""

import collections
from collections.abc import Callable
from functools import partial

import nengo
import numpy as np
from nengo import dists, processes

import nengo_dl
from nengo_dl.benchmarks.fresh import best_of, in_fresh_process

Row = dict[str, str | float]

STEPS, REPEATS = 1000, 7

_NEURONS = (
    nengo.LIF,
    nengo_dl.SoftLIFRate,
    nengo_dl.LeakyReLU,
    nengo_dl.SpikingLeakyReLU,
    nengo_dl.NirLIF,
    nengo_dl.NirIF,
)


def _channel(
    neuron_type: nengo.neurons.NeuronType | None = None,
    synapse: nengo.synapses.Synapse | float = 0.005,
    noise: nengo.Process | None = None,
    count: int = 2,
) -> nengo.Network:
    """A chain of ``count`` ensembles of 100 neurons."""
    with nengo.Network(seed=0) as net:
        last = nengo.Node(lambda t: np.sin(10 * t))
        for _ in range(count):
            ens = nengo.Ensemble(
                100, 1, neuron_type=neuron_type or nengo.LIF(), noise=noise
            )
            nengo.Connection(last, ens, synapse=synapse)
            last = ens
        nengo.Probe(last, synapse=0.01)
    return net


def _us(sim: nengo.Simulator | nengo_dl.Simulator, singly: bool) -> float:
    def run() -> None:
        sim.clear_probes()
        if singly:
            for _ in range(STEPS):
                sim.step()
        else:
            sim.run_steps(STEPS)

    return 1e6 * best_of(REPEATS, run) / STEPS


def _single_steps(engine: str | None) -> list[Row]:
    rows: list[Row] = []
    x = np.zeros((1, 5, 1))
    for cls in _NEURONS:
        with nengo.Simulator(_channel(cls()), progress_bar=False) as peer:
            theirs = _us(peer, singly=True)
        with nengo_dl.Simulator(
            _channel(cls()), progress_bar=False, engine=engine
        ) as sim:
            before = _us(sim, singly=True)
            sim.compile("adam", loss="mse")
            sim.fit(x, x, verbose=0)
            sim.predict(x, verbose=0)
            after = _us(sim, singly=True)
        times = {"nengo_us": theirs, "us": before, "trained_us": after}
        ratios = {"speedup": theirs / max(before, after), "ratio": after / before}
        rows.append({"name": cls.__name__, **times, **ratios})
    return rows


def single_steps(name: str, engine: str | None) -> list[Row]:
    """``step()`` with each neuron type, before and after ``fit`` and ``predict``."""
    return in_fresh_process(_single_steps, engine)


_LOG: collections.deque[float] = collections.deque(maxlen=10)


class _LoggedNeurons(nengo.RectifiedLinear):
    def step(self, dt: float, J: np.ndarray, output: np.ndarray) -> None:
        _LOG.append(dt)
        output[...] = np.maximum(J, 0)


class _QueuedSynapse(nengo.synapses.Synapse):
    def make_state(self, *args: object, **kwargs: object) -> dict[str, np.ndarray]:
        return {}

    def make_step(
        self, shape_in: tuple[int], *args: object, **kwargs: object
    ) -> Callable[[float, np.ndarray], np.ndarray]:
        queue = collections.deque([np.zeros(shape_in)] * 5)

        def step(t: float, x: np.ndarray) -> np.ndarray:
            queue.append(x.copy())
            return queue.popleft()

        return step


def _logging_nodes(count: int) -> nengo.Network:
    """Nodes in a row, with no neurons whose speed could hide the cost of a call."""

    def relay(t: float, x: np.ndarray) -> np.ndarray:
        _LOG.append(t)
        return x

    with nengo.Network(seed=0) as net:
        last = nengo.Node([0.5, 1])
        for _ in range(count):
            node = nengo.Node(relay, size_in=2)
            nengo.Connection(last, node, synapse=None)
            last = node
        nengo.Probe(last)
    return net


def _noisy_inputs(process: nengo.Process) -> nengo.Network:
    with nengo.Network(seed=0) as net:
        for _ in range(8):
            ens = nengo.Ensemble(50, 2)
            nengo.Connection(nengo.Node(process, size_out=2), ens)
            nengo.Probe(ens, synapse=0.01)
    return net


#: Code that keeps state in Python, and so is called at every step.
IN_PYTHON: dict[str, Callable[[], nengo.Network]] = {
    "python_node": partial(_logging_nodes, 1),
    "python_nodes": partial(_logging_nodes, 20),
    "python_neurons": partial(_channel, _LoggedNeurons(), count=10),
    "python_synapses": partial(_channel, synapse=_QueuedSynapse(), count=10),
}
_SPREAD = dists.Gaussian(0, 0.01)
NOISY: dict[str, Callable[[], nengo.Network]] = {
    "white_inputs": partial(_noisy_inputs, processes.WhiteNoise(_SPREAD)),
    "filtered_inputs": partial(_noisy_inputs, processes.FilteredNoise(dist=_SPREAD)),
    "white_currents": partial(_channel, noise=processes.WhiteNoise(_SPREAD), count=10),
    "filtered_currents": partial(
        _channel, noise=processes.FilteredNoise(dist=_SPREAD), count=10
    ),
}


def _runs(name: str, engine: str | None) -> list[Row]:
    make = (IN_PYTHON | NOISY)[name]
    # Nengo's optimizer would merge users' code, which can change its answers.
    with nengo.Simulator(make(), progress_bar=False, optimize=name in NOISY) as peer:
        theirs = _us(peer, singly=False)
    with nengo_dl.Simulator(make(), progress_bar=False, engine=engine) as sim:
        ours = _us(sim, singly=False)
    return [{"name": name, "nengo_us": theirs, "us": ours, "speedup": theirs / ours}]


def runs(name: str, engine: str | None) -> list[Row]:
    """A long run of one of ``IN_PYTHON`` or ``NOISY``."""
    return in_fresh_process(_runs, name, engine)
