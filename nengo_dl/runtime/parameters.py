"""Saves, loads and lists a simulator's parameters, by the object that owns each."""

import errno
import os
from pathlib import Path

import numpy as np
from nengo.exceptions import SimulationError, ValidationError

from nengo_dl._support.messages import warn
from nengo_dl.models import registry
from nengo_dl.plan import tuning
from nengo_dl.runtime import process_state, redrawing, rewiring
from nengo_dl.runtime.old_parameters import read_old
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.storage import old_format
from nengo_dl.storage.archive import Archive, open_archive, refusal
from nengo_dl.storage.atomic import as_path, replacing
from nengo_dl.storage.contents import Contents
from nengo_dl.storage.params_format import PROCESSES, Header
from nengo_dl.storage.reading import Loaded, Reading
from nengo_dl.tables import Table


def save_params(simulation: Simulation, path: str | Path, include_state: bool) -> None:
    """Write the parameters, and the state if asked, to ``path`` with ``.npz``."""
    file = _file(path, "Simulator.save_params.path")
    if file.suffix.lower() != ".npz":
        file = file.with_name(file.name + ".npz")
    if file.is_dir():
        raise _folder(file, "Simulator.save_params.path")
    store, contents = simulation.store, _contents(simulation, include_state)
    if include_state:
        time = {"step": int(store.step), "dt": simulation.circuit.dt}
        arrays = contents.arrays(store, **time)
        arrays[PROCESSES] = process_state.to_array(simulation)
    else:
        arrays = contents.arrays(store)
    if simulation.trainer is not None and not simulation.trainer.chief:
        return
    with replacing(file) as staged, staged.open("wb") as stream:
        np.savez(stream, **arrays)  # type: ignore[arg-type]


def load_params(
    simulation: Simulation, path: str | Path, include_state: bool
) -> Simulation | None:
    """
    Read a file of any kind that we know. Nothing changes unless all of it fits.

    If the file's sparse matrices have their entries in other places, or it has trained
    constants that are none here, it is loaded into a new simulation. That is returned,
    and must take this one's place.
    """
    with open_archive(_find(_file(path, "Simulator.load_params.path"))) as archive:
        if old_format.is_old(archive):
            _load_old(simulation, archive, include_state)
            return None
        other = _replanned(simulation, archive)
        _load(other or simulation, archive, include_state)
        return other


def _load_old(simulation: Simulation, archive: Archive, include_state: bool) -> None:
    if include_state:
        raise _no_state(archive)
    contents = _contents(simulation)
    loaded = Loaded.of(contents, read_old(simulation, archive, contents))
    loaded.parameters.update(redrawing.from_seeds(simulation, {}, archive.source))
    _assign(simulation, loaded)


def _replanned(simulation: Simulation, archive: Archive) -> Simulation | None:
    reading, circuit = Reading(archive, _contents(simulation)), simulation.circuit
    if constants := reading.other_constants():
        circuit = tuning.with_room_for(simulation.model, circuit, constants)
    indices = reading.other_indices()
    if not indices and circuit is simulation.circuit:
        return None
    if simulation.trainer is not None:
        added = circuit.parameters[-1]
        found = f"trained constants that {added.owner} does not train here"
        if indices:
            found = f"the sparse weights of {next(iter(indices)).owner} in other places"
        raise refusal(
            archive.source,
            f"has {found}, which needs a new Keras model. Load it into a new "
            "simulator, before compile, fit, predict, evaluate or any use of "
            "keras_model.",
        )
    weights = {p: reading.entries(p, len(places)) for p, places in indices.items()}
    return rewiring.rewired(simulation, circuit, indices, weights)


