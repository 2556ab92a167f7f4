"""Names the arrays of a planned network, as parameter files know them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nengo_dl.plan.circuit import Parameter
from nengo_dl.plan.plan import Plan
from nengo_dl.storage.params_format import Field


def parameter_fields(plan: Plan) -> dict[Field, Parameter]:
    """The parameters that belong to the user's ensembles and connections."""
    return {
        Field(
            parameter.name,
            parameter.built.shape,
            plan.circuit.settings.dtype,
            str(parameter.owner),
            per_example=parameter in plan.learned,
            required=parameter.attribute in ("bias", "weights"),
        ): parameter
        for parameter in plan.circuit.parameters
        if parameter.attribute != "constant"
    }


def worth_saving(plan: Plan, parameter: Parameter, value: np.ndarray) -> bool:
    """False for untouched encoders with no input, which hold nothing but the gains."""
    return (
        parameter.attribute != "scaled_encoders"
        or parameter in plan.slots
        or parameter in plan.learned
        or not np.array_equal(value, parameter.built.astype(value.dtype))
    )


def layer_fields(plan: Plan, layer_of: Mapping[Any, Any]) -> dict[Field, Any]:
    """The variables of built Keras layers. A shared one is named for one node."""
    places = plan.circuit.places
    fields, seen = {}, set()
    for operator in sorted(layer_of, key=places.__getitem__):
        layer = layer_of[operator]
        if id(layer) in seen:
            continue
        seen.add(id(layer))
        for index, variable in enumerate(layer.weights):
            name = f"{places[operator]}.layer_weights[{index}]"
            owner = f"{variable.path} in {operator.tag}"
            fields[Field(name, tuple(variable.shape), variable.dtype, owner)] = variable
    return fields
