"""Building one ensemble again, for what its draw needs and a parameter file lacks."""

from collections.abc import Mapping, Sequence
from typing import Any

import nengo
import numpy as np

from nengo_dl import builder
from nengo_dl._support.messages import listing, warn
from nengo_dl.plan import draws
from nengo_dl.plan.circuit import Draw, Drawn
from nengo_dl.runtime.freeze import ensemble_keywords
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.storage.contents import Values
from nengo_dl.storage.reading import with_shares


def solve_decoders(
    simulation: Simulation, unsolved: Mapping[Draw, Sequence[Drawn]], loaded: Values
) -> Values:
    """Decoders for probes, which fit the ``loaded`` tuning curves."""
    found: Values = {}
    probes = draws.probe_connections(simulation.model) if unsolved else {}
    for draw, arrays in unsolved.items():
        ensemble, values = draw.owner, {}
        for array in draw.arrays:
            if array.recipe == draws.GAIN:
                values["gain"] = loaded[array.parameter]
        for attribute in ("scaled_encoders", "bias"):
            if (parameter := simulation.parameter(ensemble, attribute)) in loaded:
                rows = np.reshape(loaded[parameter], (-1, *parameter.built.shape))
                values[attribute] = rows[0]
        keywords = ensemble_keywords(
            ensemble, simulation.model.params[ensemble], values
        )
        keywords["seed"] = simulation.model.seeds[ensemble]
        again = _built(simulation, ensemble, probes[ensemble], keywords)
        found |= _taken(arrays, again)
    return found


def from_seeds(simulation: Simulation, seeds: Mapping[str, int], source: str) -> Values:
    """
    The draws behind a file that holds none, from its ``seeds`` by place.

    Version 1 has a seed for each ensemble whose gain or decoders were in use, unless
    Keras wrote the file. NengoDL 3.6 has none.
    """
    found: Values = {}
    model, lost = simulation.model, []
    probes = draws.probe_connections(model)
    for draw in simulation.circuit.draws:
        ensemble, seed = draw.owner, seeds.get(draw.place)
        if seed is None:
            if not model.seeded.get(ensemble) and any(map(_is_in_use, draw.arrays)):
                lost.append(str(ensemble))
        elif seed != model.seeds[ensemble]:
            again = _built(simulation, ensemble, probes[ensemble], {"seed": seed})
            found |= _taken(draw.arrays, again) | {draw.origin: again.origin.built}
    if lost:
        warn(
            f"{source} is in an earlier format, and holds neither the gains nor the "
            f"probes' decoders of {listing(lost, 3)}. With no seed they were drawn "
            "anew, so the results will differ. Give the network the seed that it had."
        )
    return found


def _is_in_use(array: Drawn) -> bool:
    solved = array.recipe.startswith(draws.DECODERS) and "NoSolver" not in array.recipe
    return solved or bool(array.shares)


def _built(
    simulation: Simulation,
    ensemble: nengo.Ensemble,
    probes: Sequence[nengo.Connection],
    changes: Mapping[str, Any],
) -> Draw:
    """The draw of a changed copy of an ensemble, with these probes' connections."""
    with nengo.Network(add_to_container=False) as network:
        copy = ensemble.copy()
        for name, value in changes.items():
            setattr(copy, name, value)
        for conn in probes:
            seed = simulation.model.seeds[conn]
            nengo.Probe(copy[conn.pre_slice], solver=conn.solver, seed=seed)
    model = builder.build_model(network, simulation.circuit.dt, "float64")
    (draw,) = draws.DrawFinder(model, {copy: "ensembles[0]"}).draws
    return draw


def _taken(arrays: Sequence[Drawn], source: Draw) -> Values:
    by_recipe = {array.recipe: array.parameter.built for array in source.arrays}
    return {
        parameter: value
        for array in arrays
        if array.recipe in by_recipe
        for parameter, value in with_shares(array, by_recipe[array.recipe])
    }
