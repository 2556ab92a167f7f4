"""
Nengo's build functions, with their slow steps replaced.

The functions that make signals and operators are Nengo's own code objects, run in a
copy of their module's namespace in which a few names mean something quicker and equal.
Nengo's modules are not changed. If a later Nengo stops using one of the names, its
builder only runs at its own pace again.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any

import nengo
import numpy as np
from nengo.builder import (
    Builder,
    Model,
    Signal,
    connection,
    ensemble,
    neurons,
    node,
    processes,
    transforms,
)

from nengo_dl.builder.cores import Cores
from nengo_dl.builder.decoders import Decoders
from nengo_dl.builder.draws import drawing_from, random_state
from nengo_dl.builder.originals import is_nengos

BuildFunction = Callable[..., Any]
Shape = tuple[int, ...]

_MODULES = (connection, ensemble, neurons, node, transforms)
_FILTERS = (nengo.Lowpass, nengo.Alpha, nengo.LinearFilter)


class _Except:
    """An object, except for the attributes that are given."""

    def __init__(self, original: object, **attributes: Any) -> None:
        vars(self).update(attributes, _original=original)

    def __getattr__(self, name: str) -> Any:
        vars(self)[name] = value = getattr(self._original, name)
        return value


class _MadeBy:
    """A class, whose instances come from another function."""

    def __init__(self, cls: type, make: Callable[..., object]) -> None:
        self._cls, self._make = cls, make

    def __call__(self, *args: Any, **kwargs: Any) -> object:
        return self._make(*args, **kwargs)

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, self._cls)


def _signal(initial_value: Any = None, shape: Any = None, **kwargs: Any) -> Signal:
    """A ``Signal``, without asking ``nengo.rc`` for the precision."""
    if initial_value is None and shape is not None:
        return Signal(np.zeros(shape), **kwargs)
    return Signal(initial_value, shape, **kwargs)


def _eval_points(ens: Any, points: Any, rng: Any, *args: Any, **kwargs: Any) -> Any:
    rng = drawing_from(points, rng)
    return ensemble.gen_eval_points(ens, points, rng, *args, **kwargs)


def _samples(source: Any, *args: Any, rng: Any, **kwargs: Any) -> Any:
    rng = drawing_from(source, rng)
    return nengo.dists.get_samples(source, *args, rng=rng, **kwargs)


def _sharing_dense() -> Callable[..., nengo.Dense]:
    """``Dense`` is frozen and slow to make, and most connections make the same one."""
    scalar = functools.cache(nengo.Dense)

    def dense(shape: tuple[int, int], init: Any = 1.0) -> nengo.Dense:
        return (scalar if isinstance(init, float) else nengo.Dense)(shape, init)

    return dense


def _replacements() -> list[tuple[str, object, object]]:
    """Each name, what it must mean in a module, and what it will mean instead."""
    state = _MadeBy(np.random.RandomState, random_state)
    return [
        ("np", np, _Except(np, random=_Except(np.random, RandomState=state))),
        ("rc", nengo.rc, _Except(nengo.rc)),
        ("Signal", Signal, _MadeBy(Signal, _signal)),
        ("Dense", nengo.Dense, _MadeBy(nengo.Dense, _sharing_dense())),
        ("gen_eval_points", ensemble.gen_eval_points, _eval_points),
        ("get_samples", nengo.dists.get_samples, _samples),
    ]


def _rebound(
    module: ModuleType, replacements: list[tuple[str, object, object]]
) -> dict[BuildFunction, BuildFunction]:
    """Each function of ``module``, and its twin in a namespace with replacements."""
    namespace = dict(vars(module))
    twins: dict[BuildFunction, BuildFunction] = {}
    for name, function in vars(module).items():
        if isinstance(function, FunctionType) and function.__globals__ is vars(module):
            twin = FunctionType(
                function.__code__, namespace, name, None, function.__closure__
            )
            twin.__defaults__ = function.__defaults__
            twin.__kwdefaults__ = function.__kwdefaults__
            namespace[name] = twins[function] = twin
    for name, meaning, replacement in replacements:
        if vars(module).get(name) is meaning:
            namespace[name] = replacement
    return twins


@functools.lru_cache(maxsize=1024)
def _state_shapes(design: tuple, shape: Shape, dt: float) -> dict[str, Shape]:
    """Nengo discretizes a filter for each connection, only to learn its order."""
    state = nengo.LinearFilter(*design).make_state(shape, shape, dt)
    return {name: zeros.shape for name, zeros in state.items()}


def _build_filter(model: Model, synapse: Any, source: Signal, mode: str) -> Signal:
    design = tuple(synapse.num), tuple(synapse.den), synapse.analog, synapse.method
    shapes = _state_shapes(design, source.shape, model.dt)
    state = {name: Signal(np.zeros(shape)) for name, shape in shapes.items()}
    model.sig[synapse].update({f"_state_{name}": state[name] for name in state})
    tag = str(synapse)
    output = Signal(np.zeros(source.shape), name=f"{source.name}.{tag}")
    step = processes.SimProcess(synapse, source, output, model.time, mode, state, tag)
    model.add_op(step)
    return output


def _draws_with_blas(obj: object) -> bool:
    if isinstance(obj, nengo.Ensemble):
        return obj.dimensions > 1
    return isinstance(getattr(obj, "init", None), nengo.dists.Distribution)


class QuickBuilder(Builder):
    """Builds one network. Other people's classes and build functions go to Nengo's."""

    def __init__(self, model: Model, network: nengo.Network, cores: Cores) -> None:
        self._cores = cores
        self._decoders = Decoders(model, network, cores)
        replacements = _replacements()
        self._quicker: dict[BuildFunction, BuildFunction] = {}
        for module in _MODULES:
            self._quicker.update(_rebound(module, replacements))
        self._quicker[connection.build_solver] = self._decoders.build

    def build(self, model: Model, obj: Any, *args: Any, **kwargs: Any) -> Any:
        """Build ``obj``, with the build function that is registered for its class."""
        cls = type(obj)
        function = next(filter(None, map(self.builders.get, cls.__mro__)), None)
        if not cls.__module__.startswith("nengo.") or not is_nengos(function):
            self._cores.release()
            return Builder.build(model, obj, *args, **kwargs)
        if _draws_with_blas(obj):  # How BLAS splits a product changes its last bit.
            self._cores.release()
        if cls in _FILTERS and function is processes.build_process:
            usual = len(args) == 1 and kwargs.keys() == {"mode"}
            if usual and is_nengos(getattr(obj.make_state, "__func__", None)):
                return _build_filter(model, obj, *args, **kwargs)
        # Only a network's members can be built twice, and the others hash slowly.
        repeated = isinstance(obj, nengo.base.NengoObject) and model.has_built(obj)
        if repeated or function not in self._quicker:
            return Builder.build(model, obj, *args, **kwargs)
        built = self._quicker[function](model, obj, *args, **kwargs)
        if cls is nengo.Ensemble:
            self._decoders.note_built(obj)
        return built


@contextlib.contextmanager
def quick_steps(model: Model, network: nengo.Network) -> Iterator[None]:
    """While this is open, a plain ``model`` builds ``network`` with the quick steps."""
    original = model.builder
    if (type(model), type(original)) != (Model, Builder) or "add_op" in vars(model):
        yield
        return
    with contextlib.closing(Cores()) as cores:
        model.builder = QuickBuilder(model, network, cores)
        if not nengo.rc["nengo.Simulator"].getboolean("fail_fast"):
            model.add_op = model.operators.append  # It reads nengo.rc at every call.
        try:
            yield
        finally:
            model.builder = original
            vars(model).pop("add_op", None)
