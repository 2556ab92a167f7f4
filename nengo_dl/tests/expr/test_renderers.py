"""Every operation gives NumPy's values on every target."""

import ctypes
import pickle

import numpy as np
import pytest
from keras import ops

from nengo_dl import expr
from nengo_dl.engines.graph import backends
from nengo_dl.expr import Formula, keras, llvm, passes, series
from nengo_dl.expr.numpy import evaluate

X, Y = expr.variable("x"), expr.variable("y")
INTERNAL = {"two_to", "exponent_of", "poisson", "with_slope", "surrogate", "rarely"}
NAMES = sorted(expr.OPERATIONS.keys() - INTERNAL)
SPECIAL = [0, 1, -1, 0.5, -0.5, 2.5, np.inf, -np.inf, np.nan, 88.5, -86, 700, 3e38]
each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64"])


def arguments(dtype, special):
    rng = np.random.RandomState(0)
    x, y = rng.choice([-1, 1], (2, 400)) * 10 ** rng.uniform(-6, 1.5, (2, 400))
    if special:
        pairs = np.reshape(np.meshgrid(SPECIAL, SPECIAL), (2, -1))
        x, y = np.hstack([[x, y], [1e3 * x, y], pairs])
    return {"x": x.astype(dtype), "y": y.astype(dtype)}


def formula_of(name):
    count = len(expr.OPERATIONS[name].types) - 1
    return Formula({"z": expr.apply(name, *[X, Y, X + 1][:count])})


def natively(formula, given, dtype):
    real = llvm.Type(True, 8 * np.dtype(dtype).itemsize)
    lanes, size = 8 * llvm.BYTES // real.bits, len(given["x"])
    f = llvm.Function(real, real, real)
    for i in f.range(0, size, lanes):
        loaded = {n: p.load(i) for n, p in zip("xy", f.parameters, strict=False)}
        z = llvm.render(f, formula, loaded, real.times(lanes))["z"]
        f.parameters[2].store(i, z)
    arrays = [np.pad(given[name], (0, lanes)) for name in "xyx"]
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 3)
    signature(llvm.address_of(f.source(None)))(*(a.ctypes.data for a in arrays))
    return arrays[2][:size]


def check(got, formula, given, dtype, digits_lost):
    with np.errstate(over="ignore"):
        right = evaluate(formula, given)["z"].astype(dtype)
    limits = np.finfo(dtype)
    waves = {"sin", "cos"} & {node.op for node in formula.nodes}
    atol = limits.eps / 100 if waves else 2 * limits.tiny
    np.testing.assert_allclose(got, right, rtol=digits_lost * limits.eps, atol=atol)


@each_dtype
@pytest.mark.parametrize("name", NAMES)
def test_llvm_gives_numpys_values_at_the_ends_of_the_range_too(name, dtype):
    formula, given = formula_of(name), arguments(dtype, special=True)
    check(natively(formula, given, dtype), formula, given, dtype, 4)


@each_dtype
@pytest.mark.parametrize("portable", [False, True])
def test_keras_gives_numpys_values(dtype, portable):
    given = arguments(dtype, special=False)
    tensors = {name: ops.convert_to_tensor(x) for name, x in given.items()}
    for formula in map(formula_of, NAMES):
        got = keras.render(formula, tensors, dtype, portable)["z"]
        check(np.array(got), formula, given, dtype, 128)


@each_dtype
@pytest.mark.parametrize("name", ["expm1", "log1p"])
@pytest.mark.parametrize("limit", [1e-4, 0.05, 0.3, 7])
def test_a_shortened_series_is_exact_within_its_limit_and_beyond(name, limit, dtype):
    small = expr.apply("mostly_within", X, expr.constant("limit"))
    formula = Formula({"z": expr.apply(name, small)})
    short = series.shortened(formula, {"limit": limit}, dtype, branching=True)
    assert limit > 0.1 or short != formula
    x = np.append(np.linspace(-limit, limit, 160), np.linspace(-0.9, 5, 40))
    given = {"x": x.astype(dtype), "y": x.astype(dtype)}
    check(natively(short, given, dtype), passes.bare(formula), given, dtype, 4)


def test_what_a_where_discards_puts_no_nan_into_the_gradient():
    risky = expr.log(X) + 1 / X + expr.apply("sqrt", X) + expr.exp(-200 * X)
    formula = Formula({"z": expr.where(X > 0, Y * risky, expr.where(X < 0, 1 / X, Y))})
    x = np.array([-2, 0, 4], "float32")
    at = {"x": ops.convert_to_tensor(x), "y": ops.ones(3)}
    found = backends.current().pull_back(
        lambda given: keras.render(formula, given, "float32"), at, {"z": ops.ones(3)}
    )
    np.testing.assert_allclose(found["x"], [-1 / 4, 0, 1 / 4 - 1 / 16 + 1 / 4])
    np.testing.assert_allclose(found["y"], [0, 1, np.log(4) + 2.25], rtol=1e-6)


def test_constants_are_computed_ahead_and_the_values_stay():
    a, b = expr.constant("a"), expr.constant("b")
    formula = Formula({"z": expr.where(a > b, X * expr.exp(a / b), X + b), "k": a})
    ahead, rest = passes.split_constants(formula)
    assert not ahead.variables and not {"exp", "less"} & {n.op for n in rest.nodes}
    given = {"a": np.array([1.0, 3.0]), "b": 2.0, "x": np.array([5.0, 7.0])}
    results = evaluate(rest, evaluate(ahead, given) | {"x": given["x"]})
    np.testing.assert_allclose(results["z"], [7, 7 * np.exp(1.5)])
    np.testing.assert_array_equal(results["k"], [1, 3])


def test_equal_expressions_are_one_object_even_after_pickling():
    made = expr.exp(X * 2) + (Y > 0)
    assert made is expr.exp(X * 2.0) + (0 < Y) is pickle.loads(pickle.dumps(made))
    assert X * 0.0 is not X * -0.0
    with pytest.raises(TypeError, match="where"):
        bool(X > 0)
