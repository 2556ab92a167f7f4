"""The regularisers that a converter has put on connections."""

from collections.abc import Sequence

import keras
from keras import ops

from nengo_dl._support.marks import penalty_of
from nengo_dl.engines.graph.backends import Tensor
from nengo_dl.plan.plan import Bank, Plan


class BankPenalty(keras.Regularizer):
    """The sum of the penalties on a bank's parameters, each in its own shape."""

    def __init__(self, bank: Bank) -> None:
        self.shape = bank.parameters[0].built.shape
        self.penalties = {
            index: penalty
            for index, p in enumerate(bank.parameters)
            if p.attribute == "weights" and (penalty := penalty_of(p.owner))
        }

    def __call__(self, x: Tensor) -> Tensor:
        rows = ops.reshape(x, (-1, *self.shape))
        return sum(penalty(rows[i]) for i, penalty in self.penalties.items())


def attach_penalties(plan: Plan, variables: Sequence[keras.Variable]) -> None:
    """Have Keras add the penalties on trainable banks to any model's loss."""
    for bank, variable in zip(plan.banks, variables, strict=True):
        if (penalty := BankPenalty(bank)).penalties:
            variable.regularizer = penalty
