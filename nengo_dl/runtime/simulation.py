"""Everything that an open simulator holds."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from nengo.builder import Model
from nengo.exceptions import ValidationError

from nengo_dl._support.arrays import free_memory
from nengo_dl.hosts import Hosts
from nengo_dl.plan import Circuit, Plan, kinds, make_plan
from nengo_dl.plan.circuit import Output, Parameter
from nengo_dl.runtime.options import present
from nengo_dl.runtime.replanning import carried_state
from nengo_dl.runtime.signals import Signals
from nengo_dl.storage.store import Store

if TYPE_CHECKING:
    from nengo_dl.tensor_graph import TensorGraph
    from nengo_dl.training.trainer import Trainer


def _check_batch(plan: Plan, batch: int) -> None:
    groups = (*plan.groups, *plan.updates)
    size = sum(buffer.size for group in groups for buffer in group.outputs.values())
    each = size * np.dtype(plan.circuit.settings.dtype).itemsize
    if batch > 1 and batch * each > (free := free_memory(batch * each)):
        raise ValidationError(
            f"{batch} copies of the network need at least {batch * each / 2**30:.1f} "
            f"GiB, and {free / 2**30:.1f} GiB of memory is free. Use a minibatch_size "
            f"well under {free // each}: predict takes any number of examples in turn.",
            attr="Simulator.minibatch_size",
        )


class Simulation:
    """
    A plan with its parameters, state and Python side.

    ``minibatch_size=None`` is a batch of one, with ``batched`` false. The Keras layer
    is made when it is first needed. ``trainer`` is set by whoever makes one, and
    ``catch_up`` by whoever runs the simulation and lets the store lag behind.
    """

    def __init__(
        self,
        model: Model,
        circuit: Circuit,
        seed: int,
        minibatch_size: int | None = None,
        unroll: int = 1,
        device: str | None = None,
        engine: str | None = None,
        seed_given: bool = True,
    ) -> None:
        self.model, self.network = model, model.toplevel
        self.circuit, self.settings = circuit, circuit.settings
        self.seed, self.seed_given = seed, seed_given
        #: A seed that waits for ``reset``.
        self.next_seed: int | None = None
        self.minibatch_size = minibatch_size or 1
        self.batched = minibatch_size is not None
        self.unroll, self.device, self.engine = unroll, present(device), engine
        self.plan = make_plan(circuit)
        _check_batch(self.plan, self.minibatch_size)
        self.hosts = Hosts(self.plan, seed)
        self.catch_up: Callable[[], None] = lambda: None
        self.store = Store(self.plan, self.minibatch_size, self.hosts)
        self.store.on_demand = self._on_demand
        self.signals = Signals(
            model, self.plan, self.store, self.hosts, self.batched, self._catch_up
        )
        self.trainer: Trainer | None = None
        self._graph: TensorGraph | None = None
        self._parameters = {(p.owner, p.attribute): p for p in circuit.parameters}
        self._names = {p.owner: p.name for p in circuit.inputs}
        self._names.update((p.owner, p.name) for p in circuit.outputs)

    def _catch_up(self) -> None:
        self.catch_up()

    def _on_demand(self) -> None:
        self.settle()
        self.hosts.halt.request()

    def settle(self) -> None:
        """Bring the store up to date with the run, and with what the user wrote."""
        self.catch_up()
        self.signals.take_writes()

    def follow_code(self) -> None:
        """Plan again if compiled code has read a value that is no longer the same."""
        if self.plan.tracing.outdated():
            self.replan(make_plan(self.circuit, self.plan))

    def replan(self, plan: Plan) -> None:
        """
        Go on, between two steps, under another plan of the circuit.

        The store, the hosts, the Keras layer and its parameters' variables stay the
        same objects, so a compiled model and its optimizer go on too.
        """
        self.settle()
        in_python = self.hosts.process_state(self.minibatch_size)
        state = carried_state(self.plan, plan, self.store.get_state(), in_python)
        self.hosts.replan(plan)
        self.store.replan(plan, state)
        self.signals.replan(plan)
        self.plan = plan
        if self._graph is not None:
            self._graph.replan(plan)
        if self.trainer is not None:
            self.trainer.keras_model.forget_traces()

    def close(self) -> None:
        """Let go of the engines and of Keras, but keep the parameters and state."""
        try:
            self.settle()
        finally:
            # Whoever still holds the Keras model keeps the old store, and its values.
            self.store.on_demand = lambda: None
            self.store.lend()
            self.store, self._graph, self.trainer = self.store.detached(), None, None
            self.catch_up = lambda: None
            self.signals = Signals(
                self.model,
                self.plan,
                self.store,
                self.hosts,
                self.batched,
                self.catch_up,
            )

    @property
    def has_graph(self) -> bool:
        """Whether the Keras layer exists yet."""
        return self._graph is not None

    @property
    def graph(self) -> "TensorGraph":
        """The Keras layer, whose variables borrow the parameters and state."""
        if self._graph is None:
            from nengo_dl.tensor_graph import TensorGraph

            graph = TensorGraph(
                self.plan,
                self.hosts,
                self.minibatch_size,
                self.seed,
                unroll=self.unroll,
                device=self.device,
                store=self.store,
            )
            graph.ensure_built()
            self._graph = graph
        return self._graph

    @property
    def on_first_cpu(self) -> bool:
        """Whether the device that was asked for is the one that always exists."""
        name = str(self.device).lower().lstrip("/").removeprefix("device:")
        return name in ("cpu", "cpu:0")

    @property
    def calls_keras(self) -> bool:
        """Whether the network holds Keras code: TensorNodes, or registered kernels."""
        return any(isinstance(group.kind, kinds.Compiled) for group in self.plan.groups)

    def name_of(self, obj: object) -> str:
        """The name of an input node or probe."""
        if not any(obj is known for known in self._names):
            raise ValidationError(
                f"expected an input node or a probe of this network, got {obj!r}. Only "
                "those have names; an input node is a Node with size_in=0.",
                attr="Simulator.get_name.obj",
            )
        return self._names[obj]

    def parameter(self, obj: object, attribute: str) -> Parameter | None:
        """The parameter of an ensemble or connection, if it has that one."""
        return self._parameters.get((obj, attribute))

    def reset(self, parameters: bool, processes: bool) -> None:
        """Go back to the initial state at time 0, and perhaps start these again too."""
        if self.next_seed is not None:
            self.seed, self.next_seed, self.seed_given = self.next_seed, None, True
        self.hosts.forget()
        if processes:
            self.plan.tracing.restart()
            self.follow_code()
            self.hosts.reset(self.seed)
        if parameters:
            self.hosts.clear_levels()
            self.store.reset_parameters()
        self.store.reset_state()
        if self.has_graph:
            self.graph.reset_noise(self.seed)

    def variant(
        self, outputs: Iterable[Output], batch: int, device: str | None, **changes: Any
    ) -> "Simulation":
        """A copy at time 0 with these parameters, other probes and other settings."""
        settings = replace(self.settings, **changes)
        circuit = replace(self.circuit, outputs=tuple(outputs), settings=settings)
        unroll = 1 if settings.use_loop else self.unroll
        other = Simulation(self.model, circuit, self.seed, batch, unroll, device)
        values = self.store.get_many(circuit.parameters)
        other.store.set(
            {
                p: value[0] if p in self.plan.learned else value
                for p, value in zip(circuit.parameters, values, strict=True)
            }
        )
        other.hosts.set_levels(self.hosts.levels)
        other.store.reset_state()
        return other
