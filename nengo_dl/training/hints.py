"""What makes the graph faster on a minibatch, and changes none of its results."""

import numpy as np

from nengo_dl.engines.graph import backends
from nengo_dl.engines.graph.backends import Values
from nengo_dl.engines.graph.kernels.intake import as_sparse
from nengo_dl.engines.graph.kernels.program import ROOM
from nengo_dl.engines.graph.kernels.shares import CREW, n_shares
from nengo_dl.engines.native.crew import n_cores
from nengo_dl.plan.plan import Buffer
from nengo_dl.tensor_graph import TensorGraph

# So many lengths each get a program of their own, and later ones share.
_FEW_LENGTHS, _LEAST_ROOM = 3, 32
# A sparse multiply-add costs as much as this many dense ones on one core, and a call
# to SciPy as much as that many.
_SPARSE_COST, _CALL_COST = 12, 10**8


def density(x: np.ndarray) -> float:
    """The share of values that are not zero."""
    return np.count_nonzero(x) / max(x.size, 1)


class Hints:
    """Makes the ``hints`` of a ``TensorGraph``'s calls."""

    def __init__(self, graph: TensorGraph) -> None:
        self.graph, self._cores = graph, n_cores()
        self._lengths: set[int] = set()

    def room(self, n_steps: int) -> Values:
        """Once lengths are seen to vary, room for the next power of two."""
        if len(self._lengths) < _FEW_LENGTHS:
            self._lengths.add(n_steps)
        if n_steps in self._lengths or n_steps == 1:
            return {}
        steps = max(_LEAST_ROOM, 1 << (n_steps - 1).bit_length())
        return {ROOM: np.zeros((steps, 0), self.graph.dtype)}

    def crew(self, count: int, n_steps: int, training: bool) -> Values:
        """How many cores are each to run some of ``count`` examples, if several."""
        core = self.graph.core
        n = n_shares(core.plan, count, n_steps, self._cores)
        if n == 1 or core.on_gpu or not backends.current().RUNS_CALLS_AT_ONCE:
            return {}
        # What the backend's own kernels do has all the cores already.
        pieces = core.program(training, ahead=core.takes_ahead(n_steps)).places
        return {} if pieces else {CREW: np.zeros((n, 0), core.dtype)}

    def sparse(self, feed: Buffer, x: np.ndarray, training: bool) -> Values:
        """What can take the place of ``x``, if anything can and it is faster."""
        core = self.graph.core
        products = (p for some in core.step.products.values() for p in some)
        work = x.size * sum(
            product.size for product in products if product.feed is feed
        )
        if work < _CALL_COST or core.on_gpu or core.dtype == "float16":
            return {}
        share = 1 / (_SPARSE_COST * self._cores)
        if not core.takes_ahead(x.shape[1]) or density(x[0]) > 2 * share:
            return {}
        if feed.name in core.program(training, ahead=True).loop.reads:
            return {}
        return as_sparse(feed, x, int(share * x.size), core.dtype)
