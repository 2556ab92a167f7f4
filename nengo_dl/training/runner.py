"""What lasts from one call to the next: the model, its replicas and compiled steps."""

import contextlib
import zlib
from collections.abc import Iterator
from typing import Any

from nengo_dl.runtime.simulation import Simulation
from nengo_dl.training import replicas
from nengo_dl.training.model import SimulatorModel
from nengo_dl.training.steps import Step


class Runner:
    """A simulation's Keras model, on the replicas in force when this is made."""

    def __init__(self, simulation: Simulation) -> None:
        self.simulation = simulation
        self.replicas = replicas.current(simulation.minibatch_size, simulation.device)
        self.model = model = SimulatorModel.around(simulation.graph)
        model.chief, model.replicated = self.replicas.chief, self.replicas.mirrored
        self.replicas.check(model)
        #: The driver of the ``fit`` in progress.
        self.training: Any = None
        self._programs: dict[Step, tuple[Any, replicas.Program]] = {}

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Where to make variables and run steps."""
        with self.replicas.scope(), self.simulation.graph.scope():
            yield

    def program(self, step: Step) -> replicas.Program:
        """``step``, compiled anew only if something that it depends on has changed."""
        model = self.model
        version = [model.run_eagerly, model.jit_asked, model.graph.core.revision]
        if step.kind != "predict":
            self.replicas.check(model)
            if model.optimizer is not None and not model.optimizer.built:
                model.optimizer.build(model.trainable_variables)
            version += [model.objective, model.optimizer]
        version += map(id, model.trainable_variables)
        if step not in self._programs or self._programs[step][0] != version:
            self._programs[step] = version, self.replicas.program(step)
        return self._programs[step][1]

    def agree(self, **facts: int) -> None:
        """Refuse to go on if the workers of a cluster have drifted apart."""

        def everything() -> dict[str, int]:
            checksum, banks = 0, self.simulation.graph.banks
            for variable in (*banks, *self.model.trainable_variables):
                checksum = zlib.crc32(variable.numpy().tobytes(), checksum)
            return {"seed": self.simulation.seed, "parameters": checksum, **facts}

        self.replicas.agree(everything)
