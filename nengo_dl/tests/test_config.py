import copy
import pickle
import time

import nengo
import numpy as np
import pytest
from nengo.ensemble import Neurons
from nengo.exceptions import (
    BuildError,
    ConfigError,
    NetworkContextError,
    ValidationError,
)

from nengo_dl import config
from nengo_dl.config import Settings, configure_settings, get_setting
from nengo_dl.plan.trainability import trainability, tuned_objects


def test_settings_land_on_the_outermost_network_and_keep_their_values():
    with nengo.Network() as net, nengo.Network() as inner:
        configure_settings(dtype=np.float64, stateful=False)
        configure_settings(lif_smoothing=0.1)
    expected = Settings(dtype="float64", stateful=False, lif_smoothing=0.1)
    assert config.read_settings(net) == expected
    assert config.read_settings(inner) == config.read_settings(None) == Settings()
    assert config.read_settings(net, dtype="float16").dtype == "float16"

    model = nengo.builder.Model()
    assert get_setting(model, "dtype", "unset") == "unset"
    model.build(net)
    assert get_setting(model, "dtype") == "float64"


@pytest.mark.parametrize(
    "bad, error, text",
    [
        ({"trainible": True}, ConfigError, "Did you mean 'trainable'"),
        ({"dtype": "int32"}, ValidationError, "float32.*got 'int32'"),
        ({"dtype": None}, ValidationError, "float32"),
        ({"trainable": "no"}, ValidationError, "True, False or None"),
        ({"lif_smoothing": -1}, ValidationError, "positive"),
        ({"lif_smoothing": float("nan")}, ValidationError, "positive"),
        ({"checkpoint_steps": 0}, ValidationError, "number of steps"),
        ({"surrogate": "fast"}, ValidationError, "function"),
    ],
)
def test_a_refused_call_changes_nothing(bad, error, text):
    with nengo.Network() as net, pytest.raises(error, match=text):
        configure_settings(stateful=False, **bad)
    assert config.read_settings(net) == Settings()


def test_settings_need_an_open_network():
    with pytest.raises(NetworkContextError):
        configure_settings(stateful=False)


def test_old_planner_settings_warn_that_they_do_nothing():
    with nengo.Network() as net, pytest.warns(UserWarning, match="no effect") as caught:
        configure_settings(planner=sorted)
    assert len(caught) == 1
    assert get_setting(net, "planner") is sorted


def test_inference_only_freezes_everything_and_excludes_the_learning_phase():
    with nengo.Network() as net:
        configure_settings(inference_only=True, trainable=True)
        ens = nengo.Ensemble(1, 1)
        assert trainability(net) == {ens: False, ens.neurons: False}
        configure_settings(learning_phase=True)
    with pytest.raises(BuildError, match="learning_phase"):
        config.read_settings(net)


def test_the_innermost_trainable_value_wins():
    with nengo.Network() as net:
        free = nengo.Ensemble(1, 1)
        assert trainability(net) == {free: None, free.neurons: None}
        with pytest.raises(AttributeError):
            net.config[free].trainable = True
        configure_settings(trainable=False)
        net.config[nengo.Ensemble].trainable = True
        with nengo.Network():
            named = nengo.Connection(free, free)
            plain = nengo.Connection(free, free)
        with nengo.Network() as inner:
            configure_settings(trainable=None)
            inner.config[nengo.Connection].trainable = False
            overruled = nengo.Connection(free, free)
        net.config[named].trainable = net.config[overruled].trainable = True
        configure_settings(stateful=False)
    assert trainability(net) == {
        free: True,
        free.neurons: False,
        named: True,
        plain: False,
        overruled: False,
    }


def test_biases_follow_the_ensemble_and_a_second_call_keeps_own_values():
    with nengo.Network() as net:
        configure_settings(trainable=True)
        a, b = nengo.Ensemble(1, 1), nengo.Ensemble(1, 1)
        net.config[a].trainable = net.config[b].trainable = False
        net.config[b.neurons].trainable = True
        configure_settings(trainable=None)
        with pytest.raises(ValidationError, match="True, False or None"):
            net.config[Neurons].trainable = "yes"
    expected = {a: False, a.neurons: False, b: False, b.neurons: True}
    assert trainability(net) == expected


def test_each_probe_can_keep_its_history_or_not():
    with nengo.Network() as net:
        node = nengo.Node([0])
        first, second = nengo.Probe(node), nengo.Probe(node)
        assert config.keeps_history(net, first)
        configure_settings(keep_history=False)
        net.config[second].keep_history = True
    assert [config.keeps_history(net, p) for p in (first, second)] == [False, True]


def test_only_time_constants_that_exist_are_tuned():
    with nengo.Network() as net:
        lif = nengo.Ensemble(1, 1)
        relu = nengo.Ensemble(1, 1, neuron_type=nengo.RectifiedLinear())
        filtered = nengo.Connection(lif, relu)
        direct = nengo.Connection(lif, relu, synapse=None)
        assert tuned_objects(net) == set()
        configure_settings(trainable_tau=True)
    assert tuned_objects(net) == {lif, filtered}
    net.config[direct].trainable_tau = True
    with pytest.raises(BuildError, match="no time constant"):
        tuned_objects(net)


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda n: pickle.loads(pickle.dumps(n))]
)
def test_settings_survive_copying(clone):
    with nengo.Network() as net:
        configure_settings(trainable=False, keep_history=False, dtype="float64")
        ens = nengo.Ensemble(1, 1)
        net.config[ens.neurons].trainable = True
        net.config[nengo.Probe(ens)].keep_history = True
    twin = clone(net)
    (ens,) = twin.ensembles
    assert trainability(twin) == {ens: False, ens.neurons: True}
    assert config.keeps_history(twin, twin.probes[0])
    assert config.read_settings(twin).dtype == "float64"


def test_reading_a_large_network_is_quick_and_leaves_its_config_alone():
    with nengo.Network() as net:
        configure_settings(trainable=False)
        for _ in range(3000):
            nengo.Ensemble(1, 1)
    entries, start = len(net.config.params), time.process_time()
    assert len(trainability(net)) == 6000
    assert time.process_time() - start < 1
    assert len(net.config.params) == entries
