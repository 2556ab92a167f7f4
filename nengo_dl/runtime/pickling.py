"""
What a pickled simulator holds: Nengo's model, its circuit, and arrays by name.

No plan is in it, so a later release can plan it anew.
What ``compile`` set up is left out.
"""

import contextvars
import pickle
from dataclasses import replace
from typing import Any

import nengo
from nengo.builder import Model

from nengo_dl._support import marks
from nengo_dl.config import Settings
from nengo_dl.expr.tracing.guards import UNPICKLING
from nengo_dl.plan import Circuit, describe
from nengo_dl.runtime.recording import Recording
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.storage import old_delays, records
from nengo_dl.storage.params_format import is_spare_state

_VERSION = 2


def capture(simulation: Simulation, recording: Recording) -> dict[str, Any]:
    """Everything needed to go on from here."""
    return {
        "version": _VERSION,
        "model": simulation.model,
        # The network may have been edited since, so it cannot be described again.
        "circuit": records.to_plain(simulation.circuit),
        "recorded": recording.arrays(),
        **progress_of(simulation),
    }


def progress_of(simulation: Simulation) -> dict[str, Any]:
    """A simulation's options, and where it stands."""
    store, parameters = simulation.store, simulation.circuit.parameters
    running = simulation.hosts.row(0).running
    names = (parameter.name for parameter in parameters)
    return {
        "options": {
            "seed": simulation.hosts.seed,
            "minibatch_size": simulation.minibatch_size if simulation.batched else None,
            "unroll": simulation.unroll,
            "device": simulation.device,
            "engine": simulation.engine,
            "seed_given": simulation.seed_given,
        },
        "seed": simulation.seed,
        "parameters": dict(zip(names, store.get_many(parameters), strict=True)),
        "state": store.get_named_state(),
        "step": store.step,
        "processes": simulation.hosts.position(),
        "in Python": [op for op in simulation.plan.tracing.reasons if op in running],
    }


def revive(saved: dict[str, Any]) -> tuple[Simulation, Recording]:
    """What ``capture`` was given."""
    if saved["version"] > _VERSION:
        raise pickle.UnpicklingError(
            f"This simulator was pickled in format {saved['version']}, and this "
            f"release reads up to {_VERSION}. Upgrade nengo_dl."
        )
    if saved["version"] == 1:
        circuit = _circuit_of_version_1(saved["model"], Settings(**saved["settings"]))
    else:
        circuit = records.from_plain(saved["circuit"])
    context = contextvars.copy_context()
    context.run(UNPICKLING.set, True)
    simulation = context.run(resumed, saved["model"], circuit, saved)
    recording = Recording(simulation.plan, simulation.minibatch_size)
    recording.load(saved["recorded"])
    return simulation, recording


def resumed(model: Model, circuit: Circuit, progress: dict[str, Any]) -> Simulation:
    """A new simulation that stands where `progress_of` saw one."""
    # The positions are those of the operators that ran in Python. Once, all users' did.
    untraced = (*circuit.untraced, *progress.get("in Python", circuit.operators))
    circuit = replace(circuit, untraced=tuple(dict.fromkeys(untraced)))
    simulation = Simulation(model, circuit, **progress["options"])
    simulation.seed, store = progress["seed"], simulation.store
    values, named = progress["parameters"], simulation.plan.named_state
    store.set({p: values[p.name] for p in circuit.parameters if p.name in values})
    state = dict(progress["state"])
    for name, rows, old in old_delays.histories(
        simulation.plan, state, state.__getitem__, progress["step"]
    ):
        state[name] = rows
        for part in old:
            del state[part]
    store.set_named_state(
        {
            name: value
            for name, value in state.items()
            if name in named or not is_spare_state(name)
        }
    )
    store.step = progress["step"]
    simulation.hosts.seek(progress["processes"])
    return simulation


def _circuit_of_version_1(model: Model, settings: Settings) -> Circuit:
    """That version held no circuit, and knew the converter's node by its label."""
    for node in model.params:
        if isinstance(node, nengo.Node) and node.label == "bias":
            if node.size_in == 0 and not callable(node.output):
                marks.mark_internal(node)
    return describe(model, settings)
