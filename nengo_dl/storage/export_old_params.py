"""
Rewrites a NengoDL 3.6 parameter file in the format that names its arrays.

Copy this file to the environment that has the old NengoDL. It needs Python 3.8, NumPy
and Nengo, and nothing from the package it came with.

    python export_old_params.py model.py make_network old_params new_params.npz

``make_network`` is a function in ``model.py`` that takes no arguments and returns the
network, or a tuple that begins with it. Or, with the old simulator open in a script:

    from export_old_params import export_params
    export_params(sim, "new_params.npz")
"""

from __future__ import annotations

import argparse
import json
import os
import runpy
import sys
from collections.abc import Iterator
from typing import Any

import nengo
import numpy as np


def places(network: nengo.Network, kind: str, prefix: str = "") -> dict[str, Any]:
    """Each object of one kind, by its place: ``networks[0].ensembles[2]``."""
    found = {
        f"{prefix}{kind}[{index}]": obj
        for index, obj in enumerate(getattr(network, kind))
    }
    for index, inner in enumerate(network.networks):
        found.update(places(inner, kind, f"{prefix}networks[{index}]."))
    return found


def nengo_arrays(sim: Any, network: nengo.Network) -> Iterator[tuple[str, Any, Any]]:
    """Yields the name, owner and value of each Nengo parameter."""
    fed = {conn.post_obj for conn in network.all_connections}
    for place, ensemble in places(network, "ensembles").items():
        if not isinstance(ensemble.neuron_type, nengo.Direct):
            built = sim.data[ensemble]
            yield f"{place}.bias", ensemble, built.bias
            if ensemble in fed:
                yield f"{place}.scaled_encoders", ensemble, built.scaled_encoders
    for place, conn in places(network, "connections").items():
        weights = sim.data[conn].weights
        if hasattr(weights, "tocsr"):
            weights = stored_entries(conn.transform.init, weights.tocsr())
        if weights is not None:
            yield f"{place}.weights", conn, weights


def stored_entries(init: Any, matrix: Any) -> np.ndarray:
    """The entries of a sparse matrix, in the order of its transform's ``init``."""
    if hasattr(init, "tocoo"):
        return np.ravel(matrix[init.tocoo().row, init.tocoo().col])
    return np.ravel(matrix[tuple(init.indices.T)])


def layer_arrays(network: nengo.Network) -> Iterator[tuple[str, Any, Any]]:
    """Yields the name, owner and value of each weight of a TensorNode's layer."""
    seen = set()
    for place, node in sorted(places(network, "nodes").items()):
        layer: Any = getattr(node, "tensor_func", None)
        if hasattr(layer, "get_weights") and id(layer) not in seen:
            seen.add(id(layer))
            for index, value in enumerate(layer.get_weights()):
                yield f"{place}.layer_weights[{index}]", node, value


def export_params(sim: Any, path: Any) -> str:
    """Write the parameters of an open simulator to ``path``, and return the path."""
    if sim.closed:
        raise ValueError("The simulator is closed and has lost its trained parameters.")
    network = sim.model.toplevel
    found = [*nengo_arrays(sim, network), *layer_arrays(network)]
    # Under a learning rule, a matrix has one copy per minibatch element.
    per_example = [
        name
        for name, owner, value in found
        if np.ndim(value) == 3
        and (isinstance(owner, nengo.Ensemble) or getattr(owner, "learning_rule", None))
    ]
    header = {
        "format": "nengo_dl.params",
        "version": 1,
        "objects": {name: str(owner) for name, owner, _ in found},
        "per_example": per_example,
    }
    arrays: Any = {name: np.asarray(value, order="C") for name, _, value in found}
    path = os.fspath(path)
    path += "" if path.endswith(".npz") else ".npz"
    # Mode "x" cannot overwrite the old file, which may be the only copy.
    with open(path, "xb") as stream:
        text = np.frombuffer(json.dumps(header).encode(), np.uint8)
        np.savez(stream, header=text, **arrays)
    return path


def main(argv: list[str] | None = None) -> None:
    """The command line."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("script", help="a Python file that defines the network")
    parser.add_argument("function", help="the function in it that returns the network")
    parser.add_argument("old", help="the file that the old save_params wrote")
    parser.add_argument("new", help="the file to write, which must not exist")
    parser.add_argument("--minibatch-size", type=int, help="as when it was saved")
    parser.add_argument("--include-state", action="store_true", help="likewise")
    args = parser.parse_args(argv)

    import nengo_dl

    sys.path.insert(0, os.path.dirname(os.path.abspath(args.script)))
    function: Any = runpy.run_path(args.script).get(args.function)
    if not callable(function):
        parser.error(f"{args.script} has no function named {args.function}")
    made = function()
    network = made[0] if isinstance(made, tuple) else made
    old = (
        args.old if os.path.isfile(args.old + ".npz") else os.path.splitext(args.old)[0]
    )
    with nengo_dl.Simulator(network, minibatch_size=args.minibatch_size) as sim:
        sim.load_params(old, include_state=args.include_state)
        print("Wrote", export_params(sim, args.new))


if __name__ == "__main__":
    main()
