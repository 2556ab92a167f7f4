"""
The parts of Keras' files that hold variables by position, which the plan decides.

They are the optimizer's state, and all of a file in the legacy format (a bare ``.h5``).
The first release had other state variables, and no ``log_tau`` for a ``NirLIF``.
"""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np
from numpy.typing import ArrayLike

from nengo_dl.nir_neurons import NirLIF
from nengo_dl.storage.archive import open_archive, reading, refusal
from nengo_dl.storage.keras_files import KerasGroup, refresh
from nengo_dl.storage.params_format import read_header
from nengo_dl.tensor_graph import TensorGraph

_OURS = "nengo_dl/vars"


class GraphModel(keras.Model):
    """A model around a ``TensorGraph``, whose files outlast a change of the plan."""

    @property
    def graph(self) -> TensorGraph:
        """The ``TensorGraph``."""
        return self.layers[-1]

    def save(self, filepath: str | Path, overwrite: bool = True, **kwargs: Any) -> None:
        """As in Keras. A legacy file also gets the arrays by Nengo object."""
        super().save(filepath, overwrite, **kwargs)
        if overwrite and _is_legacy(filepath):
            with h5py.File(filepath, "a") as file:
                self.graph.save_own_variables(file.require_group(_OURS))

    def load_weights(
        self, filepath: str | Path, skip_mismatch: bool = False, **kwargs: Any
    ) -> None:
        """As in Keras."""
        revision = self.graph.core.revision
        if _is_legacy(filepath) and not (skip_mismatch or kwargs):
            _load_legacy(self.graph, filepath)
        else:
            optimizer = getattr(self, "optimizer", None)
            with _matching_optimizer(self.graph, optimizer, filepath):
                super().load_weights(filepath, skip_mismatch, **kwargs)
        if self.graph.core.revision != revision:
            self.forget_traces()

    def forget_traces(self) -> None:
        """Have Keras' own loops compile again."""
        self.train_function = self.test_function = self.predict_function = None


def _is_legacy(path: str | Path) -> bool:
    name = str(path)
    return name.endswith((".h5", ".hdf5")) and not name.endswith(".weights.h5")


def _load_legacy(graph: TensorGraph, path: str | Path) -> None:
    source = repr(str(path))
    with open(path, "rb") as stream, reading(source), h5py.File(stream, "r") as file:
        if _OURS in file:
            graph.load_own_variables(file[_OURS])
            return
        layers = file["model_weights"]
        name = layers.attrs["layer_names"][-1]
        paths = layers[name].attrs["weight_names"]
        saved = {path: layers[name][path][()] for path in paths}
        found = _matched(graph, saved, name)
    if found is None:
        raise refusal(
            source, "does not fit this network. Build the network that wrote it."
        )
    for variable, value in found:
        variable.assign(value)
    graph.settle(shift=False)
    refresh(graph.keras_layers)
    graph.core.forget_programs()


def _matched(
    graph: TensorGraph, saved: Mapping[str, np.ndarray], layer: str
) -> list[tuple[keras.Variable, np.ndarray]] | None:
    """
    Banks go by their names; learned weights, and those of Keras layers, by order.

    Other state is taken only if it is still laid out as it was.
    """
    own = {
        path.rpartition("/")[2]: value
        for path, value in saved.items()
        if path.rpartition("/")[0] == layer
    }
    rows = _first_rows(graph)
    banks = [bank for bank in graph.banks if rows[bank.path].any()]
    inner = {id(weight) for x in graph.keras_layers for weight in x.weights}
    weights = (*graph.trainable_weights, *graph.non_trainable_weights)
    state = [w for w in weights if id(w) not in inner and w.path not in rows]
    old = {k: x for k, x in own.items() if k not in {bank.name for bank in banks}}
    if [(v.name, v.shape) for v in state] != [(k, x.shape) for k, x in old.items()]:
        learned = re.compile(r"plastic\d+_weights").fullmatch
        state = [variable for variable in state if learned(variable.name)]
        old = {name: value for name, value in old.items() if learned(name)}
    variables = [*state, *(weight for weight in weights if id(weight) in inner)]
    values = [*old.values()]
    values += [x for path, x in saved.items() if path.rpartition("/")[0] != layer]
    if [tuple(v.shape) for v in variables] != [x.shape for x in values]:
        return None
    found = list(zip(variables, values, strict=True))
    for bank in banks:
        value = _widened(bank, rows[bank.path], own.get(bank.name, ()))
        if value is None:
            return None
        found.append((bank, value))
    return found


def _first_rows(graph: TensorGraph) -> dict[str, np.ndarray]:
    """By the path of each bank, which of its parameters the first release had."""
    new = {
        parameter
        for op, parameters in graph.plan.circuit.tuned.items()
        for parameter in parameters
        if isinstance(getattr(op, "neurons", None), NirLIF)
    }
    return {
        variable.path: np.array([p not in new for p in bank.parameters])
        for variable, bank in zip(graph.banks, graph.plan.banks, strict=True)
    }


def _widened(
    variable: keras.Variable, rows: np.ndarray, saved: ArrayLike
) -> np.ndarray | None:
    """The variable's value with ``saved`` in these rows, if it has their size."""
    value = np.array(variable.numpy()).reshape(len(rows), -1)
    if np.size(saved) != value[rows].size:
        return None
    value[rows] = np.reshape(saved, value[rows].shape)
    return value.reshape(variable.shape)


@contextlib.contextmanager
def _matching_optimizer(
    graph: TensorGraph, optimizer: keras.Optimizer | None, path: str | Path
) -> Iterator[None]:
    """Within this, ``optimizer`` can take its state from the file at ``path``."""
    partial = {path: x for path, x in _first_rows(graph).items() if not x.all()}
    if optimizer is None or not partial or not _is_first(Path(path)):
        yield
        return
    load = optimizer.load_own_variables
    optimizer.load_own_variables = lambda group: load(
        _filled(group, optimizer.variables, partial)
    )
    try:
        yield
    finally:
        optimizer.load_own_variables = load


def _is_first(path: Path) -> bool:
    if path.suffix not in (".h5", ".keras"):
        return False
    with open_archive(path) as archive:
        return read_header(archive)["version"] == 1


def _filled(
    group: KerasGroup,
    variables: Sequence[keras.Variable],
    partial: Mapping[str, np.ndarray],
) -> Mapping[str, object]:
    """An optimizer's arrays, with its present values for the rows that they lack."""

    def rows_of(variable: keras.Variable) -> np.ndarray:
        # Keras names a variable of the optimizer's after the one that it serves.
        stems = {path.replace("/", "_") + "_": x for path, x in partial.items()}
        own = (x for stem, x in stems.items() if variable.name.startswith(stem))
        return next(own, np.array([True]))

    rows = list(map(rows_of, variables))
    if sum(x.any() for x in rows) != len(group.keys()):
        return group  # Keras warns, and loads none of it.
    saved = (group[str(i)] for i in range(len(group.keys())))
    values = [
        _widened(variable, x, np.array(next(saved)) if x.any() else ())
        for variable, x in zip(variables, rows, strict=True)
    ]
    fits = all(value is not None for value in values)
    return {str(i): value for i, value in enumerate(values)} if fits else group
