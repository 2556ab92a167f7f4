"""
Making an optimizer treat each Nengo parameter as one weight.

A bank stacks the parameters of one shape in one variable, so that a thousand ensembles
cost no more to compile than one. Most optimizers treat each element by itself, and
cannot tell. Those that look at a whole weight get some methods replaced, on the
instance: it stays the user's object, and still takes the model's variables.
"""

from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, TypeGuard

import keras
from keras import ops

from nengo_dl.engines.graph.backends import Tensor
from nengo_dl.training.keras_internals import built_on, excluded_from_decay
from nengo_dl.training.stateless import detached

Variables = Sequence[keras.Variable]

#: The optimizers whose rule treats each value by itself.
ELEMENTWISE = {
    getattr(keras.optimizers, name)
    for name in (
        *("Adadelta", "Adagrad", "Adam", "Adamax", "AdamW", "Ftrl", "Lion", "Nadam"),
        *("RMSprop", "ScheduleFreeAdamW", "SGD"),
    )
}


def leaves(optimizer: keras.Optimizer) -> list[keras.Optimizer]:
    """The optimizers that do the updates: this one, or those that it wraps."""
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        return leaves(optimizer.inner_optimizer)
    if isinstance(optimizer, keras.optimizers.MultiOptimizer):
        return list(optimizer.optimizers)
    return [optimizer]


def minibatches_seen(optimizer: keras.Optimizer) -> int:
    """Unlike ``iterations``, this counts those whose gradients were accumulated."""
    return max(int(inner.variables[0].numpy()) for inner in leaves(optimizer))


def treat_by_parameter(optimizer: keras.Optimizer, stacks: Mapping[int, int]) -> None:
    """``stacks`` has, by a variable's ``id``, how many weights lie along its axis 0."""
    for inner in leaves(optimizer) if stacks else ():
        if isinstance(adapter := _adapter_of(inner), _Adapter):
            adapter.stacks.update(stacks)
        elif type(inner) not in ELEMENTWISE or (
            inner.clipnorm and inner.gradient_accumulation_steps
        ):
            _Unstacker(inner, stacks)
        elif inner.clipnorm:
            _RowClipper(inner, stacks)


def _adapter_of(optimizer: keras.Optimizer) -> object:
    return getattr(optimizer.apply, "__self__", None)


class _Adapter:
    """Stands in for the ``REPLACED`` methods, and finds the real ones in ``stock``."""

    REPLACED: tuple[str, ...] = ("apply",)

    def __init__(self, optimizer: keras.Optimizer, stacks: Mapping[int, int]) -> None:
        self.optimizer, self.stock = optimizer, type(optimizer)
        self.stacks = dict(stacks)
        for name in self.REPLACED:
            setattr(optimizer, name, getattr(self, name))


class _RowClipper(_Adapter):
    """Does ``clipnorm`` for an optimizer that otherwise goes by element."""

    def apply(
        self, grads: Sequence[Tensor], trainable_variables: Variables | None = None
    ) -> None:
        optimizer, limit = self.optimizer, self.optimizer.clipnorm
        if limit:
            pairs = zip(grads, trainable_variables or built_on(optimizer), strict=True)
            scaled = limit * (optimizer.loss_scale_factor or 1)
            grads = [_clip(g, self.stacks.get(id(v), 1), scaled) for g, v in pairs]
        optimizer.clipnorm = None
        try:
            self.stock.apply(optimizer, grads, trainable_variables)
        finally:
            optimizer.clipnorm = limit


def _clip(gradient: Tensor | None, count: int, limit: float) -> Tensor | None:
    if gradient is None:
        return None
    rows = ops.reshape(ops.convert_to_tensor(gradient), (count, -1))
    norms = ops.sqrt(ops.sum(ops.square(rows), axis=1, keepdims=True))
    return ops.reshape(rows * (limit / ops.maximum(norms, limit)), gradient.shape)


