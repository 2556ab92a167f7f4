"""Runs a simulator's network on the side, leaving its state and probes alone."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from nengo.builder import Signal
from nengo.exceptions import ValidationError

from nengo_dl.deploy.target import Sample
from nengo_dl.plan.circuit import Input, Output
from nengo_dl.runtime.feeds import by_port, check_inputs
from nengo_dl.runtime.ports import NODE
from nengo_dl.runtime.recording import Recording
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.runtime.stepper import Stepper

Data = Mapping[Input, np.ndarray]
#: The numbers of examples and of steps.
Extent = tuple[int, int]


def pieces(
    simulation: Simulation,
    signals: Sequence[Signal],
    data: Data,
    shape: Extent,
    batch: int | None = None,
    device: str | None = None,
) -> Iterator[tuple[slice, slice, list[np.ndarray]]]:
    """
    The values of ``signals`` for ``shape`` = (examples, steps), a part at a time.

    Each example starts from the initial state. A part comes after its examples and its
    steps, as slices. Random spikes depend on an example's place in the ``batch``.
    """
    n_examples, n_steps = shape
    batch = batch or min(n_examples, max(simulation.minibatch_size, 16))
    outputs = tuple(Output(str(i), signal, owner=i) for i, signal in enumerate(signals))
    other = simulation.variant(
        outputs, batch, device or simulation.device, stateful=True, use_loop=True
    )
    recording = Recording(other.plan, batch)
    stepper = Stepper(other, recording)
    for first in range(0, n_examples, batch):
        count = min(batch, n_examples - first)
        rows = first + np.arange(batch) % count
        other.store.reset_state()
        for start in range(0, n_steps, stepper.capacity):
            steps = slice(start, min(start + stepper.capacity, n_steps))
            part = {port.owner: array[rows, steps] for port, array in data.items()}
            stepper.run(steps.stop - start, part or None, False, stateful=True)
            values = [recording[i][:count] for i in range(len(signals))]
            yield slice(first, first + count), steps, values
            recording.clear()


def probed(
    simulation: Simulation,
    data: Data,
    probes: Sequence[Output],
    shape: Extent,
    batch: int | None = None,
    device: str | None = None,
) -> list[np.ndarray]:
    """Every step of each probe, as (examples, steps, size)."""
    results = [np.empty((*shape, probe.signal.size)) for probe in probes]
    signals = [probe.signal for probe in probes]
    for rows, steps, values in pieces(simulation, signals, data, shape, batch, device):
        for result, value in zip(results, values, strict=True):
            result[rows, steps] = value
    return results


def sample_data(
    simulation: Simulation, sample: Sample, inputs: Sequence[Input]
) -> tuple[Data, Extent]:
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
