"""Rates that level off at ``1 / tau_ref``."""

import nengo

from nengo_dl.expr import Expr, apply
from nengo_dl.models.definition import Constants, NeuronModel


def sigmoid(c: Constants, J: Expr) -> dict[str, Expr]:
    """``1 / (tau_ref * (1 + exp(-J)))``."""
    return {"output": apply("sigmoid", J) * (1 / c.tau_ref)}


def tanh(c: Constants, J: Expr) -> dict[str, Expr]:
    """``tanh(J) / tau_ref``."""
    return {"output": apply("tanh", J) * (1 / c.tau_ref)}


SIGMOID = NeuronModel("Sigmoid", sigmoid).define(nengo.Sigmoid)
TANH = NeuronModel("Tanh", tanh).define(nengo.Tanh)
