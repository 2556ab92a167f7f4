"""Finding what Nengo's builder drew at random, besides the parameters that train."""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import nengo
import numpy as np
from nengo.builder import Model, Operator, Signal
from nengo.builder.learning_rules import SimVoja
from nengo.builder.operator import ElementwiseInc
from nengo.dists import Choice, Distribution
from nengo.ensemble import Neurons

from nengo_dl.plan.circuit import Draw, Drawn, Parameter, Share
from nengo_dl.plan.names import without_addresses

#: The recipe of an ensemble's gain.
GAIN = "gain"
#: How the recipe of a probe's decoders begins.
DECODERS = "decoders"

_GIVEN = ("encoders", "gain", "bias", "max_rates", "intercepts", "eval_points")


def _constant(name: str, signal: Signal) -> Parameter:
    return Parameter(name, "constant", signal)


def _is_random(values: np.ndarray, *sources: object) -> bool:
    """An array that varies counts too, since the user's own code may have drawn it."""
    if values.size > 1:
        return bool((values != values.flat[0]).any())
    return any(isinstance(s, Distribution) and type(s) is not Choice for s in sources)


def _origin(ensemble: nengo.Ensemble, seed: int) -> np.ndarray:
    """A checksum of all that decides an ensemble's draw."""
    checksum = int(seed)
    for name in _GIVEN:
        if isinstance(given := getattr(ensemble, name), np.ndarray):
            checksum = zlib.crc32(np.ascontiguousarray(given, "<f4").data, checksum)
    return origin_bytes(checksum)


def origin_bytes(number: int) -> np.ndarray:
    """A 32-bit number in a form that every dtype holds exactly."""
    return np.array(list(number.to_bytes(4, "big")), float)


def origin_number(origin: np.ndarray) -> int:
    """The inverse of `origin_bytes`."""
    return int.from_bytes(origin.astype(np.uint8).tobytes(), "big")


def probe_connections(model: Model) -> dict[Any, list[nengo.Connection]]:
    """The connections that the builder made into probes, by the object they leave."""
    found = defaultdict(list)
    for conn in model.params:
        if isinstance(conn, nengo.Connection) and isinstance(
            conn.post_obj, nengo.Probe
        ):
            found[conn.pre_obj].append(conn)
    return found


class DrawFinder:
    """The ``draws``, ``starts`` and ``scales`` of a model's circuit."""

    def __init__(self, model: Model, places: Mapping[Any, str]) -> None:
        self._model, self._places = model, places
        self._probes = probe_connections(model)
        self._into: dict[Any, list[nengo.Connection]] = defaultdict(list)
        for conn in places:
            if isinstance(conn, nengo.Connection) and isinstance(
                conn.post_obj, Neurons
            ):
                self._into[conn.post_obj.ensemble].append(conn)
        self._gains: dict[Signal, list[Signal]] = defaultdict(list)
        self._vojas: dict[Signal, list[Operator]] = defaultdict(list)
        for op in model.operators:
            if type(op) is ElementwiseInc and op.A.name.endswith(".gains"):
                self._gains[op.X].append(op.A)
            elif isinstance(op, SimVoja):
                self._vojas[op.weights].append(op)
        self.starts: dict[Signal, Parameter] = {}
        self.scales: dict[Operator, Parameter] = {}
        self.draws = tuple(
            self._draw(obj, place)
            for obj, place in places.items()
            if isinstance(obj, nengo.Ensemble)
            and not isinstance(obj.neuron_type, nengo.Direct)
        )

    def _draw(self, ensemble: nengo.Ensemble, place: str) -> Draw:
        origin = Signal(_origin(ensemble, self._model.seeds[ensemble]), name=place)
        arrays = (
            *self._gain(ensemble, place),
            *self._initial_state(ensemble, place),
            *self._decoders(ensemble, place),
        )
        return Draw(place, _constant(f"{place}.origin", origin), arrays, ensemble)

    def _gain(self, ensemble: nengo.Ensemble, place: str) -> Iterator[Drawn]:
        gain = self._model.params[ensemble].gain
        tuning = ensemble.max_rates, ensemble.intercepts
        if not _is_random(
            gain, *(tuning if ensemble.gain is None else [ensemble.gain])
        ):
            return
        shares, neurons = [], np.arange(len(gain))
        for conn in self._into.get(ensemble, ()):
            index = np.atleast_1d(neurons[conn.post_slice])
            # Nengo's model does not list this signal, so it is found by its values.
            candidates = self._gains[self._model.sig[conn]["weighted"]]
            for signal in candidates:
                built = signal.initial_value
                if built.size == index.size and np.allclose(built, gain[index], atol=0):
                    name = f"{self._places[conn]}.gains"
                    shares.append(Share(_constant(name, signal), index))
                    candidates.remove(signal)
                    break
        for i, op in enumerate(
            self._vojas.get(self._model.sig[ensemble]["encoders"], ())
        ):
            scale = _constant(f"{place}.scales[{i}]", Signal(op.scale, name=place))
            self.scales[op] = scale
            shares.append(Share(scale, neurons, 1 / ensemble.radius))
        parameter = _constant(f"{place}.gain", Signal(gain, name=place))
        yield Drawn(parameter, GAIN, tuple(shares))

    def _initial_state(self, ensemble: nengo.Ensemble, place: str) -> Iterator[Drawn]:
        signals, kind = self._model.sig[ensemble.neurons], ensemble.neuron_type
        for part in filter(None, (kind, getattr(kind, "base_type", None))):
            for key, source in {**part.state, **(part.initial_state or {})}.items():
                if key in signals and _is_random(signals[key].initial_value, source):
                    # A signal of its own, since the step writes the other one.
                    start = Signal(signals[key].initial_value, name=place)
                    parameter = _constant(f"{place}.initial_{key}", start)
                    self.starts[signals[key]] = parameter
                    how = source if isinstance(source, Distribution) else "an array"
                    yield Drawn(parameter, without_addresses(f"{key} from {how}"))

    def _decoders(self, ensemble: nengo.Ensemble, place: str) -> Iterator[Drawn]:
        for i, conn in enumerate(self._probes.get(ensemble, ())):
            signal = self._model.sig[conn]["weights"]
            yield Drawn(_constant(f"{place}.decoders[{i}]", signal), _recipe(conn))


def _recipe(conn: nengo.Connection) -> str:
    """What a probe's decoders were solved for. Rates and spikes share decoders."""
    ensemble, given = conn.pre_obj, isinstance(conn.solver, nengo.solvers.NoSolver)
    dimensions = np.atleast_1d(np.arange(ensemble.dimensions)[conn.pre_slice]).tolist()
    amplitude = np.mean(getattr(ensemble.neuron_type, "amplitude", 1))
    solver = "NoSolver" if given else without_addresses(repr(conn.solver))
    return f"{DECODERS} of {dimensions} by {solver} at amplitude {amplitude:g}"
