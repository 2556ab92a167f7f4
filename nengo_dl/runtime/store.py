"""The current parameters and state, wherever they are kept."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from nengo_dl.engines.graph import backends
from nengo_dl.engines.native import StateLayout
from nengo_dl.plan.circuit import Parameter
from nengo_dl.plan.plan import Plan, Span


class _Home(Protocol):
    """Arrays that go in or come out are never changed afterwards."""

    step: int

    def bank(self, index: int) -> np.ndarray: ...
    def set_bank(self, index: int, value: np.ndarray) -> None: ...
    def banks(self) -> Sequence[np.ndarray]: ...
    def state(self) -> np.ndarray: ...
    def set_state(self, flat: np.ndarray) -> None: ...
    def snapshot(self) -> Any: ...
    def restore(self, snapshot: Any) -> None: ...


class _Arrays:
    def __init__(self, banks: Sequence[np.ndarray], state: np.ndarray) -> None:
        self.step, self._banks, self._state = 0, tuple(banks), state

    def bank(self, index: int) -> np.ndarray:
        return self._banks[index]

    def set_bank(self, index: int, value: np.ndarray) -> None:
        self._banks = (*self._banks[:index], value, *self._banks[index + 1 :])

    def banks(self) -> Sequence[np.ndarray]:
        return self._banks

    def state(self) -> np.ndarray:
        return self._state

    def set_state(self, flat: np.ndarray) -> None:
        self._state = flat

    def snapshot(self) -> Any:
        return self.step, self._state

    def restore(self, snapshot: Any) -> None:
        self.step, self._state = snapshot


class _Variables:
    """A graph's variables, which users and optimizers may assign at any time."""

    def __init__(self, graph: Any, layout: StateLayout, batch: int) -> None:
        self._graph, self._layout, self._batch = graph, layout, batch
        self._seen: Sequence[np.ndarray] = ()

    @property
    def step(self) -> int:
        return int(self._graph.step_count.numpy())

    @step.setter
    def step(self, value: int) -> None:
        self._graph.step_count.assign(value)

    def bank(self, index: int) -> np.ndarray:
        return np.asarray(self._graph.banks[index].numpy())

    def set_bank(self, index: int, value: np.ndarray) -> None:
        self._graph.settle()
        self._graph.banks[index].assign(value)
        self._graph.settle(shift=False)

    def banks(self) -> Sequence[np.ndarray]:
        now = [self.bank(i) for i in range(len(self._graph.banks))]
        if not self._seen or not all(map(np.array_equal, now, self._seen)):
            self._seen = tuple(map(np.array, now))
        return self._seen

    def state(self) -> np.ndarray:
        self._graph.settle()
        values = {name: v.numpy() for name, v in self._graph.state.items()}
        return self._layout.join(values, self._batch)

    def set_state(self, flat: np.ndarray) -> None:
        for name, value in self._layout.split(flat).items():
            self._graph.state[name].assign(np.array(value))
        self._graph.settle(shift=False)

    def snapshot(self) -> Any:
        self._graph.settle()
        variables = (self._graph.step_count, *self._graph.state.values())
        return [(v, backends.current().read(v)) for v in variables]

    def restore(self, snapshot: Any) -> None:
        for variable, value in snapshot:
            variable.assign(value)


