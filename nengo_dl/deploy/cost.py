"""Counts the spikes and operations of a run, and estimates its energy on a chip."""

import nengo
import numpy as np

from nengo_dl._support.checks import not_negative
from nengo_dl.deploy import chains, convolutions, trial
from nengo_dl.deploy.target import Sample
from nengo_dl.deploy.wiring import (
    Link,
    LinkEnd,
    Wiring,
    has_neurons,
    is_constant,
    owner,
    passes_through,
    read_wiring,
)
from nengo_dl.runtime.aside import Aside
from nengo_dl.runtime.feeds import check_inputs
from nengo_dl.runtime.ports import choose_inputs
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.tables import Table

COLUMNS = (
    "layer",
    "neurons",
    "spikes",
    "rate (Hz)",
    "synaptic operations",
    "neuron updates",
    "multiplies",
    "estimated energy (J)",
)


def cost_report(
    simulation: Simulation,
    x: Sample = None,
    n_steps: int | None = None,
    *,
    energy_per_synop: float = 27.1e-12,
    energy_per_update: float = 81e-12,
    energy_per_multiply: float = 0.0,
) -> Table:
    """
    A row for each layer and a total, per example, counted in a run on ``x``.

    A synaptic operation is a spike that meets a weight other than zero, and belongs to
    the layer that fired. A multiply is the same for a value that is not a spike.

    The energies are in joules. The first two defaults are those that KerasSpiking 0.3.0
    lists for Loihi, in ``model_energy.py``, and credits to Davies et al. 2018.
    """
    prices = {
        "energy_per_synop": energy_per_synop,
        "energy_per_update": energy_per_update,
        "energy_per_multiply": energy_per_multiply,
    }
    for name, price in prices.items():
        not_negative(price, f"Simulator.cost_report.{name}")
    data, n_examples, n_steps = check_inputs(
        simulation, x, n_steps, "Simulator.cost_report.x"
    )
    inputs = dict.fromkeys([*choose_inputs(simulation.circuit, None, "x"), *data])
    wiring = read_wiring(simulation, list(inputs), simulation.circuit.outputs)
    units = [*wiring.inputs.values(), *wiring.ensembles]
    units += [node for node in wiring.nodes if not is_constant(node)]
    units = [unit for unit in units if has_neurons(unit) or _links_from(wiring, unit)]
    events = _count(simulation, wiring, units, data, (n_examples, n_steps))
    seconds = n_steps * simulation.circuit.dt
    rows: list[tuple[float | None, ...]] = []
    for unit, counts in zip(units, events, strict=True):
        size, spikes, *operations = _tally(wiring, unit, counts / n_examples, n_steps)
        rate = spikes / size / seconds if size and spikes is not None else None
        energy = float(np.dot(operations, list(prices.values())))
        rows.append((size, spikes, rate, *operations, energy))
    totals = [sum(row[i] or 0 for row in rows) for i in range(len(COLUMNS) - 1)]
    rows.append((*totals[:2], None, *totals[3:]))
    names = [*(unit.label or wiring.name(unit) for unit in units), "total"]
    notes = [
        f"Energy is an estimate: {energy_per_synop:g} J per synaptic operation, "
        f"{energy_per_update:g} J per neuron update, {energy_per_multiply:g} J per "
        "multiply, and nothing for idle power or for input and output."
    ]
    if hidden := [
        wiring.name(n) for n in wiring.nodes if n.size_in and not passes_through(n)
    ]:
        notes.append(f"The work inside {', '.join(hidden)} is not counted.")
    title = f"Cost per example: the mean of {n_examples}, each of {n_steps} steps"
    return Table(
        title, COLUMNS, [(n, *r) for n, r in zip(names, rows, strict=True)], notes
    )


def _fires(unit: LinkEnd) -> bool:
    return has_neurons(unit) and unit.neuron_type.spiking


def _count(
    simulation: Simulation,
    wiring: Wiring,
    units: list[LinkEnd],
    data: trial.InputArrays,
    shape: trial.RunShape,
) -> list[np.ndarray]:
    """For each element of each unit, its spikes, or else its values that are not 0."""
    own = [unit for unit in units if unit not in wiring.relays]
    originals = [wiring.originals[u.neurons if has_neurons(u) else u] for u in own]
    signals = [simulation.model.sig[obj]["out"] for obj in originals]
    events = [np.zeros(signal.size) for signal in signals]
    aside = Aside(simulation, signals, trial.batch_for(simulation, shape[0]))
    for _, _, values in aside.pieces(data, *shape):
        for unit, total, value in zip(own, events, values, strict=True):
            if _fires(unit):
                amplitude = getattr(unit.neuron_type, "amplitude", 1)
                height = amplitude / simulation.circuit.dt
                total += np.rint(abs(value) / height).sum(axis=(0, 1), dtype=float)
            else:
                total += np.count_nonzero(value, axis=(0, 1))
    # A relay has no signal to watch. What has been filtered is seldom 0.
    counted, always = dict(zip(own, events, strict=True)), shape[0] * shape[1]
    return [counted[u] if u in counted else np.full(u.size_out, always) for u in units]


def _links_from(wiring: Wiring, unit: LinkEnd) -> list[Link]:
    """Those that do the network's work: watching a layer is free, however often."""
    links, watched = [], {unit: None}
    for link in wiring.out_of(unit):
        if isinstance(link.target, nengo.Probe):
            first = watched.setdefault(owner(link.target.obj), link.target)
            if first is not link.target:
                continue
        links.append(link)
    if unit in wiring.relays:  # To pass a value on to a synapse is no work.
        links = [k for k in links if not all(map(chains.is_diagonal, k.chain))]
    return [link for link in links if not link.calls_python]


def _fan_out(link: Link) -> np.ndarray | int:
    """For each element of the source, the weights that it meets."""
    if link.learns:
        return link.origin.size_out
    conv = link.chain[0]
    if len(link.chain) > 1 or not chains.is_convolution(conv):
        return np.ravel((chains.product(link.chain) != 0).sum(axis=0))
    places = convolutions.positions(conv.input_shape).reshape(
        conv.input_shape.n_channels, -1
    )
    kernel = convolutions.full_kernel(conv)
    weights = np.count_nonzero(kernel, axis=-1).reshape(-1, len(places))
    _, pixel, tap = convolutions.taps(conv)
    fan_out = np.zeros(conv.size_in)
    fan_out[places] = [np.bincount(pixel, w[tap], places.shape[1]) for w in weights.T]
    return fan_out


def _tally(
    wiring: Wiring, unit: LinkEnd, events: np.ndarray, n_steps: int
) -> tuple[int | None, float | None, float, int, float]:
    """Neurons, spikes, synaptic operations, neuron updates and multiplies."""
    sent = float(sum(np.sum(events * _fan_out(k)) for k in _links_from(wiring, unit)))
    if not has_neurons(unit):
        return None, None, 0.0, 0, sent
    encodes = any(link.target is unit for link in wiring.into(unit))
    encoding = float(encodes * n_steps * np.count_nonzero(unit.encoders))
    size, updates = unit.n_neurons, unit.n_neurons * n_steps
    if _fires(unit):
        return size, float(events.sum()), sent, updates, encoding
    return size, None, 0.0, updates, encoding + sent
