"""A softmax for a plain `nengo.Node`, which an export to a chip leaves on the host."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class SoftmaxOutput:
    """The softmax of each run of ``width`` values."""

    width: int

    def __call__(self, t: float, x: np.ndarray) -> np.ndarray:
        rows = x.reshape(-1, self.width)
        powers = np.exp(rows - rows.max(axis=1, keepdims=True))
        return (powers / powers.sum(axis=1, keepdims=True)).ravel()
