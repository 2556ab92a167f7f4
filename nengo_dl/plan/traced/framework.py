"""What stands in for Nengo's own code, which is never traced."""

import sys
import types
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import nengo
import numpy as np
from nengo.builder import Operator
from nengo.neurons import NeuronType
from nengo.params import FrozenObject, Parameter, iter_params
from nengo.utils import numpy as npext

from nengo_dl import expr, models
from nengo_dl.expr import Expr, Formula, passes
from nengo_dl.expr.numpy import evaluate
from nengo_dl.expr.tracing import arrays, reductions
from nengo_dl.expr.tracing.bytecode import SIMULATOR, module_of
from nengo_dl.expr.tracing.elementary import Elementary
from nengo_dl.expr.tracing.outside import real_of
from nengo_dl.expr.tracing.reach import CALLED
from nengo_dl.expr.tracing.refusal import refuse
from nengo_dl.models import Defined, NeuronModel

#: The name of a function that is one result of a neuron type's definition.
DEFINITION = "definition"


@cache
def _elementary(result: Expr) -> tuple[Elementary, tuple[str, ...]]:
    """One result of a definition as a function, and the names of its arguments."""
    formula = Formula({"": result})
    names = (*formula.variables, *formula.constants)
    leaves = [*map(expr.variable, formula.variables)]
    leaves += map(expr.constant, formula.constants)

    def in_numpy(*args: np.ndarray) -> np.ndarray:
        return evaluate(formula, dict(zip(names, args, strict=True)))[""]

    def build(*args: Expr) -> Expr:
        return passes.substitute(formula, dict(zip(leaves, args, strict=True)))[""]

    return Elementary(DEFINITION, in_numpy, build), names


def _apply(formula: Formula, neurons: Any, given: dict[str, Any]) -> dict[str, Any]:
    results = {}
    for name, result in formula.items():
        function, names = _elementary(result)
        args = (given[n] if n in given else getattr(neurons, n) for n in names)
        results[name] = arrays.apply(function, *args)
    return results


def _step(
    f: Callable[..., Any], model: NeuronModel | None, *args: Any, **named: Any
) -> None:
    names = f.__code__.co_varnames[: f.__code__.co_argcount]
    given = dict(zip(names, args, strict=False)) | named
    neurons = given.pop("self")
    model = model or real_of(neurons)._model
    given |= dict(zip(model.state, args[len(names) :], strict=False))
    if model.dynamics.random:
        refuse(f"draws random numbers in {f.__qualname__}")
    model.check(real_of(neurons), given["dt"])
    for name, value in _apply(model.dynamics.step, neurons, given).items():
        given[name][...] = value


def _current(neurons: Any, x: Any, gain: Any, bias: Any) -> Any:
    x = arrays.as_traced(x)
    return gain * (x if x.ndim == 2 else x.reshape(-1, 1)) + bias


def _rates(model: NeuronModel, neurons: Any, x: Any, gain: Any, bias: Any) -> Any:
    formula = Formula({"": (model.dynamics.rate or model.dynamics.step)["output"]})
    given = dict.fromkeys(model.state, 0.0) | {"J": neurons.current(x, gain, bias)}
    return _apply(formula, neurons, given)[""]


def _filter(step: Any, t: Any, u: Any) -> Any:
    """``x = A x + B u`` and ``y = C x + D u``, in the order that Nengo has."""
    x, direct = step.X, step.D.item()
    if not len(x):
        return direct * u
    A, B, C = step.A, step.B.ravel(), step.C.ravel()
    if len(x) == 1 and not direct:  # The state is then the output itself.
        x[0] = A.item() * x[0] + C.item() * B.item() * u
        return x[0]
    old = [row.copy() for row in x]
    for i in range(len(old)):
        x[i] = sum(a * row for a, row in zip(A[i], old, strict=True)) + B[i] * u
    y = sum(c * row for c, row in zip(C, old if direct else x, strict=True))
    return y + direct * u if direct else y


