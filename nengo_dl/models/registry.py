"""Kernels that users supply for their own neuron types, processes and operators."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any, TypeVar

import nengo
from nengo.builder import Operator
from nengo.exceptions import ValidationError

Function = TypeVar("Function", bound=Callable[..., Any])

# A subclass that defines any of these no longer has its parent's dynamics.
# The last two are private to Nengo's synapses, whose steps are built from them.
_DYNAMICS = (
    "step",
    "step_math",
    "make_step",
    "init_signals",
    "_get_ss",
    "_get_coefficients",
)


@dataclass(frozen=True)
class UserKernel:
    """A registered step, and for spiking neurons the rate that ``fit`` uses."""

    step: Callable[..., Any]
    rate: Callable[..., Any] | None = None


KERNELS: dict[type, UserKernel] = {}

#: Functions from a class to its kernel or None, for classes that we must not import.
FINDERS: list[Callable[[type], UserKernel | None]] = []


def register_kernel(
    cls: type, rate: Callable[..., Any] | None = None
) -> Callable[[Function], Function]:
    """
    Decorate a function, written in ``keras.ops``, that simulates instances of ``cls``.

    Without one, a class of your own runs its NumPy code at every step, which is slow
    and passes no gradient. Every tensor has a leading batch axis. The function's form
    depends on what ``cls`` is:

    - a neuron type: ``f(neuron_type, dt, J, **state) -> (output, new_state_dict)``;
    - a synapse or other process: ``f(process, dt, t, x, **state) -> (y,
      new_state_dict)``, where ``x`` is None if the process has no input;
    - an operator, such as a learning rule's: ``f(operator, dt, values) -> new_values``.
      Both are dicts by signal: ``values`` has all that the operator touches, and
      ``new_values`` all that it sets, increments or updates.

    Parameters
    ----------
    cls
        The class. Subclasses share the kernel unless they override the dynamics.
    rate
        For a spiking neuron type, ``rate(neuron_type, dt, J) -> output``, which takes
        the function's place during training.
    """
    bases = (nengo.neurons.NeuronType, nengo.Process, Operator)
    if not (isinstance(cls, type) and issubclass(cls, bases)):
        raise ValidationError(
            "expected a subclass of NeuronType, Process or Operator, got "
            f"{cls!r}. Pass the class itself; for a learning rule, its operator's.",
            attr="register_kernel.cls",
        )
    if rate is not None and not issubclass(cls, nengo.neurons.NeuronType):
        raise ValidationError(
            f"only a neuron type has a rate, got {cls.__name__}. Leave it out.",
            attr="register_kernel.rate",
        )

    def register(step: Function) -> Function:
        KERNELS[cls] = UserKernel(step, rate)
        return step

    return register


def lineage(cls: type) -> list[type]:
    """``cls`` and those of its ancestors that have the same dynamics, nearest first."""
    return [
        parent
        for parent in cls.__mro__
        if all(getattr(cls, n, None) is getattr(parent, n, None) for n in _DYNAMICS)
    ]


def dynamics_of(cls: type, known: Container[object]) -> type | None:
    """The nearest class in ``known`` whose dynamics ``cls`` has, if there is one."""
    return next((parent for parent in lineage(cls) if parent in known), None)


def is_patched(obj: object) -> bool:
    """Whether an instance has dynamics of its own, in place of its class's."""
    return not vars(obj).keys().isdisjoint(_DYNAMICS)


def kernel_for(cls: type) -> UserKernel | None:
    """The kernel registered for the dynamics of ``cls``, if there is one."""
    for parent in lineage(cls):
        if parent in KERNELS:
            return KERNELS[parent]
        for find in FINDERS:
            if kernel := find(parent):
                return kernel
    return None


class KerasOperator(Operator):
    """The base of a TensorNode's operator, whose own module would import Keras."""


def is_tensor_node(operator: object) -> bool:
    """Whether it is a TensorNode's operator."""
    return isinstance(operator, KerasOperator)


def subject(operator: Operator) -> Any:
    """What an operator simulates: its neuron type or process, or else itself."""
    if type(operator) is nengo.builder.neurons.SimNeurons:
        return operator.neurons
    if type(operator) is nengo.builder.processes.SimProcess:
        return operator.process
    return operator
