"""Running users' code here and in Nengo."""

import nengo
import numpy as np

import nengo_dl
from nengo_dl.tests.oracle import assert_matches, reference


def simulator(net, **options):
    return nengo_dl.Simulator(
        net, **{"dtype": "float64", "progress_bar": False, **options}
    )


def in_python(sim):
    """Why each operator of the user's is not compiled."""
    return list(sim._simulation.plan.tracing.reasons.values())


def wave(size, scale=1.0):
    return nengo.Node(lambda t: scale * np.sin(70 * t * np.arange(1, size + 1) + 0.3))


def assert_compiled_as_in_nengo(net, n_steps=60, tolerance=1e-9, **options):
    right = reference(net, n_steps)
    with simulator(net, **options) as sim:
        assert in_python(sim) == [], in_python(sim)
        sim.run_steps(1)
        sim.run_steps(n_steps - 1)
    for probe in net.all_probes:
        assert np.ptp(right[probe]) > 0, f"{probe} shows nothing"
        assert_matches(sim.data[probe], right[probe], tolerance, probe)
    return sim
