"""Choosing what executes a run: native kernels, or the ``TensorGraph``."""

import math
import shutil
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from nengo.exceptions import ValidationError

from nengo_dl.engines import native
from nengo_dl.engines.graph import backends
from nengo_dl.engines.protocol import Engine
from nengo_dl.plan import kinds, summary
from nengo_dl.plan.plan import Buffer, Plan
from nengo_dl.runtime.recording import period_of
from nengo_dl.runtime.simulation import Simulation

# Operations per step, beyond which a GPU is worth its launches.
_GPU_OPERATIONS = 5 * 10**6

# The native kernels read the weights once per batch element, which is slow once there
# are too many for the CPU's cache; the graph reads them once per batch.
_CACHED_WEIGHTS, _LARGE_BATCH = 5 * 10**5, 8

# A chunk is at most this many steps, bytes of inputs and outputs, and operations. The
# last takes about a second, which is how long Ctrl-C and the progress bar may wait.
_CHUNK_STEPS, _CHUNK_BYTES, _CHUNK_OPERATIONS = 1000, 2**24, 10**10


def chunk_length(plan: Plan, batch: int) -> int:
    """The most steps that an engine is asked to take at once."""
    moved = sum(buffer.size for buffer in plan.inputs)
    moved += sum(readout.value.size for readout in plan.readouts)
    moved += sum(
        summary.size(g) for g in plan.groups if isinstance(g.kind, kinds.Noise)
    )
    size = batch * moved * np.dtype(plan.circuit.settings.dtype).itemsize
    operations = batch * sum(map(summary.operations, (*plan.groups, *plan.updates)))
    limits = _CHUNK_BYTES // (size + 1), _CHUNK_OPERATIONS // (operations + 1)
    return max(1, min(_CHUNK_STEPS, *limits))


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


def choose(simulation: Simulation, sparse: Collection[Buffer] = ()) -> Choice:
    """
    The engine for inference; an error if the one asked for cannot do it.

    The inputs in ``sparse`` are known to be mostly zeros.
    """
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
    dense = (
        group
        for group in plan.groups
        if any(t.buffer not in sparse for x in group.inputs.values() for t in x.terms)
    )
    products = batch * sum(map(summary.matrix_operations, dense))
    weights = sum(math.prod(bank.shape) for bank in plan.banks)
    if (
        batch >= _LARGE_BATCH
        and weights > _CACHED_WEIGHTS
        and products > 0.9 * operations
    ):
        return Choice("graph", "a large batch shares large matrices")
    return Choice("native", "it is the fastest on a CPU")


def make_engine(simulation: Simulation, capacity: int) -> Engine:
    """The engine that ``choose`` names, with a window of ``capacity`` steps."""
    if choose(simulation).name == "native":
        plan, circuit = simulation.plan, simulation.circuit
        periods = [period_of(output, circuit.dt) for output in circuit.outputs]
        store, hosts, batch = (
            simulation.store,
            simulation.hosts,
            simulation.minibatch_size,
        )
        return native.Machine(plan, store, hosts, batch, capacity, periods)
    from nengo_dl.engines.graph.engine import GraphEngine

    return GraphEngine(simulation.graph.core, simulation.graph.scope, capacity)
