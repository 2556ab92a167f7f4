"""Keras layers and tensor functions as objects of a Nengo network."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

import keras
import nengo
import numpy as np
from nengo.base import NengoObject
from nengo.builder import Builder, Signal
from nengo.builder.operator import Reset
from nengo.exceptions import SimulationError, ValidationError
from nengo.params import BoolParam, Default, Parameter, ShapeParam
from numpy.typing import ArrayLike

from nengo_dl._support.messages import warn
from nengo_dl.config import configure_settings, get_setting
from nengo_dl.engines.graph.backends import Tensor
from nengo_dl.engines.graph.tensor_functions import (
    describe,
    initial_states,
    is_cell,
    output_shape,
)
from nengo_dl.models.registry import KerasOperator

__all__ = ["Layer", "TensorNode", "tensor_layer"]

ShapeLike = int | Sequence[int] | None
Upstream: TypeAlias = NengoObject | nengo.base.ObjView | nengo.ensemble.Neurons
TransformLike: TypeAlias = (
    nengo.transforms.Transform | nengo.dists.Distribution | ArrayLike | None
)
#: A `TensorNode`, or the neurons of an ensemble.
Made: TypeAlias = nengo.Node | nengo.ensemble.Neurons


def _refuse_to_run(*args: object) -> NoReturn:
    raise SimulationError(
        "A TensorNode holds Keras code, which this simulator cannot run. Use "
        "nengo_dl.Simulator, or replace it with a nengo.Node."
    )


class _ShapeParam(ShapeParam):
    """A shape, which may also be given as a list or a single length."""

    def coerce(self, instance: NengoObject, value: object) -> tuple[int, ...] | None:
        if isinstance(value, int | np.integer):
            value = (value,)
        if isinstance(value, tuple | list) and None in value:
            raise ValidationError(
                f"expected the length of each axis, got {value}. Leave out the batch "
                "axis.",
                attr=self.name,
                obj=instance,
            )
        return super().coerce(instance, value)


class _FunctionParam(Parameter):
    """The function of a node, which also gives ``shape_out`` where that is missing."""

    def coerce(self, node: "TensorNode", func: object) -> object:
        if not callable(func) or isinstance(func, type):
            hint = " Make an instance of the class." if isinstance(func, type) else ""
            raise ValidationError(
                f"expected a function or a Keras layer, got {func!r}.{hint}",
                attr=self.name,
                obj=node,
            )
        if is_cell(func) and node.pass_time:
            raise ValidationError(
                f"the RNN cell {describe(func)} takes no time. Use pass_time=False.",
                attr="pass_time",
                obj=node,
            )
        if node.shape_in is None and not node.pass_time:
            raise ValidationError(
                f"{describe(func)} would get no argument. Give shape_in, or "
                "pass_time=True.",
                attr="shape_in",
                obj=node,
            )
        if node.shape_out is None:
            network = nengo.Network.context[0] if len(nengo.Network.context) else None
            dtype = get_setting(network, "dtype", "float32")
            node.shape_out = output_shape(func, node.shape_in, node.pass_time, dtype)
        return super().coerce(node, func)


class TensorNode(nengo.Node):
    """
    A node that runs a Keras layer, or a function of tensors, inside the compiled loop.

    Gradients pass through it. A layer's weights are trained and saved with the
    network's, but belong to the layer: they outlast ``reset`` and the simulator.

    Parameters
    ----------
    tensor_func
        A function ``f(t, x)``, or a Keras layer, which gets the list ``[t, x]``. ``t``
        is a scalar and ``x`` has shape ``(batch, *shape_in)``. It returns one tensor. A
        Keras RNN cell takes one step per simulation step, and the simulator keeps its
        state.
    shape_in
        The shape of ``x``, without the batch axis. With None there is no ``x``.
    shape_out
        The shape of the result, without the batch axis. With None it is inferred.
    pass_time
        Whether there is a ``t``. The default is True, except for an RNN cell.
    label
        A name for the node.
    """

    tensor_func: Any = _FunctionParam("tensor_func", readonly=False)
    shape_in: Any = _ShapeParam("shape_in", default=None, low=1, optional=True)
    shape_out: Any = _ShapeParam("shape_out", default=None, low=1, optional=True)
    pass_time = BoolParam("pass_time", default=True)

    _param_init_order = ["shape_in", "shape_out", "pass_time", "tensor_func"]

    def __init__(
        self,
        tensor_func: Callable[..., Tensor],
        shape_in: ShapeLike = Default,
        shape_out: ShapeLike = Default,
        pass_time: bool = Default,
        label: str | None = Default,
    ) -> None:
        # Node's own constructor would set the three properties below.
        NengoObject.__init__(self, label=label, seed=None)
        self.shape_in = shape_in
        self.shape_out = shape_out
        self.pass_time = (
            False if pass_time is Default and is_cell(tensor_func) else pass_time
        )
        self.tensor_func = tensor_func

    @property
    def output(self) -> Callable[..., NoReturn]:
        """What another backend would call, which raises ``SimulationError``."""
        return _refuse_to_run

    @property
    def size_in(self) -> int:
        """The number of input values per example."""
        return 0 if self.shape_in is None else int(math.prod(self.shape_in))

    @property
    def size_out(self) -> int:
        """The number of output values per example."""
        return 0 if self.shape_out is None else int(math.prod(self.shape_out))


class SimTensorNode(KerasOperator):
    """
    ``output = func(time, input)``, less whichever of the two is None.

    If ``func`` is an RNN cell, ``state`` has a signal for each of its states, and
    ``output, states = func(input, nest_states(states))``.
    """

    def __init__(
        self,
        func: Callable[..., Tensor],
        time: Signal | None,
        input: Signal | None,
        output: Signal,
        shape_in: tuple[int, ...] | None,
        shape_out: tuple[int, ...],
        state: dict[str, Signal] | None = None,
        tag: str | None = None,
    ) -> None:
        super().__init__(tag=tag)
        self.func = func
        self.time = time
        self.input = input
        self.output = output
        self.shape_in = shape_in
        self.shape_out = shape_out
        self.state = dict(state or {})
        self.sets = [output, *self.state.values()]
        self.incs: list[Signal] = []
        self.reads = [signal for signal in (time, input) if signal is not None]
        self.updates: list[Signal] = []

    def nest_states(self, states: list[Tensor]) -> list[Tensor]:
        """Arrange one tensor per entry of ``state`` as the cell takes them."""
        sizes = self.func.state_size  # type: ignore[attr-defined]
        if keras.tree.is_nested(sizes):
            return keras.tree.pack_sequence_as(list(sizes), states)
        return states

    def make_step(self, signals: object, dt: float, rng: object) -> NoReturn:
        """Nengo's own simulator calls this, and cannot run the node."""
        _refuse_to_run()


