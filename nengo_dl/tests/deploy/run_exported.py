"""
Streams the exports in a folder, in a process that cannot import Nengo or ``nengo_dl``.

For ``NAME.FORMAT`` it reads inputs from ``NAME.npz`` and writes ``NAME.FORMAT.npz``.
"""

import sys
from pathlib import Path

import numpy as np

sys.modules.update(nengo=None, nengo_dl=None)


def saved_model(path, signature="stream"):
    import tensorflow as tf

    model = tf.saved_model.load(str(path))
    specs = model.signatures[signature].structured_input_signature[1]

    def run(arrays):
        tensors = {name: tf.constant(array) for name, array in arrays.items()}
        return {k: v.numpy() for k, v in model.signatures[signature](**tensors).items()}

    return run, {name: spec.shape for name, spec in specs.items()}, [1, 7]


def litert(path):
    from ai_edge_litert.interpreter import Interpreter

    runner = Interpreter(str(path)).get_signature_runner()
    shapes = {name: d["shape"] for name, d in runner.get_input_details().items()}
    return lambda arrays: runner(**arrays), shapes, None


def onnx(path):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]

    def run(arrays):
        return dict(zip(names, session.run(None, arrays), strict=True))

    return run, {entry.name: entry.shape for entry in session.get_inputs()}, None


def stream(run, shapes, cuts, inputs):
    batch, n_steps, _ = next(iter(inputs.values())).shape
    state = {
        "sim_state": np.zeros((batch, shapes["sim_state"][1]), "float32"),
        "sim_step": np.zeros((), "int32"),
    }
    results = []
    for steps in np.split(np.arange(n_steps), cuts or n_steps):
        piece = {name: np.ascontiguousarray(x[:, steps]) for name, x in inputs.items()}
        results.append(run(piece | state))
        state = {name: results[-1].pop(f"next_{name}") for name in state}
    return {name: np.hstack([r[name] for r in results]) for name in results[0]}


if __name__ == "__main__":
    for load in (saved_model, litert, onnx):
        for path in Path(sys.argv[1]).glob(f"*.{load.__name__}"):
            inputs = dict(np.load(path.with_suffix(".npz")))
            np.savez(f"{path}.npz", **stream(*load(path), inputs))
            if load is saved_model:
                np.savez(
                    f"{path}.whole.npz", **load(path, "serving_default")[0](inputs)
                )
