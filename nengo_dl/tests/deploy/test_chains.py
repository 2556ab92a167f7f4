import nengo
import numpy as np
import pytest
from scipy import sparse

from nengo_dl.deploy import chains
from nengo_dl.tests.deploy.wired import connect, convolution, in_nengo


@pytest.mark.parametrize("cls", [nengo.Convolution, nengo.ConvolutionTranspose])
def test_a_convolutions_matrix_gives_nengos_result(cls, rng):
    for _ in range(25):
        ndim, last = rng.randint(1, 3), bool(rng.randint(2))
        space = tuple(rng.randint(4, 8, ndim).tolist())
        keywords = {"groups": rng.randint(1, 3)} if cls is nengo.Convolution else {}
        conv = convolution(
            rng,
            4,
            (*space, 2) if last else (2, *space),
            cls,
            kernel_size=tuple(rng.randint(1, 5, ndim).tolist()),
            strides=tuple(rng.randint(1, 4, ndim).tolist()),
            padding=str(rng.choice(["same", "valid"])),
            channels_last=last,
            **keywords,
        )
        x = rng.normal(size=(1, conv.size_in))
        with nengo.Network() as net:
            node, out = nengo.Node(x[0]), nengo.Node(size_in=conv.size_out)
            connect(node, out, conv)
            probe = nengo.Probe(out)
        (expected,) = in_nengo(net, {node: x}, [probe])
        np.testing.assert_allclose(
            chains.as_matrix(conv) @ x[0], expected[0], atol=1e-12
        )


def test_shortening_never_multiplies_out_decoders_and_encoders(rng):
    decoders, encoders = (
        sparse.csr_matrix(rng.normal(size=shape)) for shape in [(2, 50), (50, 2)]
    )
    double = sparse.identity(2, format="csr") * 2
    chain = chains.shortened([decoders, double, encoders])
    assert [stage.shape for stage in chain] == [(2, 50), (50, 2)]
    expected = 2 * (encoders @ decoders).toarray()
    np.testing.assert_allclose(chains.product(chain).toarray(), expected)
