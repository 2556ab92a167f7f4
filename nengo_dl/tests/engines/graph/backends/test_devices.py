"""Choosing a device, and the precision of its products."""

import nengo
import pytest
from nengo.exceptions import BuildError, ValidationError

from nengo_dl.engines.graph import backends
from nengo_dl.tests.engines.graph.tools import only_jax, only_tensorflow, simulator


@pytest.mark.parametrize(
    "name", ["cpu", "CPU:0", "/cpu:0", "/device:CPU:0", "/job:localhost/device:CPU:0"]
)
def test_a_device_may_be_spelled_as_in_keras_or_tensorflow(name):
    assert backends.find_device(name) == "cpu:0"


@pytest.mark.parametrize("name", ["/tpu:99", "/cpu:7", "the fast one"])
def test_a_missing_device_is_refused_with_a_list_of_those_there_are(name):
    with pytest.raises(ValidationError, match=r"devices, \[.*'cpu:0'.*\], got"):
        simulator(nengo.Network(), device=name)


@only_tensorflow
def test_tensor_float_32_is_off_within_the_scope_and_only_there():
    import tensorflow as tf

    enabled = tf.config.experimental.tensor_float_32_execution_enabled
    with simulator(nengo.Network()) as sim:
        with sim.tensor_graph.scope():
            assert not enabled()
        assert enabled()
    with (
        pytest.warns(UserWarning, match="TensorFloat-32"),
        backends.current().tracing(True),
    ):
        pass


@only_jax
def test_products_for_a_gpu_are_exact_unless_the_user_asks_otherwise():
    import jax

    def traced():
        with backends.current().tracing(on_gpu=True):
            return str(jax.make_jaxpr(lambda x: x @ x)(jax.numpy.eye(2)))

    assert "HIGHEST" in traced()
    with jax.default_matmul_precision("tensorfloat32"):
        assert "HIGHEST" not in traced()


@only_jax
def test_float64_without_its_switches_is_refused_by_naming_them():
    import jax

    with jax.enable_x64(False), pytest.raises(BuildError, match="jax_enable_x64"):
        backends.current().check_dtype("float64")
