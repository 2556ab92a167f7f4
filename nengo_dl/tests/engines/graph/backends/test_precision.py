import keras
import nengo
import numpy as np
import pytest

import nengo_dl


@pytest.mark.skipif(keras.backend.backend() != "jax", reason="for jax")
def test_on_a_gpu_every_product_of_a_users_gradient_has_full_precision(rng):
    import jax

    with nengo.Network() as net:
        x, loop = nengo.Node(np.zeros(40)), nengo.Node(size_in=30)
        nengo.Connection(x, loop, transform=rng.randn(30, 40))
        nengo.Connection(loop, loop, transform=rng.randn(30, 30))
        nengo.Probe(loop)
    layer = nengo_dl.NetworkLayer(net)
    layer.graph.core.on_gpu = True
    layer.build((2, 3, 40))
    others = [variable.value for variable in layer.non_trainable_variables]

    def loss(weights):
        return layer.stateless_call(weights, others, np.ones((2, 3, 40)))[0].sum()

    weights = [variable.value for variable in layer.trainable_variables]
    program = jax.jit(jax.grad(loss)).lower(weights).as_text()
    products = [line for line in program.splitlines() if "dot_general" in line]
    assert len(products) >= 4 and all("HIGHEST" in line for line in products)
