"""Comparing a model of ours with the one that Nengo's builder makes."""

import re

import nengo
import numpy as np
from nengo.builder import Model

from nengo_dl.builder import build_model


def by_nengo(net, **kwargs):
    model = Model(**kwargs)
    model.build(net)
    return model


def by_us(net, **kwargs):
    return build_model(net, 0.001, "float64", Model(**kwargs))


def assert_solved_alike(ours, theirs):
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    scale = np.abs(theirs).max(initial=0)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-8 * scale)


def _outline(model):
    """The operators as text, with signals numbered in order of appearance."""
    numbers = {}

    def signal(s):
        number = numbers.setdefault(s.base, len(numbers))
        return number, s.name, s.shape, s.offset, str(s.dtype), s.readonly

    groups = ("sets", "incs", "reads", "updates")
    lines = [
        (type(op), op.tag, [[signal(s) for s in getattr(op, g)] for g in groups])
        for op in model.operators
    ]
    lines += [
        {key: s and signal(s) for key, s in signals.items()}
        for signals in model.sig.values()
    ]
    return [re.sub("0x[0-9a-f]+", "", str(line)) for line in lines], list(numbers)


def assert_same_model(ours, theirs):
    """What is drawn is equal, and what is solved is within 1e-8 of its scale."""
    assert list(ours.seeds.values()) == list(theirs.seeds.values())
    assert list(ours.seeded.values()) == list(theirs.seeded.values())
    assert vars(ours).keys() == vars(theirs).keys()
    assert type(ours.builder) is type(theirs.builder)
    solved = set()
    pairs = zip(ours.params.items(), theirs.params.items(), strict=True)
    for (obj, mine), (_, expected) in pairs:
        assert type(mine) is type(expected)
        if isinstance(obj, nengo.Ensemble):
            np.testing.assert_equal(tuple(mine), tuple(expected))
        elif isinstance(obj, nengo.Connection):
            np.testing.assert_equal(mine.eval_points, expected.eval_points)
            if expected.solver_info is not None:
                solved.add(ours.sig[obj]["weights"])
                assert_solved_alike(mine.weights, expected.weights)
                assert mine.solver_info.keys() == expected.solver_info.keys()
            if "rmses" in (expected.solver_info or ()):
                assert_solved_alike(*(b.solver_info["rmses"] for b in (mine, expected)))
    (lines, signals), (expected_lines, expected_signals) = map(_outline, (ours, theirs))
    assert lines == expected_lines
    for mine, expected in zip(signals, expected_signals, strict=True):
        if mine in solved:
            assert_solved_alike(mine.initial_value, expected.initial_value)
        else:
            np.testing.assert_array_equal(mine.initial_value, expected.initial_value)
    for mine, expected in zip(ours.operators, theirs.operators, strict=True):
        for name, rng in getattr(expected, "state_extra", {}).items():
            assert type(mine.state_extra[name]) is np.random.RandomState
            np.testing.assert_equal(mine.state_extra[name].get_state(), rng.get_state())
