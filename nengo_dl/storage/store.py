"""
The one owner of a simulation's parameters, state and step count.

The values are NumPy arrays, in which the native engine works, until the Keras layer's
variables borrow them. They move only when the other side asks, so neither pays for the
other's existence, and a plain simulation needs no Keras.
"""

import contextlib
import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from nengo_dl.hosts import Hosts
from nengo_dl.plan.circuit import Parameter
from nengo_dl.plan.learning import factors_of
from nengo_dl.plan.plan import Plan, Span

#: Each state buffer's (batch, size) values, by name.
StateArrays = dict[str, np.ndarray]


class Variables(Protocol):
    """The Keras variables that can borrow the values. What they give is a copy."""

    #: Whether code that we cannot watch may read or assign them at any time.
    exposed: bool

    def read_step(self) -> int: ...
    def write_step(self, step: int) -> None: ...
    def read_bank(self, index: int) -> np.ndarray: ...
    def write_bank(self, index: int, value: np.ndarray) -> None: ...
    def read_state(self) -> StateArrays: ...
    def write_state(self, values: Mapping[str, np.ndarray]) -> None: ...


@dataclass(frozen=True)
class Snapshot:
    """A copy of the state, with what was learned online, and the step count."""

    step: int
    state: StateArrays


def part(state: Mapping[str, np.ndarray], span: Span) -> np.ndarray:
    """A view of one span of the state."""
    return state[span.buffer.name][:, span.start : span.start + span.size]


def residuals(plan: Plan) -> dict[tuple[str, int], Span]:
    """The rounding residual of each span that has one, by its buffer and start."""
    named = plan.named_state
    return {
        (span.buffer.name, span.start): named[f"{name}.residual"]
        for name, span in named.items()
        if f"{name}.residual" in named
    }


def learned_spans(plan: Plan) -> list[Span]:
    """The state that lasts even if a call keeps no other."""
    spans, rests = list(plan.learned.values()), residuals(plan)
    places = ((span.buffer.name, span.start) for span in spans)
    return spans + [rests[place] for place in places if place in rests]


