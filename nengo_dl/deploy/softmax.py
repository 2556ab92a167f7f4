"""Recognises a softmax, the one layer that targets without Keras can run."""

from nengo_dl._support.softmax import SoftmaxOutput


def softmax_width(obj: object) -> int | None:
    """The length of a row, if a node or its operator is a softmax of rows."""
    for name in "output", "fn":
        if isinstance(function := getattr(obj, name, None), SoftmaxOutput):
            return function.width
    layer = getattr(obj, "tensor_func", getattr(obj, "func", None))
    if layer is None or not (shape := getattr(obj, "shape_in", None)):
        return None
    import keras  # A simulator without TensorNodes has not loaded it.

    if type(layer) is keras.layers.Activation:
        found = layer.activation is keras.activations.softmax
    else:
        found = type(layer) is keras.layers.Softmax and layer.axis in (-1, len(shape))
    return shape[-1] if found else None
