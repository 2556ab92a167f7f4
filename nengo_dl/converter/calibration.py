"""Chooses firing-rate scales, and whether to add feedback, from sample inputs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nengo_dl._support.checks import count_or_none, positive
from nengo_dl._support.messages import warn
from nengo_dl.converter import scaling
from nengo_dl.converter.conversion import Conversion, trial
from nengo_dl.converter.feedback import takes_feedback
from nengo_dl.converter.graph import evaluate, walk
from nengo_dl.converter.lookup import Graph
from nengo_dl.converter.measurement import OUTPUT_LIMIT, OutputRecord
from nengo_dl.converter.observation import DEFAULT_STEPS, checked_steps, observe
from nengo_dl.converter.options import ConversionOptions, refuse
from nengo_dl.converter.rates import Rates
from nengo_dl.converter.samples import checked_samples
from nengo_dl.converter.search import Attempt, Goal, search
from nengo_dl.converter.trimming import Trimmer
from nengo_dl.nir_neurons import NirIF, NirLIF
from nengo_dl.tables import Table

_EXAMPLES = 128  # an error is known to a few per cent of itself from this many
_KERAS_BATCH = 32
_ENOUGH_AGREEMENT = 0.95


@dataclass(frozen=True)
class CalibrationRequest:
    """The arguments of `Converter` that bear on calibration, as they were given."""

    data: Any
    scale_firing_rates: Any
    feedback: bool | None
    target_rate: float | None
    n_steps: int | None
    max_error: float | None
    max_spikes: float | None


@dataclass(frozen=True)
class _Run(Attempt):
    """``error`` is against the network on rates, unless the caller limits it."""

    options: ConversionOptions
    keras_error: float
    agreement: float | None


class Calibration(Table):
    """
    What calibration reached on its data. It prints as a table of all that it tried.

    Attributes
    ----------
    error : float
        The root-mean-square difference from Keras, over that of Keras' own values, of
        the worst output.
    agreement : float or None
        The fraction of outputs whose largest entry is Keras'; None for single numbers.
    spikes : float
        The spikes per neuron and example.
    n_steps : int
        The steps that each example was given.
    """

    def __init__(self, runs: list[_Run], best: _Run, steps: int, count: int) -> None:
        self.error, self.agreement = best.keras_error, best.agreement
        self.spikes, self.n_steps = best.spikes, steps
        columns = ("", "feedback", "spikes", "error %", "same class %")
        rows = [
            (
                "chosen" if run is best else "",
                "yes" if run.options.feedback else "no",
                round(run.spikes, 1),
                round(100 * run.keras_error, 1),
                None if run.agreement is None else round(100 * run.agreement, 1),
            )
            for run in runs
        ]
        super().__init__(f"Calibration: {count} examples, {steps} steps", columns, rows)


def calibrate(
    graph: Graph, options: ConversionOptions, request: CalibrationRequest
) -> tuple[ConversionOptions, Calibration | None]:
    """``options`` with the settings that ``request`` leaves open, and the report."""
    _check(request)
    if request.data is None:
        return options, None
    most = _EXAMPLES if request.target_rate is None else None
    samples = checked_samples(
        "calibration_data", graph.model, request.data, graph.timed, most
    )
    if request.scale_firing_rates is None:
        options = replace(options, scales={})
    twin = trial(graph, options, scales={}, synapse=None, feedback=False)
    if not twin.populations:
        warn("No layer has neurons, so none is calibrated.")
        return options, None
    if request.target_rate is not None:
        rates = Rates(twin, options, samples, for_accuracy=False)
        return replace(options, scales=rates.scales(request.target_rate)), None
    return _for_accuracy(twin, options, request, samples)


def _check(request: CalibrationRequest) -> None:
    count_or_none(request.n_steps, "Converter.n_steps")
    for name in ("target_rate", "n_steps", "max_error", "max_spikes"):
        if (value := getattr(request, name)) is None:
            continue
        positive(value, f"Converter.{name}")
        if request.data is None:
            raise refuse(
                name, "rates depend on the input, so give calibration_data too."
            )
        if name != "target_rate" and request.target_rate is not None:
            raise refuse(name, "target_rate fixes the rates. Leave one of the two out.")
    fixed = request.scale_firing_rates
    if request.data is not None and not (fixed is None or isinstance(fixed, Mapping)):
        raise refuse(
            "scale_firing_rates",
            f"{fixed!r} would set every layer's scale, and leave none to calibrate. "
            "Leave it out, or give a dict of the layers to keep fixed.",
        )


def _for_accuracy(
    twin: Conversion,
    options: ConversionOptions,
    request: CalibrationRequest,
    samples: list[np.ndarray],
) -> tuple[ConversionOptions, Calibration]:
    graph, (count, length, _) = twin.graph, samples[0].shape
    steps = checked_steps("n_steps", request.n_steps, length if graph.timed else None)
    steps = steps or DEFAULT_STEPS + _settling(twin, options)
    usual = _usual_spikes(steps, graph.timed, options)
    goal = Goal(request.max_error, request.max_spikes, usual)
    choices = _feedback_choices(twin, options, request)
    rates = Rates(twin, options, samples, for_accuracy=True)
    trimmer = Trimmer(twin, options, samples, steps)
    wanted = _keras_outputs(graph, samples)
    runs: list[_Run] = []

    def run(rate: float, feedback: bool) -> _Run:
        tried = replace(options, scales=rates.scales(rate), feedback=feedback)
        tried = tried if feedback else trimmer.trimmed(tried)
        spikes, got = _spiking_run(trial(graph, tried), samples, steps)
        ours, theirs = (
            _compared(graph, tried, got, reference)
            for reference in (rates.outputs, wanted)
        )
        error = max(record.read_error for record in theirs)
        noise = max(record.read_error for record in ours)
        matches = [record.read_agreement for record in theirs if record.classifies]
        aim = noise if goal.max_error is None else error
        runs.append(_Run(rate, aim, spikes, tried, error, min(matches, default=None)))
        return runs[-1]

    spiking = any(x.kind.spiking for x in twin.populations)
    if spiking:
        rates.share_out(graph, samples)
    start = min(usual, goal.max_spikes or usual) / (steps * scaling.DT)
    start = min(start if spiking else scaling.DEFAULT_RATE, rates.highest or start)
    firsts = [run(start, feedback) for feedback in choices]
    # Feedback must earn its connections.
    first = min(firsts, key=lambda x: x.error * (1.1 if x.options.feedback else 1))
    best = first

    def searched(first: _Run) -> _Run:
        feedback = first.options.feedback
        found = search(lambda rate: run(rate, feedback), first, goal, rates.highest)
        assert isinstance(found, _Run)
        return found

    if spiking and rates.highest:
        plain = searched(firsts[0]) if _is_for_nir_chains(twin, choices) else None
        enough = plain and (plain.agreement or 0) >= _ENOUGH_AGREEMENT
        if plain and goal.is_met(plain) and (enough or plain.error <= OUTPUT_LIMIT):
            best = plain
        else:
            best = plain if plain and first is firsts[0] else searched(first)
    report = Calibration(runs, best, steps, count)
    _judge(report, goal)
    return best.options, report


def _usual_spikes(steps: int, timed: bool, options: ConversionOptions) -> float:
    """The spikes per neuron and example at which a classifier is some 4% off."""
    if timed:  # each step is read by itself, though a long example has more to go on
        return max(min(3.2 * steps, 90), 1.5 * steps)
    return 16 if options.synapse is None else 0.32 * steps


def _feedback_choices(
    twin: Conversion, options: ConversionOptions, request: CalibrationRequest
) -> list[bool]:
    """The values of ``feedback`` that are worth a run; the plainer one first."""
    if request.feedback is not None or twin.graph.timed:
        return [options.feedback]
    kinds = [x.kind for x in twin.populations if takes_feedback(x.kind, options)]
    # A chip's form adds a filter, through which one step of `fit` would see nothing.
    filtered = options.inference_only or options.synapse is not None
    if not kinds or (any(map(scaling.fires_once, kinds)) and not filtered):
        return [False]
    return [False, True]


def _is_for_nir_chains(twin: Conversion, choices: list[bool]) -> bool:
    """Some readers of NIR take no loops. They take no branches either."""
    nir = all(isinstance(x.kind, NirIF | NirLIF) for x in twin.populations)
    chain = all(len(call.inputs) == 1 for call in walk(twin.graph.calls))
    return nir and chain and len(choices) > 1


def _settling(twin: Conversion, options: ConversionOptions) -> int:
    """The steps that the synapses take to settle, if the layers form one chain."""
    depth, tau = len(twin.populations), getattr(options.synapse, "tau", 0)
    return round((depth + 3 * math.sqrt(depth)) * tau / scaling.DT)


def _keras_outputs(graph: Graph, samples: list[np.ndarray]) -> list[np.ndarray]:
    parts = []
    for start in range(0, len(samples[0]), _KERAS_BATCH):
        part = [x[start : start + _KERAS_BATCH] for x in samples]
        values = evaluate(graph.calls, dict(zip(graph.inputs, part, strict=True)))
        parts.append([values[value] for value in graph.outputs])
    return [np.concatenate(x) for x in zip(*parts, strict=True)]


def _spiking_run(
    conversion: Conversion, samples: list[np.ndarray], steps: int
) -> tuple[float, list[np.ndarray]]:
    """The spikes per neuron and example, and each output at every step."""
    pools = [x.ensemble for x in conversion.populations]
    pools = [ens for ens in pools if ens.neuron_type.spiking] or pools
    watched = [ens.neurons for ens in pools] + conversion.probes
    spikes, parts = 0.0, []
    for _, seen in observe(conversion, watched, samples, steps, scaling.DT):
        for ens, x in zip(pools, seen, strict=False):
            total = (np.abs(x) if ens.neuron_type.negative else x).sum(dtype=float)
            spikes += total * scaling.DT / scaling.spike_size(ens.neuron_type)
        parts.append(seen[len(pools) :])
    count = len(samples[0]) * sum(ens.n_neurons for ens in pools)
    return float(spikes / count), [np.concatenate(x) for x in zip(*parts, strict=True)]


def _compared(
    graph: Graph,
    options: ConversionOptions,
    got: list[np.ndarray],
    wanted: list[np.ndarray],
) -> list[OutputRecord]:
    records = []
    for value, ours, theirs in zip(graph.outputs, got, wanted, strict=True):
        records.append(OutputRecord(ours.shape[1], value, graph.timed, options.synapse))
        records[-1].add(ours, theirs)
    return records


def _judge(report: Calibration, goal: Goal) -> None:
    """Raise if a limit is not met. With none on the error, warn if it is large."""
    reached = (
        f"the best that calibration found is an error of {report.error:.1%}, at "
        f"{report.spikes:.3g} spikes per neuron in {report.n_steps} steps"
    )
    if goal.max_spikes is not None and report.spikes > goal.max_spikes:
        raise refuse(
            "max_spikes",
            f"expected at most {goal.max_spikes:g}, but {reached}. Raise it, or leave "
            "more layers out of scale_firing_rates.",
        )
    if goal.max_error is not None and not report.error <= goal.max_error:
        more = "" if goal.max_spikes is None else " or max_spikes"
        raise refuse(
            "max_error",
            f"expected at most {goal.max_error:.1%}, but {reached}. Raise it{more}, or "
            "convert without it and ask Converter.diagnose for the cause.",
        )
    if goal.max_error is None and not report.error <= OUTPUT_LIMIT:
        same = ""
        if report.agreement is not None:
            same = f" It gives Keras' class for {report.agreement:.0%} of the examples."
        warn(
            f"The network differs from Keras: {reached}.{same} Converter.diagnose "
            "looks for the cause."
        )
