"""The Keras layer that simulates a network."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import keras
from keras import ops

from nengo_dl import tensor_node  # noqa: F401 (files name its operator)
from nengo_dl.engines.graph import backends
from nengo_dl.engines.graph.backends import Tensor, Values
from nengo_dl.engines.graph.inputs import batch_and_length, check_shapes, placeholder
from nengo_dl.engines.graph.simulation import GraphSimulation
from nengo_dl.engines.graph.state import VariableMaker
from nengo_dl.hosts import Hosts
from nengo_dl.plan import Plan, make_plan
from nengo_dl.storage.circuit_format import read_circuit, write_circuit
from nengo_dl.storage.contents import Contents
from nengo_dl.storage.keras_files import KerasGroup, read_group, refresh
from nengo_dl.storage.reading import Loaded
from nengo_dl.storage.store import Store

__all__ = ["TensorGraph"]

_CONFIG = ("minibatch_size", "seed", "unroll", "stateless", "name", "trainable")


@keras.saving.register_keras_serializable(package="nengo_dl")
class TensorGraph(keras.Layer):
    """
    A Nengo network as a Keras layer: ``sim.tensor_graph``.

    It is called on a list with one (batch, steps, size) tensor per input node, and then
    ``n_steps``, as made by `build_inputs`. It returns one (batch, steps, ...) tensor
    per probe, and then the number of steps run. The layer compiles its own loop, and
    can be differentiated once, eagerly or within any compiled function.

    A batch of up to ``minibatch_size`` starts from the first rows of the saved state. A
    larger one starts from the initial state, and can neither be stateful nor learn.
    If the layer is ``stateless``, every example of any batch starts from the first row
    at time 0, and keeps nothing, not even what it learns.
    """

    def __init__(
        self,
        plan: Plan,
        hosts: Hosts,
        minibatch_size: int,
        seed: int,
        unroll: int = 1,
        device: str | None = None,
        stateless: bool = False,
        store: Store | None = None,
        **kwargs: Any,
    ) -> None:
        settings = plan.circuit.settings
        backends.current().check_dtype(settings.dtype)
        super().__init__(**{**kwargs, "dtype": settings.dtype, "autocast": False})
        self.plan, self.hosts = plan, hosts
        self.minibatch_size, self.unroll = int(minibatch_size), int(unroll)
        self.seed = int(seed)
        self.store = store or Store(plan, self.minibatch_size, hosts)
        self.device, self._device = device, backends.find_device(device)
        self.inference_only, self.use_loop = settings.inference_only, settings.use_loop
        self.stateless = stateless
        self.keras_layers: list[keras.Layer] = []
        self.core: Any = None

    def build(self, input_shape: Any = None) -> None:
        """Make the parameters and the saved state, and build TensorNodes' layers."""
        if self.core is not None:
            return
        on_gpu = self._device.startswith("gpu") if self._device else backends.has_gpu()
        with self.scope(), backends.current().eagerly():
            core = GraphSimulation(
                self.plan,
                self.hosts,
                self.store,
                self.minibatch_size,
                self.seed,
                self.unroll,
                on_gpu,
                VariableMaker(self.add_weight),
            )
        self.keras_layers = list({id(x): x for x in core.layer_of.values()}.values())
        self.supports_jit = core.compilable
        core.saved.read_only = self.stateless
        self.core = core

    def ensure_built(self) -> None:
        """Build the layer, unless that is done."""
        if not self.built:
            self.build(None)

    def replan(self, plan: Plan) -> None:
        """Run another plan of the circuit, which the store and the hosts now serve."""
        with self.scope(), backends.current().eagerly():
            self.plan, self.core = plan, self.core.replanned(plan)
        self.supports_jit = self.core.compilable

    @property
    def weights(self) -> list[keras.Variable]:
        """As in Keras, with the state that a later plan has added."""
        return super().weights + (self.core.add.late if self.core else [])

    @property
    def variables(self) -> list[keras.Variable]:
        """As in Keras, with the state that a later plan has added."""
        return super().variables + (self.core.add.late if self.core else [])

    @property
    def io_names(self) -> dict[Any, str]:
        """The name of each input node and probe."""
        ports: list[Any] = [*self.plan.circuit.inputs, *self.plan.circuit.outputs]
        return {port.owner: port.name for port in ports}

    @property
    def banks(self) -> list[Any]:
        """The variable of each of the plan's banks."""
        return self.core.banks if self.core else []

    @property
    def state(self) -> dict[str, Any]:
        """The (minibatch, size) variable of each state buffer, by name."""
        return self.core.saved.variables if self.core else {}

    @property
    def step_count(self) -> Any:
        """The variable that counts the steps of stateful calls."""
        return self.core.saved.step_count if self.core else None

    @property
    def noise_seed(self) -> Any:
        """The variable that seeds random spikes and random layers."""
        return self.core.noise_seed if self.core else None

    @property
    def noise_calls(self) -> Any:
        """The variable that counts the calls that drew noise but kept no state."""
        return self.core.noise_calls if self.core else None

    @property
    def layer_of(self) -> dict[Any, keras.Layer]:
        """The Keras layer of each TensorNode's operator that has one."""
        return self.core.layer_of if self.core else {}

    @property
    def compile_outside(self) -> bool:
        """Whether a model that holds this layer runs best with ``jit_compile=True``."""
        return bool(self.core) and self.core.whole

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Within this, work runs on the layer's device, at full precision."""
        with backends.device_scope(self._device), backends.current().full_precision():
            yield

    def reset_noise(self, seed: int) -> None:
        """Make random spikes and random layers start again, from ``seed``."""
        self.seed = int(seed)
        self.core.reset_noise(self.seed)

    def settle(self, shift: bool = True) -> None:
        """
        Add what ``fit`` changed to the state of weights that also learn online.

        With ``shift=False``, declare instead that the state already includes it.
        """
        self.core.saved.settle(shift)

    def build_inputs(self) -> tuple[dict[Any, Any], Any]:
        """A Keras input for each input node, and one for ``n_steps``."""
        nodes = {
            node if node.owner is None else node.owner: placeholder(node, self.dtype)
            for node in self.plan.circuit.inputs
        }
        return nodes, keras.Input((1,), dtype="int32", name="n_steps")

    def compute_output_spec(
        self, inputs: Sequence[Any], *args: Any, **kwargs: Any
    ) -> list[Any]:
        """The shapes and types of the results, without tracing the step."""
        check_shapes(self.plan.circuit, inputs)
        batch = inputs[-1].shape[0]
        steps = next((x.shape[1] for x in inputs if len(x.shape) == 3), None)
        probes = [
            (batch, steps if r.output.keep_history else 1, *map(int, r.output.shape))
            for r in self.plan.readouts
        ]
        specs = [keras.KerasTensor(shape, self.dtype) for shape in probes]
        return [*specs, keras.KerasTensor((batch,), "int32")]

    def call(
        self,
        inputs: Sequence[Tensor],
        training: bool | None = None,
        stateful: bool = False,
        first_row: int = 0,
        hints: Values | None = None,
    ) -> list[Tensor]:
        """
        Simulate. Weights learned online are always kept; other state, if ``stateful``.

        ``first_row`` is where a replica's share begins in the whole minibatch. With
        ``hints``, ``fit`` hands over sparse inputs, and asks for room for more steps.
        """
        check_shapes(self.plan.circuit, inputs)
        batch, length = batch_and_length(self.plan.circuit, inputs, self.unroll)
        stateful = stateful and self.plan.circuit.settings.stateful
        with backends.device_scope(self._device):
            outputs, losses = self.core.call(
                inputs[:-1],
                batch,
                length,
                bool(training),
                stateful,
                first_row,
                hints or {},
            )
        for loss in losses:
            self.add_loss(loss)
        return [*outputs, ops.broadcast_to(ops.cast(length, "int32"), (batch,))]

    def pack(self) -> Values:
        """The current parameters, in the form that `simulate` reads."""
        return self.core.step.pack(self.core.sources())

    def initial_state(self, batch: Any) -> Values:
        """The state of ``batch`` examples at time 0, for `simulate`."""
        return self.core.initial_state(batch)

    def simulate(
        self,
        packed: Values,
        state: Values,
        inputs: Sequence[Tensor],
        training: bool = False,
        portable: bool = False,
    ) -> tuple[Values, list[Tensor]]:
        """
        The pure form of a call, which touches no variable: the new state, and probes.

        ``inputs`` has a tensor per input node; with no such node, one of shape (batch,
        steps, 0). ``portable`` keeps to operations that other runtimes can load.
        """
        return self.core.simulate(packed, state, inputs, training, portable)

    def get_config(self) -> dict[str, Any]:
        """What rebuilds the layer: the built operators, and never the plan."""
        circuit = write_circuit(self.plan.circuit, self.name)
        return {"circuit": circuit, **{key: getattr(self, key) for key in _CONFIG}}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "TensorGraph":
        """Plan the stored operators again."""
        plan = make_plan(read_circuit(config["circuit"]))
        keywords = {key: config[key] for key in _CONFIG}
        graph = cls(plan, Hosts(plan, config["seed"]), **keywords)
        graph.ensure_built()
        return graph

    def save_own_variables(self, store: KerasGroup) -> None:
        """
        Write the parameters by name, so that they load at any minibatch size.

        The weights of Keras layers are among them. Keras saves those as well, but finds
        its copies by their place in a model, and ``load_params`` has no model.
        """
        for name, array in self._contents().arrays(self.store).items():
            store[name] = array

    def load_own_variables(self, store: KerasGroup) -> None:
        """Read what `save_own_variables` wrote."""
        self.take(read_group(store, self.name, self._contents(), self.minibatch_size))

    def take(self, loaded: Loaded) -> bool:
        """Put a file's parameters into effect. Returns whether traces are now stale."""
        new_start = loaded.assign(self.store)
        if stale := refresh(self.keras_layers) or new_start:
            self.core.forget_programs()
        return stale

    def _contents(self) -> Contents:
        self.ensure_built()
        self.store.on_demand()
        return Contents.of(self.plan, self.layer_of)
