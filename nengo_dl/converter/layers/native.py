"""What the built-in converters share."""

from typing import Any

import keras
import nengo
import numpy as np

from nengo_dl.converter.base import LayerConverter
from nengo_dl.converter.graph import Shape
from nengo_dl.converter.temporal import step_shape


def family(*stems: str) -> list[type]:
    """The 1D, 2D and 3D Keras layers with these names, as far as they exist."""
    names = [f"{stem}{rank}D" for stem in stems for rank in (1, 2, 3)]
    return [
        getattr(keras.layers, name) for name in names if hasattr(keras.layers, name)
    ]


def to_numpy(tensor: Any) -> np.ndarray:
    """A copy of a variable's or a tensor's value."""
    return np.array(keras.ops.convert_to_numpy(tensor))


class NativeConverter(LayerConverter):
    """
    Works with the shapes of one step.

    In these a time axis has length 1, so that Keras' axis numbers still hold.
    """

    def step_in(self, node_id: int, index: int = 0) -> Shape:
        """The shape of an input, for one example and one step."""
        call = self.calls[node_id]
        return step_shape(call.shapes_in[index], call.timed)

    def step_out(self, node_id: int) -> Shape:
        """The shape of the output, for one example and one step."""
        call = self.calls[node_id]
        return step_shape(call.shapes_out[0], call.timed_out)

    def add_node(self, node_id: int) -> nengo.Node:
        """The output object of a layer that has no activation to swap."""
        size = int(np.prod(self.step_out(node_id)))
        return nengo.Node(size_in=size, label=self.label(node_id))

    def rearrange(self, pre: Any, sources: np.ndarray, post: Any) -> None:
        """Connect ``pre[sources]`` to ``post``, where a source of -1 is a zero."""
        sources = sources.ravel()
        filled = np.flatnonzero(sources >= 0)
        self.connect(
            pick(pre, sources[filled], pre.size_out), pick(post, filled, post.size_in)
        )

    def broadcast_shape(self, node_id: int, array: np.ndarray) -> np.ndarray:
        """An array that broadcasts to `step_out`, made to broadcast to the output."""
        extra = array.ndim - len(self.output_shape(node_id))
        return array.reshape(array.shape[max(extra, 0) :])


def pick(obj: Any, places: np.ndarray, size: int) -> Any:
    """``obj[places]``, in the cheapest form: a range of places is a view."""
    places = places.ravel()
    if np.array_equal(places, np.arange(places[0], places[0] + len(places))):
        start = int(places[0])
        return obj if len(places) == size else obj[start : start + len(places)]
    return obj[places]