@Builder.register(TensorNode)
def build_tensor_node(model: nengo.builder.Model, node: TensorNode) -> None:
    """Add the signals and the operator of ``node`` to ``model``."""
    func, source = node.tensor_func, None
    if node.shape_in is not None:
        source = Signal(shape=node.size_in, name=f"{node}.in")
        model.add_op(Reset(source))
    output = Signal(shape=node.size_out, name=f"{node}.out")
    state = {
        f"state{i}": Signal(value.astype(output.dtype), name=f"{node}.state{i}")
        for i, value in enumerate(initial_states(func))
    }
    model.sig[node].update({"in": source, "out": output, **state})
    model.params[node] = None
    time = model.time if node.pass_time else None
    model.add_op(
        SimTensorNode(
            func, time, source, output, node.shape_in, node.shape_out, state, str(node)
        )
    )


class Layer:
    """
    Add a layer to a network in the style of Keras: ``x = Layer(layer_func)(x)``.

    ``layer_func`` is a function of one tensor, a Keras layer, model or RNN cell, or a
    Nengo neuron type.
    """

    def __init__(
        self, layer_func: Callable[..., Tensor] | nengo.neurons.NeuronType
    ) -> None:
        self.layer_func = layer_func

    def __call__(
        self,
        input: Upstream,
        transform: TransformLike = None,
        shape_in: ShapeLike = None,
        synapse: nengo.synapses.Synapse | float | None = None,
        return_conn: bool = False,
        **layer_args: Any,
    ) -> Made | tuple[Made, nengo.Connection]:
        """
        Make the layer's object, and connect ``input`` to it.

        The result is a `TensorNode`, or the neurons of a new ensemble, made with
        ``layer_args``; with ``return_conn``, it is that and the connection. The
        connection has ``transform`` and ``synapse``, and is not trainable.
        ``shape_in`` defaults to the flat size of what the connection delivers.
        """
        delivered = _delivered_size(input, transform)
        if shape_in is None:
            shape_in = (delivered,)
        if isinstance(self.layer_func, nengo.neurons.NeuronType):
            size = int(np.prod(shape_in))
            made = nengo.Ensemble(size, 1, neuron_type=self.layer_func, **layer_args)
            obj = made.neurons
        else:
            made = obj = TensorNode(
                self.layer_func, shape_in=shape_in, pass_time=False, **layer_args
            )
        try:
            conn = nengo.Connection(input, obj, synapse=synapse, transform=transform)
        except ValidationError as error:
            network = nengo.Network.context[-1]
            (network.nodes if made is obj else network.ensembles).remove(made)
            if transform is None and obj.size_in != delivered:
                raise ValidationError(
                    f"expected a shape of the {delivered} values that {input} gives, "
                    f"got {shape_in}. Change it, or give a transform.",
                    attr="Layer.shape_in",
                ) from error
            raise
        _freeze(conn)
        return (obj, conn) if return_conn else obj

    def __str__(self) -> str:
        func = self.layer_func
        return f"Layer({getattr(func, 'name', getattr(func, '__name__', func))})"


def _delivered_size(source: Upstream, transform: TransformLike) -> int:
    if not hasattr(source, "size_out"):
        raise ValidationError(
            f"expected a Nengo object, such as a Node or another Layer's result, got "
            f"{type(source).__name__}. Wrap values in a nengo.Node.",
            attr="Layer.input",
        )
    if isinstance(transform, nengo.transforms.Transform):
        return int(transform.size_out)
    shape = () if transform is None else np.shape(transform)
    return shape[0] if len(shape) == 2 else int(source.size_out)


def _freeze(conn: nengo.Connection) -> None:
    """Mark it in the outermost network, so that any open one can overrule the mark."""
    for network in list(nengo.Network.context):
        if get_setting(network, "trainable", "unset") == "unset":
            with network:
                configure_settings(trainable=None)
    nengo.Network.context[0].config[conn].trainable = False


def tensor_layer(
    input: Upstream,
    layer_func: Callable[..., Tensor] | nengo.neurons.NeuronType,
    **kwargs: Any,
) -> Made | tuple[Made, nengo.Connection]:
    """An old spelling of ``Layer(layer_func)(input, **kwargs)``."""
    warn(
        "tensor_layer(x, f) is deprecated. Write nengo_dl.Layer(f)(x).",
        DeprecationWarning,
    )
    return Layer(layer_func)(input, **kwargs)
