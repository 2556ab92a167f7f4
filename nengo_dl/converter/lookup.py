"""From Keras' tensors and layers to the Nengo objects that stand for them."""

from collections.abc import Iterator, Mapping
from typing import Any

import keras

from nengo_dl.converter.graph import LayerCall, ModelTensor, trace, walk


class Graph:
    """The calls of a model, and the value that each of its Keras tensors has."""

    def __init__(self, model: keras.Model, timed: bool) -> None:
        self.model, self.timed = model, timed
        self.inputs = [ModelTensor(x.shape, x.dtype) for x in model.inputs]
        shapes = [x.shape for x in model.inputs]
        self.calls, _, self.outputs = trace(model, self.inputs, shapes, timed)
        self.by_layer: dict[Any, list[LayerCall]] = {}
        for call in walk(self.calls):
            self.by_layer.setdefault(call.layer, []).append(call)

        self.tensors = dict(zip(model.inputs, self.inputs, strict=True))
        self.tensors.update(zip(model.outputs, self.outputs, strict=True))
        self._scopes = [(model, self.inputs)]
        self._note_tensors(self.calls)

    def _note_tensors(self, calls: tuple[LayerCall, ...]) -> None:
        """Keras shows the tensors of a layer's first call: see if it is one of ours."""
        for call in calls:
            layer = call.layer
            if call.body and isinstance(layer, keras.Model):
                if len(self.by_layer[layer]) == 1:
                    self._scopes.append((layer, list(call.inputs)))
                    for tensor, value in zip(layer.inputs, call.inputs, strict=True):
                        self.tensors.setdefault(tensor, value)
                    self._note_tensors(call.body)
                continue
            first = keras.tree.flatten(getattr(layer, "input", ()))
            if tuple(map(self.tensors.get, first)) == call.inputs:
                results = keras.tree.flatten(layer.output)
                for tensor, value in zip(results, call.outputs, strict=True):
                    self.tensors.setdefault(tensor, value)

    def value_of(self, key: Any) -> ModelTensor:
        """The value of a tensor, a list of one tensor, or a layer's output."""
        if isinstance(key, list | tuple) and len(key) == 1:
            key = key[0]
        if isinstance(key, keras.Layer):
            return self._output_of(key)
        if not isinstance(key, keras.KerasTensor):
            raise KeyError(f"expected a Keras tensor or layer, got {key!r}")
        if key not in self.tensors:
            self.tensors[key] = self._search(key)
        return self.tensors[key]

    def _output_of(self, layer: keras.Layer) -> ModelTensor:
        if layer not in self.by_layer:  # an input layer, or the model itself
            ends = getattr(layer, "outputs", None) or getattr(layer, "output", None)
            if ends is None:
                raise KeyError(f"layer {layer.name!r} is not in the converted model")
            return self.value_of(ends)
        values = [value for call in self.by_layer[layer] for value in call.outputs]
        if len(values) > 1:
            raise KeyError(
                f"layer {layer.name!r} gives {len(values)} tensors in this model. Look "
                "up the tensor that you mean."
            )
        return values[0]

    def _search(self, tensor: keras.KerasTensor) -> ModelTensor:
        """Trace the part of the model that leads to ``tensor``, and match its calls."""
        for model, inputs in self._scopes:
            try:
                # The outputs are there because Keras wants every input to be used.
                part = keras.Model(model.inputs, [tensor, *model.outputs])
            except ValueError:
                continue
            shapes = [x.shape for x in model.inputs]
            calls, _, (wanted, *_) = trace(part, inputs, shapes, timed=False)
            same = {value: value for value in inputs}
            for call in walk(calls):
                sources = tuple(same.get(value) for value in call.inputs)
                for ours in self.by_layer.get(call.layer, ()):
                    if ours.inputs == sources:
                        same.update(zip(call.outputs, ours.outputs, strict=True))
            if wanted in same:
                return same[wanted]
        raise KeyError(f"tensor {tensor.name!r} is not in the converted model")


class Lookup(Mapping[Any, Any]):
    """Nengo objects by Keras tensor. A layer stands for its output."""

    def __init__(
        self, graph: Graph, objects: Mapping[ModelTensor, Any], what: str
    ) -> None:
        self._graph = graph
        self._objects = objects
        self._what = what

    def __getitem__(self, key: Any) -> Any:
        value = self._graph.value_of(key)
        if value not in self._objects:
            raise KeyError(
                f"{getattr(key, 'name', key)!r} is not {self._what} of the model. "
                "Converter.layers has the object for any tensor."
            )
        return self._objects[value]

    def __iter__(self) -> Iterator[Any]:
        first: dict[ModelTensor, Any] = {}
        for tensor, value in self._graph.tensors.items():
            first.setdefault(value, tensor)
        return iter([first[value] for value in self._objects if value in first])

    def __len__(self) -> int:
        return sum(1 for _ in self)
