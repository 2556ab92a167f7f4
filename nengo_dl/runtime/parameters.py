"""Saves, loads and lists a simulator's parameters, by the object that owns each."""

import errno
from pathlib import Path
from typing import Any

import nengo
import numpy as np
from nengo.ensemble import Neurons
from nengo.exceptions import SimulationError

from nengo_dl._support.messages import warn
from nengo_dl.models import registry
from nengo_dl.runtime.old_parameters import read_old
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.storage import old_format
from nengo_dl.storage.archive import Archive, open_archive, refusal
from nengo_dl.storage.atomic import as_path, replacing
from nengo_dl.storage.fields import layer_fields, parameter_fields, worth_saving
from nengo_dl.storage.params_format import (
    STATE,
    Field,
    from_archive,
    read_header,
    to_arrays,
)
from nengo_dl.tables import Table


def save_params(simulation: Simulation, path: Any, include_state: bool) -> None:
    """Write the parameters, and the state if asked, to ``path`` with ``.npz``."""
    path = as_path(path, "Simulator.save_params.path")
    if path.suffix.lower() != ".npz":
        path = path.with_name(path.name + ".npz")
    store, values = simulation.store, _nengo_values(simulation)
    values |= {field: v.numpy() for field, v in _layer_fields(simulation).items()}
    extra: dict[str, Any] = {"seeds": _seeds(simulation)}
    if include_state:
        state = store.get_named_state()
        values |= {field: state[n] for field, n in _state_fields(simulation).items()}
        extra |= {"step": int(store.step), "dt": simulation.circuit.dt}
    if simulation.trainer is not None and not simulation.trainer.chief:
        return
    arrays: dict[str, Any] = to_arrays(values, **extra)
    with replacing(path) as staged, staged.open("wb") as stream:
        np.savez(stream, **arrays)


def load_params(simulation: Simulation, path: Any, include_state: bool) -> None:
    """Read a file of any kind that we know. Nothing changes unless all of it fits."""
    parameters, variables = parameter_fields(simulation.plan), _layer_fields(simulation)
    state = _state_fields(simulation) if include_state else {}
    with open_archive(_find(as_path(path, "Simulator.load_params.path"))) as archive:
        old = old_format.is_old(archive)
        header: dict[str, Any] = (
            {"seeds": {}, "objects": {}} if old else read_header(archive)
        )
        step = _step(archive, header) if include_state else None
        if old:
            values = read_old(simulation, archive, parameters, variables)
        else:
            fields = [*parameters, *variables, *state]
            values = from_archive(archive, header, fields, simulation.minibatch_size)
        _warn_of_other_seeds(simulation, archive, header["seeds"])
        _warn_of_other_order([*parameters, *variables], archive, header["objects"])
        if include_state and header.get("dt", dt := simulation.circuit.dt) != dt:
            warn(
                f"{archive.source} has the state of a run at dt={header['dt']}, and "
                f"this simulator has dt={dt}, so its time and synapses will not match."
            )
    if step is not None:
        simulation.store.set_named_state({name: values[f] for f, name in state.items()})
        simulation.store.step = step
    simulation.store.set({p: values[f] for f, p in parameters.items() if f in values})
    for field, variable in variables.items():
        variable.assign(values[field])


def list_params(simulation: Simulation) -> Table:
    """The arrays that ``save_params`` writes, with the object that owns each."""
    parameters = parameter_fields(simulation.plan)
    trains = not simulation.settings.inference_only
    rows = [
        (f.name, f.owner, f.shape, parameters[f].trainable, f.per_example)
        for f in _nengo_values(simulation)
    ] + [
        (field.name, field.owner, field.shape, trains and variable.trainable, False)
        for field, variable in _layer_fields(simulation).items()
    ]
    sizes = [int(np.prod(row[2])) for row in rows]
    trainable = sum(size for size, row in zip(sizes, rows, strict=True) if row[3])
    return Table(
        "Parameters",
        ("name", "object", "shape", "trainable", "learned online"),
        rows,
        [f"{sum(sizes):,} values, of which {trainable:,} are trainable."],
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


def _nengo_values(simulation: Simulation) -> dict[Field, np.ndarray]:
    parameters = parameter_fields(simulation.plan)
    current = simulation.store.get_many(parameters.values())
    return {
        field: value
        for (field, parameter), value in zip(parameters.items(), current, strict=True)
        if worth_saving(simulation.plan, parameter, value)
    }


def _layer_fields(simulation: Simulation) -> dict[Field, Any]:
    # A network without TensorNodes must not pay for importing Keras.
    if not any(registry.is_tensor_node(op) for op in simulation.circuit.operators):
        return {}
    simulation.graph.ensure_built()
    return layer_fields(simulation.plan, simulation.graph.layer_of)


def _state_fields(simulation: Simulation) -> dict[Field, str]:
    dtype = simulation.settings.dtype
    return {
        Field(STATE + name, (int(span.size),), dtype, "state", per_example=True): name
        for name, span in simulation.plan.named_state.items()
    }


def _step(archive: Archive, header: dict[str, Any]) -> int:
    step = header.get("step")
    if step is None:
        raise SimulationError(
            f"{archive.source} has no state that can be read: only this package's "
            "save_params(include_state=True) writes that. Pass include_state=False. "
            "Nothing was loaded."
        )
    if not isinstance(step, int) or not 0 <= step < 2**31:
        raise refusal(archive.source, f"has a damaged step count, {step!r}.")
    return step


def _seeds(simulation: Simulation) -> dict[str, int]:
    """The seeds of ensembles with random gains or probe decoders, which files omit."""
    model, seeds = simulation.model, {}
    for conn in model.params:
        if not isinstance(conn, nengo.Connection):
            continue
        if isinstance(conn.post_obj, nengo.Probe):
            solved = not isinstance(conn.solver, nengo.solvers.NoSolver)
            ensemble = conn.pre_obj if solved else None
        elif isinstance(conn.post_obj, Neurons):
            ensemble = conn.post_obj.ensemble
            gain = model.params[ensemble].gain
            if isinstance(ensemble.gain, np.ndarray) or np.ptp(gain) == 0:
                continue
        else:
            continue
        is_ensemble = isinstance(ensemble, nengo.Ensemble)
        if is_ensemble and (bias := simulation.parameter(ensemble, "bias")):
            seeds[bias.name.removesuffix(".bias")] = int(model.seeds[ensemble])
    return seeds


def _warn_of_other_seeds(
    simulation: Simulation, archive: Archive, saved: dict[str, int]
) -> None:
    ours = _seeds(simulation)
    other = [place for place, seed in ours.items() if saved.get(place, seed) != seed]
    if other:
        warn(
            f"{archive.source} was saved from a network built with other seeds. Files "
            "hold neither gains nor the decoders of probes, so probes of, and "
            f"connections into the neurons of, {', '.join(other[:3])} will differ. "
            "Give both networks the same seed."
        )


def _warn_of_other_order(
    fields: list[Field], archive: Archive, saved: dict[str, str]
) -> None:
    """Notice labelled objects that have only changed places."""
    pairs = [(f.owner, str(saved[f.name])) for f in fields if f.name in saved]
    moved = [p for p in pairs if p[0] != p[1] and "unlabeled" not in "".join(p)]
    if moved and {ours for ours, _ in moved} == {theirs for _, theirs in moved}:
        warn(
            f"{archive.source} was saved from objects made in another order, so "
            f"{moved[0][0]} gets the parameters of {moved[0][1]}. Files go by order, "
            "not by label: make the objects in the order that they had."
        )
