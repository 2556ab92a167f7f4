"""Events and encoders give the arrays that a loop in plain Python gives."""

import nengo
import numpy as np
import pytest
from nengo.exceptions import ValidationError
from numpy.testing import assert_allclose, assert_array_equal

import nengo_dl
from nengo_dl import spike_data


def camera(count, seed):
    rng = np.random.RandomState(seed)
    events = np.zeros(count, [("x", "u1"), ("y", "u1"), ("t", "i8"), ("p", "?")])
    for name, top in (("x", 30), ("y", 20), ("t", 9000 + 1000 * seed), ("p", 2)):
        events[name] = rng.randint(top, size=count)
    return events


def test_tonics_events_are_counted_by_step_and_pixel():
    recordings = [camera(5000, 0), camera(0, 1), camera(700, 2)]
    right = np.zeros((3, 11, 20, 30, 2))
    for frames, events in zip(right, recordings, strict=True):
        for x, y, t, p in events.tolist():
            frames[t // 1000, y, x, int(p)] += 1
    trains = spike_data.from_events(iter(recordings), (30, 20, 2))
    assert_array_equal(trains.toarray(), right.reshape(3, 11, -1))
    assert_array_equal(trains.mask().sum(axis=1)[[0, 2]], [9, 11])


def test_tonics_sounds_have_one_polarity_which_is_1():
    sound = np.array([(1500, 3, 1)], [("t", int), ("x", int), ("p", int)])
    trains = spike_data.from_events([sound], (4, 1, 1))
    assert_array_equal(np.argwhere(trains.toarray()), [[0, 1, 3]])


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_time_on_the_edge_of_a_step_is_in_that_step(dtype):
    pairs = np.column_stack([np.arange(3000) / 1000, np.zeros(3000)]).astype(dtype)
    assert_array_equal(
        spike_data.from_events([pairs], 1).toarray(), np.ones((1, 3000, 1))
    )


@pytest.mark.parametrize(
    "events, options, message",
    [
        ([(0.1, 2)], {}, "channels from 0 to 1, got 2"),
        ([(0.1, 0.5)], {}, "whole channels"),
        ([(0, 0), (-1, 0)], {}, "times from 0 on, got -1.0 at entry 1"),
        ([(np.nan, 0)], {}, "times from 0 on"),
        ([(0.1, 0)], {"n_steps": 100}, "truncate=True"),
        ([(250_000, 0)], {}, "time_unit"),
        ([[0.1, 0.2, 0.3], [0, 1, 1]], {}, "column_stack"),
    ],
)
def test_bad_events_are_refused_with_their_place(events, options, message):
    with pytest.raises(ValidationError, match=rf"recordings\[1\].*{message}"):
        spike_data.from_events([[], events], 2, **options)


def test_a_simulator_takes_spike_trains():
    events = [[(0, 1), (7, 0)], [(2, 0)], []]
    trains = spike_data.from_events(events, 2, time_unit=1e-3, n_steps=4, truncate=True)
    with nengo.Network() as net:
        probe = nengo.Probe(nengo.Node([0, 0]))
    with nengo_dl.Simulator(net, minibatch_size=2) as sim:
        got = sim.predict(trains, verbose=0)[probe]
    assert_array_equal(np.argwhere(got), [[0, 0, 1], [1, 2, 0]])


def test_rates_and_latencies_follow_the_values():
    x = np.array([[0, 0.25, 1]])
    counts = spike_data.rate(x, 20_000, max_rate=200, seed=0).toarray().sum(axis=1)
    assert_allclose(counts / 20, 200 * x, rtol=0.1)
    places = np.argwhere(spike_data.latency(x, 9).toarray())
    assert_array_equal(places, [[0, 0, 2], [0, 6, 1]])
    with pytest.raises(ValidationError, match="255"):
        spike_data.rate(255 * x, 10)


def test_deltas_add_up_to_the_signal():
    x = np.sin(np.arange(300)[:, None] * [0.01, 0.04] + 1)[None]
    trains = spike_data.delta(x, 0.05).toarray()
    rebuilt = x[:, :1] + 0.05 * np.cumsum(trains[..., ::2] - trains[..., 1::2], axis=1)
    assert_allclose(rebuilt, x, atol=0.05)


def test_float32_times_keep_their_steps_when_joined_with_channels():
    times = (np.arange(1000) / 1000).astype("float32")
    pairs = np.column_stack([times, np.zeros(1000, int)])
    assert pairs.dtype == np.float64
    assert np.array_equal(
        spike_data.from_events([pairs], 1).toarray(), np.ones((1, 1000, 1))
    )


def test_a_slice_of_spike_trains_has_their_methods():
    trains = spike_data.from_events([[(0.002, 0)], [(0, 0)], []], 1)
    assert trains[1:].mask().tolist() == [[1, 0, 0], [1, 1, 1]]
    assert np.array_equal(trains[:2].toarray()[1], trains[1].toarray())
