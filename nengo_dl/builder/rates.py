"""Tuning curves, compiled from the definitions in ``models``."""

import ctypes
from collections.abc import Callable
from functools import cache, partial

import nengo
import numpy as np
from nengo.neurons import NeuronType

from nengo_dl import expr, models
from nengo_dl.builder.originals import is_nengos
from nengo_dl.expr import passes
from nengo_dl.expr.llvm import BYTES, I64, Function, Type, address_of, render

#: ``f(x, gain, bias)`` overwrites ``x``, of shape (points, neurons), with the rates at
#: ``gain * x + bias``. ``x`` must come from `room_for_rates`.
Rates = Callable[[np.ndarray, np.ndarray, np.ndarray], None]

# Nengo takes these types' tuning curves from their rate equation, with no adaptation.
_BY_EQUATION = (
    nengo.LIF,
    nengo.LIFRate,
    nengo.AdaptiveLIF,
    nengo.AdaptiveLIFRate,
    nengo.RectifiedLinear,
    nengo.SpikingRectifiedLinear,
    nengo.Sigmoid,
    nengo.Tanh,
)
_WRAPPERS = (nengo.RegularSpiking, nengo.PoissonSpiking, nengo.StochasticSpiking)

_DOUBLE, _LANES = Type(True, 64), BYTES // 8
_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 3)

# In elements. Temporaries of a strip stay in the cache, and are not new pages.
_STRIP = 15_000


def rates_of(neuron_type: NeuronType) -> Rates | None:
    """The tuning curves of Nengo's own types, in which no point affects another."""
    cls: type = type(neuron_type)
    methods = (neuron_type.rates, neuron_type.step, neuron_type.current)
    if not is_nengos(*(getattr(method, "__func__", None) for method in methods)):
        return None
    if cls in _WRAPPERS:
        return rates_of(neuron_type.base_type)
    if cls is nengo.Izhikevich:
        return partial(_in_strips, neuron_type)
    # A LIF's curves are those of LIFRate.step, which someone may have replaced too.
    steps = (vars(parent)["step"] for parent in cls.__mro__ if "step" in vars(parent))
    if cls not in _BY_EQUATION or not is_nengos(*steps):
        return None
    formula = _rate_formula(cls)
    constants = [getattr(neuron_type, name) for name in formula.constants]
    return partial(_by_kernel, formula, np.array(constants, float))


def room_for_rates(rows: int, columns: int) -> np.ndarray:
    """A matrix to fill, followed by a vector of zeros that a kernel may overwrite."""
    flat = np.empty(rows * columns + _LANES)
    flat[-_LANES:] = 0
    return flat[:-_LANES].reshape(rows, columns)


def _in_strips(
    neuron_type: NeuronType, x: np.ndarray, gain: np.ndarray, bias: np.ndarray
) -> None:
    height = max(1, _STRIP // x.shape[1])
    for top in range(0, len(x), height):
        strip = x[top : top + height]
        strip[...] = neuron_type.rates(strip, gain, bias)


@cache
def _rate_formula(cls: type) -> expr.Formula:
    model = models.model_of(cls)
    assert model is not None
    output = (model.dynamics.rate or model.dynamics.step)["output"]
    at_rest = {expr.variable(name): expr.number(0) for name in model.state}
    return passes.substitute(expr.Formula({"output": output}), at_rest)


def _by_kernel(
    formula: expr.Formula,
    constants: np.ndarray,
    x: np.ndarray,
    gain: np.ndarray,
    bias: np.ndarray,
) -> None:
    # A vector may run on into the next row, so the neurons begin again after the last.
    wrapped = np.arange(len(gain) + _LANES) % len(gain)
    values = np.concatenate([constants, gain[wrapped], bias[wrapped]])
    sizes = (ctypes.c_int64 * 3)(x.size, len(gain), _LANES % len(gain))
    _kernel(formula)(x.ctypes.data, values.ctypes.data, sizes)


@cache
def _kernel(formula: expr.Formula) -> Callable[..., int]:
    """It releases Python's lock, so ensembles are solved side by side."""
    f, vector = Function(_DOUBLE, _DOUBLE, I64), _DOUBLE.times(_LANES)
    x, values, sizes = f.parameters
    size, n_neurons, advance = sizes[0], sizes[1], sizes[2]
    given = {name: values[i] for i, name in enumerate(formula.constants)}
    gain = values + len(given)
    bias, neuron = gain + n_neurons + _LANES, f.cell(0)
    for i in f.range(0, size, _LANES):
        J = gain.load(neuron.value) * x.load(i) + bias.load(neuron.value)
        x.store(i, render(f, formula, given | {"J": J}, vector)["output"])
        following = neuron.value + advance
        neuron.value = (following < n_neurons).choose(following, following - n_neurons)
    return _KERNEL(address_of(f.source(None)))
