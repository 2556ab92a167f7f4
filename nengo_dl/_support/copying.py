"""Independent copies of Keras layers."""

import copy
import functools
import inspect
import numbers
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

_CONFIGURED = (keras.Initializer, keras.Regularizer, keras.constraints.Constraint)


def _held(layer: keras.Layer) -> list[Any]:
    return keras.tree.flatten(list(vars(layer).values()))


def sublayers(layer: keras.Layer) -> list[keras.Layer]:
    """The layers that ``layer`` holds itself, each once."""
    return list({id(x): x for x in _held(layer) if isinstance(x, keras.Layer)}.values())


def _parts(layer: keras.Layer) -> Iterator[Any]:
    """The classes and functions that ``layer`` is made of, at any depth."""
    yield type(layer)
    for inner in sublayers(layer):
        yield from _parts(inner)
    for part in _held(layer):
        if inspect.isfunction(part):
            yield part
        elif isinstance(part, _CONFIGURED):
            yield type(part)


def blank_copy(layer: keras.Layer) -> keras.Layer:
    """
    A layer with the settings of ``layer`` and none of its weights.

    Keras rebuilds only what it can find by name, which leaves out ``tf.nn.relu`` and
    users' unregistered classes, so we tell it about all that the layer holds.
    """
    known = {part.__name__: part for part in _parts(layer)}
    config = layer.get_config()
    if (
        inspect.isfunction(getattr(layer, "activation", None))
        and "activation" in config
    ):
        config["activation"] = layer.activation  # it may be a lambda, with no name
    # A config may hold other layers as they are. Keras' own from_config hands them to
    # the constructor, and a class that has its own expects them as they are saved.
    own = type(layer).from_config.__func__ is not keras.Layer.from_config.__func__
    stand_in = functools.cache(
        keras.saving.serialize_keras_object if own else blank_copy
    )
    for key, value in config.items():
        if any(isinstance(x, keras.Layer) for x in keras.tree.flatten(value)):
            config[key] = keras.tree.map_structure(
                lambda x: stand_in(x) if isinstance(x, keras.Layer) else x, value
            )
    with keras.saving.custom_object_scope(known):
        return type(layer).from_config(config)


def full_copy(layer: keras.Layer, build: Callable[[keras.Layer], Any]) -> keras.Layer:
    """
    A layer in the state of ``layer``, with variables of its own.

    ``build`` builds the blank copy. A config says only how a layer began, so whatever
    numbers it has drawn, adapted or been assigned since are copied too.
    """
    made = blank_copy(layer)
    build(made)
    copy_state(made, layer)
    return made


def copy_state(made: keras.Layer, layer: keras.Layer) -> None:
    """Put ``made``, a blank copy that has been built, in the state of ``layer``."""
    if {id(v) for v in made.variables} & {id(v) for v in layer.variables}:
        raise ValueError("A layer made from its config shares its variables.")
    made.set_weights(layer.get_weights())
    for ours, theirs in zip(_seeds(made), _seeds(layer), strict=True):
        ours.assign(theirs)
    _adopt(made, layer)
    for ours, theirs in zip(made.weights, layer.weights, strict=True):
        if ours.trainable != theirs.trainable:
            ours.trainable = theirs.trainable


def _seeds(layer: keras.Layer) -> list[keras.Variable]:
    return [v for v in layer.variables if v.name == "seed_generator_state"]


@functools.cache
def _is_bookkeeping(name: str) -> bool:
    """Whether Keras, or TensorFlow, keeps this attribute for itself on any layer."""
    return name.startswith("_self_") or name in vars(keras.Model(name="model"))


def _is_data(value: object) -> bool:
    if inspect.isfunction(value):
        return value.__closure__ is None  # a closure may hold the original layer
    if isinstance(value, numbers.Number | str | np.ndarray | np.generic | None):
        return True
    return keras.ops.is_tensor(value) and not hasattr(value, "assign")


def _adopt(made: keras.Layer, layer: keras.Layer) -> None:
    """Give ``made`` and its sublayers the plain attributes of ``layer`` and its."""
    if made.trainable != layer.trainable:
        made.trainable = layer.trainable
    for name, value in vars(layer).items():
        leaves = keras.tree.flatten(value)
        if leaves and all(map(_is_data, leaves)) and not _is_bookkeeping(name):
            setattr(made, name, keras.tree.map_structure(copy.copy, value))
    for ours, theirs in zip(sublayers(made), sublayers(layer), strict=True):
        _adopt(ours, theirs)
