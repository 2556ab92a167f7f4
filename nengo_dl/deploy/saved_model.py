"""TensorFlow's SavedModel, with signatures to run, to stream and to train."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import keras
import numpy as np

from nengo_dl.deploy.stream import StreamingStep
from nengo_dl.deploy.target import Check, Ports, Sample
from nengo_dl.deploy.tracing import check_names, require_tensorflow, traced
from nengo_dl.deploy.train_step import Minibatch, TrainStep
from nengo_dl.deploy.verify import NamedArrays, Runtime, Verifier
from nengo_dl.engines.graph.backends import Tensor, Values
from nengo_dl.runtime.simulation import Simulation

if TYPE_CHECKING:
    from tensorflow.types.experimental import PolymorphicFunction


def export(
    simulation: Simulation,
    path: Path,
    *,
    inputs: Ports = None,
    outputs: Ports = None,
    train: Minibatch | None = None,
    sample: Sample = None,
    tolerance: float | None = None,
) -> Check:
    """Write ``serving_default`` and ``stream``, and ``train`` if that is given."""
    require_tensorflow("a SavedModel")
    import tensorflow as tf

    step = None if train is None else TrainStep(simulation, train, inputs, outputs)
    stream = step.stream if step else StreamingStep(simulation, inputs, outputs)
    check_names(stream, probes_too=step is not None)
    verifier = Verifier.of(stream, None, None, sample, tolerance)

    @tf.function(jit_compile=stream.graph.compile_outside or None, autograph=False)
    def advance(names: list[str], tensors: list[Tensor]) -> Values:
        given = dict(zip(names, tensors, strict=True))
        return stream.advance(stream.graph.pack(), given, None)

    def body(given: Values) -> Values:
        return advance(list(given), list(given.values()))

    signatures = {
        "serving_default": traced(stream, body, stream.input_specs(None, None)),
        "stream": traced(stream, body, stream.specs(None, None)),
    }
    if step:
        signatures["train"] = traced(stream, step, step.specs)
    write(path, signatures, step.variables if step else [])

    loaded = tf.saved_model.load(str(path))
    run = {name: _runtime(function) for name, function in loaded.signatures.items()}
    check = verifier.check("TensorFlow", run["stream"], run["serving_default"])
    if step is None:
        return check

    def train_once(arrays: NamedArrays) -> list[np.ndarray]:
        run["train"](arrays)
        return [variable.numpy() for variable in loaded.variables]

    error = step.check("TensorFlow", train_once, verifier.tolerance)
    return Check(
        max(error, check.error or 0), f"{check.note} Its training follows fit."
    )


def write(
    path: Path,
    signatures: dict[str, "PolymorphicFunction"],
    variables: Sequence[keras.Variable] = (),
) -> None:
    """Save functions. Keras' ``variables`` come first among those of the result."""
    import tensorflow as tf

    concrete = {name: f.get_concrete_function() for name, f in signatures.items()}
    used = [v.value for v in variables]
    used += [v for function in concrete.values() for v in function.variables]
    root = tf.train.Checkpoint(variables=list({id(v): v for v in used}.values()))
    # The training step holds its gradient already, and nothing else needs one.
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(root, str(path), concrete, options)


def _runtime(function: Callable[..., Values]) -> Runtime:
    import tensorflow as tf

    def run(arrays: NamedArrays) -> NamedArrays:
        tensors = {name: tf.constant(array) for name, array in arrays.items()}
        return {name: value.numpy() for name, value in function(**tensors).items()}

    return run
