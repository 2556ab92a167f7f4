"""The streaming step in ONNX."""

from pathlib import Path
from typing import TYPE_CHECKING

from nengo_dl._support.extras import install_command, installed, require
from nengo_dl.deploy.stream import StreamingStep, axis
from nengo_dl.deploy.target import Check, Ports, Sample
from nengo_dl.deploy.tracing import converting, require_tensorflow, traced
from nengo_dl.deploy.verify import NamedArrays, Verifier
from nengo_dl.engines.graph.backends import Values
from nengo_dl.runtime.simulation import Simulation

if TYPE_CHECKING:
    from onnx import GraphProto
    from tf2onnx.graph import Graph, Node

# The first with the bit operations that random spikes use.
_OPSET = 18


def export(
    simulation: Simulation,
    path: Path,
    *,
    inputs: Ports = None,
    outputs: Ports = None,
    batch_size: int | None = None,
    n_steps: int | None = 1,
    sample: Sample = None,
    tolerance: float | None = None,
) -> Check:
    """Write ``n_steps`` steps of ``batch_size`` examples; None leaves an axis free."""
    require_tensorflow("to ONNX")
    tf2onnx = require("tf2onnx", "onnx")
    batch, n_steps = axis(batch_size, "batch_size"), axis(n_steps, "n_steps")
    stream = StreamingStep(simulation, inputs, outputs)
    verifier = Verifier.of(stream, batch, n_steps, sample, tolerance)
    specs = stream.specs(batch, n_steps)
    # Graph nodes cannot have every name that a label can, so names are put in last.
    step = stream.frozen(n_steps)
    names: list[str] = []

    def body(given: Values) -> Values:
        results = step(given)
        names[:] = results
        return {f"sim_output_{i}": value for i, value in enumerate(results.values())}

    function = traced(stream, body, specs, named=False)
    with converting("ONNX"):
        model, _ = tf2onnx.convert.from_function(
            function,
            function.input_signature,
            opset=_OPSET,
            custom_rewriter=[_keep_choices],
        )
        renamed = {f"sim_input_{i}": name for i, name in enumerate(specs)}
        renamed |= {f"sim_output_{i}": name for i, name in enumerate(names)}
        _rename(model.graph, renamed)
        for value in (*model.graph.input, *model.graph.output):
            value.doc_string = stream.labels.get(value.name, "")
        order = {name: i for i, name in enumerate(names)}
        model.graph.output.sort(key=lambda output: order[output.name])
        path.write_bytes(model.SerializeToString())
    if not installed("onnxruntime"):
        return Check(None, f"onnxruntime is missing. Run: {install_command('onnx')}")

    import onnxruntime

    with converting("ONNX Runtime"):
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

        def run(arrays: NamedArrays) -> NamedArrays:
            return dict(zip(names, session.run(names, arrays), strict=True))

        return verifier.check("ONNX Runtime", run)


def _keep_choices(graph: "Graph", nodes: list["Node"]) -> list["Node"]:
    """tf2onnx would multiply by a ``where``'s flags, and so keep a discarded NaN."""
    from onnx import TensorProto

    reals = TensorProto.FLOAT, TensorProto.DOUBLE
    for node in nodes:
        if (
            node.type in ("Select", "SelectV2")
            and graph.get_dtype(node.output[0]) in reals
        ):
            node.set_attr("handles_nan", True)
    return nodes


def _rename(graph: "GraphProto", names: dict[str, str]) -> None:
    for value in (*graph.input, *graph.output, *graph.value_info):
        value.name = names.get(value.name, value.name)
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename(attribute.g, names)
