"""Names what Loihi cannot take, or would run differently, and the remedy for each."""

import io
import math
import pickle
import types
from collections.abc import Iterator
from dataclasses import dataclass

import nengo
import numpy as np
from nengo.ensemble import Neurons
from nengo.neurons import NeuronType
from scipy import sparse

from nengo_dl.config import Settings
from nengo_dl.deploy import chains
from nengo_dl.deploy.loihi import cores
from nengo_dl.deploy.loihi.placement import (
    DECODE_TAU,
    Placement,
    is_summed,
)
from nengo_dl.deploy.softmax import softmax_width
from nengo_dl.deploy.wiring import Link, has_neurons, owner
from nengo_dl.models import chip_form
from nengo_dl.models.chips import ChipForm

OFF_CHIP = "set net.config[ensemble].on_chip = False after nengo_loihi.add_params(net)"
_LOIHI_TYPES = "nengo_loihi.LoihiLIF or LoihiSpikingRectifiedLinear"
_ABSENT = ("__main__", "nengo_dl", "keras", "tensorflow", "jax")


@dataclass(frozen=True)
class Finding:
    """An ``"error"`` stops the export; with a ``"warning"`` the results will differ."""

    level: str
    obj: object
    problem: str
    remedy: str


def _error(obj: object, problem: str, remedy: str) -> Finding:
    return Finding("error", obj, problem, remedy)


def _warning(obj: object, problem: str, remedy: str) -> Finding:
    return Finding("warning", obj, problem, remedy)


class _Strict(pickle.Pickler):
    def reducer_override(self, obj: object) -> types.NotImplementedType:
        if isinstance(obj, (type, types.FunctionType)):
            if (obj.__module__ or "").partition(".")[0] in _ABSENT:
                raise pickle.PicklingError(obj.__qualname__)
        return NotImplemented


def _portable(obj: object, what: str, value: object, remedy: str) -> Iterator[Finding]:
    try:
        _Strict(io.BytesIO(), protocol=4).dump(value)
    except (pickle.PicklingError, AttributeError, TypeError):
        name = getattr(value, "__qualname__", value)
        problem = f"its {what}, {name}, would not load outside this program"
        yield _error(obj, problem, remedy)


def _check_nodes(placement: Placement, blank: list[nengo.Node]) -> Iterator[Finding]:
    wiring = placement.wiring
    for node in [*wiring.inputs.values(), *wiring.nodes]:
        remedy = "use a constant, a Process, or a function from a module of its own"
        if softmax_width(node):
            continue
        if hasattr(node, "tensor_func"):
            remedy = "use Nengo objects, or Converter(model, allow_fallback=False)"
            yield _error(node, "a TensorNode needs Keras", remedy)
        elif node.size_in:
            yield from _portable(node, "output", node.output, remedy)
        elif node not in blank:
            remedy += ", or list it in inputs=[...] and set its output after loading"
            yield from _portable(node, "output", node.output, remedy)


def _on_loihi(neuron_type: NeuronType) -> ChipForm | None:
    """The type's form, if the chip has it. It has no amplitude for a wrapped rate."""
    form, base = chip_form(neuron_type), getattr(neuron_type, "base_type", None)
    taken = form and form.on_loihi and (base is None or base.amplitude == 1)
    return form if taken else None


