"""A layer-by-layer comparison of a converted network with its Keras model."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nengo_dl._support.checks import positive
from nengo_dl.converter import options
from nengo_dl.converter.blame import Fault, layer_faults, shared_faults, unexplained
from nengo_dl.converter.conversion import Conversion, trial
from nengo_dl.converter.graph import ModelTensor, evaluate, walk
from nengo_dl.converter.layers.pooling import ConvertMaxPool
from nengo_dl.converter.measurement import OUTPUT_LIMIT, LayerRecord, OutputRecord
from nengo_dl.converter.observation import checked_steps, observe
from nengo_dl.converter.plotting import plot_diagnosis
from nengo_dl.converter.samples import checked_samples
from nengo_dl.tables import Table
from nengo_dl.tensor_node import TensorNode

_LAYER_TRIALS = 3
_HELPS, _HELPS_A_LOT = 0.9, 0.67  # what is left of an error
_COLUMNS = (
    *("layer", "neurons", "scale", "mean Hz", "peak Hz"),
    *("silent %", "saturated %", "error %"),
)


class Diagnosis(Table):
    """
    What `Converter.diagnose` found. It prints as a table, and `plot` draws it.

    There is a row for each layer with neurons, each that is not converted exactly or
    natively, and each output.

    Attributes
    ----------
    layer : keras.Layer or None
        The layer where the signal is lost; None if it is not.
    setting : str or None
        The name of the setting to change.
    advice : str
        Both of those, as a sentence, with what the change did when it was tried.
    mean_rate : float
        The firing rate, in Hz, over all neurons and examples.
    error : dict
        For each output's name, the error at each step, relative to the size of Keras'
        output. With no synapse or time axis, it is averaged over the steps so far.
    agreement : dict
        Likewise, the fraction of examples whose largest entry is Keras'.
    """

    def __init__(
        self,
        records: dict[str, LayerRecord],
        outputs: dict[str, OutputRecord],
        fault: Fault | None,
        dt: float,
        title: str,
    ) -> None:
        self._records = records
        self.layer = fault.record.call.layer if fault else None
        self.setting = fault.setting if fault else None
        self.advice = "No layer loses the signal."
        if fault is not None:
            name = fault.record.call.layer.name
            self.advice = f"The signal is lost in layer {name!r}: {fault.advice}."
        rates = [x.rates for x in records.values() if x.neuron is not None]
        self.mean_rate = float(np.concatenate(rates).mean()) if rates else 0.0
        self.error = {name: x.error for name, x in outputs.items()}
        self.agreement = {
            name: x.agreement for name, x in outputs.items() if x.classifies
        }
        rows = [_row(name, record, dt) for name, record in records.items()]
        notes = [*map(self._summary, outputs), self.advice]
        super().__init__(title, _COLUMNS, rows, notes)

    def _summary(self, name: str) -> str:
        text = f"Output {name!r} at the last step: error {self.error[name][-1]:.1%}"
        if name in self.agreement:
            text += f", the same class as Keras for {self.agreement[name][-1]:.1%}"
        return text + "."

    def plot(self, layers: Any = None) -> Any:
        """
        Draw rates and errors for each layer, and the outputs over time.

        ``layers`` picks rows by name. The result is a Matplotlib figure.
        """
        names = [layers] if isinstance(layers, str) else list(layers or self._records)
        names = [getattr(name, "name", name) for name in names]
        if unknown := [name for name in names if name not in self._records]:
            raise options.refuse(
                "diagnose", f"expected layers of {list(self._records)}, got {unknown}."
            )
        return plot_diagnosis(self, {name: self._records[name] for name in names})


def _row(name: str, record: LayerRecord, dt: float) -> tuple[Any, ...]:
    error = round(100 * record.error, 1)
    if record.population is None:
        return (name, *[None] * 6, error)
    return (
        name,
        len(record.rates),
        record.population.scale,
        float(record.rates.mean()),
        round(record.peaks.max()),
        round(100 * record.silent, 1),
        round(100 * record.saturated(dt), 1),
        error,
    )


@dataclass(frozen=True)
class _Comparison:
    """The records of one run, by name."""

    layers: dict[str, LayerRecord]
    outputs: dict[str, OutputRecord]

    @property
    def error(self) -> float:
        return max(record.read_error for record in self.outputs.values())

    def error_at(self, value: ModelTensor) -> float:
        errors = (x.error for x in self.layers.values() if x.value is value)
        return next(errors, math.inf)


def diagnose(
    converter: Conversion, inputs: Any, n_steps: int | None, dt: float, default: int
) -> Diagnosis:
    """See `Converter.diagnose`."""
    model, timed = converter.model, converter.temporal_model
    samples = checked_samples("diagnose.inputs", model, inputs, timed)
    count, length, _ = samples[0].shape
    steps = checked_steps("diagnose.n_steps", n_steps, length if timed else None)
    steps, dt = steps or default, positive(dt, "Converter.diagnose.dt")
    now = _compare(converter, samples, steps, dt)

    def attempt(fault: Fault) -> _Comparison:
        changes = {"allow_fallback": True, **fault.changes}
        changed = trial(converter.graph, converter.options, **changes)
        return _compare(changed, samples, steps * fault.longer, dt)

    title = f"{model.name} against Keras: {count} examples, {steps} steps"
    fault = _confirmed_fault(converter, now, attempt)
    return Diagnosis(now.layers, now.outputs, fault, dt, title)


def _confirmed_fault(
    converter: Conversion, now: _Comparison, attempt: Callable[[Fault], _Comparison]
) -> Fault | None:
    """The first fault whose advice helps a lot, or else the one that helps most."""

    def confirmed(fault: Fault, what: str, before: float, after: float) -> Fault:
        effect = f"In a trial, that took {what} error from {before:.1%} to {after:.1%}"
        return replace(fault, advice=f"{fault.advice}. {effect}")

    records = list(now.layers.values())
    for fault in layer_faults(converter, records)[:_LAYER_TRIALS]:
        before, after = fault.record.error, attempt(fault).error_at(fault.record.value)
        if after < _HELPS_A_LOT * before:
            return confirmed(fault, "the layer's", before, after)
    if now.error <= OUTPUT_LIMIT:
        return None
    best, lowest = unexplained(converter, records), _HELPS * now.error
    # Trials are made of the Keras weights, so prove nothing if the network's differ.
    if attempt(best).error < _HELPS_A_LOT * now.error:
        return best
    for fault in shared_faults(converter, records):
        if (after := attempt(fault).error) < lowest:
            best, lowest = confirmed(fault, "the output's", now.error, after), after
        if lowest < _HELPS_A_LOT * now.error:
            break
    return best


def _compare(
    converter: Conversion, samples: list[np.ndarray], steps: int, dt: float
) -> _Comparison:
    model, graph, synapse = converter.model, converter.graph, converter.synapse
    settling = 0 if synapse is None else steps // 2
    window = None if graph.timed else slice(settling, None)
    records = _records(converter)
    outputs = {
        _unique(model.output_names, i): OutputRecord(steps, value, graph.timed, synapse)
        for i, value in enumerate(graph.outputs)
    }
    probes = converter.probes
    watched = [record.obj for record in records.values()]
    for part, seen in observe(converter, watched + probes, samples, steps, dt):
        wanted = evaluate(graph.calls, dict(zip(graph.inputs, part, strict=True)))
        for record, got in zip(records.values(), seen, strict=False):
            record.add(got, wanted[record.value], window, dt)
        ends = zip(outputs.values(), graph.outputs, seen[len(watched) :], strict=True)
        for output, value, got in ends:
            output.add(got, wanted[value])
    return _Comparison(records, outputs)


def _records(converter: Conversion) -> dict[str, LayerRecord]:
    """A record for each layer at which the network may depart from Keras."""
    populations = {x.call: x for x in converter.populations if not x.auxiliary}
    records = []
    for call in walk(converter.graph.calls):
        for value in call.outputs if call.body is None else ():
            if not all(x in converter.objects for x in (*call.inputs, value)):
                continue  # inside a model that was converted as a whole
            obj, population = converter.objects[value], populations.get(call)
            if population is not None and obj != population.ensemble.neurons:
                population = None  # a custom converter put more after its neurons
            passed_on = any(obj is converter.objects[x] for x in call.inputs)
            if (
                population is not None
                or value in converter.graph.outputs
                or (isinstance(obj, TensorNode) and not passed_on)
                or isinstance(converter.get_converter(call.layer), ConvertMaxPool)
            ):
                records.append(LayerRecord(call, value, obj, population))
    names = [record.call.layer.name for record in records]
    return {_unique(names, i): record for i, record in enumerate(records)}


def _unique(names: list[str], index: int) -> str:
    name = names[index]
    return name if names.count(name) == 1 else f"{name}.{names[:index].count(name)}"
