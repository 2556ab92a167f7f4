"""Constants that differ by neuron or channel. These also run in ``nengo.Simulator``."""

from collections.abc import Callable, Iterator
from typing import Any

import nengo
import numpy as np
from nengo.dists import Distribution
from nengo.exceptions import ValidationError
from nengo.neurons import NeuronType, NeuronTypeParam
from nengo.params import NdarrayParam, TupleParam
from nengo.synapses import Synapse, SynapseParam
from numpy.typing import ArrayLike, DTypeLike

from nengo_dl._support.checks import real_array
from nengo_dl._support.frozen_objects import attributes, replaced
from nengo_dl._support.messages import did_you_mean
from nengo_dl.models import Defined, NeuronModel, model_of, registry, synapses
from nengo_dl.models.ranges import POSITIVE, THRESHOLD, has_added_threshold, ranges

__all__ = ["PerChannel", "PerNeuron"]


def _vector(values: ArrayLike, argument: str) -> np.ndarray:
    array = real_array(values, argument, argument).astype(float)
    if array.ndim != 1 or not array.size or not np.isfinite(array).all():
        got = "NaN or infinity" if array.ndim == 1 and array.size else array.shape
        raise ValidationError(
            f"expected a list with one finite number for each, got {got}.",
            attr=argument,
        )
    return array


def _require_positive(values: np.ndarray, argument: str) -> None:
    if values.min() <= 0:
        raise ValidationError(
            f"expected numbers above 0, got {values.min()}.", attr=argument
        )


def can_vary(neuron_type: object) -> bool:
    """Whether the constants of a neuron type can be given or trained per neuron."""
    cls: type = type(neuron_type)
    return isinstance(neuron_type, NeuronType) and not (
        registry.kernel_for(cls)
        or registry.is_patched(neuron_type)
        or hasattr(cls, "base_type")
    )


