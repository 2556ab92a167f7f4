"""Which operators touch each signal."""

from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

from nengo.builder import Operator, Signal
from nengo.builder.neurons import SimNeurons

from nengo_dl.plan.circuit import Circuit


def declared_writes(op: Operator) -> tuple[Signal, ...]:
    """The signals that an operator says that it changes."""
    return (*op.sets, *op.incs, *op.updates)


class Usage:
    """The operators that read and write each base signal, once for each mention."""

    def __init__(self, circuit: Circuit) -> None:
        self.readers: dict[Signal, list[Operator]] = defaultdict(list)
        self.writers: dict[Signal, list[Operator]] = defaultdict(list)
        for op in circuit.operators:
            for signal in declared_writes(op):
                self.writers[signal.base].append(op)
            for signal in op.reads:
                self.readers[signal.base].append(op)
        self._probed = {output.signal.base for output in circuit.outputs}
        #: The parameters that some operator changes.
        self.learned = {p.signal for p in circuit.parameters} & self.writers.keys()

    @cached_property
    def fed_back(self) -> set[Signal]:
        """The base signals in or after a loop with no neurons or learned weights."""
        sources = {
            signal: [
                read.base
                for op in ops
                if not isinstance(op, SimNeurons)
                for read in op.reads
                if read.base not in self.learned
            ]
            for signal, ops in self.writers.items()
        }
        sorter, left = TopologicalSorter(sources), set(sources)
        with suppress(CycleError):
            sorter.prepare()
        while ready := sorter.get_ready():
            left.difference_update(ready)
            sorter.done(*ready)
        return left

    def only_writer(self, op: Operator, signal: Signal) -> bool:
        """Whether ``signal`` is no view, and changes through ``op`` alone."""
        return self.writers.get(signal) == [op]

    def only_reader(self, op: Operator, signal: Signal) -> bool:
        """Whether no probe, and no operator but ``op``, reads any of ``signal``."""
        readers = self.readers.get(signal.base, ())
        return signal.base not in self._probed and all(r is op for r in readers)

    def is_private(self, op: Operator, signal: Signal) -> bool:
        """Whether nothing but ``op`` touches any of ``signal``."""
        writers = self.writers.get(signal.base, ())
        return self.only_reader(op, signal) and all(w is op for w in writers)
