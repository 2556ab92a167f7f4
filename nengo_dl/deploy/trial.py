"""The data on which an export is tried, and what the simulator gives for it."""

from collections.abc import Mapping, Sequence

import numpy as np
from nengo.exceptions import ValidationError

from nengo_dl.deploy.target import Sample
from nengo_dl.plan.circuit import Input, Output
from nengo_dl.runtime.aside import Aside
from nengo_dl.runtime.feeds import by_port, check_inputs
from nengo_dl.runtime.ports import NODE
from nengo_dl.runtime.simulation import Simulation

InputArrays = Mapping[Input, np.ndarray]
#: The numbers of examples and of steps.
RunShape = tuple[int, int]


def batch_for(simulation: Simulation, n_examples: int) -> int:
    """How many examples to run at a time."""
    return min(n_examples, max(simulation.minibatch_size, 16))


def probed(
    simulation: Simulation,
    data: InputArrays,
    probes: Sequence[Output],
    shape: RunShape,
    batch: int | None = None,
    device: str | None = None,
) -> list[np.ndarray]:
    """Every step of each probe, as (examples, steps, size)."""
    results = [np.empty((*shape, probe.signal.size)) for probe in probes]
    signals = [probe.signal for probe in probes]
    aside = Aside(simulation, signals, batch or batch_for(simulation, shape[0]), device)
    for rows, steps, values in aside.pieces(data, *shape):
        for result, value in zip(results, values, strict=True):
            result[rows, steps] = value
    return results


def sample_data(
    simulation: Simulation, sample: Sample, inputs: Sequence[Input]
) -> tuple[InputArrays, RunShape]:
    """
    Data for checking an export: ``sample``, and seeded values for the other ``inputs``.

    Those are between 0 and 1 and are held throughout an example, so that spikes add up.
    """
    argument = "Simulator.export.sample"
    data: dict[Input, np.ndarray] = {}
    shape = 4, 100
    if sample is not None:
        if not isinstance(sample, Mapping):  # Arrays go by the export's own order.
            given = by_port(sample, inputs, NODE, argument)
            sample = {port.owner: array for port, array in given.items()}
        data, *counts = check_inputs(simulation, sample, None, argument)
        shape = counts[0], counts[1]
    if stray := [port.owner for port in data if port not in inputs]:
        message = f"{stray[0]} is not an input of the export. List it in inputs=[...]."
        raise ValidationError(message, attr=argument)
    rng = np.random.RandomState(0)
    for port in inputs:
        if port not in data:
            values = rng.uniform(size=(shape[0], 1, port.size))
            data[port] = np.broadcast_to(values, (*shape, port.size))
    return {port: data[port] for port in inputs}, shape


def difference(actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    """
    The largest relative error among (examples, steps, size) outputs, of running sums.

    A spike that comes a step late then counts little, and a wrong rate counts in full.
    """
    errors = [0.0]
    for a, b in zip(actual, expected, strict=True):
        a, b = np.cumsum(a, axis=1), np.cumsum(b, axis=1)
        size = np.linalg.norm(b) or np.linalg.norm(a) or 1
        errors.append(float(np.linalg.norm(a - b) / size))
    return float(np.max(errors))
