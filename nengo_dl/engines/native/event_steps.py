"""Instructions for delays, projections and their plasticity."""

from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from functools import partial

import numpy as np

from nengo_dl.engines.native import event_kernels as kernels
from nengo_dl.engines.native import flow_kernels
from nengo_dl.engines.native.assembler import Assembler, Outlet
from nengo_dl.engines.native.map_steps import Strand, locate
from nengo_dl.expr.passes import RESIDUAL
from nengo_dl.plan import kinds
from nengo_dl.plan.events import rule_of, settled, sorted_by
from nengo_dl.plan.plan import Buffer, Group, LinearMap, Plan, Terms

Finish = Callable[[], None]

_SHORT_STEP = 1e-4


def fires_seldom(plan: Plan) -> bool:
    """
    Whether few vectors of neurons are likely to hold a spike.

    Sparse networks fire at a few Hz. Nengo's ensembles fire too fast for any step.
    """
    groups = (*plan.groups, *plan.updates)
    sparse = any(isinstance(group.kind, kinds.Synaptic) for group in groups)
    return sparse and plan.circuit.dt <= _SHORT_STEP


def arrange(asm: Assembler) -> None:
    """
    Have spikes go straight into the lowpass filter that is all that reads them.

    The filter then only decays, and nothing is cleared or added where nothing arrived.
    """
    plan, readers = asm.plan, defaultdict(list)
    values = [(g, v) for g in (*plan.groups, *plan.updates) for v in g.inputs.values()]
    for reader, value in (*values, *((None, r.value) for r in plan.readouts)):
        for terms in value.terms:
            readers[terms.buffer].append((reader, terms))
    for group in plan.groups:
        if not isinstance(group.kind, kinds.Scatter | kinds.Arrive):
            continue
        if len(found := readers[group.outputs["y"]]) != 1:
            continue
        ((reader, terms),) = found
        if reader in plan.updates and (outlet := _outlet(asm, reader, terms)):
            asm.outlets[group.members[0]] = outlet
            u = asm.inputs.get(reader, reader.inputs)["u"]
            rest = tuple(other for other in u.terms if other is not terms)
            asm.inputs[reader] = {"u": LinearMap(u.size, rest)}
    # A step that Python breaks off is taken back, which needs the updates untouched.
    if not any(isinstance(group.kind, kinds.Host) for group in plan.groups):
        for group, inputs in asm.inputs.items():
            if not inputs["u"].terms and len(found := readers[group.outputs["y"]]) == 1:
                reader = found[0][0]
                if reader is not None and isinstance(reader.kind, kinds.Neurons):
                    asm.idle[reader] = group


def take_decays(
    asm: Assembler, reader: Group, read: Sequence[Strand]
) -> dict[int, float]:
    """
    By offset, the decay of idle filters, if neurons read each of them whole and once.

    The neurons' kernel must then apply it, which saves a pass over the filters' state.
    """
    if (group := asm.idle.get(reader)) is None:
        return {}
    size, y = reader.outputs["output"].size, group.outputs["y"]
    offsets = range(asm.offset(y), asm.offset(y) + y.size, size)
    counts = [sum(strand.offset == at for strand in read) for at in offsets]
    inside = sum(offsets.start <= strand.offset < offsets.stop for strand in read)
    if (
        any(s.size != size for s in group.members)
        or set(counts) != {1}
        or inside != len(counts)
    ):
        return {}
    asm.faded.add(group)
    return {at: s.C[0] for at, s in zip(offsets, group.members, strict=True)}


def _outlet(asm: Assembler, reader: Group, terms: Terms) -> Outlet | None:
    """Where terms that copy a whole buffer into one plain lowpass filter end up."""
    assert terms.buffer is not None
    first, index = terms.rows[0], np.arange(terms.buffer.size)
    if (
        reader.kind != kinds.Filter(0)
        or terms.factors.size
        or not np.array_equal(terms.columns, index)
        or not np.array_equal(terms.rows, first + index)
    ):
        return None
    ends = np.cumsum([system.size for system in reader.members])
    member, last = np.searchsorted(ends, terms.rows[[0, -1]], "right")
    y = asm.offset(reader.outputs["y"]) + int(first)
    return Outlet(y, reader.members[member].D) if member == last else None


def _places(
    lags: np.ndarray, columns: np.ndarray, length: int, width: int
) -> np.ndarray:
    """Where values of these ages are in a ring, counted from its newest row."""
    return -lags % length * width + columns


def delay(asm: Assembler, group: Group, unsafe: Container[Buffer]) -> Finish:
    """Values that come out as they went in."""
    kind = group.kind
    assert isinstance(kind, kinds.Delay)
    arguments = {name: asm.offset(buffer) for name, buffer in group.outputs.items()} | {
        "u": locate(asm, group.inputs["u"], unsafe),
        "size": kind.size,
        "length": kind.length,
        "count": len(group.members),
    }
    if each := len(kind.lags) > 1:
        lags, columns = np.array(kind.lags), np.arange(kind.size)
        arguments["places"] = asm.indices(
            _places(lags, columns, kind.length, kind.size)
        )
    return partial(asm.emit, kernels.delay, each, **arguments)