class PerNeuron(Defined):
    """
    A neuron type, with its own value of some constants for each neuron.

    Freezing makes one of these from constants that were trained by neuron.

    Parameters
    ----------
    neuron_type
        Any type whose neurons do not affect each other. For spikes from rates, wrap
        the result: ``nengo.RegularSpiking(PerNeuron(...))``.
    **constants
        One value per neuron, for any of its constants. The leaky types also take
        ``threshold``, which is otherwise 1; their state is then in units of it.

    Examples
    --------
    >>> PerNeuron(nengo.LIF(), tau_rc=[0.01, 0.05]).tau_rc
    array([0.01, 0.05])
    """

    neuron_type = NeuronTypeParam("neuron_type")
    names = TupleParam("names")
    values = NdarrayParam("values", shape=("*", "*"), dtype=np.float64)

    def __init__(self, neuron_type: NeuronType, **constants: ArrayLike) -> None:
        initial_state = getattr(neuron_type, "initial_state", None)
        if isinstance(neuron_type, PerNeuron):
            constants = neuron_type.constants | constants
            neuron_type = neuron_type.neuron_type
        if not can_vary(neuron_type):
            raise ValidationError(
                "expected a neuron type with its class's step and no registered kernel"
                f", got {neuron_type!r}. Put a type such as RegularSpiking outside.",
                attr="PerNeuron.neuron_type",
            )
        self.neuron_type = neuron_type
        super().__init__(initial_state)
        arrays = {
            name: self._checked(name, constants[name]) for name in sorted(constants)
        }
        if len(sizes := {len(array) for array in arrays.values()}) != 1:
            raise ValidationError(
                f"expected one or more arrays of one length, got {sorted(sizes)}.",
                attr="PerNeuron.constants",
            )
        self.names, self.values = tuple(arrays), np.array(list(arrays.values()))

    def _checked(self, name: str, values: ArrayLike) -> np.ndarray:
        if name not in (known := ranges(self._model, self.neuron_type)):
            raise ValidationError(
                f"{self.neuron_type} has no constant {name!r}."
                f"{did_you_mean(name, known)} It has: {', '.join(known)}.",
                attr="PerNeuron.constants",
            )
        array = _vector(values, f"PerNeuron.{name}")
        added = name == THRESHOLD and has_added_threshold(self._model)
        if (model := self._model) is None:
            strictly = known[name] == POSITIVE and name.startswith("tau")
        else:
            strictly = name in (THRESHOLD, *model.time_constants.values())
        if strictly:
            _require_positive(array, f"PerNeuron.{name}")
        for extreme in () if added else (array.min(), array.max()):
            replaced(self.neuron_type, **{name: extreme})  # Its parameter checks it.
        return array

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("neuron_type", "names", "values"):
            raise AttributeError(name)
        if name in self.names:
            return self.values[self.names.index(name)]
        return getattr(self.neuron_type, name)

    def __repr__(self) -> str:
        each = (f"{name}=<{self.values.shape[1]} values>" for name in self.names)
        return f"PerNeuron({self.neuron_type!r}, {', '.join(each)})"

    @property
    def constants(self) -> dict[str, np.ndarray]:
        """The constants that differ by neuron."""
        return dict(zip(self.names, self.values, strict=True))

    @property
    def state(self) -> dict[str, Distribution]:
        """That of ``neuron_type``."""
        return self.neuron_type.state

    @property
    def spiking(self) -> bool:
        """That of ``neuron_type``."""
        return self.neuron_type.spiking

    @property
    def negative(self) -> bool:
        """That of ``neuron_type``."""
        return self.neuron_type.negative

    @property
    def _model(self) -> NeuronModel | None:  # type: ignore[override]
        return model_of(type(self.neuron_type))

    @property
    def _threshold(self) -> np.ndarray | float:
        added = has_added_threshold(self._model)
        return self.constants.get(THRESHOLD, 1.0) if added else 1.0

    def _require(self, count: int) -> None:
        if count != self.values.shape[1]:
            raise ValidationError(
                f"expected a value for each of {count} neurons, got "
                f"{self.values.shape[1]}.",
                attr=f"PerNeuron.{self.names[0]}",
            )

    def _each(self, *arrays: ArrayLike) -> Iterator[tuple[Any, ...]]:
        """Each neuron's plain type, with its column of each array."""
        columns = [np.atleast_1d(array) for array in arrays]
        self._require(columns[-1].shape[-1])
        own = self.constants
        if has_added_threshold(self._model):
            own.pop(THRESHOLD, None)
        elif self._model is None:  # It may hold arrays with a value for each neuron.
            for name, x in attributes(self.neuron_type).items():
                if isinstance(x, np.ndarray) and x.shape == self.values.shape[1:]:
                    own.setdefault(name, x[:, None])
        if not own:
            yield self.neuron_type, *columns
            return
        for i in range(self.values.shape[1]):
            plain = replaced(self.neuron_type, **{k: x[i] for k, x in own.items()})
            yield plain, *(column[..., i : i + 1] for column in columns)

    def make_state(self, n_neurons: int, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """As in Nengo."""
        self._require(n_neurons)
        started = replaced(self.neuron_type, initial_state=self.initial_state)
        return started.make_state(n_neurons, *args, **kwargs)

    def gain_bias(
        self, max_rates: ArrayLike, intercepts: ArrayLike
    ) -> tuple[np.ndarray, np.ndarray]:
        """As in Nengo."""
        each = self._each(max_rates, intercepts)
        gain, bias = np.hstack([plain.gain_bias(*pair) for plain, *pair in each])
        return gain * self._threshold, bias * self._threshold

    def max_rates_intercepts(
        self, gain: ArrayLike, bias: ArrayLike
    ) -> tuple[np.ndarray, np.ndarray]:
        """As in Nengo."""
        self._require(np.size(bias))
        each = self._each(*(np.divide(x, self._threshold) for x in (gain, bias)))
        found = np.hstack([plain.max_rates_intercepts(*pair) for plain, *pair in each])
        return found[0], found[1]

    def rates(self, x: ArrayLike, gain: ArrayLike, bias: ArrayLike) -> np.ndarray:
        """As in Nengo."""
        self._require(np.size(bias))
        each = self._each(self.current(x, gain, bias) / self._threshold)
        return np.hstack(
            [
                plain.rates(J, np.ones(J.shape[1]), np.zeros(J.shape[1]))
                for plain, J in each
            ]
        )

    def step(
        self,
        dt: float,
        J: np.ndarray,
        output: np.ndarray,
        *in_order: np.ndarray,
        **by_name: np.ndarray,
    ) -> None:
        """As in Nengo, whose optimizer lays ensembles of one type end to end."""

        def rows(array: np.ndarray) -> np.ndarray:
            return array.reshape(-1, self.values.shape[1])

        if self._model is not None:
            state = {name: rows(array) for name, array in by_name.items()}
            current = rows(J) / self._threshold
            super().step(dt, current, rows(output), *map(rows, in_order), **state)
            return
        # A user's code may take its constants for single numbers.
        for i, (plain, _) in enumerate(self._each(self.values)):
            own = slice(i, None, self.values.shape[1])
            state = {n: x[own] if np.ndim(x) else x for n, x in by_name.items()}
            plain.step(dt, J[own], output[own], *(x[own] for x in in_order), **state)


class PerChannel(Synapse):
    """
    A ``Lowpass`` or ``Alpha`` synapse, with its own time constant for each channel.

    Freezing makes one of these from time constants that were trained by channel.

    Parameters
    ----------
    synapse
        The synapse whose kind this has.
    tau
        The time constants, in seconds. On a connection, the channels are those that
        the transform gives.

    Examples
    --------
    >>> synapse = PerChannel(nengo.Lowpass(0.01), tau=[0.001, 0.1])
    >>> synapse.filt(np.ones((1, 2)), dt=0.001).round(2)
    array([[0.63, 0.01]])
    """

    synapse = SynapseParam("synapse")
    tau = NdarrayParam("tau", shape=("*",), dtype=np.float64)

    def __init__(self, synapse: Synapse, tau: ArrayLike) -> None:
        if isinstance(synapse, PerChannel):
            synapse = synapse.synapse
        if synapses.tunable_order(synapse) is None:
            raise ValidationError(
                f"expected a Lowpass or an Alpha with tau > 0, got {synapse!r}.",
                attr="PerChannel.synapse",
            )
        values = _vector(tau, "PerChannel.tau")
        _require_positive(values, "PerChannel.tau")
        super().__init__(default_size_in=len(values))
        self.synapse, self.tau = synapse, values

    def __repr__(self) -> str:
        return f"PerChannel({self.synapse!r}, tau=<{len(self.tau)} values>)"

    def make_state(
        self,
        shape_in: tuple[int, ...],
        shape_out: tuple[int, ...],
        dt: float,
        dtype: DTypeLike | None = None,
        y0: ArrayLike = 0,
    ) -> dict[str, np.ndarray]:
        """The output of each stage, at rest at ``y0``."""
        if tuple(shape_in[-1:]) != self.tau.shape:
            raise ValidationError(
                f"expected a value for each channel of the shape {shape_in}, got "
                f"{len(self.tau)}. On a connection, the synapse follows the transform.",
                attr="PerChannel.tau",
            )
        stages = 2 if isinstance(self.synapse, nengo.Alpha) else 1
        return {"X": np.full((stages, *shape_in), y0, dtype or float)}

    def make_step(
        self,
        shape_in: tuple[int, ...],
        shape_out: tuple[int, ...],
        dt: float,
        rng: object,
        state: dict[str, np.ndarray],
    ) -> Callable[[float, np.ndarray], np.ndarray]:
        """The function that takes one step."""
        X = state["X"]
        A, B, C, D = synapses.coefficients(2 * (len(X) - 1), dt / self.tau, np.exp)
        rows = list(zip(A or [C], B or [D], strict=True))

        def step(t: float, x: np.ndarray) -> np.ndarray:
            X[...] = [sum(map(np.multiply, row, X)) + b * x for row, b in rows]
            return X[-1].copy()

        return step
