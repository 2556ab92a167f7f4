"""Which connection holds which Keras variable, and the way back after training."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import keras
import nengo
import numpy as np
from keras import ops

from nengo_dl._support.copying import blank_copy, copy_state
from nengo_dl.converter.graph import has_graph
from nengo_dl.converter.options import refuse
from nengo_dl.engines.graph.backends import Tensor
from nengo_dl.simulator import Simulator


@dataclass(frozen=True)
class KerasPenalty:
    """A ``share`` of a variable's regulariser, on a connection's weights."""

    regularizer: keras.Regularizer
    shape: tuple[int, ...]
    swapped: bool
    share: float

    def __call__(self, weights: Tensor) -> Tensor:
        weights = ops.swapaxes(weights, -1, -2) if self.swapped else weights
        return self.share * self.regularizer(ops.reshape(weights, self.shape))


@dataclass(frozen=True, eq=False)
class Tie:
    """``conn`` holds ``variable``, with the last two axes ``swapped`` or not."""

    conn: nengo.Connection
    variable: keras.Variable
    swapped: bool

    def value(self, sim: Simulator) -> np.ndarray:
        """The connection's present weights, as Keras lays them out."""
        weights = np.asarray(sim.data[self.conn].weights)
        weights = weights.swapaxes(-1, -2) if self.swapped else weights
        return weights.reshape(self.variable.shape)


def trained_model(
    model: keras.Model,
    sim: Simulator,
    own: Sequence[nengo.Connection | nengo.Ensemble],
    ties: Sequence[Tie],
    copies: Mapping[keras.Layer, keras.Layer],
) -> tuple[keras.Model, dict[keras.Operation, keras.Operation]]:
    """
    A copy of ``model`` with the weights in ``sim``, and the copy of each layer.

    ``own`` is what the converter made, and ``copies`` are the layers in TensorNodes.
    """
    if not isinstance(sim, Simulator) or not all(obj in sim.data for obj in own):
        raise refuse(
            "to_keras.sim", f"expected a nengo_dl.Simulator of this net, got {sim!r}."
        )
    tied = {tie.conn for tie in ties}
    for obj in own:
        if obj not in tied and _has_changed(obj, sim):
            raise refuse(
                "to_keras.sim",
                f"{obj} was trained, and no Keras weight stands for it. Make it not "
                "trainable, or keep the result with sim.save_params.",
            )
    values: dict[int, np.ndarray] = {}
    for variable, value in _values(sim, ties, copies):
        if not np.array_equal(values.setdefault(id(variable), value), value):
            raise refuse(
                "to_keras.sim",
                f"the uses of {variable.path!r} were trained apart, and Keras has one "
                "weight for them all. Give each use a layer of its own.",
            )
    clone, clones = _cloned(model)
    for layer, made in clones.items():
        if made is not layer and not has_graph(layer):
            copy_state(made, layer)
            for ours, theirs in zip(made.weights, layer.weights, strict=True):
                ours.assign(values.get(id(theirs), ours))
    return clone, clones


def _has_changed(obj: nengo.Connection | nengo.Ensemble, sim: Simulator) -> bool:
    name = "weights" if isinstance(obj, nengo.Connection) else "bias"
    now, built = (getattr(x, name) for x in (sim.data[obj], sim.model.params[obj]))
    if built is None:
        return False
    now, built = (x if isinstance(x, np.ndarray) else x.data for x in (now, built))
    return not np.allclose(now, built, rtol=1e-6, atol=0)


def _values(
    sim: Simulator, ties: Sequence[Tie], copies: Mapping[keras.Layer, keras.Layer]
) -> Iterator[tuple[keras.Variable, np.ndarray]]:
    for tie in ties:
        yield tie.variable, tie.value(sim)
    for layer, copy in copies.items():
        for variable, trained in zip(layer.weights, copy.weights, strict=True):
            yield variable, trained.numpy()


def _cloned(model: keras.Model) -> tuple[keras.Model, dict[keras.Layer, keras.Layer]]:
    clones: dict[keras.Layer, keras.Layer] = {}

    @functools.cache
    def clone(layer: keras.Layer) -> keras.Layer:
        built_in = type(layer).__module__.startswith("keras.")
        if not isinstance(layer, keras.Layer):
            return layer  # an operation, such as x + y
        if has_graph(layer):
            made = keras.models.clone_model(layer, clone_function=clone)
        elif layer.variables or (built_in and type(layer) is not keras.layers.Lambda):
            made = blank_copy(layer)
        else:
            made = layer  # a user's code, with no weights and perhaps no config
        clones[layer] = made
        return made

    return clone(model), clones
