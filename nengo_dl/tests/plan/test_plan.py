import logging

import nengo
import numpy as np
import pytest
from nengo.builder import Model, Operator, Signal
from nengo.builder.operator import BsrDotInc, Copy, DotInc, ElementwiseInc, Reset
from nengo.exceptions import BuildError
from nengo.utils.graphs import toposort
from nengo.utils.simulator import operator_dependency_graph

import nengo_dl
from nengo_dl import builder, config, plan
from nengo_dl.plan import kinds
from nengo_dl.tests.oracle import ENGINES, assert_matches, reference


def plan_of(net):
    model = builder.build_model(net, 0.001, "float32")
    return plan.make_plan(plan.describe(model, config.read_settings(net)))


def n_terms(made):
    groups = (*made.groups, *made.updates)
    return sum(len(t.rows) for g in groups for v in g.inputs.values() for t in v.terms)


def array_of(n_ensembles):
    with nengo.Network(seed=0) as net:
        array = nengo.networks.EnsembleArray(5, n_ensembles)
        nengo.Connection(nengo.Node(np.zeros(n_ensembles)), array.input, transform=0.1)
        nengo.Connection(array.output, array.input, synapse=0.1)
        nengo.Probe(array.output, synapse=0.01)
    return net


def test_more_ensembles_make_larger_groups_and_no_more_of_them():
    few, many = plan_of(array_of(3)), plan_of(array_of(30))
    names = [type(group.kind).__name__ for group in (*many.groups, *many.updates)]
    assert names == ["Matmul", "Neurons", "Matmul", "Filter"]
    assert len(few.groups) == len(many.groups)
    assert n_terms(many) == 10 * n_terms(few)


def test_operators_are_in_the_order_in_which_nengo_runs_them():
    with nengo.Network(seed=0) as net:
        ganglia, thalamus = nengo.networks.BasalGanglia(3), nengo.networks.Thalamus(3)
        nengo.Connection(ganglia.output, thalamus.input, synapse=None)
        nengo.Connection(nengo.Node(np.sin), ganglia.input[1], synapse=None)
    model = builder.build_model(net, 0.001, "float32")
    expected = toposort(operator_dependency_graph(model.operators))
    assert expected != model.operators
    assert list(plan.describe(model, config.Settings()).operators) == expected


def test_a_cycle_without_a_synapse_is_refused():
    with nengo.Network() as net:
        node = nengo.Node(size_in=1)
        nengo.Connection(node, node, synapse=None)
    with pytest.raises(BuildError, match="cycles"):
        nengo_dl.Simulator(net)


def test_a_hub_is_summed_once_and_not_once_per_reader():
    with nengo.Network() as net:
        hub = nengo.Node(size_in=1)
        for i in range(40):
            nengo.Connection(nengo.Node([i]), hub, synapse=None)
            spoke = nengo.Node(size_in=1)
            nengo.Connection(hub, spoke, synapse=0.01)
            probe = nengo.Probe(spoke)
    assert n_terms(plan_of(net)) == 80
    with nengo_dl.Simulator(net) as sim:
        sim.run_steps(5)
    assert_matches(sim.data[probe], reference(net, 5)[probe], 1e-6)


def test_a_long_chain_of_scalars_keeps_every_factor():
    with nengo.Network() as net:
        last = nengo.Node([1.0, -2.0])
        for factor in range(2, 10):
            last, before = nengo.Node(size_in=2), last
            nengo.Connection(before, last, transform=factor, synapse=None)
        probe = nengo.Probe(last)
    with nengo_dl.Simulator(net) as sim:
        sim.step()
    assert sim.data[probe].tolist() == [[362880, -725760]]


@pytest.mark.parametrize("probed", [False, True])
def test_a_rule_keeps_vectors_unless_its_change_is_probed(probed):
    with nengo.Network(seed=0) as net:
        pre, post = nengo.Ensemble(50, 3), nengo.Node(size_in=3)
        learned = nengo.Connection(pre, post, learning_rule_type=nengo.PES())
        nengo.Connection(post, learned.learning_rule)
        if probed:
            nengo.Probe(learned.learning_rule, "delta")
    plastic = [g for g in plan_of(net).groups if isinstance(g.kind, kinds.Plastic)]
    assert len(plastic) == (0 if probed else 1)


def test_the_debug_log_says_what_each_group_reads_and_writes(caplog):
    with caplog.at_level(logging.DEBUG, "nengo_dl"):
        plan_of(array_of(2))
    (line,) = [line for line in caplog.text.splitlines() if line.startswith("Neurons")]
    assert "x2: reads constants, matmul0_y; writes neurons1_output[10]" in line


def test_building_leaves_the_global_precision_alone():
    nengo.rc["precision"]["bits"] = "32"
    try:
        model = builder.build_model(net := array_of(1), 0.001, "float64")
        assert nengo.rc["precision"]["bits"] == "32"
    finally:
        nengo.rc["precision"]["bits"] = "64"
    assert model.params[net.all_ensembles[0]].bias.dtype == np.float64


