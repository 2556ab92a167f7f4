"""Everything that an open simulator holds."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from nengo.builder import Model
from nengo.exceptions import ValidationError

from nengo_dl.hosts import Hosts
from nengo_dl.plan import Circuit, kinds, make_plan
from nengo_dl.plan.circuit import Output, Parameter
from nengo_dl.runtime.store import Store


class Simulation:
    """
    A plan with its parameters, state and Python side.

    ``minibatch_size=None`` is a batch of one, with ``batched`` false. The Keras layer
    is made when it is first needed. ``trainer`` is set by whoever makes one.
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
    ) -> None:
        self.model, self.network = model, model.toplevel
        self.circuit, self.settings = circuit, circuit.settings
        self.seed = seed
        self.minibatch_size = minibatch_size or 1
        self.batched = minibatch_size is not None
        self.unroll, self.device, self.engine = unroll, device, engine
        self.plan = make_plan(circuit)
        self.hosts = Hosts(self.plan, seed)
        self.store = Store(self.plan, self.minibatch_size)
        self.trainer: Any = None
        self._graph: Any = None
        self._parameters = {(p.owner, p.attribute): p for p in circuit.parameters}
        self._names = {p.owner: p.name for p in circuit.inputs}
        self._names.update((p.owner, p.name) for p in circuit.outputs)

    @property
    def has_graph(self) -> bool:
        """Whether the Keras layer exists yet."""
        return self._graph is not None

    @property
    def graph(self) -> Any:
        """The ``TensorGraph``, whose variables hold the parameters and state."""
        if self._graph is None:
            from nengo_dl.tensor_graph import TensorGraph

            graph = TensorGraph(
                self.plan,
                self.hosts,
                self.minibatch_size,
                self.seed,
                unroll=self.unroll,
                device=self.device,
            )
            graph.ensure_built()
            self.store.attach(graph)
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

    def name_of(self, obj: Any) -> str:
        """The name of an input node or probe."""
        if not any(obj is known for known in self._names):
            raise ValidationError(
                f"expected an input node or a probe of this network, got {obj!r}. Only "
                "those have names; an input node is a Node with size_in=0.",
                attr="Simulator.get_name.obj",
            )
        return self._names[obj]

    def parameter(self, obj: Any, attribute: str) -> Parameter | None:
        """The parameter of an ensemble or connection, if it has that one."""
        return self._parameters.get((obj, attribute))

    def restart_noise(self) -> None:
        """Start the random spikes and Keras layers' noise again."""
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
        return other