class Store:
    """
    Parameters by Nengo object, and state by name.

    ``changes`` counts the times that the values were written or lent, so that an engine
    can tell at no cost whether what it has borrowed is still good. ``on_demand`` is
    called when a variable is touched, to bring the arrays up to date first.
    """

    def __init__(self, plan: Plan, batch: int, hosts: Hosts) -> None:
        self.changes = 0
        self.on_demand: Callable[[], None] = lambda: None
        self._batch, self._hosts = batch, hosts
        self._dtype = plan.circuit.settings.dtype
        self._sharers = self._step = 0
        self._start(plan)

    def _start(self, plan: Plan) -> None:
        self._plan = plan
        self._residuals, self._learned = residuals(plan), learned_spans(plan)
        self._unread: dict[Parameter, np.ndarray] = {}
        self._variables: Variables | None = None
        self._lent = self._lending = False
        # A bank is replaced, never changed, so its identity says whether it is new.
        self._banks = tuple(bank.built(self._dtype) for bank in plan.banks)
        self._banks_lent: tuple[np.ndarray | None, ...] = ()
        self._state = self.initial_state(self._batch)

    def replan(self, plan: Plan, state: Mapping[Span, ArrayLike]) -> None:
        """Go on under another plan, from this state. No variables are attached."""
        self.take_back()
        old, step = self._plan, self._step
        parameters = list(dict.fromkeys([*old.slots, *old.learned, *self._unread]))
        values = dict(zip(parameters, self.get_many(parameters), strict=True))
        self._start(plan)
        self.set(values | {p: values[p][0] for p in old.learned.keys() - plan.learned})
        self.reset_state()
        self.set_spans(state)
        self.step = step

    # Lending

    def attach(self, variables: Variables) -> None:
        """Lend the values to the variables of a newly built layer."""
        self.take_back()
        self._variables, self._banks_lent = variables, (None,) * len(self._banks)
        self.lend()

    @property
    def lent(self) -> bool:
        """Whether the variables have the values, or are being given them."""
        return self._lent or self._lending

    def lend(self) -> None:
        """Bring the variables up to date, and leave the values with them."""
        variables = self._variables
        if variables is None or self.lent:
            return
        self.changes += 1
        self._lending = True
        try:
            for i, bank in enumerate(self._banks):
                if bank is not self._banks_lent[i]:
                    variables.write_bank(i, bank)
            variables.write_state(self._state)
            variables.write_step(self._step)
            self._banks_lent, self._lent = self._banks, True
        finally:
            self._lending = False

    @contextlib.contextmanager
    def shared(self) -> Iterator[None]:
        """Within this, compiled code may use the variables without touching them."""
        self._sharers += 1
        try:
            self.lend()
            yield
        finally:
            self._sharers -= 1

    def take_back(self, state: bool = True) -> None:
        """Bring the arrays up to date, and leave the values with them."""
        if (variables := self._borrower()) is None:
            return
        now = (variables.read_bank(i) for i in range(len(self._banks)))
        banks = tuple(
            old if np.array_equal(old, new) else new
            for old, new in zip(self._banks, now, strict=True)
        )
        if any(new is not old for new, old in zip(banks, self._banks, strict=True)):
            self._banks = banks
        if state:
            for name, value in variables.read_state().items():
                self._state[name][...] = value
            self._step = variables.read_step()
        self._banks_lent, self._lent = self._banks, False

    def _borrower(self) -> Variables | None:
        return self._variables if self._lent else None

    def borrow_banks(self) -> tuple[np.ndarray, ...]:
        """The banks, for an engine to pack: the same tuple until one changes."""
        self.take_back()
        return self._banks

    def move_state(self, arrays: StateArrays) -> None:
        """Keep the state in an engine's own arrays, which it may then advance."""
        self.take_back()
        for name, array in arrays.items():
            array[...] = self._state[name]
        self._state = arrays

    def advanced(self, step: int) -> None:
        """Hear that an engine has brought the state's arrays to this step."""
        if self._lent:  # A node touched a variable in the middle of the step.
            self.take_back(state=False)
        self._step = step

    def rest(self) -> None:
        """Hear that a run has ended: who cannot ask for the values gets them now."""
        variables = self._variables
        if variables is not None and (self._sharers or variables.exposed):
            self.lend()

    def detached(self) -> "Store":
        """A copy with no ties to variables or engines."""
        other, now = copy.copy(self), self.snapshot()
        other._banks = tuple(map(self._bank, range(len(self._banks))))
        other._step, other._state = now.step, now.state
        other._unread, other._variables, other._lent = dict(self._unread), None, False
        other.on_demand = lambda: None
        return other

    # State

    @property
    def step(self) -> int:
        """How many steps the state has behind it."""
        variables = self._borrower()
        return self._step if variables is None else variables.read_step()

    @step.setter
    def step(self, value: int) -> None:
        self._step, self.changes = int(value), self.changes + 1
        if (variables := self._borrower()) is not None:
            variables.write_step(self._step)

    def view_state(self) -> Mapping[str, np.ndarray]:
        """Every state buffer, to be looked at now and not changed."""
        variables = self._borrower()
        return self._state if variables is None else variables.read_state()

    def get_state(self) -> StateArrays:
        """A copy of every state buffer, as ``(minibatch_size, size)``."""
        return {name: np.array(value) for name, value in self.view_state().items()}

    def set_state(self, values: Mapping[str, ArrayLike]) -> None:
        """Set some state buffers."""
        self.changes += 1
        for name, value in values.items():
            self._state[name][...] = value
        if (variables := self._borrower()) is not None:
            variables.write_state({name: self._state[name] for name in values})

    def set_spans(self, values: Mapping[Span, ArrayLike]) -> None:
        """Set parts of the state. What rounding had left over of them is dropped."""
        if not values:
            return
        places = ((span.buffer.name, span.start) for span in values)
        rests = {self._residuals[p]: 0 for p in places if p in self._residuals}
        writes = [*rests.items(), *values.items()]
        now = self.view_state()
        state = {
            name: np.array(now[name]) for name in {s.buffer.name for s, _ in writes}
        }
        for span, value in writes:
            part(state, span)[...] = value
        self.set_state(state)

    def get_named_state(self) -> StateArrays:
        """A copy of the state, by the names of ``Plan.named_state``."""
        state = self.get_state()
        return {name: part(state, s) for name, s in self._plan.named_state.items()}

    def set_named_state(self, values: Mapping[str, ArrayLike]) -> None:
        """Set some of what ``get_named_state`` gives, or a ``Plan.factored`` change."""
        plan, named = self._plan, self._plan.named_state
        self.set_spans(
            {named[n]: v for n, v in values.items() if n not in plan.factored}
        )
        for name in plan.factored.keys() & values:  # It is made a step early.
            weights = plan.spans[plan.factored[name]]
            changed = part(self.view_state(), weights) + values[name]
            zeros = {named[factor]: 0 for factor in factors_of(name, named)}
            self.set_spans({**zeros, weights: changed})

    def snapshot(self) -> Snapshot:
        """What ``restore`` goes back to."""
        return Snapshot(self.step, self.get_state())

    def restore(self, snapshot: Snapshot, keep_learned: bool = False) -> None:
        """Go back to a snapshot, perhaps but for what was learned online since."""
        state = snapshot.state
        if keep_learned and self._learned:
            now, state = self.view_state(), copy.deepcopy(state)
            for span in self._learned:
                part(state, span)[...] = part(now, span)
        self.set_state(state)
        self.step = snapshot.step

    def initial_state(self, batch: int) -> StateArrays:
        """New arrays of the state at step 0."""
        plan = self._plan
        state = {
            buffer.name: np.full((batch, buffer.size), buffer.initial, self._dtype)
            for buffer in plan.state
        }
        starts = self.get_many(plan.starts.values())
        for name, value in zip(plan.starts, starts, strict=True):
            part(state, plan.named_state[name])[...] = value.ravel()
        for signal, value in self._hosts.prepared(batch).items():
            if signal in plan.spans:
                part(state, plan.spans[signal])[...] = value
        return state

    def reset_state(self) -> None:
        """Go back to the initial state at step 0, but keep what was learned online."""
        self.restore(Snapshot(0, self.initial_state(self._batch)), keep_learned=True)

    # Parameters

    def reset_parameters(self) -> None:
        """Go back to the parameters that Nengo built."""
        self._unread = {}
        for i, bank in enumerate(self._plan.banks):
            self._set_bank(i, bank.built(self._dtype))
        self.set({p: p.built for p in self._plan.learned})

    def _bank(self, index: int) -> np.ndarray:
        variables = self._borrower()
        return self._banks[index] if variables is None else variables.read_bank(index)

    def _set_bank(self, index: int, value: np.ndarray) -> None:
        self.changes += 1
        if (variables := self._borrower()) is not None:
            variables.write_bank(index, value)
        elif not np.array_equal(value, self._banks[index]):  # Packing anew is slow.
            self._banks = (*self._banks[:index], value, *self._banks[index + 1 :])

    def copy_banks(self, other: "Store") -> None:
        """Take the banks' values from another store of the same plan."""
        for i in range(len(self._banks)):
            self._set_bank(i, other._bank(i))

    def _stacked(self, index: int) -> np.ndarray:
        parameters = self._plan.banks[index].parameters
        return self._bank(index).reshape(len(parameters), *parameters[0].built.shape)

    def get(self, parameter: Parameter) -> np.ndarray:
        """A copy of a parameter's value. A learned one has the batch axis first."""
        return self.get_many([parameter])[0]

    def get_many(self, parameters: Iterable[Parameter]) -> list[np.ndarray]:
        """``get`` for each, reading every bank once."""
        parameters, plan = list(parameters), self._plan
        state = self.view_state() if plan.learned.keys() & parameters else {}
        used = {plan.slots[p].bank for p in parameters if p in plan.slots}
        banks = {i: self._stacked(i) for i in used}
        values = []
        for p in parameters:
            if p in plan.learned:
                value = part(state, plan.learned[p]).reshape(-1, *p.built.shape)
            elif p in plan.slots:
                value = banks[plan.slots[p].bank][plan.slots[p].index]
            else:
                value = self._unread.get(p, p.built)
            values.append(np.array(value, self._dtype))
        return values

    def set(self, values: Mapping[Parameter, ArrayLike]) -> None:
        """Set parameters. A learned one may have the batch axis or not."""
        plan, banks, learned = self._plan, {}, {}
        for parameter, value in values.items():
            if (span := plan.learned.get(parameter)) is not None:
                learned[span] = np.reshape(value, (-1, span.size))
            if (slot := plan.slots.get(parameter)) is not None:
                if slot.bank not in banks:
                    banks[slot.bank] = self._stacked(slot.bank).copy()
                first = np.reshape(value, (-1, *parameter.built.shape))[0]
                banks[slot.bank][slot.index] = first
            elif span is None:
                self._unread[parameter] = np.array(value, self._dtype)
        for i, bank in banks.items():
            self._set_bank(i, bank.reshape(plan.banks[i].shape))
        self.set_spans(learned)
