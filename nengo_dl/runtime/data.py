"""``sim.data``: recorded probes and current parameters, by Nengo object."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import nengo
import numpy as np
import scipy.sparse
from nengo.exceptions import ValidationError

from nengo_dl._support.arrays import read_only
from nengo_dl.plan import tuning
from nengo_dl.plan.circuit import sparse_entries
from nengo_dl.projections import Projection
from nengo_dl.runtime.projections import delays_now
from nengo_dl.runtime.recording import Recording
from nengo_dl.runtime.simulation import Simulation

_ATTRIBUTES = {
    nengo.Ensemble: ("scaled_encoders", "encoders", "bias", "gain"),
    nengo.ensemble.Neurons: ("bias",),
    nengo.Connection: ("weights",),
}


def _locked(value: object, dtype: str) -> object:
    """An array, or a sparse matrix, into which nothing can be written in vain."""
    if isinstance(value, np.ndarray):
        real = value.dtype.kind == "f"
        return read_only(value.astype(dtype, copy=False) if real else value)
    if scipy.sparse.issparse(value):
        value = copy.copy(value)
        value.data = read_only(value.data)  # type: ignore[attr-defined]
    return value


class SimulationData(Mapping[Any, Any]):
    """
    What a simulator knows about each object of its network.

    A probe gives its recorded data, read-only: ``(steps, ...)``, with the batch axis
    first if the simulator has a ``minibatch_size``. An ensemble or a connection gives
    Nengo's record of it, with the current parameters. Those under a learning rule have
    the batch axis too. Their arrays are read-only as well: to change a parameter, write
    to ``sim.signals``. All stays readable after the simulator closes.
    """

    def __init__(self, simulation: Simulation, recording: Recording) -> None:
        self._simulation, self._recording = simulation, recording
        self._model, self._batched = simulation.model, simulation.batched

    def detach(self) -> None:
        """Take a copy of the parameters out of the engines, as closing does."""
        self._simulation = copy.copy(self._simulation)
        self._simulation.store = self._simulation.store.detached()

    def reset(self) -> None:
        """In Nengo this empties a cache and leaves the data. Here there is none."""

    def __len__(self) -> int:
        return len(self._model.params)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._model.params)

    def __contains__(self, obj: object) -> bool:
        return obj in self._model.params

    def get(self, obj: Any, default: Any = None) -> Any:
        """``self[obj]``, or ``default`` for an object of another network."""
        return self[obj] if obj in self else default

    def __getitem__(self, obj: Any) -> Any:
        if obj not in self._model.params:
            hint = "Add it before making the simulator."
            if isinstance(obj, nengo.ensemble.Neurons):
                hint = "Use its ensemble, or a probe of it."
            elif isinstance(obj, str):
                hint = "Use the probe or object itself, and not its name."
            raise ValidationError(
                f"expected an object of the simulated network, got {obj!r}. {hint}",
                attr="Simulator.data",
            )
        if obj in self._recording:
            rows = self._recording[obj]
            if rows.shape[1] == 0:
                return read_only(np.empty(0, rows.dtype))
            return rows if self._batched else rows[0]
        built = self._model.params[obj]
        if not isinstance(obj, nengo.Ensemble | nengo.Connection):
            return built
        self._simulation.settle()
        if isinstance(obj, nengo.Ensemble):
            now = self._ensemble(obj, built)
        else:
            now = built._replace(weights=self._current(obj, "weights", built.weights))
        if isinstance(obj, Projection):
            now = now._replace(delays=delays_now(self._simulation, obj))
        dtype = self._simulation.settings.dtype
        return now._replace(**{k: _locked(v, dtype) for k, v in now._asdict().items()})

    def _current(self, obj: Any, attribute: str, built: Any) -> Any:
        """A parameter's value; the very object ``built`` if it has not changed."""
        simulation = self._simulation
        parameter = simulation.parameter(obj, attribute)
        if parameter is None:
            return built
        value = simulation.store.get(parameter)
        if parameter in simulation.plan.learned and not self._batched:
            value = value[0]
        if parameter.signal.sparse:
            rows, columns, _ = sparse_entries(built)
            return scipy.sparse.csr_matrix((value, (rows, columns)), built.shape)
        if not isinstance(obj, nengo.Ensemble):
            return np.atleast_1d(value)
        return built if np.array_equal(value, built.astype(value.dtype)) else value

    def _ensemble(self, ensemble: nengo.Ensemble, built: Any) -> Any:
        scaled = self._current(ensemble, "scaled_encoders", built.scaled_encoders)
        bias = self._current(ensemble, "bias", built.bias)
        if scaled is built.scaled_encoders and bias is built.bias:
            return built
        if built.gain is None:
            return built._replace(scaled_encoders=scaled, encoders=scaled)
        gain, encoders = built.gain, built.encoders
        if scaled is not built.scaled_encoders:
            lengths = np.linalg.norm(scaled, axis=-1) * ensemble.radius
            gain = _ratio(lengths, np.linalg.norm(built.encoders, axis=-1))
            encoders = _ratio(scaled * ensemble.radius, gain[..., None])
        pairs = [
            ensemble.neuron_type.max_rates_intercepts(row, bias)
            for row in np.atleast_2d(gain)
        ]
        max_rates, intercepts = np.array(pairs).swapaxes(0, 1).reshape(2, *gain.shape)
        return built._replace(
            scaled_encoders=scaled,
            encoders=encoders,
            gain=gain,
            bias=bias,
            max_rates=max_rates,
            intercepts=intercepts,
        )

    def get_params(self, *obj_attrs: tuple[Any, str]) -> list[Any]:
        """
        The current values of ``(object, attribute)`` pairs.

        A connection has ``"weights"``; an ensemble has ``"scaled_encoders"``,
        ``"encoders"``, ``"gain"`` and ``"bias"``. Either also has the constants that it
        trains, such as ``"tau_rc"`` or ``"tau"``.
        """
        values = []
        for obj, attribute in obj_attrs:
            valid = next((a for c, a in _ATTRIBUTES.items() if isinstance(obj, c)), ())
            owner = getattr(obj, "ensemble", obj)
            if attribute in valid:
                values.append(getattr(self[owner], attribute))
            elif attribute in (tuned := self._constants(owner)):
                values.append(read_only(tuned[attribute]))
            else:
                raise ValidationError(
                    f"{obj} has the parameters {[*valid, *tuned]}, got {attribute!r}.",
                    attr="Simulator.data.get_params",
                )
        return values

    def _constants(self, owner: object) -> dict[str, np.ndarray]:
        self._simulation.settle()
        circuit, store = self._simulation.circuit, self._simulation.store
        own = {p: store.get(p) for p in circuit.parameters if p.owner is owner}
        return tuning.constants(circuit, own).get(owner, {})


def _ratio(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """``a / b``, and 0 for a neuron with no encoder."""
    return np.divide(a, b, out=np.zeros_like(a), where=b != 0)