def _scatter(asm: Assembler, group: Group, y: int, scale: float = 1.0) -> Finish:
    """List a group's spikes now, and give what adds their effects at ``y``."""
    synapses = settled(group, asm.value)
    assert synapses.parameter is not None
    if not len(synapses.rows):
        return lambda: None
    height, width = synapses.height, synapses.width
    length = synapses.longest if isinstance(group.kind, kinds.Queue) else 1
    spikes = {"spikes": asm.reserve(kernels.list_size(width)), "width": width}
    asm.emit(kernels.find_spikes, x=locate(asm, group.inputs["x"]), **spikes)

    order, starts = sorted_by(synapses.columns, width)
    targets = synapses.rows[order].astype(np.int32, copy=False)
    if length > 1:
        targets += (synapses.delays[order] - 1) * height
    narrow = length * height <= 2 * kernels.NARROW
    targets -= kernels.NARROW * narrow
    table = asm.constant(targets, np.int16 if narrow else np.int32)
    del targets

    weights = asm.value(synapses.parameter)
    weights = weights[order if synapses.entries is None else synapses.entries[order]]
    firsts = weights[np.minimum(starts[:-1], len(weights) - 1)]
    shared = np.array_equal(weights, np.repeat(firsts, np.diff(starts)))
    weights = firsts if shared else weights
    weights *= scale
    arguments = spikes | {
        "y": y,
        "height": height,
        "length": length,
        "starts": asm.indices(starts),
        "targets": table,
        "weights": asm.constant(weights),
    }
    return partial(asm.emit, kernels.scatter, narrow, shared, length > 1, **arguments)


def _cleared(asm: Assembler, buffer: Buffer) -> int:
    asm.emit(flow_kernels.assign, "zeros", size=buffer.size, y=asm.offset(buffer))
    return asm.offset(buffer)


def scatter(asm: Assembler, group: Group) -> None:
    """Synapses with no delay."""
    if (outlet := asm.outlets.get(group.members[0])) is None:
        _scatter(asm, group, _cleared(asm, group.outputs["y"]))()
    else:
        asm.postponed[group] = _scatter(asm, group, outlet.y, outlet.scale)


def queue(asm: Assembler, group: Group, unsafe: Container[Buffer]) -> Finish:
    """Synapses with delays. The list of spikes is a copy, so no buffer is unsafe."""
    (synapses,) = group.members
    places = {name: asm.offset(buffer) for name, buffer in group.outputs.items()}
    send = _scatter(asm, group, places["queue"])

    def finish() -> None:
        send()
        sizes = {"height": synapses.height, "length": synapses.longest}
        asm.emit(kernels.take_row, **sizes, **places)

    return finish


def _pairs(asm: Assembler, order: np.ndarray, values: np.ndarray) -> int:
    """A table with each synapse's number and its value, in this order."""
    table = np.zeros((len(order) + kernels.AHEAD, 2), np.int32)
    table[: len(order), 0], table[: len(order), 1] = order, values[order]
    return asm.indices(table)


def _plastic(asm: Assembler, rule: Group) -> dict[str, int]:
    """The arguments that all routines of one plastic projection share."""
    (synapses,) = rule.members
    if synapses not in asm.shared:
        used = np.bincount(synapses.delays) > 0
        delays, ranks = np.flatnonzero(used), np.cumsum(used, dtype=np.int32) - 1
        keys = synapses.columns * np.int32(len(delays)) + ranks[synapses.delays]
        order, starts = sorted_by(keys, synapses.width * len(delays))
        length = synapses.longest + 1
        asm.shared[synapses] = {
            name.replace("weights" + RESIDUAL, "residual"): asm.offset(buffer)
            for name, buffer in rule.outputs.items()
        } | {
            "width": synapses.width,
            "height": synapses.height,
            "length": length,
            "stamp": asm.reserve(2),
            "spikes": asm.reserve(length * kernels.list_size(synapses.width)),
            "n_delays": len(delays),
            "delays": asm.indices(delays),
            "starts": asm.indices(starts),
            "by_source": _pairs(asm, order, synapses.rows),
        }
    return asm.shared[synapses]


def arrive(asm: Assembler, group: Group) -> None:
    """What plastic synapses deliver, unless their rule does that in its own pass."""
    arguments = _plastic(asm, rule_of(asm.plan, group))
    asm.emit(kernels.recall_spikes, **arguments)
    if group.members[0] not in asm.outlets:
        if "x" in group.inputs:
            asm.emit(kernels.note_spikes, x=locate(asm, group.inputs["x"]), **arguments)
        asm.emit(kernels.deliver, y=_cleared(asm, group.outputs["y"]), **arguments)


def pair_rule(asm: Assembler, group: Group, unsafe: Container[Buffer]) -> Finish:
    """The changes of plastic synapses."""
    (synapses,), arguments = group.members, dict(_plastic(asm, group))
    arguments |= {n: locate(asm, value, unsafe) for n, value in group.inputs.items()}
    order, starts = sorted_by(synapses.rows, synapses.height)
    places = _places(
        synapses.delays, synapses.columns, arguments["length"], synapses.width
    )
    arguments |= {
        "rule": asm.constant([getattr(group.kind, name) for name in kernels.RULE]),
        "fired": asm.reserve(kernels.list_size(synapses.height)),
        "by_target": _pairs(asm, order, places),
        "target_starts": asm.indices(starts),
    }
    if (outlet := asm.outlets.get(synapses)) is not None:
        arguments |= {"y": outlet.y, "scale": asm.constant([outlet.scale])}

    settings = "residual" in arguments, outlet is not None
    asm.postponed[group] = partial(asm.emit, kernels.pair_rule, *settings, **arguments)
    return partial(asm.emit, kernels.note_spikes, **arguments)
