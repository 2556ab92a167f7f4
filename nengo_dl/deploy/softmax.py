"""Recognises Keras' softmax, the one layer that targets without Keras can run."""


def width_of(layer: object, shape: tuple[int, ...] | None) -> int | None:
    """The length of the last axis, if ``layer`` is a softmax over that."""
    if layer is None or not shape:
        return None
    import keras  # A simulator without TensorNodes has not loaded it.

    if type(layer) is keras.layers.Activation:
        is_softmax = layer.activation is keras.activations.softmax
    else:
        is_softmax = type(layer) is keras.layers.Softmax and layer.axis in (
            -1,
            len(shape),
        )
    return shape[-1] if is_softmax else None
