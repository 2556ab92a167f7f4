"""
One small case for each thing that Nengo can simulate, in families.

A case is a function of the four-dimensional input node that adds its objects to the
open network and returns its probes. A family shares one network, and so one
compilation.
"""

from functools import partial

import nengo
import numpy as np
from nengo.builder import Builder, Operator, Signal
from nengo.dists import Choice, Gaussian, Uniform

import nengo_dl

SIZE = 4
WEIGHTS = Uniform(-1, 1)


def population(neuron_type, source, dimensions=2, **options):
    ens = nengo.Ensemble(13, dimensions, neuron_type=neuron_type, **options)
    nengo.Connection(source[:dimensions], ens, synapse=None)
    probes = [nengo.Probe(ens, synapse=0.005), nengo.Probe(ens.neurons, "input")]
    return probes + [nengo.Probe(ens.neurons, name) for name in neuron_type.probeable]


def filtered(synapse, source):
    """The synapse on a vector, on a scalar, and on a probe."""
    wide, narrow = nengo.Node(size_in=SIZE), nengo.Node(size_in=1)
    nengo.Connection(source, wide, synapse=synapse)
    nengo.Connection(source[1], narrow, synapse=synapse)
    return [nengo.Probe(wide), nengo.Probe(narrow), nengo.Probe(wide, synapse=synapse)]


def emitted(process, source):
    node = nengo.Node(process, size_out=2)
    total = nengo.Node(size_in=2)
    nengo.Connection(node, total, synapse=None)
    return [nengo.Probe(node), nengo.Probe(total, synapse=0.005)]


def transformed(transform, size_in, size_out, source):
    before, after = nengo.Node(size_in=size_in), nengo.Node(size_in=size_out)
    nengo.Connection(source, before, transform=WEIGHTS, synapse=None)
    nengo.Connection(before, after, transform=transform, synapse=None)
    return [nengo.Probe(after)]


def convolved(transform, source):
    return transformed(transform, transform.size_in, transform.size_out, source)


def learned(rule, form, source):
    """A connection under ``rule``, with all that it lets one probe."""
    pre, post = nengo.Ensemble(11, 2), nengo.Ensemble(7, 2)
    nengo.Connection(source[:2], pre, synapse=None)
    nengo.Connection(source[2:], post, synapse=None)
    small = Uniform(-1e-3, 1e-3)
    ends, options = {
        "decoders": ((pre, post), {}),
        "solved": ((pre, post), {"solver": nengo.solvers.LstsqL2(weights=True)}),
        "neurons": ((pre.neurons, post.neurons), {"transform": small}),
        "from_neurons": ((pre.neurons, post), {"transform": small}),
        "to_neurons": ((pre, post.neurons), {"transform": Uniform(-0.5, 0.5)}),
        "sliced": ((pre[0], post[1]), {}),
    }[form]
    conn = nengo.Connection(*ends, learning_rule_type=rule, **options)
    probes = [nengo.Probe(post, synapse=0.005), nengo.Probe(post, "scaled_encoders")]
    probes += [nengo.Probe(conn, "weights"), nengo.Probe(conn, "weights", synapse=0.01)]
    for one in conn.learning_rule if isinstance(rule, list) else [conn.learning_rule]:
        if one.size_in:
            nengo.Connection(source, one, transform=Uniform(-0.3, 0.3), synapse=None)
        probes += [nengo.Probe(one, name) for name in one.probeable]
    return probes


def slices(source):
    total = nengo.Node(size_in=5)
    nengo.Connection(source[::-1], total[1:], synapse=None)
    nengo.Connection(source[[3, 0, 0]], total[[4, 0, 2]], synapse=None)
    nengo.Connection(source[:3], total[[1, 1, 3]], transform=2, synapse=None)
    nengo.Connection(nengo.Node([0.5, -2]), total[::3])
    return [nengo.Probe(total), nengo.Probe(total[[2, 0]]), nengo.Probe(total[1::2])]


