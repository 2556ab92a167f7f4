import keras
import nengo
import pytest
from nengo.exceptions import SimulationError

import nengo_dl


def test_a_format_that_needs_tensorflow_says_so_on_jax(tmp_path, monkeypatch):
    with nengo.Network() as net:
        nengo.Probe(nengo.Node([0]))
    monkeypatch.setattr(keras.backend, "backend", lambda: "jax")
    with nengo_dl.Simulator(net) as sim:
        for format in ("saved_model", "litert", "onnx"):
            with pytest.raises(SimulationError, match="KERAS_BACKEND=tensorflow"):
                sim.export(tmp_path / "model", format)
    assert not list(tmp_path.iterdir())


@pytest.mark.heavy
def test_iree_runs_the_streaming_step_from_either_backend(tmp_path):
    with nengo.Network(seed=0) as net:
        pool = nengo.Ensemble(20, 1)
        nengo.Connection(nengo.Node([0]), pool)
        nengo.Connection(pool, pool)
        nengo.Probe(pool, synapse=0.01)
    with nengo_dl.Simulator(net) as sim:
        result = sim.export(tmp_path / "m.mlir", "stablehlo", batch_size=2, n_steps=5)
    assert result.error < 1e-4
