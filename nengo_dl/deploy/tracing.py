"""What the exports that go through TensorFlow share."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import keras
from nengo.exceptions import NengoException, SimulationError, ValidationError

from nengo_dl.deploy.stream import Spec, StreamingStep
from nengo_dl.engines.graph.backends import Tensor, Values
from nengo_dl.models import registry
from nengo_dl.plan.circuit import Input, Output

if TYPE_CHECKING:
    from tensorflow.types.experimental import PolymorphicFunction

_PYTHON = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}


def require_tensorflow(format: str) -> None:
    """Refuse a format that only TensorFlow can write, on another backend."""
    if keras.backend.backend() != "tensorflow":
        raise SimulationError(
            f"Exporting {format} needs Keras' TensorFlow backend, and this is "
            f"{keras.backend.backend()!r}. Call save_params, then load_params and "
            "export in a process with KERAS_BACKEND=tensorflow."
        )


def check_names(stream: StreamingStep, probes_too: bool = False) -> None:
    """Refuse names that TensorFlow cannot give to the arguments of a signature."""
    probes, taken = stream.simulation.circuit.outputs if probes_too else (), {"self"}
    ports: list[Input | Output] = [*stream.fed, *probes]
    for port in ports:
        identifier = re.sub(r"\W", "_", port.name)
        if identifier in taken or not re.fullmatch(r"[A-Za-z0-9.].*(?<!/)", port.name):
            raise ValidationError(
                f"{port.owner} has the name {port.name!r}, which a TensorFlow "
                "signature cannot take. Give it a label that begins and ends with an "
                "ASCII letter or digit, is not 'self', and differs from others by more "
                "than punctuation.",
                attr="Simulator.export.inputs",
            )
        taken.add(identifier)


def traced(
    stream: StreamingStep,
    body: Callable[[Values], Values | list[Tensor]],
    specs: dict[str, Spec],
    named: bool = True,
) -> "PolymorphicFunction":
    """
    ``body`` as a ``tf.function`` of one tensor per spec, in order.

    Its arguments have the names of the specs, or else ``sim_input_0`` and so on.
    """
    import tensorflow as tf

    def call(*tensors: Tensor) -> Values | list[Tensor]:
        return body(dict(zip(specs, tensors, strict=True)))

    signature = [
        tf.TensorSpec(spec.shape, spec.dtype, name if named else f"sim_input_{i}")
        for i, (name, spec) in enumerate(specs.items())
    ]
    function = tf.function(call, signature, autograph=False)
    graph = function.get_concrete_function().graph.as_graph_def()
    nodes = [*graph.node, *(n for f in graph.library.function for n in f.node_def)]
    if any(node.op in _PYTHON for node in nodes):
        operators = stream.simulation.circuit.operators
        tags = [op.tag for op in operators if registry.is_tensor_node(op)]
        raise SimulationError(
            "An export cannot run Python, and tf.numpy_function or tf.py_function is "
            f"called by {' or '.join(tags) or 'a loss or kernel'}. Use tensor ops."
        )
    return function


@contextlib.contextmanager
def converting(runtime: str) -> Iterator[None]:
    """Say which runtime refused a network. Each has exception types of its own."""
    try:
        yield
    except (NengoException, OSError):
        raise
    except Exception as error:
        raise SimulationError(
            f"{runtime} cannot take this network, so nothing was written. Change what "
            f"it names here, or use format='saved_model'.\n{str(error)[:2000]}"
        ) from error
