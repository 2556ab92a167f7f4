"""Giving every value a place in a buffer, and every parameter one in a bank."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nengo_dl.plan import kinds
from nengo_dl.plan.affine import FACTORS, ROW, SOURCE, Affine
from nengo_dl.plan.calls import kind_of
from nengo_dl.plan.circuit import Parameter
from nengo_dl.plan.flow import Flow, Port, Unit
from nengo_dl.plan.plan import (
    Bank,
    Buffer,
    Group,
    LinearMap,
    Plan,
    Readout,
    Slot,
    Span,
    Terms,
)
from nengo_dl.plan.traced.selection import Tracing


def lay_out(flow: Flow, batches: list[list[Unit]], tracing: Tracing) -> Plan:
    """The plan that runs these batches of units, each as a group."""
    circuit = flow.circuit
    banks = _banks(flow, [unit for batch in batches for unit in batch])
    space = _Space(flow, banks)
    inputs = tuple(space.place(f"input{i}", [p]) for i, p in enumerate(flow.feeds))
    outputs = []
    for i, batch in enumerate(batches):
        space.sort(batch)
        stem = f"{type(batch[0].kind).__name__.lower()}{i}"
        outputs.append(
            {
                name: space.place(f"{stem}_{name}", [u.outputs[name] for u in batch])
                for name in batch[0].outputs
            }
        )
    groups = [
        Group(
            kind_of(batch, circuit),
            tuple(unit.member for unit in batch),
            {n: space.join([u.inputs[n] for u in batch]) for n in batch[0].inputs},
            buffers,
        )
        for batch, buffers in zip(batches, outputs, strict=True)
    ]
    n_early = sum(not batch[0].update for batch in batches)
    return Plan(
        circuit=circuit,
        tracing=tracing,
        factored=flow.factored,
        banks=banks,
        slots={
            parameter: Slot(i, j)
            for i, bank in enumerate(banks)
            for j, parameter in enumerate(bank.parameters)
        },
        learned={
            parameter: space.span(flow.kept[parameter.signal])
            for parameter in circuit.parameters
            if parameter.signal in flow.kept
        },
        named_state={
            port.name: space.span(port)
            for batch in batches
            for unit in batch
            for port in unit.outputs.values()
            if port.name is not None
        },
        spans={
            port.signal: space.span(port)
            for batch in batches
            for unit in batch
            for port in unit.outputs.values()
            if port.signal is not None
        },
        inputs=inputs,
        state=tuple(b for b in space.buffers if b.initial is not None),
        groups=tuple(groups[:n_early]),
        updates=tuple(groups[n_early:]),
        readouts=tuple(
            Readout(output, space.join([value]), late)
            for output, (value, late) in zip(
                circuit.outputs, flow.readouts, strict=True
            )
        ),
    )


def _used_whole(unit: Unit) -> Iterator[Parameter | None]:
    if isinstance(unit.kind, kinds.Call):
        return
    yield getattr(unit.kind, "kernel", None)
    yield getattr(unit.member, "parameter", None)
    yield getattr(unit.member, "timing", None)
    yield from getattr(unit.member, "tuned", ())


def _banks(flow: Flow, units: list[Unit]) -> tuple[Bank, ...]:
    """Stack the parameters that the step reads, in the network's order."""
    used = {parameter for unit in units for parameter in _used_whole(unit)}
    used.update(
        p for p in flow.circuit.parameters if p.trainable and p.signal in flow.kept
    )
    values = [value for unit in units for value in unit.inputs.values()]
    values += [value for value, _ in flow.readouts]
    read = np.zeros(flow.n_entries, bool)
    for value in values:
        if value.depth:
            read[value.terms[:, FACTORS : FACTORS + value.depth]] = True
    used.update(p for p, i in flow.entries.items() if read[i : i + p.built.size].any())

    families = defaultdict(list)
    for p in flow.parameters.values():
        if p in used:
            families[p.attribute, p.built.shape, p.trainable].append(p)
    banks, offset = [], 1
    for (attribute, shape, trainable), members in families.items():
        name = "_".join([attribute, "x".join(map(str, shape)) or "scalar"])
        banks.append(
            Bank(name if trainable else f"{name}_fixed", tuple(members), offset)
        )
        offset += len(members) * members[0].built.size
    return tuple(banks)


