"""Whatever code users write, the results and the effects are those of Nengo."""

import nengo
import pytest

from nengo_dl.tests.oracle import assert_matches
from nengo_dl.tests.plan.traced.random_code import RandomCode
from nengo_dl.tests.plan.traced.support import in_python, simulator
from nengo_dl.tests.test_properties import seeds


@pytest.mark.filterwarnings("ignore:.*no compiled kernel")
@pytest.mark.parametrize(
    "engine, seed", seeds("native", 12, 300) + seeds("graph", 1, 20)
)
def test_random_code_does_what_it_does_in_nengo(engine, seed):
    theirs, ours = RandomCode(seed), RandomCode(seed)
    print(ours.source)
    with simulator(ours.net, engine=engine) as sim:
        assert ours.impurity or in_python(sim) == []
        ours.play(sim)
    with nengo.Simulator(theirs.net, progress_bar=False, optimize=False) as reference:
        theirs.play(reference)
    assert ours.effects() == theirs.effects()
    for probe, right in zip(ours.net.probes, theirs.net.probes, strict=True):
        assert_matches(sim.data[probe], reference.data[right], 1e-8, probe)
