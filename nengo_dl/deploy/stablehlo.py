"""
The streaming step, or the training step, as StableHLO text at fixed shapes.

``@main`` takes and returns tensors by position. The file's first line is a comment
with JSON that names them.
"""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import keras
import numpy as np
from keras import ops
from nengo.exceptions import SimulationError, ValidationError

from nengo_dl._support.extras import install_command, installed
from nengo_dl.deploy.stream import COUNT, NEXT, Spec, StreamingStep, fixed_axis
from nengo_dl.deploy.target import Check, Ports, Sample
from nengo_dl.deploy.tracing import converting, require_tensorflow, traced
from nengo_dl.deploy.train_step import LOSS, Minibatch, TrainStep
from nengo_dl.deploy.verify import NamedArrays, Runtime, Verifier, checked_tolerance
from nengo_dl.engines.graph.backends import Tensor, Values
from nengo_dl.runtime.simulation import Simulation

FORMAT = "nengo_dl.stablehlo"
VERSION = 1


def export(
    simulation: Simulation,
    path: Path,
    *,
    inputs: Ports = None,
    outputs: Ports = None,
    batch_size: int | None = None,
    n_steps: int | None = None,
    train: Minibatch | None = None,
    sample: Sample = None,
    tolerance: float | None = None,
) -> Check:
    """Write one step of one example, or as many as asked, or a step of training."""
    if train is not None:
        others = {"batch_size": batch_size, "n_steps": n_steps, "sample": sample}
        for name in (name for name, value in others.items() if value is not None):
            raise ValidationError(
                "a training step takes this from train=. Leave it out.",
                attr=f"Simulator.export.{name}",
            )
        require_tensorflow("a training step")
        tolerance = checked_tolerance(tolerance, simulation.settings.dtype)
        return _training(TrainStep(simulation, train, inputs, outputs), path, tolerance)
    batch = fixed_axis(1 if batch_size is None else batch_size, "batch_size")
    n_steps = fixed_axis(1 if n_steps is None else n_steps, "n_steps")
    stream = StreamingStep(simulation, inputs, outputs)
    verifier = Verifier.of(stream, batch, n_steps, sample, tolerance)
    specs, step = stream.specs(batch, n_steps), stream.frozen(n_steps)
    names = [*stream.probes, *(NEXT + name for name in stream.state_specs(batch))]

    def body(given: Values) -> list[Tensor]:
        results = step(given)
        return [results[name] for name in names]

    _write(path, _lower(stream, body, specs), specs, names, labels=stream.labels)
    if not installed("iree"):
        return _unchecked()
    with converting("IREE"):
        return verifier.check("IREE", _load(path))


def _training(step: TrainStep, path: Path, tolerance: float) -> Check:
    start = step.values()
    carried = {COUNT: Spec((), "int32")}
    carried |= {
        f"sim_variable_{i}": Spec(v.shape, v.dtype.name) for i, v in enumerate(start)
    }

    def body(given: Values) -> list[Tensor]:
        # XLA makes an argument of each variable, in order of first use, and a result
        # of each that is assigned. Assigning them all first fixes both orders.
        for variable, value in zip(step.variables, start, strict=True):
            variable.assign(
                ops.where(ops.equal(given[COUNT], 0), value, variable.value)
            )
        return [step(given)[LOSS], given[COUNT] + 1]

    text = _lower(
        step.stream, body, step.specs | {COUNT: carried[COUNT]}, step.variables
    )
    paths = dict(zip(list(carried)[1:], (v.path for v in step.variables), strict=True))
    names = [LOSS, *(NEXT + name for name in carried)]
    extra = {"labels": step.stream.labels, "variables": paths}
    _write(path, text, step.specs | carried, names, **extra)
    if not installed("iree"):
        return _unchecked()
    state = {name: s.zeros() for name, s in carried.items()}
    with converting("IREE"):
        run = _load(path)

        def train_once(arrays: NamedArrays) -> list[np.ndarray]:
            results = run(arrays | state)
            state.update({name: results[NEXT + name] for name in state})
            return list(state.values())[1:]

        return Check(
            step.check("IREE", train_once, tolerance), "In IREE it follows fit."
        )


def _lower(
    stream: StreamingStep,
    body: Callable[[Values], list[Tensor]],
    specs: dict[str, Spec],
    variables: Sequence[keras.Variable] = (),
) -> str:
    zeros = [spec.zeros() for spec in specs.values()]
    if keras.backend.backend() == "jax":
        import jax

        def call(*tensors: Tensor) -> list[Tensor]:
            return body(dict(zip(specs, tensors, strict=True)))

        return jax.jit(call, keep_unused=True).lower(*zeros).as_text()
    import tensorflow as tf

    function = traced(stream, body, specs, named=False)
    inner = function.get_concrete_function()
    captured = list(inner.captured_inputs)
    if sum(tensor.dtype == tf.resource for tensor in captured) != len(variables):
        raise SimulationError(
            "A TensorNode, loss or optimizer uses a variable that is not a layer's "
            "weight, which StableHLO cannot hold. Make it one, or a constant."
        )

    def main(*tensors: Tensor) -> list[Tensor]:
        # Tensors from outside would become arguments, so they are made constants.
        inner.set_external_captures(
            [t if t.dtype == tf.resource else tf.constant(t.numpy()) for t in captured]
        )
        return inner(*tensors)

    with converting("StableHLO"):
        compiled = tf.function(main, jit_compile=True, autograph=False)
        at_stage = compiled.experimental_get_compiler_ir(*map(tf.constant, zeros))
        text = at_stage("stablehlo")
    # TensorFlow leaves copies in its own dialect. A conversion to the same type is one.
    return text.replace("= mhlo.copy ", "= stablehlo.convert ")


def _write(
    path: Path, text: str, specs: dict[str, Spec], outputs: list[str], **extra: object
) -> None:
    inputs = [{"name": n, "shape": s.shape, "dtype": s.dtype} for n, s in specs.items()]
    header = {
        "format": FORMAT,
        "version": VERSION,
        "inputs": inputs,
        "outputs": outputs,
    }
    path.write_text(f"// {json.dumps(header | extra)}\n{text}", encoding="utf-8")


def _unchecked() -> Check:
    return Check(None, f"IREE is not installed. Run: {install_command('iree')}")


def _load(path: Path) -> Runtime:
    from iree import compiler, runtime

    text = path.read_text(encoding="utf-8")
    header = json.loads(text[len("// ") : text.index("\n")])
    binary = compiler.compile_str(
        text,
        input_type="stablehlo",
        target_backends=["llvm-cpu"],
        extra_args=[
            "--iree-llvmcpu-target-cpu=host",
            "--iree-input-demote-f64-to-f32=false",
        ],
    )
    module = runtime.load_vm_flatbuffer(binary, driver="local-sync")

    def run(arrays: NamedArrays) -> NamedArrays:
        results = module.main(*(arrays[entry["name"]] for entry in header["inputs"]))
        return {
            name: np.array(value)
            for name, value in zip(header["outputs"], results, strict=True)
        }

    return run