class _Space:
    """Where each of a flow's elements and parameter entries has been put."""

    def __init__(self, flow: Flow, banks: Sequence[Bank]) -> None:
        self.buffers: list[Buffer] = []
        self._buffer = np.full(flow.n_elements, -1, np.int32)
        self._position = np.zeros(flow.n_elements, np.int32)
        self._rank = {p: i for i, p in enumerate(flow.parameters.values())}
        self._entry = np.zeros(flow.n_entries, np.int32)
        for bank in banks:
            size = bank.parameters[0].built.size
            for i, parameter in enumerate(bank.parameters):
                if (start := flow.entries.get(parameter)) is not None:
                    first = bank.offset + i * size
                    self._entry[start : start + size] = np.arange(first, first + size)

    def place(self, name: str, ports: Sequence[Port]) -> Buffer:
        """A new buffer of these ports, end to end."""
        size = 0
        for port in ports:
            where = slice(port.start, port.start + port.size)
            self._buffer[where] = len(self.buffers)
            self._position[where] = np.arange(size, size + port.size)
            size += port.size
        self.buffers.append(Buffer(name, size, _initial(ports)))
        return self.buffers[-1]

    def span(self, port: Port) -> Span:
        """Where a port is."""
        buffer = self.buffers[self._buffer[port.start]]
        return Span(buffer, int(self._position[port.start]), port.size)

    def sort(self, batch: list[Unit]) -> None:
        """Order a group's members as their sources lie, so that maps become slices."""
        if len(batch) == 1:
            return
        repeats, keys = Counter[Any](), {}
        for unit in batch:
            shape, place = (), self._source(unit)
            if isinstance(unit.kind, kinds.Matmul):
                shape = unit.member.rows, unit.member.columns  # type: ignore[assignment]
                if unit.kind.role != "decode":
                    place = 0, self._rank[unit.member.parameter]
                # An ensemble's second decoder follows all the first ones.
                repeats[shape, place] += 1
            keys[unit] = shape, repeats[shape, place], place
        batch.sort(key=keys.__getitem__)

    def _source(self, unit: Unit) -> tuple[int, int]:
        """The latest buffer that a unit's first elements read, and where."""
        heads = [value.terms[:8, SOURCE] for value in unit.inputs.values()]
        if not heads or not len(heads[0]):
            return -1, 0
        source = heads[0][self._buffer[heads[0]].argmax()]
        return int(self._buffer[source]), int(self._position[source])

    def join(self, values: Sequence[Affine]) -> LinearMap:
        """These vectors end to end, in terms of buffers and banks."""
        sizes = np.array([value.size for value in values])
        terms = np.concatenate([value.terms for value in values])
        counts = [len(value.terms) for value in values]
        starts = (np.cumsum(sizes) - sizes).astype(np.int32)
        rows = terms[:, ROW] + np.repeat(starts, counts)
        buffers = self._buffer[terms[:, SOURCE]]
        order = np.argsort(buffers, kind="stable")
        parts = []
        for chosen in np.split(order, np.flatnonzero(np.diff(buffers[order])) + 1):
            if len(chosen):
                index = buffers[chosen[0]]
                parts.append(
                    Terms(
                        None if index < 0 else self.buffers[index],
                        rows[chosen],
                        self._position[terms[chosen, SOURCE]],
                        _compact(self._entry[terms[chosen, FACTORS:]]),
                    )
                )
        return LinearMap(int(sizes.sum()), tuple(parts))


def _compact(factors: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(factors[:, factors.any(axis=0)])


def _initial(ports: Sequence[Port]) -> np.ndarray | None:
    if ports[0].initial is None:
        return None
    parts = [np.full(port.size, port.initial) for port in ports]
    values = np.concatenate(parts, dtype=float)
    uniform = len(values) and (values == values[0]).all()
    return np.array(values[0]) if uniform else values