def test_names_are_unique_whatever_the_labels():
    with nengo.Network() as net:
        labels = ["a b", "A_b", "a_b_1", "n_steps", "é", None]
        nodes = [nengo.Node([0], label=label) for label in labels]
        probe = nengo.Probe(nodes[0], label="node")
    with nengo_dl.Simulator(net) as sim:
        names = [sim.get_name(obj) for obj in (*nodes, probe)]
    assert names == ["a_b", "A_b_1", "a_b_1_1", "n_steps_1", "node_1", "node_2", "node"]


def test_state_is_named_for_the_objects_that_it_belongs_to():
    with nengo.Network() as net:
        pre = nengo.Ensemble(5, 1)
        with nengo.Network():
            post = nengo.Ensemble(5, 1, neuron_type=nengo.SpikingRectifiedLinear())
        rules = [nengo.RLS(pre_synapse=None), nengo.PES()]
        nengo.Connection(pre, post, synapse=nengo.Alpha(0.01), learning_rule_type=rules)
        nengo.Probe(post, synapse=0.01)
        nengo.Probe(pre.neurons, synapse=nengo.Triangle(0.003))
    made = plan_of(net)
    assert set(made.named_state) == {
        *(f"ensembles[0].{name}" for name in ("voltage", "refractory_time")),
        "networks[0].ensembles[0].voltage",
        *(f"connections[0].weighted{part}" for part in ("", ".x0", ".x1")),
        "connections[0].weights",
        *(
            f"connections[0].rules[{i}].delta.{s}"
            for i in "01"
            for s in ("left", "right")
        ),
        "connections[0].weights.residual",
        *(f"connections[0].rules[0].inv_gamma{part}" for part in ("", ".residual")),
        "connections[0].rules[1].activities.y",
        "probes[0].weighted",
        *("probes[1].filtered", "probes[1].filtered.history"),
    }
    sizes = (span.size for span in made.named_state.values())
    assert sum(sizes) == sum(buffer.size for buffer in made.state)


def test_state_that_is_also_read_early_keeps_both_of_its_values():
    with nengo.Network() as net:
        pre, post = nengo.Ensemble(5, 1), nengo.Node(size_in=1)
        learned = nengo.Connection(pre, post, learning_rule_type=nengo.RLS())
        nengo.Probe(learned.learning_rule, "inv_gamma", synapse=0.01)
    made = plan_of(net)
    sizes = (span.size for span in made.named_state.values())
    assert sum(sizes) == sum(buffer.size for buffer in made.state)


def probed_model(signal, *operators):
    model, probe = (
        Model(),
        nengo.Probe(nengo.Node([0], add_to_container=False), add_to_container=False),
    )
    for op in operators:
        model.add_op(op)
    model.probes.append(probe)
    model.sig[probe]["in"], model.params[probe] = signal, []
    return model, probe


def hand_built(case):
    rng = np.random.RandomState(0)
    total, y = Signal(rng.randn(3, 4)), Signal(shape=(3, 4))
    grow = Copy(Signal(rng.randn(3, 4)), total, inc=True)
    if case == "changing matrix":
        z = Signal(shape=3)
        return probed_model(z, grow, Reset(z), DotInc(total, Signal(rng.randn(4)), z))
    if case == "outer product":
        product = ElementwiseInc(total[:, :1], total[1:2], y)
        return probed_model(y, grow, Reset(y, 2.0), product)
    x = Signal(rng.randn(6))
    return probed_model(x, grow, Copy(total[:, 1], x[::2]))


@pytest.mark.parametrize("case", ["changing matrix", "outer product", "strided part"])
def test_operators_written_by_hand_match_nengo(case):
    results = []
    for simulator, options in [
        (nengo.Simulator, {"optimize": False}),
        (nengo_dl.Simulator, {"dtype": "float64"}),
    ]:
        model, probe = hand_built(case)
        with simulator(None, model=model, progress_bar=False, **options) as sim:
            sim.run_steps(4)
        results.append(np.array(sim.data[probe]))
    assert_matches(results[1], results[0], 1e-12)


@pytest.mark.parametrize("engine", ENGINES)
def test_the_block_sparse_product_of_nengos_optimizer_matches_nengo(engine, rng):
    x, y = Signal(rng.randn(6)), Signal(shape=4)
    blocks, indices, indptr = (
        rng.randn(3, 2, 3),
        np.array([1, 0, 1]),
        np.array([0, 1, 3]),
    )
    model, probe = probed_model(
        y, Reset(y), BsrDotInc(Signal(blocks), x, y, indices, indptr, reshape=False)
    )
    dense = np.block([[np.zeros((2, 3)), blocks[0]], [blocks[1], blocks[2]]])
    with pytest.warns(UserWarning, match="no top-level network"):
        sim = nengo_dl.Simulator(None, model=model, engine=engine)
    with sim:
        sim.step()
    assert_matches(sim.data[probe][0], dense @ x.initial_value, 1e-6)


def test_an_operator_with_no_code_is_refused():
    class Mystery(Operator):
        def __init__(self):
            super().__init__()
            self.sets, self.incs, self.reads, self.updates = [], [], [], []

    model = Model()
    model.add_op(Mystery())
    with pytest.raises(BuildError, match="Mystery has no make_step"):
        nengo_dl.Simulator(nengo.Network(), model=model)