class _Unstacker(_Adapter):
    """
    Builds any optimizer on a variable for each parameter, and copies to and from those.

    This is right for rules of which we know nothing, and is slower to compile.
    """

    REPLACED = (
        "apply",
        "build",
        "finalize_variable_values",
        "load_own_variables",
        "stateless_apply",
    )

    def __init__(self, optimizer: keras.Optimizer, stacks: Mapping[int, int]) -> None:
        super().__init__(optimizer, stacks)
        self.whole = built_on(optimizer)
        self.rows: dict[int, list[keras.Variable]] = {}
        if any(id(variable) in stacks for variable in self.whole):
            stacked = dict(vars(optimizer))
            vars(optimizer).update(vars(self._unbuilt_twin()))
            self.build(self.whole)
            self._take_state(stacked)

    def _unbuilt_twin(self) -> keras.Optimizer:
        return self.stock.from_config(self.optimizer.get_config())

    def _parts(self, variables: Variables) -> list[keras.Variable]:
        return [part for v in variables for part in self.rows.get(id(v), [v])]

    def _stacked(self) -> Iterator[tuple[keras.Variable, list[keras.Variable]]]:
        return ((v, self.rows[id(v)]) for v in self.whole if id(v) in self.rows)

    def unstack(self) -> None:
        for bank, rows in self._stacked():
            for row, value in zip(rows, ops.unstack(bank.value), strict=True):
                row.assign(value)

    def stack(self) -> None:
        for bank, rows in self._stacked():
            bank.assign(ops.stack([row.value for row in rows]))

    def build(self, variables: Variables) -> None:
        optimizer = self.optimizer
        if optimizer.built:
            return
        self.whole = list(variables)
        for bank in (v for v in variables if id(v) in self.stacks):
            self.rows[id(bank)] = rows = [
                optimizer.add_variable(bank.shape[1:], dtype=bank.dtype, name=bank.name)
                for _ in range(bank.shape[0])
            ]
            for row in rows:
                row.constraint = bank.constraint
        self.unstack()
        if spared := [v for v in variables if excluded_from_decay(optimizer, v)]:
            optimizer.exclude_from_weight_decay([*spared, *self._parts(spared)])
        self.stock.build(optimizer, self._parts(variables))

    def apply(
        self, grads: Sequence[Tensor], trainable_variables: Variables | None = None
    ) -> None:
        variables = trainable_variables or self.whole
        self.build(variables)
        parts = []
        for gradient, variable in zip(grads, variables, strict=True):
            if id(variable) not in self.rows:
                parts.append(gradient)
            elif gradient is None:
                parts += [None] * variable.shape[0]
            else:
                parts += ops.unstack(ops.convert_to_tensor(gradient))
        self.unstack()
        self.stock.apply(self.optimizer, parts, self._parts(variables))
        self.stack()

    def stateless_apply(
        self,
        optimizer_variables: Sequence[Tensor],
        grads: Sequence[Tensor],
        trainable_variables: Sequence[Tensor],
    ) -> tuple[list[Tensor], list[Tensor]]:
        _, new = detached(
            lambda: self.apply(grads),
            [*self.whole, *self.optimizer.variables],
            [*trainable_variables, *optimizer_variables],
        )
        return new[: len(self.whole)], new[len(self.whole) :]

    def finalize_variable_values(self, var_list: Variables) -> None:
        self.unstack()
        self.stock.finalize_variable_values(self.optimizer, self._parts(var_list))
        self.stack()

    def load_own_variables(self, store: MutableMapping[str, Any]) -> None:
        """Also reads the state of an optimizer that was built on whole banks."""
        if self.rows and len(store.keys()) != len(self.optimizer.variables):
            twin = self._unbuilt_twin()
            twin.build(self.whole)
            if len(store.keys()) == len(twin.variables):
                twin.load_own_variables(store)
                self._take_state(vars(twin))
                return
        self.stock.load_own_variables(self.optimizer, store)

    def _take_state(self, stacked: Mapping[str, Any]) -> None:
        """
        Take over the state in the attributes of an optimizer built on whole banks.

        State is a variable, or a list with one for each weight. What has no counterpart
        in a row, such as Adafactor's factors of a stack of vectors, stays as built.
        """
        state = {id(variable) for variable in self.optimizer.variables}
        state -= {id(row) for rows in self.rows.values() for row in rows}
        places: list[tuple[int, Any]] = []
        for i, variable in enumerate(self.whole):
            rows = range(variable.shape[0]) if id(variable) in self.rows else [...]
            places += [(i, row) for row in rows]
        for name, new in vars(self.optimizer).items():
            old = stacked.get(name)
            if id(new) in state and old is not None:
                new.assign(old.numpy())
            elif _is_list(new, len(places)) and _is_list(old, len(self.whole)):
                for variable, (i, row) in zip(new, places, strict=True):
                    if id(variable) in state and old[i] is not None:
                        if old[i].shape[row is not ... :] == variable.shape:
                            variable.assign(old[i].numpy()[row])


def _is_list(value: object, length: int) -> TypeGuard[list[keras.Variable]]:
    return isinstance(value, list) and len(value) == length


def around_swaps(
    callbacks: Sequence[keras.callbacks.Callback], optimizer: keras.Optimizer | None
) -> list[keras.callbacks.Callback]:
    """``SwapEMAWeights`` changes the optimizer's own variables: copy to and fro."""
    adapters = map(_adapter_of, leaves(optimizer) if optimizer else ())
    unstackers = [a for a in adapters if isinstance(a, _Unstacker)]

    def on_swaps(method: Callable[[], None]) -> keras.callbacks.Callback:
        kinds, ends = ("epoch", "test", "predict"), ("begin", "end")
        hooks = [f"on_{kind}_{end}" for kind in kinds for end in ends]
        return keras.callbacks.LambdaCallback(
            **dict.fromkeys(hooks, lambda *_, **__: method())
        )

    result = []
    for callback in callbacks:
        swaps = (
            unstackers if isinstance(callback, keras.callbacks.SwapEMAWeights) else []
        )
        result += [on_swaps(adapter.unstack) for adapter in swaps]
        result += [callback, *(on_swaps(adapter.stack) for adapter in swaps)]
    return result
