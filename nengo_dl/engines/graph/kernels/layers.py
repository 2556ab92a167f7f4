"""
TensorNodes within the loop.

A layer never touches its variables there. It is handed their values, and what it would
have assigned, such as a moving mean, is carried to the next step.
"""

import math
import random
import zlib
from collections.abc import Iterator
from typing import Any

import keras
from keras import ops
from nengo.builder import Operator, Signal
from nengo.exceptions import ValidationError

from nengo_dl.engines.graph import backends
from nengo_dl.engines.graph.backends import Tensor, Values
from nengo_dl.engines.graph.kernels import noise
from nengo_dl.engines.graph.kernels.packing import Packing
from nengo_dl.engines.graph.kernels.stage import ROWS, Mode, batch_size, split, time_of
from nengo_dl.engines.graph.tensor_functions import describe
from nengo_dl.models import registry
from nengo_dl.plan.plan import Group, Plan

LOSS = "loss of "


def layers_of(plan: Plan) -> dict[Operator, keras.Layer]:
    """The Keras layer of each TensorNode's operator that has one, upstream first."""
    operators: list[Any] = list(plan.circuit.operators)
    return {
        op: op.func
        for op in operators
        if registry.is_tensor_node(op) and isinstance(op.func, keras.Layer)
    }


def seed_states(layer: keras.Layer) -> list[keras.Variable]:
    """The variables of the seed generators in a layer and its sublayers."""
    return [v for v in layer.variables if v.name == "seed_generator_state"]


def own_metrics(layer: keras.Layer) -> list[keras.metrics.Metric]:
    """The metrics that a layer updates in its ``call``: none that ``compile`` made."""
    held = layer.layers if isinstance(layer, keras.Model) else vars(layer).values()
    held = [list(x.values()) if isinstance(x, dict) else x for x in held]
    parts = [y for x in held for y in (x if isinstance(x, list | tuple) else [x])]
    found = [part for part in parts if isinstance(part, keras.metrics.Metric)]
    for part in {id(x): x for x in parts if isinstance(x, keras.Layer)}.values():
        found += own_metrics(part)
    return list({id(metric): metric for metric in found}.values())


def build_layers(plan: Plan, batch: int, seed: int) -> None:
    """Build the layers that have no weights yet, with ones that ``seed`` decides."""
    source, before = random.Random(seed), random.getstate()
    try:
        for op, layer in layers_of(plan).items():
            if not layer.built:
                # Keras seeds an initializer from `random` as it is made.
                for initializer in _unseeded(layer, set()):
                    initializer.seed = source.randint(1, 10**9)
                random.seed(source.random())
                _build(op, batch, plan.circuit.settings.dtype)
    finally:
        random.setstate(before)


def _unseeded(obj: object, seen: set[int]) -> Iterator[keras.Initializer]:
    if id(obj) in seen:
        return
    seen.add(id(obj))
    if isinstance(obj, keras.Initializer) and hasattr(obj, "seed"):
        if obj.get_config().get("seed", 0) is None:
            yield obj
    elif isinstance(obj, keras.Layer | dict | list | tuple):
        held = vars(obj) if isinstance(obj, keras.Layer) else obj
        for child in list(held.values() if isinstance(held, dict) else held):
            yield from _unseeded(child, seen)


def _build(op: Operator, batch: int, dtype: str) -> None:
    shapes: list[tuple[int, ...]] = [()] * (op.time is not None)
    shapes += [] if op.input is None else [(batch, *map(int, op.shape_in))]
    inputs = [keras.KerasTensor(shape, dtype) for shape in shapes]
    try:
        if op.state:
            op.func.build(shapes[0])
        else:
            op.func(inputs[0] if len(inputs) == 1 else inputs, training=False)
    except Exception as error:
        raise ValidationError(
            f"the layer {op.func.name!r} of {op.tag} could not be built on inputs of "
            f"shape {shapes}. Check shape_in and pass_time. The cause: {error}",
            attr="TensorNode.tensor_func",
        ) from error


