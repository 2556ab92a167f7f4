"""
NengoDL 3.6's way to give a neuron type a compiled step, as an adapter.

New code should use `nengo_dl.register_kernel`.
"""

from types import SimpleNamespace
from typing import Any

from nengo_dl.models import registry

__all__ = ["SimNeuronsBuilder", "TFNeuronBuilder"]


class TFNeuronBuilder:
    """
    The base of a neuron type's step, written with tensors.

    Write `step`, and for a spiking type set ``spiking = True`` and write
    `training_step`. Then set ``SimNeuronsBuilder.TF_NEURON_IMPL[MyType] = MyBuilder``.
    ``J`` and each state have shape (batch, neurons). The instance of the neuron type is
    ``self.neuron_type``, and also ``self.ops[0].neurons``.
    """

    spiking = False

    def __init__(self, ops: list[Any]) -> None:
        self.ops = ops
        self.neuron_type = ops[0].neurons

    def build_pre(self, signals: Any, config: Any) -> None:
        """
        Set up constants before `step` is called.

        ``signals`` has ``dt``, ``dt_val``, ``dtype`` and ``op_constant``. ``config`` is
        None.
        """

    def step(self, J: Any, dt: Any, **state: Any) -> Any:
        """The output, or the output and the new states in the type's order."""
        raise NotImplementedError(f"{type(self).__name__} must define step.")

    def training_step(self, J: Any, dt: Any, **state: Any) -> Any:
        """The output that stands in for spikes during training."""
        raise NotImplementedError(
            f"{type(self).__name__} has spiking = True, so must define training_step."
        )


class SimNeuronsBuilder:
    """Holds ``TF_NEURON_IMPL``, a dict from neuron type to `TFNeuronBuilder` class."""

    TF_NEURON_IMPL: dict[type, type] = {}


def _prepare(cls: type, neuron_type: Any, dt: Any, J: Any) -> tuple[Any, Any]:
    """A builder that is ready to step, and ``dt`` as a tensor."""
    import keras

    def op_constant(ops: Any, op_sizes: Any, attr: str, dtype: Any, **_: Any) -> Any:
        return keras.ops.convert_to_tensor(getattr(ops[0], attr), dtype)

    signals = SimpleNamespace(
        dt=keras.ops.convert_to_tensor(dt, J.dtype),
        dt_val=dt,
        dtype=J.dtype,
        op_constant=op_constant,
    )
    current = SimpleNamespace(shape=tuple(J.shape[1:]))
    builder = cls([SimpleNamespace(neurons=neuron_type, J=current)])
    builder.build_pre(signals, None)
    return builder, signals.dt


def _adapt(cls: type) -> registry.UserKernel:
    def step(neuron_type: Any, dt: Any, J: Any, **state: Any) -> tuple[Any, Any]:
        builder, dt = _prepare(cls, neuron_type, dt, J)
        result = builder.step(J, dt, **state)
        values = list(result) if isinstance(result, tuple | list) else [result]
        names = [name for name in neuron_type.state if name in state]
        names += [name for name in state if name not in names]
        if len(values) != 1 + len(names):
            raise ValueError(
                f"{cls.__name__}.step returned {len(values)} values, but "
                f"{neuron_type} needs {1 + len(names)}: {['output', *names]}."
            )
        return values[0], dict(zip(names, values[1:], strict=True))

    def rate(neuron_type: Any, dt: Any, J: Any) -> Any:
        import keras

        builder, dt = _prepare(cls, neuron_type, dt, J)
        # A rate has no memory, so the states are at rest.
        state = {name: keras.ops.zeros_like(J) for name in neuron_type.state}
        return builder.training_step(J, dt, **state)

    return registry.UserKernel(step, rate if cls.spiking else None)  # type: ignore[attr-defined]


def _find(neuron_class: type) -> registry.UserKernel | None:
    cls = SimNeuronsBuilder.TF_NEURON_IMPL.get(neuron_class)
    # nengo-loihi writes entries that are not ours, and that raise when they are used.
    if isinstance(cls, type) and issubclass(cls, TFNeuronBuilder):
        return _adapt(cls)
    return None


registry.FINDERS.append(_find)