def neurons_to_neurons(source):
    a, b = nengo.Ensemble(9, 1), nengo.Ensemble(6, 1, radius=2)
    nengo.Connection(source, a.neurons, transform=WEIGHTS, synapse=None)
    nengo.Connection(a.neurons[2:8], b.neurons, transform=1e-3)
    back = nengo.Connection(b.neurons, a.neurons, transform=Uniform(-1e-3, 1e-3))
    probes = [nengo.Probe(back, name) for name in ("input", "output", "weights")]
    return [nengo.Probe(a.neurons), nengo.Probe(b, "input"), *probes]


def solved_weights(source):
    a, b = nengo.Ensemble(20, 2), nengo.Ensemble(15, 2)
    nengo.Connection(source[:2], a)
    solver = nengo.solvers.LstsqL2(weights=True)
    nengo.Connection(a, b, function=np.square, solver=solver)
    return [nengo.Probe(b, synapse=0.01)]


def python_node(source):
    node = nengo.Node(lambda t, x: [t + x[0] * x[1], np.sin(x[2])], size_in=3)
    nengo.Connection(source[1:], node, synapse=None)
    nengo.Connection(node, node[:2], transform=0.5, synapse=0.01)
    nengo.Connection(node, nengo.Node(lambda t, x: None, size_in=2))
    return [nengo.Probe(node)]


def python_function(source):
    ens = nengo.Ensemble(1, 2, neuron_type=nengo.Direct())
    total = nengo.Node(size_in=1)
    nengo.Connection(source[:2], ens, function=np.tanh, synapse=None)
    nengo.Connection(ens, total, function=np.prod)
    return [nengo.Probe(ens), nengo.Probe(total)]


def process_with_input(source):
    node = nengo.Node(nengo.Alpha(0.004), size_in=SIZE, size_out=SIZE)
    nengo.Connection(source, node, synapse=None)
    return [nengo.Probe(node)]


class TiringLIF(nengo.LIF):
    """Overrides the dynamics, so LIF's kernel would be wrong for it."""

    def step(self, dt, J, output, voltage, refractory_time):
        super().step(dt, 0.5 * J + 0.5, output, voltage, refractory_time)


class RenamedLIF(nengo.LIF):
    """Keeps the dynamics."""


class Smoothed(nengo.neurons.NeuronType):
    state = {"level": Choice([0.25])}

    def rates(self, x, gain, bias):
        return np.maximum(self.current(x, gain, bias), 0)

    def step(self, dt, J, output, level):
        level += 0.3 * (np.maximum(J, 0) - level)
        output[...] = level


class PeakHold(nengo.synapses.Synapse):
    def make_state(self, shape_in, shape_out, dt, dtype=None, y0=0):
        return {"peak": np.zeros(shape_out, dtype=dtype)}

    def make_step(self, shape_in, shape_out, dt, rng, state):
        def step(t, x):
            state["peak"][...] = np.maximum(0.9 * state["peak"], x)
            return state["peak"]

        return step


class DoubledLowpass(nengo.Lowpass):
    def make_step(self, *args, **kwargs):
        step = super().make_step(*args, **kwargs)
        return lambda t, x: 2 * step(t, x)


class Decay(nengo.learning_rules.LearningRuleType):
    modifies = "decoders"
    probeable = ("delta",)


class SimDecay(Operator):
    def __init__(self, weights: Signal, delta: Signal):
        super().__init__()
        self.sets, self.incs, self.reads, self.updates = [], [], [weights], [delta]

    def make_step(self, signals, dt, rng):
        weights, delta = signals[self.reads[0]], signals[self.updates[0]]
        return lambda: np.multiply(weights, -5 * dt, out=delta)


@Builder.register(Decay)
def build_decay(model, decay, rule):
    weights = model.sig[rule.connection]["weights"]
    model.add_op(SimDecay(weights, model.sig[rule]["delta"]))