def _load(simulation: Simulation, archive: Archive, include_state: bool) -> None:
    reading = Reading(archive, _contents(simulation, include_state))
    step = _step(simulation, archive, reading.header) if include_state else None
    noise = process_state.read(simulation, archive) if include_state else None
    loaded = reading.read(simulation.minibatch_size)
    values, seeds = loaded.parameters, reading.header["seeds"]
    values |= redrawing.solve_decoders(simulation, loaded.unsolved, values)
    if reading.header["version"] == 1:
        values |= redrawing.from_seeds(simulation, seeds, archive.source)
    if noise is not None:
        process_state.resume(simulation, noise)
    _assign(simulation, loaded)
    if step is not None:
        simulation.store.set_named_state(loaded.state())
        simulation.store.step = step


def _assign(simulation: Simulation, loaded: Loaded) -> None:
    if not simulation.has_graph:
        loaded.assign(simulation.store)
    elif simulation.graph.take(loaded) and simulation.trainer is not None:
        simulation.trainer.keras_model.forget_traces()


def list_params(simulation: Simulation) -> Table:
    """The arrays that ``save_params`` writes, with the object that owns each."""
    contents = _contents(simulation)
    trainable = {field: p.trainable for field, p in contents.parameters.items()}
    if not simulation.settings.inference_only:
        trainable |= {field: w.trainable for field, w in contents.weights.items()}
    rows = [
        (f.name, f.owner, f.shape, trainable.get(f, False), f.per_example)
        for f in contents.values(simulation.store)
    ]
    sizes = [int(np.prod(row[2])) for row in rows]
    n_trainable = sum(size for size, row in zip(sizes, rows, strict=True) if row[3])
    return Table(
        "Parameters",
        ("name", "object", "shape", "trainable", "learned online"),
        rows,
        [f"{sum(sizes):,} values, of which {n_trainable:,} are trainable."],
    )


def _file(path: str | Path, argument: str) -> Path:
    """``Path`` drops a last slash, and so would take a folder for a file beside it."""
    file = as_path(path, argument)
    if os.path.basename(path) in ("", ".", ".."):
        raise _folder(path, argument)
    return file


def _folder(path: str | Path, argument: str) -> ValidationError:
    return ValidationError(
        f"expected a file name, got the folder {str(path)!r}. Name a file in it, such "
        f"as {os.path.join(path, 'params')!r}.",
        attr=argument,
    )


def _find(path: Path) -> Path:
    """The file that ``path`` means: NengoDL 3.6 added ``.npz`` to every name."""
    longer = path.with_name(path.name + ".npz")
    complete = path.suffix.lower() in (".npz", ".h5", ".keras")
    candidates = (path, longer) if complete else (longer, path)
    found = [candidate for candidate in candidates if candidate.is_file()]
    if len(found) == 2 and path.suffix.lower() in (".h5", ".keras"):
        found.sort(key=lambda file: -file.stat().st_mtime_ns)
        warn(
            f"Keras wrote {str(path)!r} and save_params wrote {str(longer)!r}. Loading "
            f"{found[0].name!r}, which is newer. Rename one of them to choose."
        )
    if found:
        return found[0]
    raise FileNotFoundError(errno.ENOENT, "No parameter file", str(candidates[0]))


def _contents(simulation: Simulation, with_state: bool = False) -> Contents:
    # A network without TensorNodes must not pay for importing Keras.
    has_layers = any(map(registry.is_tensor_node, simulation.circuit.operators))
    layer_of = simulation.graph.layer_of if has_layers else {}
    return Contents.of(simulation.plan, layer_of, with_state)


def _no_state(archive: Archive) -> SimulationError:
    return SimulationError(
        f"{archive.source} has no state that can be read: only this package's "
        "save_params(include_state=True) writes that. Pass include_state=False. "
        "Nothing was loaded."
    )


def _step(simulation: Simulation, archive: Archive, header: Header) -> int:
    if (step := header.get("step")) is None:
        raise _no_state(archive)
    if not isinstance(step, int) or not 0 <= step < 2**31:
        raise refusal(archive.source, f"has a damaged step count, {step!r}.")
    if header.get("dt", dt := simulation.circuit.dt) != dt:
        raise refusal(
            archive.source,
            f"has the state of a run at dt={header['dt']}, and this simulator has "
            f"dt={dt}. Give it the same dt, or pass include_state=False.",
        )
    return step
