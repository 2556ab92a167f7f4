"""What lasts from one call to the next: the model, its replicas and compiled steps."""

import contextlib
import zlib
from collections.abc import Callable, Iterator, Sequence

import keras
import numpy as np

from nengo_dl._support.interrupts import Interrupts
from nengo_dl.engines.graph import backends
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.training import replicas
from nengo_dl.training.hints import Hints
from nengo_dl.training.model import SimulatorModel
from nengo_dl.training.native import NativeMinibatches
from nengo_dl.training.replicas.protocol import CompiledStep
from nengo_dl.training.steps import MinibatchStep


class Workspace:
    """A simulation's Keras model, on the replicas in force when this is made."""

    def __init__(self, simulation: Simulation) -> None:
        self.simulation = simulation
        self.replicas = replicas.current(simulation.minibatch_size, simulation.device)
        self.model = model = SimulatorModel.around(simulation.graph)
        model.chief, model.replicated = self.replicas.chief, self.replicas.mirrored
        self.replicas.check(model)
        #: Whether one device has all of every minibatch.
        self.alone = self.replicas.count == 1 and not self.replicas.mirrored
        self.hints = Hints(simulation.graph) if self.alone else None
        self.native = NativeMinibatches(simulation)
        #: The ``squares`` of the last minibatch that was trained on.
        self.squares: list[np.ndarray] = []
        self._steps: dict[MinibatchStep, tuple[list[object], CompiledStep]] = {}

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Where to make variables and run steps."""
        with self.replicas.scope(), self.simulation.graph.scope():
            yield

    def compiled(self, step: MinibatchStep) -> CompiledStep:
        """``step``, compiled anew only if something that it depends on has changed."""
        model = self.model
        version: list[object] = [
            model.run_eagerly,
            model.jit_asked,
            model.graph.core.revision,
        ]
        if step.method != "predict":
            self.replicas.check(model)
            version += [model.objective, model.optimizer]
        if step.trains:
            model.build_optimizer()
        version += map(id, model.trainable_variables)
        if step not in self._steps or self._steps[step][0] != version:
            self._steps[step] = version, self.replicas.compile(step)
        return self._steps[step][1]

    def remember(self, variables: Sequence[keras.Variable]) -> Callable[[], None]:
        """A function that gives some of the graph's variables today's values again."""
        graph, read = self.simulation.graph, backends.current().read
        if graph.plan.learned:
            graph.settle()
            variables = [*variables, *graph.core.saved.anchors.values()]
        values = [read(variable) for variable in variables]

        def undo() -> None:
            for variable, value in zip(variables, values, strict=True):
                variable.assign(value)

        return undo

    @contextlib.contextmanager
    def leaving_no_trace(self) -> Iterator[None]:
        """Afterwards, put back the state, time, noise and what rules learned."""
        graph, hosts = self.simulation.graph, self.simulation.hosts
        undo = self.remember(
            [*graph.state.values(), graph.step_count, graph.noise_calls]
        )
        position = hosts.position()
        try:
            yield
        finally:
            with Interrupts():
                undo()
                hosts.seek(position)

    def agree(self, **facts: int) -> None:
        """Refuse to go on if the workers of a cluster have drifted apart."""

        def everything() -> dict[str, int]:
            checksum, banks = 0, self.simulation.graph.banks
            for variable in (*banks, *self.model.trainable_variables):
                checksum = zlib.crc32(variable.numpy().tobytes(), checksum)
            return {"seed": self.simulation.seed, "parameters": checksum, **facts}

        self.replicas.agree(everything)
