"""A simulation as a pure function of named tensors, which tensor runtimes can take."""

from collections.abc import Callable
from dataclasses import dataclass

import keras
import numpy as np
from keras import ops
from nengo.exceptions import ValidationError

from nengo_dl._support.checks import whole_number
from nengo_dl.deploy.naming import refuse_python
from nengo_dl.deploy.target import Ports
from nengo_dl.engines.graph.backends import Tensor, Values
from nengo_dl.engines.graph.kernels.stage import STEP
from nengo_dl.plan.circuit import Input, Output
from nengo_dl.runtime.ports import choose_inputs, choose_outputs
from nengo_dl.runtime.simulation import Simulation

STATE, COUNT, NEXT, LENGTH = "sim_state", "sim_step", "next_", "n_steps"

#: Exports are made and checked here, so that no file names a device.
CPU = "/cpu:0"


@dataclass(frozen=True)
class Spec:
    """The shape and dtype of an argument. An axis of any length is None."""

    shape: tuple[int | None, ...]
    dtype: str

    def zeros(self) -> np.ndarray:
        """Zeros of this shape, which has no free axis."""
        return np.zeros([n or 0 for n in self.shape], self.dtype)


def fixed_axis(value: object, name: str) -> int:
    """A checked batch size or number of steps."""
    return whole_number(value, f"Simulator.export.{name}", 1)


def axis(value: object, name: str) -> int | None:
    """As ``fixed_axis``, or None for any length."""
    return None if value is None else fixed_axis(value, name)


class StreamingStep:
    """
    ``inputs, state -> probes, next state``, where a state of zeros means the start.

    So an export is one file, with no initial values to keep beside it.
    """

    def __init__(
        self, simulation: Simulation, inputs: Ports, outputs: Ports, batch: int = 1
    ) -> None:
        probes = choose_outputs(simulation.circuit, outputs, "Simulator.export.outputs")
        self.original = simulation
        self.simulation = scratch = simulation.variant(
            probes, batch, CPU, self_contained=True
        )
        self.fed = choose_inputs(scratch.circuit, inputs, "Simulator.export.inputs")
        refuse_python(scratch, self.fed)
        self.dtype, self.graph = scratch.settings.dtype, scratch.graph
        self.probes = [probe.name for probe in scratch.circuit.outputs]
        self._rows = {k: v[:1] for k, v in scratch.store.get_state().items()}
        self._others = {
            key: ops.convert_to_numpy(value)
            for key, value in self.graph.initial_state(1).items()
            if key != STEP and key not in self._rows
        }
        self._names = {key: f"{STATE}_{i}" for i, key in enumerate(self._others, 1)}
        own = [*self.state_specs(1), *(NEXT + name for name in self.state_specs(1))]
        for name in {*self.probes, *(node.name for node in self.fed)} & set(own):
            raise ValidationError(
                f"an export uses the name {name!r} for its state. Relabel that object.",
                attr="Simulator.export",
            )

    @property
    def labels(self) -> dict[str, str]:
        """The labels of the inputs and probes, by name."""
        ports: tuple[Input | Output, ...]
        ports = (*self.fed, *self.simulation.circuit.outputs)
        return {port.name: port.owner.label for port in ports if port.owner.label}

    def input_specs(self, batch: int | None, n_steps: int | None) -> dict[str, Spec]:
        """The input nodes, or if nothing else gives the length, ``n_steps``."""
        if not self.fed and n_steps is None:
            return {LENGTH: Spec((), "int32")}
        return {n.name: Spec((batch, n_steps, n.size), self.dtype) for n in self.fed}

    def state_specs(self, batch: int | None) -> dict[str, Spec]:
        """The state, the step count, and what Keras layers carry from step to step."""
        size = sum(row.shape[1] for row in self._rows.values())
        specs = {STATE: Spec((batch, size), self.dtype)} if size else {}
        specs[COUNT] = Spec((), "int32")
        for key, value in self._others.items():
            specs[self._names[key]] = Spec(value.shape, value.dtype.name)
        return specs

    def specs(self, batch: int | None, n_steps: int | None) -> dict[str, Spec]:
        """All the arguments of ``advance``."""
        return self.input_specs(batch, n_steps) | self.state_specs(batch)

    def frozen(self, n_steps: int | None) -> Callable[[Values], Values]:
        """``advance``, with the parameters packed into constants."""
        packed = keras.tree.map_structure(ops.convert_to_numpy, self.graph.pack())
        return lambda given: self.advance(packed, given, n_steps)

    def advance(self, packed: Values, given: Values, n_steps: int | None) -> Values:
        """The probes, from the state in ``given`` if it has one, and then the next."""
        packed = keras.tree.map_structure(ops.convert_to_tensor, packed)
        sized = [
            given[name]
            for name in (*(n.name for n in self.fed), STATE)
            if name in given
        ]
        batch = ops.shape(sized[0])[0] if sized else 1
        length = ops.shape(sized[0])[1] if self.fed else given.get(LENGTH, n_steps)
        inputs = self.node_values(given, batch, length)
        state, probes = self.graph.simulate(
            packed,
            self._state(given, batch),
            inputs or [ops.zeros((batch, length, 0), self.dtype)],
            portable=True,
        )
        results = dict(zip(self.probes, probes, strict=True))
        if COUNT in given:
            if self._rows:
                rows = [state[key] for key in self._rows]
                results[NEXT + STATE] = ops.concatenate(rows, axis=1)
            results[NEXT + COUNT] = state[STEP]
            results |= {NEXT + name: state[key] for key, name in self._names.items()}
        return results

    def node_values(self, given: Values, batch: Tensor, length: Tensor) -> list[Tensor]:
        """A tensor for every input node: what was given, or the node's constant."""
        return [
            given[node.name]
            if node in self.fed
            else ops.tile(self.constant_of(node), (batch, length, 1))
            for node in self.simulation.circuit.inputs
        ]

    def constant_of(self, node: Input) -> np.ndarray:
        """The output of a constant node, as (1, 1, size)."""
        return self.simulation.hosts.level(node)[None, None]

    def _state(self, given: Values, batch: Tensor) -> Values:
        count = given.get(COUNT, ops.zeros((), "int32"))
        state, column = {STEP: count}, 0
        for key, row in self._rows.items():
            size = row.shape[1]
            start = ops.convert_to_tensor(row[:, :1] if np.ptp(row) == 0 else row)
            if STATE in given:
                part = given[STATE][:, column : column + size]
                state[key] = ops.where(ops.equal(count, 0), start, part)
            else:
                state[key] = ops.broadcast_to(start, (batch, size))
            column += size
        for key, value in self._others.items():
            start = ops.convert_to_tensor(value)
            carried = given.get(self._names[key], start)
            state[key] = ops.where(ops.equal(count, 0), start, carried)
        return state