class Store:
    """
    Parameters by Nengo object, and state by buffer.

    They are NumPy arrays until a ``TensorGraph`` is attached, and its variables from
    then on. So a plain simulation needs no Keras, and there is never a stale copy.
    """

    def __init__(self, plan: Plan, batch: int) -> None:
        self._plan, self._batch = plan, batch
        self._dtype = plan.circuit.settings.dtype
        self._layout = StateLayout(plan)
        self._unread: dict[Parameter, np.ndarray] = {}
        banks = [bank.built(self._dtype) for bank in plan.banks]
        self.home: _Home = _Arrays(banks, self._layout.join(self._initial(), batch))

    def attach(self, graph: Any) -> None:
        """Move everything into the variables of a newly built graph."""
        home = _Variables(graph, self._layout, self._batch)
        for i, bank in enumerate(self.home.banks()):
            home.set_bank(i, bank)
        home.set_state(self.home.state())
        home.step, self.home = self.home.step, home

    @property
    def step(self) -> int:
        """How many steps the state has behind it."""
        return self.home.step

    @step.setter
    def step(self, value: int) -> None:
        self.home.step = int(value)

    def _initial(self) -> dict[str, Any]:
        return {buffer.name: buffer.initial for buffer in self._plan.state}

    def get_state(self) -> dict[str, np.ndarray]:
        """A copy of every state buffer, as ``(minibatch_size, size)``."""
        return self._layout.split(self.home.state().copy())

    def set_state(self, values: Mapping[str, Any]) -> None:
        """Set some state buffers."""
        self.home.set_state(
            self._layout.join(self.get_state() | dict(values), self._batch)
        )

    def get_named_state(self) -> dict[str, np.ndarray]:
        """A copy of the state, by the names of ``Plan.named_state``."""
        state = self.get_state()
        return {
            name: _part(state, span) for name, span in self._plan.named_state.items()
        }

    def set_named_state(self, values: Mapping[str, Any]) -> None:
        """Set what ``get_named_state`` gives."""
        state = self.get_state()
        for name, value in values.items():
            _part(state, self._plan.named_state[name])[:] = value
        self.set_state(state)

    def reset_state(self) -> None:
        """Go back to the initial state at step 0, but keep what was learned online."""
        learned = self.get_learned()
        self.set_state(self._initial())
        self.set_learned(learned)
        self.step = 0

    def reset_parameters(self) -> None:
        """Go back to the parameters that Nengo built."""
        self._unread = {}
        for i, bank in enumerate(self._plan.banks):
            self.home.set_bank(i, bank.built(self._dtype))
        self.set_learned({p: p.built for p in self._plan.learned})

    def get_learned(self) -> dict[Parameter, np.ndarray]:
        """The parameters under learning rules."""
        learned = self._plan.learned
        state = self.get_state() if learned else {}
        return {
            p: _part(state, span).reshape(self._batch, *p.built.shape)
            for p, span in learned.items()
        }

    def set_learned(self, values: Mapping[Parameter, np.ndarray]) -> None:
        """Set parameters under learning rules, for all or for each batch element."""
        if values:
            state = self.get_state()
            for parameter, value in values.items():
                span = self._plan.learned[parameter]
                _part(state, span)[:] = np.reshape(value, (-1, span.size))
            self.set_state(state)

    def _stacked(self, index: int) -> np.ndarray:
        parameters = self._plan.banks[index].parameters
        shape = len(parameters), *parameters[0].built.shape
        return self.home.bank(index).reshape(shape)

    def get(self, parameter: Parameter) -> np.ndarray:
        """A copy of a parameter's value. A learned one has the batch axis first."""
        return self.get_many([parameter])[0]

    def get_many(self, parameters: Iterable[Parameter]) -> list[np.ndarray]:
        """``get`` for each, reading every bank once."""
        parameters, slots = list(parameters), self._plan.slots
        learned = self.get_learned() if self._plan.learned.keys() & parameters else {}
        banks = {
            i: self._stacked(i)
            for i in {slots[p].bank for p in parameters if p in slots}
        }
        values = []
        for p in parameters:
            if p in learned:
                value = learned[p]
            elif p in slots:
                value = banks[slots[p].bank][slots[p].index]
            else:
                value = self._unread.get(p, p.built)
            values.append(np.array(value, self._dtype))
        return values

    def set(self, values: Mapping[Parameter, Any]) -> None:
        """Set parameters. A learned one may have the batch axis or not."""
        plan, banks = self._plan, {}
        for parameter, value in values.items():
            if (slot := plan.slots.get(parameter)) is not None:
                if slot.bank not in banks:
                    banks[slot.bank] = self._stacked(slot.bank).copy()
                first = np.reshape(value, (-1, *parameter.built.shape))[0]
                banks[slot.bank][slot.index] = first
            elif parameter not in plan.learned:
                self._unread[parameter] = np.array(value, self._dtype)
        for i, bank in banks.items():
            self.home.set_bank(i, bank.reshape(plan.banks[i].shape))
        self.set_learned({p: value for p, value in values.items() if p in plan.learned})


def _part(state: Mapping[str, np.ndarray], span: Span) -> np.ndarray:
    return state[span.buffer.name][:, span.start : span.start + span.size]
