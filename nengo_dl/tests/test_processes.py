import nengo
import numpy as np
import pytest
from nengo.exceptions import ValidationError

import nengo_dl
from nengo_dl.tests.projections.networks import reference, simulator


@pytest.mark.parametrize("rates", [[0, 20, 300, 2500, 0], [400] * 5])
def test_counts_are_poisson_and_independent(rates):
    n_steps, means = 40_000, np.array(rates) * 0.001
    counts = nengo_dl.PoissonInput(rates, seed=0).run_steps(n_steps) * 0.001
    np.testing.assert_allclose(counts, counts.round(), atol=1e-9)
    assert (abs(counts.mean(0) - means) <= 4 * np.sqrt(means / n_steps)).all()
    spread = np.sqrt((means + 2 * means**2) / n_steps)
    assert (abs(counts.var(0) - means) <= 4 * spread).all()
    active = counts[:, means > 0]
    correlations = np.corrcoef(np.hstack([active[1:], active[:-1]]).T)
    assert abs(correlations - np.eye(len(correlations))).max() < 4 / np.sqrt(n_steps)


def test_chunks_change_no_spike_and_batch_elements_differ():
    with nengo.Network() as net:
        probe = nengo.Probe(nengo.Node(nengo_dl.PoissonInput(900), size_out=300))
    with nengo.Simulator(net, seed=3, progress_bar=False) as oracle:
        oracle.run_steps(200)
    with simulator(net, seed=3, minibatch_size=2) as sim:
        for n_steps in (1, 2, 130, 67):
            sim.run_steps(n_steps)
    np.testing.assert_array_equal(sim.data[probe][0], oracle.data[probe])
    assert (sim.data[probe][0] != sim.data[probe][1]).any()


@pytest.mark.parametrize(
    ("rates", "size", "message"),
    [([5, -1], 2, "-1.0 at entry 1"), ([5, 6], 3, "size_out=3"), (1e12, 1, "at most")],
)
def test_bad_rates_are_named(rates, size, message):
    with pytest.raises(ValidationError, match=message), nengo.Network() as net:
        nengo.Probe(nengo.Node(nengo_dl.PoissonInput(rates), size_out=size))
        reference(net, 1)
