"""A layer-by-layer comparison of a converted network with its Keras model."""

from typing import Any

import numpy as np

from nengo_dl._support.checks import positive, whole_number
from nengo_dl.converter import options
from nengo_dl.converter.blame import Fault, blame
from nengo_dl.converter.conversion import Conversion
from nengo_dl.converter.graph import evaluate, walk
from nengo_dl.converter.layers.pooling import ConvertMaxPool
from nengo_dl.converter.measurement import LayerRecord, OutputRecord
from nengo_dl.converter.observation import observe
from nengo_dl.converter.plotting import plot_diagnosis
from nengo_dl.converter.samples import checked_samples
from nengo_dl.tables import Table
from nengo_dl.tensor_node import TensorNode

_DEFAULT_STEPS = 50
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
        Both of those, as a sentence.
    mean_rate : float
        The firing rate, in Hz, over all neurons and examples.
    error : dict
        For each output's name, the error at each step, relative to the size of Keras'
        output. Without a synapse, the output is averaged over the steps so far.
    agreement : dict
        Likewise, the fraction of examples whose largest entry is Keras'.
    """

    def __init__(
        self,
        records: dict[str, LayerRecord],
        outputs: dict[str, OutputRecord],
        finding: Fault | None,
        dt: float,
        title: str,
    ) -> None:
        self._records = records
        self.layer = finding.record.call.layer if finding else None
        self.setting = finding.setting if finding else None
        self.advice = "No layer loses the signal."
        if finding is not None:
            name = finding.record.call.layer.name
            self.advice = f"The signal is lost in layer {name!r}: {finding.advice}."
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


def diagnose(
    converter: Conversion, inputs: Any, n_steps: int | None, dt: float
) -> Diagnosis:
    """See `Converter.diagnose`."""
    model, graph, timed = converter.model, converter.graph, converter.temporal_model
    samples = checked_samples("diagnose.inputs", model, inputs, timed)
    steps = _checked_steps(n_steps, samples[0].shape[1] if timed else None)
    dt = positive(dt, "Converter.diagnose.dt")
    filtered = converter.synapse is not None
    window = slice(steps // 2 if filtered else 0, None)  # synapses need time to settle

    records = _records(converter)
    names = [_unique(model.output_names, i) for i in range(len(model.outputs))]
    outputs = {name: OutputRecord(steps, filtered) for name in names}
    probes = [converter.outputs[tensor] for tensor in model.outputs]
    watched = [record.obj for record in records.values()]
    for part, seen in observe(converter, watched + probes, samples, steps, dt):
        given = dict(zip(graph.inputs, part, strict=True))
        wanted = evaluate(graph.calls, given, steps if timed else None)
        for record, got in zip(records.values(), seen, strict=False):
            record.add(got, wanted[record.value], window, dt)
        ends = zip(outputs.values(), graph.outputs, seen[len(watched) :], strict=True)
        for output, value, got in ends:
            output.add(got, wanted[value])

    worst = max((output.error for output in outputs.values()), key=lambda x: x[-1])
    finding = blame(converter, list(records.values()), worst)
    title = f"{model.name} against Keras: {len(samples[0])} examples, {steps} steps"
    return Diagnosis(records, outputs, finding, dt, title)


def _checked_steps(n_steps: Any, given: int | None) -> int:
    if n_steps is None:
        return given or _DEFAULT_STEPS
    n_steps = whole_number(n_steps, "Converter.diagnose.n_steps", 1)
    if given not in (None, n_steps):
        raise options.refuse(
            "diagnose.n_steps",
            f"the data has {given} steps, not {n_steps}. Leave n_steps out.",
        )
    return n_steps


def _records(converter: Conversion) -> dict[str, LayerRecord]:
    """A record for each layer at which the network may depart from Keras."""
    populations = {x.call: x for x in converter.populations}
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
