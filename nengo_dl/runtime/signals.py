"""``sim.signals``: parameters and state by Nengo's signals, as arrays to write into."""

import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import nengo
import numpy as np
import scipy.sparse
from nengo.builder import Model, Signal
from nengo.exceptions import ValidationError
from numpy.typing import ArrayLike

from nengo_dl._support.arrays import read_only
from nengo_dl._support.checks import finite, real_array
from nengo_dl.hosts import Hosts
from nengo_dl.plan.circuit import Input, Parameter, sparse_entries
from nengo_dl.plan.plan import Plan, Span
from nengo_dl.runtime.filter_state import FilterState, filter_state
from nengo_dl.storage.store import Store, part

_ARGUMENT = "Simulator.signals"

#: Where a signal's values are. None is for the clock, and for what nothing reads.
Home = Span | FilterState | Parameter | Input | None


class FoldedSignalError(ValidationError, KeyError):
    """A signal of which the simulator keeps no value."""

    def __str__(self) -> str:
        return f"{_ARGUMENT}: {self.args[0]}"  # KeyError would put it in quotes.


@dataclass
class _Loan:
    """An array that the user may hold, and what it held when we last wrote it."""

    values: np.ndarray
    written: np.ndarray
    held: Callable[[], np.ndarray | None] = lambda: None


