"""The convolutions that the contract test cannot reach."""

import itertools

import nengo
import numpy as np
from scipy.signal import correlate

from nengo_dl.tests.engines.graph.tools import call, simulator
from nengo_dl.tests.oracle import reference


def network(x, transforms):
    with nengo.Network(seed=0) as net:
        source = nengo.Node(x.ravel())
        for transform in transforms:
            out = nengo.Node(size_in=transform.size_out)
            nengo.Connection(source, out, transform=transform, synapse=None)
            nengo.Probe(out)
    return net


def test_a_convolution_in_three_dimensions_equals_scipys(rng):
    x, kernel = rng.randn(2, 5, 6, 4), rng.randn(2, 3, 2, 2, 3)
    conv = nengo.Convolution(
        3, x.shape, (2, 3, 2), (1, 2, 1), channels_last=False, init=kernel
    )
    with simulator(network(x, [conv])) as sim:
        sim.step()
    filters = np.moveaxis(kernel, (4, 3), (0, 1))
    expected = np.array([correlate(x, w, "valid")[0, :, ::2] for w in filters])
    np.testing.assert_allclose(
        sim.data[sim.model.probes[0]][0], expected.ravel(), atol=1e-5
    )


def test_transposed_convolutions_to_every_allowed_length_equal_nengos(rng):
    x, transforms = rng.randn(3, 2), []
    for width, stride, padding in itertools.product(
        (1, 2, 3, 4), (1, 3), ("valid", "same")
    ):
        shortest = 2 * stride + (width if padding == "valid" else 1)
        transforms += [
            nengo.transforms.ConvolutionTranspose(
                2, (3, 2), (length, 2), (width,), (stride,), padding
            )
            for length in range(shortest, shortest + stride)
        ]
    net = network(x, transforms)
    with simulator(net, dtype="float64") as sim:
        found = call(sim.tensor_graph, x.reshape(1, 1, -1))
    for y, expected, conv in zip(
        found, reference(net, 1).values(), transforms, strict=True
    ):
        np.testing.assert_allclose(y[0], expected, atol=1e-12, err_msg=str(conv))
