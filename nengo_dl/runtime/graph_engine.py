"""Runs chunks of steps through a ``TensorGraph``, for ``run`` and its kin."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from nengo_dl.engines.graph import backends
from nengo_dl.engines.graph.backends import Values
from nengo_dl.engines.graph.kernels.loop import RULER
from nengo_dl.engines.graph.kernels.stage import ROWS, STEP, pick
from nengo_dl.tensor_graph import TensorGraph


class GraphEngine:
    """The number of steps is an argument, so the program is compiled only once."""

    def __init__(self, graph: TensorGraph) -> None:
        graph.ensure_built()
        self.graph, self._core = graph, graph.core
        self._program = self._core.program(training=False)
        self._advance = backends.current().function(self._compute, self._program.whole)

    def run(
        self, feeds: Sequence[np.ndarray], n: int, capacity: int
    ) -> list[np.ndarray]:
        """
        Take ``n`` steps of a chunk with room for ``capacity``, and give each readout.

        The graph's variables change only once all the steps have succeeded.
        """
        core, loop, batch = self._core, self._program.loop, self.graph.minibatch_size
        step = int(core.saved.step_count.numpy())
        given = {b.name: x for b, x in zip(core.plan.inputs, feeds, strict=True)}
        for key, group in core.step.noise.items():
            given[key] = core.hosts.ahead(group, step + 1, n, batch)
        values = {key: _padded(given[key], capacity, core.dtype) for key in loop.feeds}
        values[RULER] = np.zeros((capacity, 0), core.dtype)
        values[ROWS] = np.arange(batch, dtype="int32")
        values[STEP] = np.array(step, "int32")
        with self.graph.scope(), core.hosts.reraising():
            values |= {
                k: core.saved.current(k) for k in loop.reads if k in core.saved.buffers
            }
            results = self._advance(core.sources(), values, np.array(n, "int32"))
            outputs = [
                self._readout(i, results, n) for i in range(len(core.plan.readouts))
            ]
            backends.current().wait(results)
            core.keep(results, 0, n)
        return outputs

    def _compute(self, sources: Values, values: Values, count: Any) -> Values:
        step, loop = self._core.step, self._program.loop
        values = step.pack(sources) | values
        return loop.run(pick(values, loop.reads), count) | pick(values, step.shared)

    def _readout(self, index: int, results: Values, n: int) -> np.ndarray:
        step = self._core.step
        history = step.plan.readouts[index].output.keep_history
        x = ops.convert_to_numpy(results[step.probes[index]])
        if x.ndim == 1:
            return np.broadcast_to(x, (1, n if history else 1, len(x)))
        return x[:n].swapaxes(0, 1) if history else x[:, None]


def _padded(feed: np.ndarray, capacity: int, dtype: str) -> np.ndarray:
    if feed.shape[1] == capacity:
        return np.asarray(feed, dtype)
    padded = np.zeros((len(feed), capacity, feed.shape[2]), dtype)
    padded[:, : feed.shape[1]] = feed
    return padded
