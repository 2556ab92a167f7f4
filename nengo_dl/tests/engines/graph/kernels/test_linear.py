"""However a linear map is lowered, it is the matrix that its terms describe."""

import nengo
import numpy as np
import pytest
from keras import ops

from nengo_dl.engines.graph.kernels.selection import NOTHING, selection
from nengo_dl.tests.engines.graph.tools import call, simulator

_rng = np.random.RandomState(0)
_BLOCKS = (8 * np.array([4, 0, 2, 2, 1, 3, 0])[:, None] + np.arange(8)).ravel()
_BLOCKS[8:16] = NOTHING
PATTERNS = {
    "all": (np.arange(43), 0),
    "strided": (np.arange(3, 40, 4), 0),
    "repeated": (np.repeat(np.arange(2, 12), 3), 0),
    "tiled": (np.tile(np.arange(2, 12), 9), 0),
    "pieces": (np.r_[20:30, [NOTHING] * 3, 0:5], 0),
    "zeros": (np.full(6, NOTHING), 0),
    "blocks": (_BLOCKS, 7),
    "reversed": (np.arange(43)[::-1], 43),
    "random": (_rng.randint(-1, 43, 50), 50),
}


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("name", PATTERNS)
def test_a_selection_equals_indexing_and_gathers_only_what_is_irregular(name, axis):
    (indices, gathered), tables = PATTERNS[name], {}

    def table(array):
        tables["only"] = ops.convert_to_tensor(array)
        return "only"

    x = np.random.RandomState(1).randn(43, 43).astype("float32")
    found = selection(indices, 43, axis, table)(ops.convert_to_tensor(x), tables)
    expected = np.pad(x, [(0, a == axis) for a in (0, 1)]).take(indices, axis)
    np.testing.assert_array_equal(found, expected)
    assert sum(len(x) for x in tables.values()) == gathered


def test_sparse_maps_of_any_fan_in_and_many_shapes_of_block_give_their_products(rng):
    fan_ins = {
        "even": np.full(30, 6),
        "few": rng.randint(0, 4, 30),
        "skewed": np.r_[190, rng.randint(0, 3, 20), 40, 41, 9],
        "dense": np.full(5, 150),
    }
    matrices = []
    with nengo.Network() as net:
        source = nengo.Node(np.zeros(200))

        def add(pre, transform, matrix):
            out = nengo.Node(size_in=len(matrix))
            nengo.Connection(pre, out, transform=transform, synapse=None)
            nengo.Probe(out)
            matrices.append(matrix)

        for counts in fan_ins.values():
            matrix = np.zeros((len(counts), 200))
            for row, count in zip(matrix, counts, strict=True):
                row[rng.choice(200, count, replace=False)] = rng.randn(count)
            sparse = nengo.Sparse(
                matrix.shape, np.argwhere(matrix), matrix[matrix != 0]
            )
            add(source, sparse, matrix)
        for rows, columns in rng.randint(2, 40, (14, 2)):
            block = rng.randn(rows, columns)
            add(source[:columns], block, np.pad(block, [(0, 0), (0, 200 - columns)]))

    x = rng.randn(3, 1, 200)
    with simulator(net, minibatch_size=3, dtype="float64") as sim:
        for found, matrix in zip(call(sim.tensor_graph, x), matrices, strict=True):
            np.testing.assert_allclose(found, x @ matrix.T, atol=1e-12)
