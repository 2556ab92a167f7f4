"""What defines a neuron type, and which class has which definition."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from nengo.neurons import NeuronType, RegularSpiking
from numpy.typing import ArrayLike

from nengo_dl import expr
from nengo_dl.expr import Expr, Formula, passes
from nengo_dl.expr.numpy import evaluate
from nengo_dl.models import registry
from nengo_dl.models.chips import ChipForm
from nengo_dl.models.noise import UNIFORM


@dataclass(frozen=True)
class Dynamics:
    """
    One step of elements that do not affect each other.

    In training, ``smooth`` takes the place of ``step`` under ``lif_smoothing``, and
    otherwise ``rate`` does; state that they give no result for stands still. With the
    ``surrogate`` setting, what is ``spiking`` keeps its ``step``, slopes and all.
    """

    name: str
    step: Formula
    rate: Formula | None = None
    smooth: Formula | None = None
    spiking: bool = False

    @property
    def random(self) -> bool:
        """Whether it draws random numbers."""
        return UNIFORM in self.step.variables

    def rewritten(self, rewrite: Callable[[Formula], Formula]) -> "Dynamics":
        """These dynamics, with a pass applied to each formula."""
        rate, smooth = (f and rewrite(f) for f in (self.rate, self.smooth))
        return replace(self, step=rewrite(self.step), rate=rate, smooth=smooth)


class Constants:
    """``c.name`` is the neuron type's attribute, or ``dt``, or ``lif_smoothing``."""

    def __getattr__(self, name: str) -> Expr:
        return expr.constant(name)


#: ``f(c, J, **state)``, which gives ``"output"`` and the new state by name.
Equations = Callable[..., Mapping[str, Expr]]


def _formula(equations: Equations) -> Formula:
    _, *names = inspect.getfullargspec(equations).args
    return Formula(equations(Constants(), *map(expr.variable, names)))


@dataclass(frozen=True, eq=False)
class NeuronModel:
    """
    The one definition of a neuron type. Every kernel is derived from it.

    Parameters
    ----------
    name
        What ``explain`` calls it.
    step, rate, smooth, spiking
        As in `Dynamics`.
    time_constants
        For a state that changes by ``accumulate``, the constant that says how slowly.
    tunable
        Whether ``trainable_tau`` may train its ``tau_rc``.
    check
        A function of an instance and ``dt``, which raises if they cannot be simulated.
    chips
        What NIR and Loihi call it. Without this, those exports refuse the type.
    """

    name: str
    step: Equations
    rate: Equations | None = None
    smooth: Equations | None = None
    spiking: bool = False
    time_constants: Mapping[str, str] = field(default_factory=dict)
    tunable: bool = False
    check: Callable[[Any, float], None] = lambda neuron_type, dt: None
    chips: ChipForm | None = None

    @cached_property
    def dynamics(self) -> Dynamics:
        """The equations as data."""
        rate, smooth = (_formula(f) if f else None for f in (self.rate, self.smooth))
        return Dynamics(self.name, _formula(self.step), rate, smooth, self.spiking)

    @cached_property
    def state(self) -> tuple[str, ...]:
        """The names of the state variables, in the order that ``step`` takes them."""
        names = inspect.getfullargspec(self.step).args
        return tuple(name for name in names if name in self.dynamics.step)

    @cached_property
    def attributes(self) -> tuple[str, ...]:
        """The constants that are attributes of the neuron type."""
        formulas = self.dynamics.step, self.dynamics.rate or self.dynamics.step
        names = dict.fromkeys(name for f in formulas for name in f.constants)
        return tuple(name for name in names if name != "dt")

    def constants(self, neuron_type: NeuronType, dt: float) -> dict[str, ArrayLike]:
        """The value of each constant, for an instance."""
        self.check(neuron_type, dt)
        return {name: getattr(neuron_type, name) for name in self.attributes} | {
            "dt": dt
        }

    def define(self, cls: type | str) -> "NeuronModel":
        """Make this the definition of a class, or of one known by its full name."""
        _MODELS[cls] = self
        return self


_MODELS: dict[type | str, NeuronModel] = {}


def _own_model(cls: type) -> NeuronModel | None:
    return _MODELS.get(cls) or _MODELS.get(f"{cls.__module__}.{cls.__qualname__}")


def model_of(cls: type) -> NeuronModel | None:
    """The definition of a neuron type, or of an ancestor whose dynamics it keeps."""
    return next(filter(None, map(_own_model, registry.lineage(cls))), None)


def chip_form(neuron_type: NeuronType) -> ChipForm | None:
    """What NIR and Loihi make of an instance, if they have anything like it."""
    regular = registry.dynamics_of(type(neuron_type), [RegularSpiking]) is not None
    own = neuron_type.base_type if regular else neuron_type
    model = None if registry.is_patched(own) else model_of(type(own))
    if model is None or model.chips is None or model.spiking == regular:
        return None
    return replace(model.chips, bursts=True) if regular else model.chips


class Defined(NeuronType):
    """
    A neuron type whose NumPy code is derived from its definition.

    Write ``class Name(Defined, model=NeuronModel(...))``, with a parameter for each
    constant and the usual ``state``.
    """

    def __init_subclass__(cls, model: NeuronModel | None = None) -> None:
        if model is not None:
            model.define(cls)

    @property
    def _model(self) -> NeuronModel:
        return next(filter(None, map(_own_model, type(self).__mro__)))

    def step(
        self,
        dt: float,
        J: np.ndarray,
        output: np.ndarray,
        *in_order: np.ndarray,
        **by_name: np.ndarray,
    ) -> None:
        """Advance the state by one step, and write the result into ``output``."""
        model = self._model
        arrays = dict(zip(model.state, in_order, strict=False)) | by_name
        given = model.constants(self, dt) | {n: np.array(x) for n, x in arrays.items()}
        results = evaluate(passes.bare(model.dynamics.step), given | {"J": J})
        for name, value in results.items():
            (output if name == "output" else arrays[name])[...] = value

    def rates(self, x: ArrayLike, gain: ArrayLike, bias: ArrayLike) -> np.ndarray:
        """The average output for the represented values ``x``."""
        model = self._model
        given = model.constants(self, getattr(self, "dt", 0.001))
        given |= dict.fromkeys(model.state, 0) | {"J": self.current(x, gain, bias)}
        return evaluate(model.dynamics.rate or model.dynamics.step, given)["output"]
