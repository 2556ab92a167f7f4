"""A Nengo network as an ordinary layer of a Keras model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import keras
import nengo
from keras import ops
from nengo.exceptions import ValidationError

from nengo_dl import builder, config, plan
from nengo_dl.engines.graph.backends import Tensor
from nengo_dl.hosts import Hosts
from nengo_dl.runtime import options
from nengo_dl.runtime.ports import choose_inputs, choose_outputs
from nengo_dl.tensor_graph import TensorGraph

__all__ = ["NetworkLayer"]

Nodes: TypeAlias = nengo.Node | str | Sequence[nengo.Node | str] | None
Probes: TypeAlias = nengo.Probe | str | Sequence[nengo.Probe | str] | None
Shape = tuple[int | None, ...]
Shapes = Shape | Sequence[Shape]
Tensors: TypeAlias = "Tensor | Sequence[Tensor]"


@keras.saving.register_keras_serializable(package="nengo_dl")
class NetworkLayer(keras.Layer):
    """
    Simulates a Nengo network on sequences of shape (batch, steps, dimensions).

    Every sequence starts from the network's initial state, at any batch size. What a
    learning rule changes lasts for that sequence. The network is built at once, with
    its ``configure_settings``, and later changes to it have no effect.

    Parameters
    ----------
    network
        The network.
    inputs
        The input node that takes the layer's input, or a list of them for a list of
        tensors. Other nodes keep their own output. By default these are all input
        nodes but constants other than zero, which are taken for biases.
    outputs
        The probe whose values the layer returns, or a list of them for a list of
        tensors. By default, the network's only probe or a list of all of them.
    dt
        The length of a step in seconds.
    seed
        Seeds noise, random spikes and new Keras layers, as in ``Simulator``.
    dtype
        Overrides the network's ``dtype`` setting.
    """

    def __init__(
        self,
        network: nengo.Network | TensorGraph,
        inputs: Nodes = None,
        outputs: Probes = None,
        dt: float = 0.001,
        seed: int | None = None,
        dtype: str | None = None,
        **kwargs: object,
    ) -> None:
        if isinstance(network, TensorGraph):  # from a saved file
            super().__init__(dtype=network.dtype, autocast=False, **kwargs)
            graph = network
        else:
            options.check_network(network, None, dt, "NetworkLayer")
            seed = options.Options.checked(network, seed, None, 1, None, None).seed
            circuit = _circuit(network, inputs, outputs, dt, dtype)
            super().__init__(dtype=circuit.settings.dtype, autocast=False, **kwargs)
            steps = plan.make_plan(circuit)
            hosts = Hosts(steps, seed)
            graph = TensorGraph(steps, hosts, 1, seed, stateless=True, name=self.name)
        graph.ensure_built()
        self.graph = graph
        if not self.trainable:
            graph.trainable = False
        several = len(graph.plan.circuit.outputs) > 1
        self.returns_list = several or isinstance(outputs, (list, tuple))

    def build(self, input_shape: Shapes) -> None:
        """Check the shapes. The weights are the network's, which exist already."""
        if isinstance(input_shape, Mapping):
            raise ValidationError(
                "expected a tensor or a list of them, got a dict. Pass them in the "
                "order of NetworkLayer(..., inputs=).",
                attr=f"{self.name}.inputs",
            )
        shapes: list[Shape] = []
        keras.tree.map_shape_structure(lambda x: shapes.append(tuple(x)), input_shape)
        self._check_shapes(shapes)

    def compute_output_spec(
        self, inputs: Tensors, *args: object, **kwargs: object
    ) -> Tensors:
        """The shapes and types of the results, without tracing the step."""
        tensors = self._checked(inputs)
        extent = keras.KerasTensor((*tensors[0].shape[:2], 0), self.dtype)
        return self._results(self.graph.compute_output_spec([*tensors, extent]))

    def compute_output_shape(self, input_shape: Shapes) -> Shapes:
        """The shapes of the results."""
        inputs = keras.tree.map_shape_structure(keras.KerasTensor, input_shape)
        specs = self.compute_output_spec(inputs)
        return keras.tree.map_structure(lambda spec: spec.shape, specs)

    def call(self, inputs: Tensors, training: bool | None = None) -> Tensors:
        """Simulate. With ``training``, spiking neurons act as they do in ``fit``."""
        tensors = [ops.cast(x, self.dtype) for x in self._checked(inputs)]
        extent = tensors[0][:, :, :0]
        *probes, steps = self.graph([*tensors, extent], training=training)
        batch = ops.shape(extent)[0]
        probes = [
            ops.repeat(y, batch, axis=0) if readout.value.constant else y
            for y, readout in zip(probes, self.graph.plan.readouts, strict=True)
        ]
        return self._results([*probes, steps])

    def _checked(self, inputs: Tensors) -> list[Tensor]:
        tensors = keras.tree.flatten(inputs)
        self._check_shapes([tuple(x.shape) for x in tensors])
        return tensors

    def _check_shapes(self, shapes: list[Shape]) -> None:
        nodes, argument = self.graph.plan.circuit.inputs, f"{self.name}.inputs"
        if len(shapes) != len(nodes):
            raise ValidationError(
                f"expected one tensor for each of {[node.name for node in nodes]}, got "
                f"{len(shapes)}. Choose the nodes with NetworkLayer(..., inputs=).",
                attr=argument,
            )
        for node, shape in zip(nodes, shapes, strict=True):
            if len(shape) != 3 or shape[2] not in (node.size, None):
                hint = " Add a time axis, as keras.layers.RepeatVector does."
                raise ValidationError(
                    f"data for {node.name!r} must have shape (batch, steps, "
                    f"{node.size}), got {shape}.{hint * (len(shape) == 2)}",
                    attr=argument,
                )

    def _results(self, results: list[Tensor]) -> Tensors:
        return results[:-1] if self.returns_list else results[0]

    def get_config(self) -> dict[str, Any]:
        """What rebuilds the layer: the built operators, as JSON."""
        return {
            "graph": self.graph.get_config(),
            "returns_list": self.returns_list,
            "name": self.name,
            "trainable": self.trainable,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "NetworkLayer":
        """Plan the stored operators again."""
        graph = TensorGraph.from_config(config["graph"])
        layer = cls(graph, name=config["name"], trainable=config["trainable"])
        layer.returns_list = config["returns_list"]
        return layer


def _circuit(
    network: nengo.Network, inputs: Nodes, outputs: Probes, dt: float, dtype: str | None
) -> plan.Circuit:
    settings = replace(config.read_settings(network, dtype), use_loop=True)
    circuit = plan.describe(builder.build_model(network, dt, settings.dtype), settings)
    nodes = choose_inputs(circuit, inputs, "NetworkLayer.inputs")
    if not nodes:
        raise ValidationError(
            f"expected an input node in {network}, got none. Add a Node with "
            "size_in=0, such as nengo.Node(np.zeros(dimensions)), and connect it.",
            attr="NetworkLayer.inputs",
        )
    # A node that is always fed never calls its function, so files need not ask for it.
    unused = {node.operator for node in nodes}
    return replace(
        circuit,
        operators=tuple(op for op in circuit.operators if op not in unused),
        places={op: at for op, at in circuit.places.items() if op not in unused},
        inputs=tuple(replace(node, operator=None) for node in nodes),
        outputs=tuple(choose_outputs(circuit, outputs, "NetworkLayer.outputs")),
    )
