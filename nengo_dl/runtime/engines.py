"""Choosing what executes a run: Numba's kernels, or the ``TensorGraph``."""

import math
import shutil
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from nengo.exceptions import ValidationError

from nengo_dl.engines import native
from nengo_dl.engines.graph import backends
from nengo_dl.plan import summary
from nengo_dl.runtime.recording import period_of
from nengo_dl.runtime.simulation import Simulation

# Operations per step, beyond which a GPU is worth its launches.
_GPU_OPERATIONS = 5 * 10**6

# The native kernels read the weights once per batch element, which is slow once there
# are too many for the CPU's cache; the graph reads them once per batch.
_CACHED_WEIGHTS, _LARGE_BATCH = 5 * 10**5, 8


class Engine(Protocol):
    """Advances the simulation's state."""

    def run(self, feeds: list[np.ndarray], n: int, capacity: int) -> list[np.ndarray]:
        """Each readout as ``(batch, n, size)``, valid until the next call."""


@dataclass(frozen=True)
class Choice:
    """An engine's name, and why it is used."""

    name: str
    reason: str


def _obstacle(simulation: Simulation) -> str | None:
    if simulation.device is not None and not simulation.on_first_cpu:
        return f"the device is {simulation.device}"
    return native.obstacle(simulation.plan)


def _gpu_present() -> bool:
    # Asking Keras takes seconds, so first look for a driver.
    return shutil.which("nvidia-smi") is not None and backends.has_gpu()


def choose(simulation: Simulation) -> Choice:
    """The engine for ``run``; an error if the one asked for cannot do it."""
    obstacle = _obstacle(simulation)
    if simulation.engine == "native" and obstacle:
        raise ValidationError(
            f'"native" cannot run this network, because {obstacle}. Leave engine out.',
            attr="Simulator.engine",
        )
    if simulation.engine is not None:
        return Choice(simulation.engine, "it was asked for")
    if obstacle:
        return Choice("graph", obstacle)
    plan, batch = simulation.plan, simulation.minibatch_size
    operations = batch * sum(map(summary.operations, plan.groups))
    if simulation.device is None and operations > _GPU_OPERATIONS and _gpu_present():
        return Choice("graph", "the network is large and there is a GPU")
    products = batch * sum(map(summary.matrix_operations, plan.groups))
    weights = sum(math.prod(bank.shape) for bank in plan.banks)
    if (
        batch >= _LARGE_BATCH
        and weights > _CACHED_WEIGHTS
        and products > 0.9 * operations
    ):
        return Choice("graph", "a large batch shares large matrices")
    return Choice("native", "it is the fastest on a CPU")


class _NativeEngine:
    def __init__(self, simulation: Simulation, capacity: int) -> None:
        circuit = simulation.circuit
        periods = [period_of(output, circuit.dt) for output in circuit.outputs]
        self._simulation = simulation
        self._machine = native.Machine(
            simulation.plan,
            simulation.hosts,
            simulation.minibatch_size,
            capacity,
            periods,
        )

    def run(self, feeds: list[np.ndarray], n: int, capacity: int) -> list[np.ndarray]:
        home, seed = self._simulation.store.home, self._simulation.seed
        step = home.step
        state, values = self._machine.run(
            home.banks(), home.state(), feeds, step, n, seed
        )
        home.set_state(state)
        home.step = step + n
        return values


def make_engine(simulation: Simulation, capacity: int) -> Engine:
    """The engine that ``choose`` names, for chunks of up to ``capacity`` steps."""
    if choose(simulation).name == "native":
        return _NativeEngine(simulation, capacity)
    from nengo_dl.runtime.graph_engine import GraphEngine

    return GraphEngine(simulation.graph)
