"""Users' own tensor code: the kernels that they register, and their TensorNodes."""

import inspect
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import keras
import nengo
from keras import ops
from nengo.builder import Signal
from nengo.exceptions import ValidationError

from nengo_dl.engines.graph import backends
from nengo_dl.engines.graph.backends import Tensor, Values
from nengo_dl.engines.graph.kernels.formulas import SpikeTools
from nengo_dl.engines.graph.kernels.layers import TensorNodeCall
from nengo_dl.engines.graph.kernels.packing import Packing
from nengo_dl.engines.graph.kernels.stage import (
    ROWS,
    SEED,
    STEP,
    Kernel,
    Mode,
    Traits,
    batch_size,
    lower,
    split,
    time_of,
)
from nengo_dl.models import registry
from nengo_dl.plan.kinds import Compiled
from nengo_dl.plan.plan import Group

Signals = dict[Signal, Tensor]


@lower.register
def _compiled(kind: Compiled, group: Group, packing: Packing) -> Kernel:
    op: Any = kind.operator
    roles = {signal: f"out{i}" for i, signal in enumerate(kind.writes)}
    maker = TensorNodeCall if registry.is_tensor_node(op) else RegisteredCall
    call: Any = maker(group, packing)

    def apply(given: Values, values: Values, mode: Mode) -> Values:
        signals = {
            s: split(given[f"in{i}"], *map(int, s.shape))
            for i, s in enumerate(kind.reads)
        }
        written, extra = call(signals, values, mode)
        written = {s: written[s] if s in written else signals[s] for s in roles}
        return {roles[s]: split(x, int(s.size)) for s, x in written.items()} | extra

    def traits(mode: Mode) -> Traits:
        """Trace the code once: that checks its results, and shows what it touches."""
        keys: list[str] = []

        def probe(values: Values) -> Values:
            results = apply(values, values, mode)
            keys[:] = results
            return results

        try:
            pure = backends.current().trace(probe, _specs(group, call.reads, packing))
        except ValidationError:
            raise
        except Exception as error:
            raise ValidationError(
                f"{call.name} failed on a batch of {packing.batch}: {error}",
                attr=call.attribute,
            ) from error
        found = Traits(
            reads=call.reads,
            writes=tuple(key for key in keys if key not in roles.values()),
        )
        return found if pure else replace(found, place="outside")

    return Kernel(apply, traits)


def _specs(group: Group, variables: tuple[str, ...], packing: Packing) -> Values:
    specs = {
        role: keras.KerasTensor((packing.batch, int(linear.size)), packing.dtype)
        for role, linear in group.inputs.items()
    }
    for key, shape in ((STEP, ()), (SEED, ()), (ROWS, (packing.batch,))):
        specs[key] = keras.KerasTensor(shape, "int32")
    return specs | {key: packing.variables[key] for key in variables}


class RegisteredCall:
    """Calls a kernel in the form that ``register_kernel`` describes for its class."""

    reads = ()
    attribute = "register_kernel"

    def __init__(self, group: Group, packing: Packing) -> None:
        kind: Any = group.kind
        self.op, self.packing = kind.operator, packing
        self.subject = registry.subject(self.op)
        self.kernel: Any = registry.kernel_for(type(self.subject))
        self.name = f"the kernel for {type(self.subject).__name__}"
        self._form: Callable[[Signals, Values, Mode], Signals] = self._operator
        if isinstance(self.subject, nengo.neurons.NeuronType):
            self._form = self._neurons
        elif isinstance(self.subject, nengo.Process):
            self._form = self._process

    def __call__(
        self, signals: Signals, values: Values, mode: Mode
    ) -> tuple[Signals, Values]:
        written = self._form(signals, values, mode)
        return {s: self._checked(s, x, values) for s, x in written.items()}, {}

    def _neurons(self, signals: Signals, values: Values, mode: Mode) -> Signals:
        arguments = (self.subject, self.packing.dt, signals[self.op.J])
        on_spikes = self.packing.settings.surrogate if mode.training else False
        own = "spikes" in inspect.signature(self.kernel.step).parameters
        own = own and "spikes" not in self.op.state
        extra = {"spikes": SpikeTools(on_spikes)} if own else {}
        if not (mode.training and self.kernel.rate) or (on_spikes and own):
            return self._stateful(arguments, signals, **extra)
        rate = self.kernel.rate(*arguments)
        if not on_spikes:
            return {self.op.output: rate}
        # On spikes, the rate curve lends its slope to the real output.
        written = self._stateful(arguments, signals)
        written = {s: ops.stop_gradient(x) for s, x in written.items()}
        written[self.op.output] += rate - ops.stop_gradient(rate)
        return written

    def _process(self, signals: Signals, values: Values, mode: Mode) -> Signals:
        dt, op = self.packing.dt, self.op
        t = time_of(values, dt, self.packing.dtype)
        x = None if op.input is None else signals[op.input]
        written = self._stateful((self.subject, dt, t, x), signals)
        if op.mode == "inc":
            added = self._checked(op.output, written[op.output], values)
            written[op.output] = signals[op.output] + added
        return written

    def _stateful(
        self, arguments: tuple[Any, ...], signals: Signals, **extra: Any
    ) -> Signals:
        state = self.op.state
        extra |= {name: signals[signal] for name, signal in state.items()}
        result = self.kernel.step(*arguments, **extra)
        paired = isinstance(result, tuple) and len(result) == 2
        if not (
            paired and isinstance(result[1], dict) and set(result[1]) == set(state)
        ):
            self._refuse(f"(output, a dict with the keys {list(state)})", result)
        return {self.op.output: result[0]} | {state[k]: x for k, x in result[1].items()}

    def _operator(self, signals: Signals, values: Values, mode: Mode) -> Signals:
        circuit, dtype, op = self.packing.plan.circuit, self.packing.dtype, self.op
        clock = {
            circuit.step: ops.cast(values[STEP], dtype),
            circuit.time: time_of(values, self.packing.dt, dtype),
        }
        given = signals | {
            signal: ops.broadcast_to(x, (batch_size(values),))
            for signal, x in clock.items()
            if signal in op.reads
        }
        written = self.kernel.step(op, self.packing.dt, given)
        expected = {*op.sets, *op.incs, *op.updates}
        if not isinstance(written, dict) or set(written) != expected:
            self._refuse(f"a dict with a value for each of {list(expected)}", written)
        return written

    def _checked(self, signal: Signal, x: Tensor, values: Values) -> Tensor:
        x, shape = ops.cast(x, self.packing.dtype), tuple(map(int, signal.shape))
        inner = tuple(x.shape[1:])
        if not len(x.shape) or (None not in inner and math.prod(inner) != signal.size):
            self._refuse(f"shape (batch, *{shape}) for {signal}", tuple(x.shape))
        return ops.broadcast_to(split(x, *shape), (batch_size(values), *shape))

    def _refuse(self, expected: str, got: Any) -> None:
        raise ValidationError(
            f"{self.name} must return {expected}, got {got}.", attr=self.attribute
        )
