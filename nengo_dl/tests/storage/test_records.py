import dataclasses
import pickle

import nengo
import numpy as np
import pytest
from numpy.testing import assert_allclose

import nengo_dl
from nengo_dl.storage.records import RECORDS


@pytest.mark.parametrize("name", RECORDS)
def test_every_field_of_a_circuit_has_a_name_in_files(name):
    """A new field needs an entry in the table, and a default for the older files."""
    cls, stored = RECORDS[name]
    assert {field.name for field in dataclasses.fields(cls)} == set(stored)


def test_a_pickle_ignores_edits_made_to_the_network_after_the_build():
    with nengo.Network(seed=0) as net:
        node, pool = nengo.Node([0.5], label="x"), nengo.Ensemble(20, 1)
        conn = nengo.Connection(node, pool, transform=0.9, synapse=None)
        probe = nengo.Probe(pool, synapse=0.01)
    with nengo.Simulator(net, progress_bar=False) as reference:
        reference.run_steps(30)
    with nengo_dl.Simulator(net, dtype="float64") as sim:
        sim.run_steps(20)
        probe.sample_every, node.label = 0.005, "y"
        pool.neuron_type = nengo.Direct()
        net.connections.remove(conn)
        with net:
            nengo_dl.configure_settings(keep_history=False)
            nengo.Connection(nengo.Node([1]), nengo.Ensemble(3, 1))
        pickled = pickle.dumps(sim)
    assert b"nengo_dl.plan" not in pickled
    with pickle.loads(pickled) as revived:
        revived.run_steps(10, data={"x": np.full((1, 10, 1), 0.5)})
    assert_allclose(
        revived.data[revived.model.probes[0]], reference.data[probe], 0, 1e-9
    )
