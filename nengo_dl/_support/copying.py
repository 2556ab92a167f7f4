"""Independent copies of Keras layers."""

import inspect
from collections.abc import Iterator
from typing import Any

import keras

_CONFIGURED = (keras.Initializer, keras.Regularizer, keras.constraints.Constraint)


def _parts(layer: keras.Layer) -> Iterator[Any]:
    """The classes and functions that ``layer`` is made of, at any depth."""
    yield type(layer)
    for part in keras.tree.flatten(list(vars(layer).values())):
        if isinstance(part, keras.Layer):
            yield from _parts(part)
        elif inspect.isfunction(part):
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
    with keras.saving.custom_object_scope(known):
        return type(layer).from_config(config)