def _check_ensemble(placement: Placement, ens: nengo.Ensemble) -> Iterator[Finding]:
    form = _on_loihi(kind := ens.neuron_type)
    if placement.on_chip(ens) and form is None:
        remedy = f"use {_LOIHI_TYPES}, or {OFF_CHIP}"
        yield _error(ens, f"the chip has no {kind} neurons", remedy)
        return
    yield from _portable(ens, "neuron type", kind, "use one of Nengo's own types")
    if not placement.on_chip(ens):
        yield from _portable(ens, "noise", ens.noise, "use one of Nengo's processes")
        return
    if ens.noise is not None:
        yield _error(
            ens, "the chip takes no noise process", f"remove it, or {OFF_CHIP}"
        )
    if form and not form.as_on_loihi:
        problem = (
            f"on the chip, {type(kind).__name__} neurons start at 0, fire at most once "
            "a step and lose their overshoot, which lowers high rates"
        )
        yield _warning(ens, problem, f"train with {_LOIHI_TYPES}")
    if len(taus := _filters(placement, ens)) > 1:
        problem = f"its inputs have filters of {taus} s, and the chip keeps the longest"
        yield _warning(ens, problem, "give them one synapse")


def _filters(placement: Placement, ens: nengo.Ensemble) -> list[float]:
    taus = {
        getattr(link.synapse, "tau", 0.0) if placement.is_direct(link) else DECODE_TAU
        for link in placement.wiring.into(ens)
    }
    return sorted(taus)


def _check_scale(
    placement: Placement, ens: nengo.Ensemble, dt: float
) -> Iterator[Finding]:
    """The threshold and bias are integers in units of the weights, and have limits."""
    links, form = placement.wiring.into(ens), _on_loihi(ens.neuron_type)
    if form is None or not all(placement.is_direct(k) and k.linear for k in links):
        return
    largest = max((_largest_weight(placement, link) / dt for link in links), default=0)
    if largest <= 1e-8:
        return
    tau = max(_filters(placement, ens))
    unit = 255 * 64 / largest / (-math.expm1(-dt / tau) if tau else 1)
    base = getattr(ens.neuron_type, "base_type", ens.neuron_type)
    threshold = 1 / (-math.expm1(-dt / base.tau_rc) if form.leaks else dt)
    bias = np.abs(placement.wiring.biases[ens]).max()
    shift = math.ceil(math.log2(unit * max(threshold / 2**23, bias / (4095 * 128))))
    problem = "its weights are so small beside its threshold or bias that "
    remedy = "use larger weights or amplitudes, a smaller bias, or a shorter synapse"
    if shift > 6:
        yield _error(ens, problem + "the chip cannot hold both", remedy)
    elif shift > 1:
        kept = 9 - shift
        yield _warning(ens, problem + f"they keep {kept} of their 8 bits", remedy)


def _largest_weight(placement: Placement, link: Link) -> float:
    form, gain = placement.forms[link], np.abs(link.target.ensemble.gain)
    if chains.is_convolution(form):
        largest = np.abs(form.init).max() * gain[0]
    else:
        largest = abs(sparse.diags(gain) @ form).max()
    return largest * getattr(owner(link.source).neuron_type, "amplitude", 1)


def _check_link(placement: Placement, link: Link) -> Iterator[Finding]:
    conn, form = link.origin, placement.forms.get(link)
    yield from _portable(conn, "synapse", link.synapse, "use one of Nengo's own")
    if link.calls_python:
        remedy = "use a function from a module of its own"
        yield from _portable(conn, "function", conn.function, remedy)
    if link.learns:
        yield from _check_rule(placement, link)
    if not placement.on_chip(link.target):
        return
    convolves = any(map(chains.is_convolution, link.chain))
    if isinstance(link.source, Neurons) or placement.on_chip(link.source):
        if link.synapse is not None and type(link.synapse) is not nengo.Lowpass:
            yield _error(conn, f"the chip has no {link.synapse}", "use Lowpass or None")
        if not placement.on_chip(link.source):
            yield from _check_sender(link)
        if convolves and not chains.is_convolution(form):
            problem = (
                "the chip cannot share this convolution's weights, so each is stored"
            )
            remedy = "convolve in 2-D, from neurons straight to neurons of equal gain"
            yield _warning(conn, problem, remedy)
    elif convolves:
        problem = "a convolution on the chip needs spikes, not a node's values"
        yield _error(conn, problem, f"for the first layer, {OFF_CHIP}")
    elif isinstance(link.target, Neurons):
        problem = "these values reach the chip as noisy spikes, and clip at -1 and 1"
        yield _warning(conn, problem, f"for the first layer, {OFF_CHIP}")


