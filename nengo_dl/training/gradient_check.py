"""``check_gradients``: automatic differentiation against central differences."""

from collections.abc import Callable
from typing import Any

import nengo
import numpy as np
from nengo.exceptions import SimulationError, ValidationError

from nengo_dl._support.checks import finite
from nengo_dl.plan.circuit import Output
from nengo_dl.runtime.ports import choose_outputs
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.training.batches import Batch
from nengo_dl.training.examples import read_inputs
from nengo_dl.training.replicas.protocol import Replicas, Tensors
from nengo_dl.training.stateless import detached
from nengo_dl.training.steps import simulate

#: Under ``"analytic"`` and ``"numeric"``, a matrix for each input node.
Jacobians = dict[str, list[np.ndarray]]

_NUDGES = {"float16": 2.0**-5, "float32": 2.0**-10, "float64": 2.0**-20}
_LARGEST_JACOBIAN = 10**8
_METHOD = "Simulator.check_gradients"


def check_gradients(
    simulation: Simulation,
    replicas: Replicas,
    inputs: object,
    outputs: object,
    atol: float,
    rtol: float,
) -> dict[nengo.Probe, Jacobians]:
    """The Jacobians, of shape (outputs, inputs), of each probe by each input node."""
    circuit, graph = simulation.circuit, simulation.graph
    dtype = simulation.settings.dtype
    probes = choose_outputs(circuit, outputs, f"{_METHOD}.outputs")
    given, count, n_steps = {}, simulation.minibatch_size, 2 * simulation.unroll
    if inputs is not None:
        examples = read_inputs(simulation, inputs, None, _METHOD).loaded()
        for port, array in examples.inputs.items():
            finite(array, dtype, f"data for {port.owner}", f"{_METHOD}.inputs")
        given, count, n_steps = dict(examples.inputs), examples.count, examples.n_steps
    xs = [
        np.array(given.get(p, np.zeros((count, n_steps, p.size))), dtype)
        for p in circuit.inputs
    ]
    extent = np.zeros((count, n_steps, 0), dtype)

    def function(values: Tensors) -> Tensors:
        # Detached, so that no evaluation learns online or moves a statistic.
        batch = Batch(extent, tuple(values), {}, {}, {}, {})
        found, _ = detached(
            lambda: simulate(graph, batch, slice(None), True, False), [], []
        )
        return [found[probe.name] for probe in probes]

    _check_size(xs, probes, count * n_steps)
    pullback = replicas.pullback(function)

    def evaluate(values: list[np.ndarray], weights: Any = None) -> Any:
        simulation.hosts.reset(simulation.seed)  # the same noise every time
        with simulation.hosts.reraising():
            return [
                [np.asarray(a) for a in arrays] for arrays in pullback(values, weights)
            ]

    simulation.store.reset_state()
    analytic, numeric = _analytic(evaluate, xs), _numeric(evaluate, xs, _NUDGES[dtype])
    results = {}
    for probe, by_ad, by_nudge in zip(probes, analytic, numeric, strict=True):
        for port, a, n in zip(circuit.inputs, by_ad, by_nudge, strict=True):
            _compare(a, n, atol, rtol, f"{probe.owner} with respect to {port.owner}")
        results[probe.owner] = {"analytic": by_ad, "numeric": by_nudge}
    return results


def _check_size(xs: list[np.ndarray], probes: list[Output], values: int) -> None:
    entries = sum(x.size for x in xs) * values * sum(p.signal.size for p in probes)
    if not 0 < entries <= _LARGEST_JACOBIAN:
        raise ValidationError(
            f"the Jacobians must have from 1 to {_LARGEST_JACOBIAN:,} entries, got "
            f"{entries:,}. They are of the probes by the input nodes, for every "
            "example and step.",
            attr=f"{_METHOD}.inputs",
        )


def _analytic(
    evaluate: Callable[..., Any], xs: list[np.ndarray]
) -> list[list[np.ndarray]]:
    weights = [np.zeros_like(y) for y in evaluate(xs)[0]]
    jacobians = []
    for weight in weights:
        rows = []
        for index in range(weight.size):
            weight.flat[index] = 1
            _, gradients = evaluate(xs, [w.copy() for w in weights])
            rows.append([gradient.ravel() for gradient in gradients])
            weight.flat[index] = 0
        jacobians.append([np.array(by_input) for by_input in zip(*rows, strict=True)])
    return jacobians


def _numeric(
    evaluate: Callable[..., Any], xs: list[np.ndarray], nudge: float
) -> list[list[np.ndarray]]:
    jacobians = [
        [np.zeros((y.size, x.size), x.dtype) for x in xs] for y in evaluate(xs)[0]
    ]
    for which, x in enumerate(xs):
        for index in range(x.size):
            above, below = x.copy(), x.copy()
            above.flat[index] += nudge
            below.flat[index] -= nudge
            high, low = (
                evaluate([*xs[:which], v, *xs[which + 1 :]])[0] for v in (above, below)
            )
            distance = above.flat[index] - below.flat[index]
            for by_input, a, b in zip(jacobians, high, low, strict=True):
                by_input[which][:, index] = (a - b).ravel() / distance
    return jacobians


def _compare(a: np.ndarray, n: np.ndarray, atol: float, rtol: float, what: str) -> None:
    if np.isnan(a).any() or np.isnan(n).any():
        raise SimulationError(f"The gradient of {what} holds NaN.")
    wrong = np.abs(a - n) >= atol + rtol * np.abs(n)
    if wrong.any():
        worst = np.argmax(np.abs(a - n) * wrong)
        raise SimulationError(
            f"The gradient of {what} differs from finite differences in {wrong.sum()} "
            f"of {wrong.size} entries, at worst {a.flat[worst]:g} against "
            f"{n.flat[worst]:g}. Rounding (try dtype='float64'), a kink such as a "
            "neuron's threshold, a Python node or a surrogate gradient can each cause "
            "this."
        )
