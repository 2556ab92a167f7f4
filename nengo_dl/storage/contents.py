"""What a parameter file holds of a planned network, in an ``.npz`` or a Keras file."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from nengo_dl.plan.circuit import Draw, Drawn, Parameter, sparse_entries
from nengo_dl.plan.draws import origin_number
from nengo_dl.plan.learning import factors_of
from nengo_dl.plan.plan import Plan
from nengo_dl.projections.operators import SimProjection
from nengo_dl.storage.params_format import (
    STATE,
    Field,
    Header,
    is_spare_state,
    to_arrays,
)
from nengo_dl.storage.store import Store

Values = dict[Parameter, np.ndarray]


class LayerWeight(Protocol):
    """A variable of a Keras layer."""

    trainable: bool

    def numpy(self) -> np.ndarray: ...
    def assign(self, value: np.ndarray, /) -> object: ...


@dataclass(frozen=True)
class Contents:
    """The arrays that a network has a place for, by their names in files."""

    plan: Plan
    parameters: Mapping[Field, Parameter]
    weights: Mapping[Field, LayerWeight]
    state: Mapping[Field, str]

    @classmethod
    def of(
        cls, plan: Plan, layer_of: Mapping[Any, Any], with_state: bool = False
    ) -> "Contents":
        """``layer_of`` has the built Keras layer of each TensorNode's operator."""
        state = _state_fields(plan) if with_state else {}
        return cls(plan, _parameter_fields(plan), _layer_fields(plan, layer_of), state)

    def drawn_field(self, draw: Draw, array: Drawn, name: str | None = None) -> Field:
        """The field of a drawn array, which a file may have under another ``name``."""
        parameter, circuit = array.parameter, self.plan.circuit
        owner = f"{array.recipe}, of {circuit.labels.get(draw.place, draw.place)}"
        shape, dtype = parameter.built.shape, circuit.settings.dtype
        return Field(name or parameter.name, shape, dtype, owner)

    def index_fields(self) -> dict[Field, Parameter]:
        """Where the entries of each sparse matrix are."""
        return {
            Field(_indices_name(p), (p.built.size, 2), "int64", f.owner): p
            for f, p in self.parameters.items()
            if p.signal.sparse
        }

    def synapse_fields(self) -> dict[Field, tuple[Parameter, SimProjection]]:
        """The synapses of each projection, with its weights and its operator."""
        operators = self.plan.circuit.operators
        found = {op.reads[0]: op for op in operators if isinstance(op, SimProjection)}
        return {
            Field(
                f.name.removesuffix("weights") + "synapses",
                (*f.shape, 3),
                "float64",
                f.owner,
            ): (p, found[p.signal])
            for f, p in self.parameters.items()
            if p.signal in found
        }

    def values(self, store: Store) -> dict[Field, np.ndarray]:
        """All that a file holds, but for state."""
        get = store.get_many
        pairs = zip(self.parameters.items(), get(self.parameters.values()), strict=True)
        values = {f: value for (f, p), value in pairs if self._matters(p, value)}
        drawn = {
            self.drawn_field(draw, array): array.parameter
            for draw in self.plan.circuit.draws
            for array in draw.arrays
        }
        values.update(zip(drawn, get(drawn.values()), strict=True))
        values |= {field: indices(p) for field, p in self.index_fields().items()}
        values |= {f: op.table() for f, (_, op) in self.synapse_fields().items()}
        return values | {f: np.asarray(v.numpy()) for f, v in self.weights.items()}

    def arrays(self, store: Store, **extra: Any) -> dict[str, np.ndarray]:
        """What goes into a file. ``extra`` goes into its header."""
        circuit = self.plan.circuit
        values = self.values(store)
        state = store.get_named_state() if self.state else {}
        values |= {f: state[name] for f, name in self.state.items() if name in state}
        origins = store.get_many(draw.origin for draw in circuit.draws)
        draws: Header = {
            draw.place: {
                "origin": origin_number(origin),
                "recipes": {a.parameter.name: a.recipe for a in draw.arrays},
            }
            for draw, origin in zip(circuit.draws, origins, strict=True)
        }
        return to_arrays(values, labels=circuit.labels, draws=draws, **extra)

    def _matters(self, parameter: Parameter, value: np.ndarray) -> bool:
        """False for untouched encoders with no input that hold only one gain."""
        return (
            parameter.attribute != "scaled_encoders"
            or parameter in self.plan.slots
            or parameter in self.plan.learned
            or not np.array_equal(value, parameter.built.astype(value.dtype))
            or np.ptp(abs(value)) > 0
        )


def _indices_name(parameter: Parameter) -> str:
    """The array that says where a sparse parameter's entries are."""
    return parameter.name.removesuffix("weights") + "indices"


def indices(parameter: Parameter) -> np.ndarray:
    """The row and column of each of a sparse parameter's entries."""
    return np.column_stack(sparse_entries(parameter.signal.initial_value)[:2])


def _parameter_fields(plan: Plan) -> dict[Field, Parameter]:
    return {
        Field(
            parameter.name,
            parameter.built.shape,
            plan.circuit.settings.dtype,
            str(parameter.owner),
            per_example=parameter in plan.learned,
            required=parameter.attribute in ("bias", "weights", "delays"),
        ): parameter
        for parameter in plan.circuit.parameters
        if parameter.attribute != "constant"
    }


def _layer_fields(plan: Plan, layer_of: Mapping[Any, Any]) -> dict[Field, LayerWeight]:
    """A shared layer is named for one node."""
    places = plan.circuit.places
    fields, seen = {}, set()
    for operator in sorted(layer_of, key=places.__getitem__):
        layer = layer_of[operator]
        if id(layer) in seen:
            continue
        seen.add(id(layer))
        for index, weight in enumerate(layer.weights):
            name = f"{places[operator]}.layer_weights[{index}]"
            owner = f"{weight.path} in {operator.tag}"
            shape = tuple(weight.shape)
            fields[Field(name, shape, weight.dtype, owner, finite=False)] = weight
    return fields


def _state_fields(plan: Plan) -> dict[Field, str]:
    sizes = {name: span.size for name, span in plan.named_state.items()}
    sizes |= {name: weights.size for name, weights in plan.factored.items()}
    # A file has a rule's change as a matrix if the rule ran in Python.
    either = {n for name in plan.factored for n in (name, *factors_of(name, sizes))}
    return {
        Field(
            STATE + name,
            (int(size),),
            plan.circuit.settings.dtype,
            "state",
            per_example=True,
            required=not (is_spare_state(name) or name in either),
            finite=False,
        ): name
        for name, size in sizes.items()
    }
