"""What a pickled simulator keeps of its simulation. The plan is made again."""

import pickle
from typing import Any

from nengo.builder import Model

from nengo_dl.plan import Circuit
from nengo_dl.runtime.simulation import Simulation

VERSION = 1


def check_version(version: int) -> None:
    """Refuse what a later release pickled."""
    if version > VERSION:
        raise pickle.UnpicklingError(
            f"This simulator was pickled in format {version}, and this release reads up "
            f"to {VERSION}. Upgrade nengo_dl."
        )


def capture(simulation: Simulation) -> dict[str, Any]:
    """The options, parameters, state and processes; not what ``compile`` set up."""
    store, parameters = simulation.store, simulation.circuit.parameters
    return {
        "options": {
            "seed": simulation.hosts.seed,
            "minibatch_size": simulation.minibatch_size if simulation.batched else None,
            "unroll": simulation.unroll,
            "device": simulation.device,
            "engine": simulation.engine,
        },
        "seed": simulation.seed,
        "parameters": store.get_many(parameters),
        "state": store.get_state(),
        "step": store.step,
        "processes": simulation.hosts.position(),
    }


def revive(model: Model, circuit: Circuit, saved: dict[str, Any]) -> Simulation:
    """The simulation that ``capture`` was given."""
    simulation = Simulation(model, circuit, **saved["options"])
    simulation.seed = saved["seed"]
    simulation.store.set(
        dict(zip(circuit.parameters, saved["parameters"], strict=True))
    )
    simulation.store.set_state(saved["state"])
    simulation.store.step = saved["step"]
    simulation.hosts.seek(saved["processes"])
    return simulation
