"""
What a pickled simulator holds: Nengo's model, and arrays by name.

No plan is in it, so a later release can plan it anew.
What ``compile`` set up is left out.
"""

import pickle
from typing import Any

from nengo_dl.config import Settings
from nengo_dl.plan import describe
from nengo_dl.runtime.recording import Recording
from nengo_dl.runtime.simulation import Simulation

_VERSION = 1


def capture(simulation: Simulation, recording: Recording) -> dict[str, Any]:
    """Everything needed to go on from here."""
    store, parameters = simulation.store, simulation.circuit.parameters
    names = (parameter.name for parameter in parameters)
    return {
        "version": _VERSION,
        "model": simulation.model,
        "settings": vars(simulation.settings),
        "options": {
            "seed": simulation.hosts.seed,
            "minibatch_size": simulation.minibatch_size if simulation.batched else None,
            "unroll": simulation.unroll,
            "device": simulation.device,
            "engine": simulation.engine,
        },
        "seed": simulation.seed,
        "parameters": dict(zip(names, store.get_many(parameters), strict=True)),
        "state": store.get_named_state(),
        "step": store.step,
        "processes": simulation.hosts.position(),
        "recorded": recording.arrays(),
    }


def revive(saved: dict[str, Any]) -> tuple[Simulation, Recording]:
    """What ``capture`` was given."""
    if saved["version"] > _VERSION:
        raise pickle.UnpicklingError(
            f"This simulator was pickled in format {saved['version']}, and this "
            f"release reads up to {_VERSION}. Upgrade nengo_dl."
        )
    circuit = describe(saved["model"], Settings(**saved["settings"]))
    simulation = Simulation(saved["model"], circuit, **saved["options"])
    simulation.seed, store = saved["seed"], simulation.store
    store.set({p: saved["parameters"][p.name] for p in circuit.parameters})
    store.set_named_state(saved["state"])
    store.step = saved["step"]
    simulation.hosts.seek(saved["processes"])
    recording = Recording(simulation.plan, simulation.minibatch_size)
    recording.load(saved["recorded"])
    return simulation, recording
