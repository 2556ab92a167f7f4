"""Running a simulator's network on the side, leaving its state and probes alone."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from nengo.builder import Signal

from nengo_dl.plan.circuit import Input, Output
from nengo_dl.runtime.recording import Recording
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.runtime.stepper import Stepper


class Aside:
    """A copy of a simulation, with its parameters, that records ``signals``."""

    def __init__(
        self,
        simulation: Simulation,
        signals: Sequence[Signal],
        batch: int,
        device: str | None = None,
    ) -> None:
        outputs = [Output(str(i), signal, owner=i) for i, signal in enumerate(signals)]
        self.simulation = simulation.variant(
            outputs, batch, device or simulation.device, stateful=True, use_loop=True
        )
        self._recording = Recording(self.simulation.plan, batch)
        self._stepper = Stepper(self.simulation, self._recording)

    def pieces(
        self, data: Mapping[Input, np.ndarray], n_examples: int, n_steps: int
    ) -> Iterator[tuple[slice, slice, list[np.ndarray]]]:
        """
        The signals' flat values, a part at a time, after its examples and steps.

        Each example starts from the initial state. Random spikes depend on an example's
        place in the batch.
        """
        copy, stepper, recording = self.simulation, self._stepper, self._recording
        batch, signals = copy.minibatch_size, range(len(copy.circuit.outputs))
        for first in range(0, n_examples, batch):
            count = min(batch, n_examples - first)
            rows = first + np.arange(batch) % count
            copy.store.reset_state()
            for start in range(0, n_steps, stepper.capacity):
                steps = slice(start, min(start + stepper.capacity, n_steps))
                part = {port.owner: array[rows, steps] for port, array in data.items()}
                stepper.run(steps.stop - start, part or None, False, stateful=True)
                shape = count, steps.stop - start, -1
                values = [recording[i][:count].reshape(shape) for i in signals]
                yield slice(first, first + count), steps, values
                recording.clear()