class Signals(Mapping[Signal, np.ndarray]):
    """
    Every parameter and all state, by the signals in ``sim.model.sig``.

    As in Nengo, an array stays up to date, and what is written into it takes effect:
    from the next step on. State has the batch axis first if the simulator has a
    ``minibatch_size``. Values that exist only within a step are folded away. The
    output of a first-order synapse is its state, so a write to either sets both.
    """

    def __init__(
        self,
        model: Model,
        plan: Plan,
        store: Store,
        hosts: Hosts,
        batched: bool,
        catch_up: Callable[[], None],
    ) -> None:
        self._model, self._plan, self._store, self._hosts = model, plan, store, hosts
        self._batched, self._catch_up = batched, catch_up
        #: The arrays that have been handed out, by base signal.
        self.out: dict[Signal, _Loan] = {}

    @cached_property
    def _homes(self) -> dict[Signal, Home]:
        plan, circuit = self._plan, self._plan.circuit
        operators = circuit.operators
        written = {
            s.base for op in operators for s in (*op.sets, *op.incs, *op.updates)
        }
        read = (s.base for op in operators for s in op.reads)
        homes: dict[Signal, Home] = {s: None for s in read if s not in written}
        homes |= {circuit.step: None, circuit.time: None}
        homes |= {p.signal: p for p in (*plan.slots, *circuit.parameters)}
        homes |= {i.signal: i for i in circuit.inputs if i.signal and not i.operator}
        return homes | dict(plan.spans) | {p.signal: p for p in plan.learned}

    def replan(self, plan: Plan) -> None:
        """Find the signals in another plan. An array of one it lacks goes stale."""
        self._plan = plan
        vars(self).pop("_homes", None)
        self.out = {base: loan for base, loan in self.out.items() if base in self}

    def __len__(self) -> int:
        return len(self._homes)

    def __iter__(self) -> Iterator[Signal]:
        return iter(self._homes)

    def __contains__(self, signal: object) -> bool:
        if not isinstance(signal, Signal):
            return False
        if signal.base not in self._homes and (
            found := filter_state(self._plan, signal.base)
        ):
            self._homes[signal.base] = found
        return signal.base in self._homes

    def __getitem__(self, signal: Signal) -> np.ndarray:
        if signal not in self:
            raise FoldedSignalError(self._advice(signal), _ARGUMENT)
        self._catch_up()
        base = signal.base
        if base not in self.out:
            now = self._read(base)
            self.out[base] = _Loan(np.array(now, order="C"), np.array(now))
            self._hosts.halt.request()  # A run has to look at it after every step.
        elif self._hosts.caller is None:
            self._take(base)
            self._update(base)
        loan = self.out[base]
        if (flat := loan.held()) is None:
            # Every view of this array refers to it, and not to the loan's own.
            flat = np.frombuffer(loan.values.reshape(-1).data, loan.values.dtype)
            loan.held = weakref.ref(flat)
        array = flat.reshape(loan.values.shape)
        if base.sparse:
            return _as_sparse(base, array)
        if signal.is_view:
            lead = array.shape[: array.ndim - base.ndim]
            strides = (
                *array.strides[: len(lead)],
                *np.multiply(signal.elemstrides, flat.itemsize),
            )
            offset = signal.elemoffset * flat.itemsize
            array = np.ndarray(
                (*lead, *signal.shape), flat.dtype, flat, offset, strides
            )
        return read_only(array) if self._homes[base] is None else array

    def __setitem__(self, signal: Signal, value: ArrayLike) -> None:
        array, given = self[signal], real_array(value, signal, _ARGUMENT)
        finite(
            given, self._plan.circuit.settings.dtype, f"data for {signal}", _ARGUMENT
        )
        np.asarray(array.data if signal.sparse else array)[...] = given
        self.take_writes()

    def reset(self, signal: Signal) -> None:
        """Give a signal the initial value that Nengo built."""
        value = signal.initial_value
        self[signal] = sparse_entries(value)[2] if signal.sparse else value

    def _read(self, base: Signal) -> np.ndarray:
        home, circuit = self._homes[base], self._plan.circuit
        if isinstance(home, Span):
            value = part(self._store.view_state(), home).reshape(-1, *base.shape)
        elif isinstance(home, FilterState):
            state = self._store.view_state()
            ours = np.stack([part(state, span) for span in home.spans], axis=1)
            value = np.linalg.solve(home.matrix, ours).reshape(-1, *base.shape)
        elif isinstance(home, Parameter):
            value = self._store.get(home)
            if home not in self._plan.learned:
                return value
        elif isinstance(home, Input):
            return self._hosts.level(home).reshape(base.shape)
        elif base is circuit.step:
            whole, step = (
                circuit.settings.dtype.replace("float", "int"),
                self._store.step,
            )
            return np.array(step, whole if step <= np.iinfo(whole).max else int)
        elif base is circuit.time:
            return np.array(self._store.step * circuit.dt, circuit.settings.dtype)
        else:
            built = base.initial_value
            value = sparse_entries(built)[2] if base.sparse else built
            return np.asarray(value, circuit.settings.dtype)
        return value if self._batched else value[0, ...]

    def take_writes(self) -> None:
        """Put into the store what the user has written into the arrays."""
        if self._hosts.caller is None:  # Else a step of the graph would overwrite it.
            for base in self.out:
                self._take(base)

    def refresh(self) -> None:
        """Take the user's writes, then update the arrays that are still held."""
        self.take_writes()
        for base, loan in list(self.out.items()):
            if loan.held() is None:
                del self.out[base]
            else:
                self._update(base)

    def _update(self, base: Signal) -> None:
        loan = self.out[base]
        loan.values[...] = loan.written[...] = self._read(base)

    def _take(self, base: Signal) -> None:
        loan, home = self.out[base], self._homes[base]
        values, written = loan.values, loan.written
        if not (changed := values != written).any():
            return
        changed &= ~(np.isnan(values) & np.isnan(written))
        try:
            finite(values[changed], values.dtype, f"what is put in {base}", _ARGUMENT)
        except ValidationError:
            values[...] = written
            raise
        new = np.where(changed, values, self._read(base))
        if isinstance(home, Span):
            self._store.set_spans({home: new.reshape(-1, home.size)})
        elif isinstance(home, FilterState):
            ours = home.matrix @ new.reshape(-1, len(home.spans), home.spans[0].size)
            self._store.set_spans({s: ours[:, i] for i, s in enumerate(home.spans)})
        elif isinstance(home, Parameter):
            self._store.set({home: new})
        elif isinstance(home, Input):
            self._hosts.set_levels({home: new})
        written[...] = values

    def _advice(self, signal: object) -> str:
        if not isinstance(signal, Signal):
            return f"expected a signal, as sim.model.sig[obj][name], got {signal!r}."
        uses = [
            (obj, name)
            for obj, signals in self._model.sig.items()
            for name, other in signals.items()
            if other is not None and other.base is signal.base
        ]
        if not uses and not any(
            signal in op.all_signals for op in self._model.operators
        ):
            return f"{signal} is not a signal of this simulator's model."
        probes = (_probe_for(obj, name) for obj, name in uses)
        probe = next(filter(None, probes), "a nengo.Probe of what it feeds")
        return (
            f"{signal} is folded away: it is neither a parameter nor state that a "
            f"result depends on. Add {probe} before making the simulator, and read "
            "sim.data. To change it, connect a node to its object."
        )


def _probe_for(obj: object, name: str) -> str | None:
    names = {"in": "input", "out": "output", "weighted": "output"}
    if isinstance(obj, nengo.Connection) and name != "weighted":
        names = {}  # Its ends are other objects' signals.
    attribute = names.get(name, name)
    if attribute not in getattr(obj, "probeable", ()):
        return None
    return f'nengo.Probe({obj}, "{attribute}")'


def _as_sparse(signal: Signal, entries: np.ndarray) -> scipy.sparse.spmatrix:
    """A matrix whose ``data`` is ``entries`` itself."""
    rows, columns, _ = sparse_entries(signal.initial_value)
    matrix = scipy.sparse.coo_matrix((entries, (rows, columns)), signal.shape)
    if (np.diff(rows) >= 0).all():
        starts = np.searchsorted(rows, np.arange(signal.shape[0] + 1))
        matrix = scipy.sparse.csr_matrix((entries, columns, starts), signal.shape)
    matrix.data = entries
    return matrix
