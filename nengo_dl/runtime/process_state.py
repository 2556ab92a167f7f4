"""How far a simulator's processes have come, as an array of a parameter file."""

import json

import nengo
import numpy as np
from nengo.builder.processes import SimProcess

from nengo_dl.runtime.simulation import Simulation
from nengo_dl.storage import json_values
from nengo_dl.storage.archive import Archive, reading
from nengo_dl.storage.json_values import Json
from nengo_dl.storage.params_format import PROCESSES


def _processes(simulation: Simulation) -> list[SimProcess]:
    return [
        op
        for op in simulation.circuit.operators
        if isinstance(op, SimProcess)
        and not isinstance(op.process, nengo.LinearFilter | nengo.Triangle)
    ]


def _kinds(simulation: Simulation) -> list[str]:
    return [
        f"{type(op.process).__name__} {op.process.seed} {op.output.size}"
        for op in _processes(simulation)
    ]


def to_array(simulation: Simulation) -> np.ndarray:
    """The seed of run-time noise, and the position of every process."""
    position = simulation.hosts.position()
    numbers = {op: i for i, op in enumerate(_processes(simulation))}
    saved = {
        "seed": simulation.hosts.seed,
        "kinds": _kinds(simulation),
        "copies": position["copies"],
        "kept": {
            (numbers[op], row): ahead
            for (op, row), ahead in position["kept"].items()
            if op in numbers
        },
    }
    return np.frombuffer(json.dumps(json_values.write(saved)).encode(), np.uint8)


def read(simulation: Simulation, archive: Archive) -> Json:
    """
    What `resume` needs, or None if the file's noise is not this simulator's to follow.

    That is so if it was given another seed, or has other processes.
    """
    if PROCESSES not in archive.entries:
        return None
    with reading(archive.source):
        saved = json_values.read(json.loads(archive.read(PROCESSES).tobytes()))
        np.random.RandomState(saved["seed"])
        for reached in saved["copies"].values():
            for state in reached["generators"]:
                np.random.RandomState(0).set_state(state)
        if simulation.seed_given and saved["seed"] != simulation.seed:
            return None
        own = simulation.hosts.position()["copies"].get(0)
        theirs = saved["copies"].get(0)
        alike = not (own and theirs) or _shapes(own) == _shapes(theirs)
        return saved if alike and saved["kinds"] == _kinds(simulation) else None


def _shapes(reached: Json) -> list[tuple[int, ...]]:
    return [(len(reached["generators"]),), *map(np.shape, reached["values"])]


def resume(simulation: Simulation, saved: Json) -> None:
    """Have the noise go on from where `to_array` saw it."""
    rows, processes = range(simulation.minibatch_size), _processes(simulation)
    simulation.seed = saved["seed"]
    if simulation.has_graph:
        simulation.graph.reset_noise(simulation.seed)
    simulation.hosts.reset(saved["seed"])
    simulation.hosts.seek(
        {
            "copies": {r: x for r, x in saved["copies"].items() if r in rows},
            "kept": {
                (processes[i], row): ahead
                for (i, row), ahead in saved["kept"].items()
                if row in rows
            },
            "replay": {},
        }
    )
