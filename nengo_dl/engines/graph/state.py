"""The variables that a ``TensorGraph`` keeps from one call to the next."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence

import keras
from keras import ops
from numpy.typing import ArrayLike

from nengo_dl.engines.graph import backends
from nengo_dl.engines.graph.backends import Extent, Tensor, Values
from nengo_dl.engines.graph.inputs import InputError
from nengo_dl.engines.graph.kernels.stage import STEP
from nengo_dl.plan.circuit import Parameter
from nengo_dl.plan.plan import Plan
from nengo_dl.storage.store import Store, learned_spans


class VariableMaker:
    """
    Makes a layer's variables, through its ``add_weight``.

    A built layer takes no more, so after ``start_again`` it gives out the old ones once
    more, and puts those that it still has to make in ``late``.
    """

    def __init__(self, add_weight: Callable[..., keras.Variable]) -> None:
        self.late: list[keras.Variable] = []
        self._add_weight: Callable[..., keras.Variable] | None = add_weight
        self._made: list[tuple[Hashable, keras.Variable]] = []
        self._spare: defaultdict[Hashable, list[keras.Variable]] = defaultdict(list)

    def start_again(self) -> None:
        """Have all variables serve again, each for its name, shape and type."""
        self._add_weight, self._spare = None, defaultdict(list)
        for key, variable in reversed(self._made):
            self._spare[key].append(variable)

    def __call__(
        self,
        name: str,
        shape: Sequence[int],
        dtype: str,
        value: Callable[[], ArrayLike],
        trainable: bool = False,
    ) -> keras.Variable:
        key = name, tuple(map(int, shape)), dtype, trainable
        if self._spare.get(key):
            return self._spare[key].pop()
        variable = (self._add_weight or keras.Variable)(
            name=name.replace("/", "_"),
            shape=key[1],
            dtype=dtype,
            initializer=lambda shape, dtype: ops.convert_to_tensor(value(), dtype),
            trainable=trainable,
            autocast=False,
        )
        self._made.append((key, variable))
        if self._add_weight is None:
            self.late.append(variable)
        return variable


def initial_rows(store: Store, names: Iterable[str], batch: Extent) -> Values:
    """State buffers' initial values, for each batch element."""
    state = store.initial_state(1)
    return {
        name: ops.broadcast_to(
            ops.convert_to_tensor(state[name]), (batch, state[name].shape[1])
        )
        for name in names
    }


class SavedState:
    """
    The plan's state, one row per minibatch element, and the step count.

    A parameter that is both trained and learned online is in a bank and in the state.
    Its ``anchor`` is the bank's value when the state last took in the bank's changes.
    """

    def __init__(
        self,
        plan: Plan,
        store: Store,
        batch: int,
        banks: Sequence[keras.Variable],
        add: VariableMaker,
    ) -> None:
        self.plan, self.batch, self.banks, self._store = plan, batch, banks, store
        self.read_only = False
        self.dtype = dtype = plan.circuit.settings.dtype
        self.buffers = {buffer.name: buffer for buffer in plan.state}
        self.learned = {span.buffer.name for span in learned_spans(plan)}
        self.variables = {
            name: add(name, value.shape, dtype, value.copy)
            for name, value in store.view_state().items()
        }
        self.step_count = add("step_count", (), "int", lambda: 0)
        self.anchors = {
            p: add(f"{p.name} anchor", (p.built.size,), dtype, p.built.ravel)
            for p in plan.learned
            if p in plan.slots
        }

    def current(self, name: str) -> Tensor:
        """A buffer's rows, with what training has changed since they were stored."""
        value = backends.current().read(self.variables[name])
        for parameter, anchor in self.anchors.items():
            span = self.plan.learned[parameter]
            if span.buffer.name == name:
                after = span.buffer.size - span.start - span.size
                margins = int(span.start), int(after)
                value += ops.pad(self._trained(parameter) - anchor.value, [margins])
        return value

    def settle(self, shift: bool) -> None:
        """Move the anchors to the banks' values; if ``shift``, the state moves too."""
        if shift:
            for name in {self.plan.learned[p].buffer.name for p in self.anchors}:
                self.variables[name].assign(self.current(name))
        for parameter, anchor in self.anchors.items():
            anchor.assign(self._trained(parameter))

    def read(
        self, keys: Collection[str], rows: Tensor, first: int, stateful: bool
    ) -> Values:
        """The state that a batch starts from: its own rows, if there are enough."""
        names, batch = [key for key in keys if key in self.buffers], ops.shape(rows)[0]
        step = ops.cast(self.step_count.value, "int32")
        fits = first + batch <= self.batch
        if self.read_only:
            shapes = {n: (batch, int(self.buffers[n].size)) for n in names}
            state = {n: ops.broadcast_to(self.current(n)[:1], shapes[n]) for n in names}
            return state | {STEP: step * 0}
        if stateful or self.learned:
            self._require(fits, batch)
            fits = True
        if fits is True:
            state = {n: self.current(n)[first : first + batch] for n in names}
            return state | {STEP: step}
        state = initial_rows(self._store, names, batch)
        if fits is False:
            return state | {STEP: step * 0}
        rows, gather = ops.minimum(rows, self.batch - 1), backends.current().gather
        state = {
            n: ops.where(fits, gather(self.current(n), rows, 0), x)
            for n, x in state.items()
        }
        return state | {STEP: ops.where(fits, step, 0)}

    def write(self, results: Values, first: int, steps: "Extent | None") -> None:
        """Keep the learned weights, and unless ``steps`` is None, all other state."""
        if self.read_only:
            return
        kept = self.learned if steps is None else self.buffers
        for name in (name for name in results if name in kept):
            new, variable = results[name], self.variables[name]
            if new.shape[0] != self.batch:
                old = ops.stop_gradient(self.current(name))
                parts = [old[:first], new, old[first + ops.shape(new)[0] :]]
                new = ops.reshape(ops.concatenate(parts), variable.shape)
            variable.assign(new)
        self.settle(shift=False)
        if steps is not None:
            self.step_count.assign(
                self.step_count.value + ops.cast(steps, self.step_count.dtype)
            )

    def _trained(self, parameter: Parameter) -> Tensor:
        slot = self.plan.slots[parameter]
        rows = ops.reshape(self.banks[slot.bank].value, (-1, parameter.built.size))
        return rows[slot.index]

    def _require(self, fits: "bool | Tensor", batch: Extent) -> None:
        message = (
            "a call that is stateful or learns online keeps one state per minibatch "
            f"element, so it takes at most minibatch_size={self.batch} examples"
        )
        if fits is False:
            raise InputError(
                f"{message}, got {batch}. Raise minibatch_size, or pass fewer.",
            )
        if fits is not True:
            backends.current().require(fits, message)