class TensorNodeCall:
    """Calls the function, layer or RNN cell of one TensorNode."""

    attribute = "TensorNode.tensor_func"

    def __init__(self, group: Group, packing: Packing) -> None:
        kind: Any = group.kind
        self.op, self.packing = kind.operator, packing
        func = self.op.func
        self.name = f"{describe(func)} in {self.op.tag}"
        self.is_layer = isinstance(func, keras.Layer)
        self.seeds = seed_states(func) if self.is_layer else []
        others = {id(v): v for v in (func.variables if self.is_layer else [])}
        for metric in own_metrics(func) if self.is_layer else []:
            others |= {id(v): v for v in metric.variables}
        for seed in self.seeds:
            others.pop(id(seed), None)
        self.reads = tuple(packing.variable(v) for v in others.values())
        self._output = group.outputs["out0"].name
        self._losses: list[Tensor] = []

    def __call__(
        self, signals: dict[Signal, Tensor], values: Values, mode: Mode
    ) -> tuple[dict[Signal, Tensor], Values]:
        try:
            return self._call(signals, values, mode)
        except Exception:
            count, whole = batch_size(values), self.packing.batch
            if not isinstance(count, int) or count >= whole:
                raise
        # It has been traced on a whole minibatch, and may be written for that size.
        rows, gather = (
            ops.arange(whole, dtype="int32") % count,
            backends.current().gather,
        )
        signals = {signal: gather(x, rows, 0) for signal, x in signals.items()}
        values = values | {ROWS: gather(values[ROWS], rows, 0)}
        written, extra = self._call(signals, values, mode)
        return {signal: x[:count] for signal, x in written.items()}, extra

    def _call(
        self, signals: dict[Signal, Tensor], values: Values, mode: Mode
    ) -> tuple[dict[Signal, Tensor], Values]:
        op, inputs = self.op, []
        extra: Values = {}
        if op.time is not None:
            inputs.append(time_of(values, self.packing.dt, self.packing.dtype))
        if op.input is not None:
            inputs.append(split(signals[op.input], *map(int, op.shape_in)))
        states = [signals[signal] for signal in op.state.values()]
        if self.is_layer:
            y, states, extra = self._call_layer(inputs, states, values, mode)
        else:
            y = backends.current().call_function(op.func, inputs)
        written = dict(zip(op.state.values(), states, strict=True))
        return {op.output: self._checked(y, values), **written}, extra

    def _call_layer(
        self, inputs: list[Tensor], states: list[Tensor], values: Values, mode: Mode
    ) -> tuple[Tensor, list[Tensor], Values]:
        layer, variables = self.op.func, self.packing.variables
        mapping = [(variables[key], values[key]) for key in self.reads]
        mapping += [(v, self._seed(i, values)) for i, v in enumerate(self.seeds)]
        with keras.StatelessScope(mapping, collect_losses=True) as scope:
            before = {
                key: scope.get_current_value(variables[key]) for key in self.reads
            }
            if states:
                y, states = _step_cell(
                    layer, inputs[0], self.op.nest_states(states), mode
                )
            else:
                y = layer(
                    inputs[0] if len(inputs) == 1 else inputs, training=mode.training
                )
        after = {key: scope.get_current_value(variables[key]) for key in self.reads}
        extra = {
            k: ops.stop_gradient(x) for k, x in after.items() if x is not before[k]
        }
        if scope.losses:
            # The layer knows its losses by id, so another tensor must not inherit one.
            self._losses[:] = scope.losses
            losses = [ops.sum(ops.cast(x, self.packing.dtype)) for x in scope.losses]
            extra[LOSS + self._output] = sum(losses[1:], losses[0])
        return y, states, extra

    def _seed(self, index: int, values: Values) -> Tensor:
        """The state of a seed generator on this step, for this replica's rows."""
        stream = noise.word(zlib.crc32(f"{self._output} {index}".encode()))
        key = noise.mix(noise.row_keys(values)[0] + stream)
        key = ops.cast(ops.right_shift(key, noise.word(1)), "int32")
        return ops.cast(ops.stack([key, key * 0]), self.seeds[index].dtype)

    def _checked(self, y: Tensor, values: Values) -> Tensor:
        if not ops.is_tensor(y):
            self._refuse("one tensor of Keras' backend", type(y).__name__)
        size, dtype = int(self.op.output.size), self.packing.dtype
        batch = batch_size(values)
        if len(y.shape) and self.op.input is None and y.shape[0] == self.packing.batch:
            # A function of time alone cannot know of a batch of another size.
            y = backends.current().gather(y, values[ROWS] % self.packing.batch, 0)
        shape = tuple(y.shape)
        rows = not shape or (isinstance(batch, int) and shape[0] not in (batch, None))
        if rows or (None not in shape[1:] and math.prod(shape[1:]) != size):
            self._refuse(f"shape {(batch, *self.op.shape_out)}, batch first", shape)
        if (found := keras.backend.standardize_dtype(y.dtype)) != dtype:
            fix = (
                f"Give the layer dtype={dtype!r}"
                if self.is_layer
                else "Cast the result"
            )
            self._refuse(f"the simulator's dtype, {dtype}", f"{found}. {fix}")
        return y

    def _refuse(self, expected: str, got: object) -> None:
        raise ValidationError(
            f"{self.name} must return {expected}, got {got}.", attr=self.attribute
        )


def _step_cell(
    cell: keras.Layer, x: Tensor, states: Any, mode: Mode
) -> tuple[Tensor, list]:
    try:
        y, states = cell(x, states, training=mode.training)
    finally:
        # A cell keeps its dropout masks, which belong to the step being traced.
        for part in (cell, *getattr(cell, "cells", ())):
            for name in ("reset_dropout_mask", "reset_recurrent_dropout_mask"):
                getattr(part, name, lambda: None)()
    return y, keras.tree.flatten(states)