def cases(function, **arguments):
    """One case for each named argument of ``function``, or tuple of arguments."""
    return {
        name: partial(function, *(value if isinstance(value, tuple) else (value,)))
        for name, value in arguments.items()
    }


RATES = cases(
    population,
    RectifiedLinear=nengo.RectifiedLinear(amplitude=0.5),
    Sigmoid=nengo.Sigmoid(),
    Tanh=nengo.Tanh(tau_ref=0.002),
    LIFRate=nengo.LIFRate(tau_rc=0.03, tau_ref=0.001, amplitude=2),
    AdaptiveLIFRate=nengo.AdaptiveLIFRate(tau_n=0.1, inc_n=0.05),
    SoftLIFRate=nengo_dl.SoftLIFRate(sigma=0.1, amplitude=0.5),
    LeakyReLU=nengo_dl.LeakyReLU(negative_slope=0.2),
    LeakyReLU_steep=nengo_dl.LeakyReLU(negative_slope=0.7),
)
SPIKES = cases(
    population,
    LIF=nengo.LIF(),
    LIF_constants=nengo.LIF(0.05, 0.0013, min_voltage=-1, amplitude=0.1),
    LIF_no_refractory_period=nengo.LIF(tau_ref=0),
    LIF_tau_rc_near_dt=nengo.LIF(tau_rc=0.0012),
    LIF_initial_state=nengo.LIF(initial_state={"refractory_time": Uniform(0, 0.005)}),
    LIF_subclass=RenamedLIF(),
    AdaptiveLIF=nengo.AdaptiveLIF(tau_n=0.1, inc_n=0.05, amplitude=0.5),
    SpikingRectifiedLinear=nengo.SpikingRectifiedLinear(amplitude=0.5),
    SpikingLeakyReLU=nengo_dl.SpikingLeakyReLU(negative_slope=0.4),
    RegularSpiking=nengo.RegularSpiking(nengo.LIFRate(), amplitude=0.5),
    RegularSpiking_negative=nengo.RegularSpiking(nengo.Tanh()),
    RegularSpiking_with_state=nengo.RegularSpiking(nengo.AdaptiveLIFRate()),
) | {
    # At Nengo's default gains its Euler step is unstable, and magnifies rounding.
    "Izhikevich": partial(
        population, nengo.Izhikevich(), gain=Uniform(5, 10), bias=Uniform(5, 15)
    ),
    "several_spikes_a_step": partial(
        population, nengo.SpikingRectifiedLinear(), max_rates=Uniform(2000, 4000)
    ),
    "one_dimension": partial(population, nengo.LIF(), dimensions=1, radius=0.5),
    "four_dimensions": partial(population, nengo.LIF(), dimensions=4),
}
SYNAPSES = cases(
    filtered,
    Lowpass=nengo.Lowpass(0.01),
    Lowpass_delay=nengo.Lowpass(0),
    Alpha=nengo.Alpha(0.004),
    Alpha_delay=nengo.Alpha(0),
    Triangle=nengo.Triangle(0.007),
    Triangle_short=nengo.Triangle(0.002),
    gain_only=nengo.LinearFilter([2], [1]),
    first_order=nengo.LinearFilter([3], [0.02, 1]),
    highpass=nengo.LinearFilter([0.01, 0], [0.01, 1]),
    third_order=nengo.LinearFilter([0.004, 1], [1e-7, 5e-5, 0.012, 1]),
    bilinear=nengo.LinearFilter([1], [1e-4, 0.01, 1], method="bilinear"),
    digital=nengo.LinearFilter([0.2, 0.3, 0.1], [1, -0.5, 0.1], analog=False),
) | {"as_a_node": process_with_input}
PROCESSES = cases(
    emitted,
    WhiteNoise=nengo.processes.WhiteNoise(seed=1),
    WhiteNoise_unscaled=nengo.processes.WhiteNoise(WEIGHTS, scale=False, seed=2),
    FilteredNoise=nengo.processes.FilteredNoise(nengo.Alpha(0.01), seed=3),
    BrownNoise=nengo.processes.BrownNoise(seed=4),
    WhiteSignal=nengo.processes.WhiteSignal(0.04, high=100, seed=5),
    PresentInput=nengo.processes.PresentInput([[1, 2], [3, 4], [5, 6]], 0.007),
    Piecewise=nengo.processes.Piecewise({0.003: [1, 2], 0.02: lambda t: [t, -t]}),
    Piecewise_linear=nengo.processes.Piecewise({0: [0, 1], 0.1: [2, 0]}, "linear"),
) | {
    "ensemble_noise": partial(
        population,
        nengo.LIFRate(),
        noise=nengo.processes.WhiteNoise(Gaussian(0, 0.05), seed=6),
    )
}
TRANSFORMS = cases(
    transformed,
    NoTransform=(None, 3, 3),
    scalar=(-0.7, 3, 3),
    diagonal=([1.0, 0.0, -2.0], 3, 3),
    Dense=(WEIGHTS, 5, 3),
    Dense_large=(WEIGHTS, 70, 90),
    Dense_row=(WEIGHTS, 6, 1),
    Sparse=(nengo.Sparse((4, 6), [[0, 5], [3, 1], [0, 0], [3, 1]], [1, 2, 3, 4]), 6, 4),
) | {f.__name__: f for f in (slices, neurons_to_neurons, solved_weights)}
CONVOLUTIONS = cases(
    convolved,
    one_axis=nengo.Convolution(3, (8, 2), (3,), (2,)),
    two_axes=nengo.Convolution(3, (5, 6, 2), (2, 3)),
    same_padding=nengo.Convolution(2, (5, 6, 2), (3, 2), (2, 2), "same"),
    channels_first=nengo.Convolution(3, (2, 5, 4), channels_last=False),
    groups=nengo.Convolution(6, (4, 4, 4), groups=2),
    transpose=nengo.ConvolutionTranspose(2, (3, 4, 2), strides=(2, 1)),
    transpose_same=nengo.ConvolutionTranspose(
        2, (2, 3, 3), (2, 5, 6), strides=(2, 2), padding="same", channels_last=False
    ),
)
RULES = cases(
    learned,
    PES=(nengo.PES(1e-3), "decoders"),
    PES_sliced=(nengo.PES(1e-3), "sliced"),
    PES_unfiltered=(nengo.PES(1e-3, pre_synapse=None), "from_neurons"),
    PES_solved=(nengo.PES(1e-3), "solved"),
    PES_neurons=(nengo.PES(1e-3), "neurons"),
    PES_to_neurons=(nengo.PES(1e-3), "to_neurons"),
    RLS=(nengo.RLS(1e-2), "decoders"),
    BCM=(nengo.BCM(1e-8, theta_synapse=0.02), "solved"),
    Oja=(nengo.Oja(1e-6, beta=2, post_synapse=nengo.Alpha(0.003)), "neurons"),
    Voja=(nengo.Voja(1e-2), "decoders"),
    several=([nengo.PES(1e-3), nengo.BCM(1e-8), nengo.Oja(1e-6)], "solved"),
)
PYTHON = {
    "node": python_node,
    "Direct": python_function,
    "own_neuron_type": partial(
        population, Smoothed(), gain=Uniform(20, 50), bias=Uniform(-5, 20)
    ),
    "overridden_neuron_type": partial(population, TiringLIF()),
    "own_synapse": partial(filtered, PeakHold()),
    "overridden_synapse": partial(filtered, DoubledLowpass(0.01)),
    "own_rule": partial(learned, Decay(), "decoders"),
}
FAMILIES = {
    "rates": RATES,
    "spikes": SPIKES,
    "synapses": SYNAPSES,
    "processes": PROCESSES,
    "transforms": TRANSFORMS,
    "convolutions": CONVOLUTIONS,
    "rules": RULES,
    "traced": PYTHON,
    "python": PYTHON,
}
