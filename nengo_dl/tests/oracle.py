"""Nengo's own simulator as the source of right answers."""

import nengo
import numpy as np

ENGINES = ("native", "graph")


def reference(net, n_steps, dt=0.001):
    """What Nengo records for each probe of ``net``, in float64."""
    with nengo.Simulator(net, dt=dt, progress_bar=False, optimize=False) as sim:
        sim.run_steps(n_steps)
    return {probe: np.array(sim.data[probe]) for probe in net.all_probes}


def assert_matches(got, expected, tolerance, name=""):
    """Equal shapes, and no error above ``tolerance`` times the largest right value."""
    got = np.asarray(got)
    assert got.shape == expected.shape, f"{name}: shapes differ"
    assert np.isfinite(expected).all(), f"{name}: Nengo's own result is not finite"
    # The floor lets a value that cancels to rounding error count as zero.
    peak = max(np.abs(expected).max(initial=0), 1e-6)
    np.testing.assert_allclose(
        got, expected, rtol=0, atol=tolerance * peak, err_msg=str(name)
    )