def _make_filter(synapse: Any, *args: Any, **named: Any) -> object:
    """It has no effects, and what it gives is needed only from the real call."""
    if module_of(type(real_of(synapse))._get_ss) != nengo.LinearFilter.__module__:
        refuse("changes how a LinearFilter is made")
    return object()


def _new_filter(cls: Any, *args: Any, **named: Any) -> types.SimpleNamespace:
    """A filter that a user's ``make_step`` makes, for its state and its step."""
    synapse = cls(*arrays.concrete(args), **named)

    def make_state(*args: Any, **named: Any) -> dict[str, Any]:
        named = {name: real_of(value) for name, value in named.items()}
        state = synapse.make_state(*real_of(args), **named)
        return {name: arrays.as_traced(array) for name, array in state.items()}

    return types.SimpleNamespace(
        make_state=make_state, make_step=lambda *_, **__: object()
    )


_FILTER_STEPS = ("NoX", "OneX", "OneXScalar", "NoD", "General")
_REPLACEMENTS: dict[object, Callable[..., Any]] = {
    NeuronType.current: _current,
    npext.norm: lambda x, axis=None, keepdims=False: reductions.norm(
        x, None, axis, keepdims
    ),
    npext.rms: lambda x, **options: reductions.mean(x**2, **options) ** 0.5,
    Defined.step: partial(_step, Defined.step, None),
    nengo.LinearFilter.make_step: _make_filter,
    **{getattr(nengo.LinearFilter, n).__call__: _filter for n in _FILTER_STEPS},
}
_FAMILIES = ("objects", "ensembles", "nodes", "connections", "probes", "networks")
_SIGNAL_FIELDS = ("shape", "size", "ndim", "dtype", "name")


class Nengo:
    """The ``Framework`` of Nengo's classes."""

    def replacement(self, function: object) -> Callable[..., Any] | None:
        """Our definition of a neuron type's or a filter's method."""
        if any(
            function is cls for cls in (nengo.Lowpass, nengo.Alpha, nengo.LinearFilter)
        ):
            return partial(_new_filter, function)
        if not isinstance(function, types.FunctionType):
            return None
        if module_of(function).startswith(SIMULATOR):
            refuse("reads the simulator, which changes as it runs")
        owner, _, name = function.__qualname__.rpartition(".")
        cls = getattr(sys.modules.get(module_of(function)), owner, None)
        model = models.model_of(cls) if isinstance(cls, type) else None
        if model is not None and vars(cls).get(name) == function:
            if name == "step":
                return partial(_step, function, model)
            if name == "rates" and module_of(function) == NeuronType.__module__:
                return partial(_rates, model)
        return _REPLACEMENTS.get(function)

    def is_frozen(self, descriptor: object) -> bool | None:
        """Parameters, and the properties of operators and signals, only keep values."""
        if isinstance(descriptor, Parameter):
            plain = module_of(type(descriptor).__get__).startswith("nengo.")
            return bool(descriptor.readonly) if plain else None
        if isinstance(descriptor, property):
            home = module_of(descriptor.fget)
            if home == "nengo.builder.signal":
                return descriptor.fget.__name__ in _SIGNAL_FIELDS or None  # type: ignore[union-attr]
            return home.startswith("nengo.builder.") or None
        return None

    def attributes(self, thing: object) -> Mapping[str, object] | None:
        """Networks and simulators lead everywhere, so only what code names counts."""
        home = module_of(type(thing))
        if isinstance(thing, FrozenObject | nengo.base.NengoObject):
            held = {name: getattr(thing, name, None) for name in iter_params(thing)}
            held |= vars(thing)
            # Nengo's own code may call all that a process or a neuron type holds.
            return (
                {CALLED: [*held.values()]} if isinstance(thing, FrozenObject) else held
            )
        if home.startswith(("nengo.", *SIMULATOR)) and not isinstance(thing, Operator):
            # Properties hand out private attributes, and ``all_nodes`` and its kin.
            held = {k.lstrip("_"): x for k, x in getattr(thing, "__dict__", {}).items()}
            if isinstance(thing, nengo.Network):
                held |= {f"all_{k}": [held[k], held["networks"]] for k in _FAMILIES}
            return held
        return None


NENGO = Nengo()
