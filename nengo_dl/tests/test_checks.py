import math

import nengo
import numpy as np
import pytest
from nengo.exceptions import ValidationError

from nengo_dl._support import checks
from nengo_dl._support.frozen_objects import replaced


@pytest.mark.parametrize("three", [3, 3.0, np.int8(3), np.float32(3), np.array(3)])
def test_a_number_means_the_same_in_any_type(three):
    whole = checks.whole_number(three, "n", 1)
    assert (whole, type(whole)) == (3, int)
    assert checks.positive(three, "n") == checks.not_negative(three, "n") == 3


@pytest.mark.parametrize("value", ["3", None, [3], -1, math.nan, math.inf, 3j])
@pytest.mark.parametrize(
    "check",
    [checks.positive, checks.not_negative, lambda x, n: checks.whole_number(x, n, 0)],
)
def test_what_is_no_such_number_is_refused_by_name(check, value):
    with pytest.raises(ValidationError, match="epochs.*got"):
        check(value, "epochs")


def test_a_changed_neuron_type_shows_its_new_values():
    original = nengo.LIF(tau_rc=0.03)
    assert repr(original) == "LIF(tau_rc=0.03)"
    assert repr(replaced(original, tau_rc=0.05)) == "LIF(tau_rc=0.05)"


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: [x, x], lambda x: [[x], [x]]])
def test_masked_entries_are_refused_at_any_depth_and_an_idle_mask_is_not(wrap):
    with pytest.raises(ValidationError, match="for eye has masked.*filled"):
        checks.real_array(wrap(np.ma.masked_equal([1, -9], -9)), "eye", "x")
    assert (
        checks.real_array(wrap(np.ma.masked_equal([1, 2], -9)), "eye", "x").max() == 2
    )


@pytest.mark.parametrize(
    "values, dtype, message",
    [
        ([1, -1e300], "float32", r"finite in float32.*1e\+300"),
        ([1, 70000], "float16", "finite in float16"),
        ([[0, 1], [np.nan, 1]], "float64", r"got nan.*\(1, 0\)"),
        ([0, -np.inf], "float64", "got -inf"),
    ],
)
def test_what_the_dtype_cannot_hold_is_refused(values, dtype, message):
    with pytest.raises(ValidationError, match=f"data for eye.*{message}"):
        checks.finite(np.array(values), dtype, "data for eye", "x")
    checks.finite(np.array([-6e4, 6e4]), dtype, "data for eye", "x")