def _check_sender(link: Link) -> Iterator[Finding]:
    ens = link.source.ensemble
    kind = ens.neuron_type
    if not kind.spiking or kind.negative:
        problem = f"it feeds the chip, which takes only spikes, from {kind}"
        yield _error(ens, problem, f"use {_LOIHI_TYPES}")
    elif (form := chip_form(kind)) is None or form.bursts:
        problem = "it may fire several times in a step, and the chip counts one spike"
        yield _warning(ens, problem, f"train with {_LOIHI_TYPES}")


def _check_rule(placement: Placement, link: Link) -> Iterator[Finding]:
    conn, rule = link.origin, link.origin.learning_rule_type
    yield from _portable(conn, "learning rule", rule, "use one of Nengo's own")
    pes = type(rule) is nengo.PES and type(rule.pre_synapse) is nengo.Lowpass
    if placement.on_chip(link.source) and not (pes and link.source in placement.chip):
        problem = f"the chip learns only decoders, by PES with a Lowpass, not by {rule}"
        yield _error(conn, problem, f"remove the rule, or for its source, {OFF_CHIP}")


def _check_probe(placement: Placement, probe: nengo.Probe) -> Iterator[Finding]:
    yield from _portable(probe, "synapse", probe.synapse, "use one of Nengo's own")
    if is_summed(probe):
        return
    remedy = "probe a node, a decoded value or spikes"
    known = probe.attr in ("output", "voltage", "input")
    if not isinstance(probe.obj, Neurons) or placement.on_chip(probe.obj) and not known:
        yield _error(probe, f"the chip cannot record {probe.attr!r} there", remedy)
    elif placement.on_chip(probe.obj) and probe.attr != "output":
        yield _warning(probe, "the chip records this in its integer units", remedy)


def _check_layer(layer: cores.CoreSplit) -> Iterator[Finding]:
    remedy = "use fewer inputs or outputs per neuron: smaller layers, or convolutions"
    if layer.fixed and isinstance(layer.obj, nengo.Ensemble):
        remedy = "use a smaller block_shape, or none so that one is chosen"
    for name, limit in cores.LIMITS.items():
        if (used := layer.load[name]) > limit:
            problem = f"a core would need {used:,} {name}, and has {limit:,}"
            yield _error(layer.obj, problem, remedy)


def findings(
    placement: Placement,
    layers: list[cores.CoreSplit],
    settings: Settings,
    dt: float,
    blank: list[nengo.Node],
) -> list[Finding]:
    """All of them, errors first. The ``blank`` nodes' outputs are not exported."""
    wiring = placement.wiring
    checks = [_check_nodes(placement, blank)]
    checks += [
        _check_ensemble(placement, e) for e in wiring.ensembles if has_neurons(e)
    ]
    checks += [_check_scale(placement, ens, dt) for ens in placement.chip]
    checks += [_check_link(placement, link) for link in wiring.links]
    checks += [_check_probe(placement, probe) for probe in wiring.probes.values()]
    checks += map(_check_layer, layers)
    found = [finding for check in checks for finding in check]
    for projection in wiring.plastic:
        problem = "nengo-loihi has no STDP"
        found.append(_error(projection, problem, "freeze its weights, and remove that"))
    if not placement.chip:
        remedy = "leave at least one spiking ensemble on the chip"
        found.append(_error("the network", "nothing would run on the chip", remedy))
    elif not settings.loihi_weights:
        problem = "the chip rounds weights to 8 bits, and this simulator does not"
        remedy = "train with nengo_dl.configure_settings(loihi_weights=True)"
        found.append(_warning("the network", problem, remedy))
    return sorted(dict.fromkeys(found), key=lambda finding: finding.level)
