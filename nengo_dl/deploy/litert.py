"""The streaming step for LiteRT, in its built-in operations alone."""

import tempfile
from pathlib import Path

import numpy as np
from nengo.exceptions import ValidationError

from nengo_dl._support.extras import install_command, installed
from nengo_dl.deploy import saved_model
from nengo_dl.deploy.stream import StreamingStep, axis, fixed_axis
from nengo_dl.deploy.target import Check, Ports, Sample
from nengo_dl.deploy.tracing import check_names, converting, require_tensorflow, traced
from nengo_dl.deploy.verify import NamedArrays, Verifier
from nengo_dl.runtime.simulation import Simulation


def export(
    simulation: Simulation,
    path: Path,
    *,
    inputs: Ports = None,
    outputs: Ports = None,
    batch_size: int = 1,
    n_steps: int | None = 1,
    sample: Sample = None,
    tolerance: float | None = None,
) -> Check:
    """Write ``n_steps`` steps. A free batch axis needs operations LiteRT lacks."""
    require_tensorflow("for LiteRT")
    import tensorflow as tf

    if simulation.settings.dtype != "float32":
        raise ValidationError(
            f"LiteRT's operations are float32, got {simulation.settings.dtype}. Export "
            "from Simulator(..., dtype='float32'), which loads the same parameters.",
            attr="Simulator.dtype",
        )
    batch, n_steps = fixed_axis(batch_size, "batch_size"), axis(n_steps, "n_steps")
    stream = StreamingStep(simulation, inputs, outputs)
    check_names(stream)
    verifier = Verifier.of(stream, batch, n_steps, sample, tolerance)
    function = traced(stream, stream.frozen(n_steps), stream.specs(batch, n_steps))
    # Only a SavedModel's signature carries the names of inputs and outputs across.
    with tempfile.TemporaryDirectory() as folder, converting("LiteRT"):
        saved_model.write(Path(folder), {"serving_default": function})
        path.write_bytes(tf.lite.TFLiteConverter.from_saved_model(folder).convert())
    if not installed("ai_edge_litert"):
        return Check(None, f"LiteRT is not installed. Run: {install_command('litert')}")

    from ai_edge_litert.interpreter import Interpreter

    with converting("LiteRT"):
        runner = Interpreter(model_content=path.read_bytes()).get_signature_runner()

        def run(arrays: NamedArrays) -> NamedArrays:
            return {name: np.array(value) for name, value in runner(**arrays).items()}

        return verifier.check("LiteRT", run)
