"""
An operator's code, set up on arrays of its own, and its trace.

The functions in here that call users' code are traced along with it.
"""

import functools
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import nengo
import numpy as np
from nengo.builder import Operator, Signal
from nengo.builder.neurons import SimNeurons
from nengo.builder.operator import SimPyFunc
from nengo.builder.processes import SimProcess

from nengo_dl._support.frozen_objects import replaced
from nengo_dl.expr.tracing import values
from nengo_dl.expr.tracing.bytecode import is_library, module_of
from nengo_dl.expr.tracing.guards import Guards, root_of
from nengo_dl.expr.tracing.paths import Results
from nengo_dl.expr.tracing.refusal import Untraceable, refuse
from nengo_dl.expr.tracing.trace import Trace, Work, before, follow, trace
from nengo_dl.expr.tracing.trials import STEP, TIME, overflows_float32
from nengo_dl.expr.tracing.values import Given, Value
from nengo_dl.models import model_of, registry
from nengo_dl.plan.circuit import Circuit
from nengo_dl.plan.flow import index_of
from nengo_dl.plan.neurons import constant_name, plain
from nengo_dl.plan.traced.framework import NENGO

#: The names of arrays. State has its own name after ``STATE``.
INPUT, OUTPUT, STATE, KEPT = "input", "output", "state ", "kept"
#: After this comes the name of a neuron type's constant that differs by neuron.
VARIED = "varied "

Arrays = dict[str, np.ndarray]
Advance = Callable[[], object]


def form_of(op: Operator) -> type:
    """The class of Nengo's that calls a user's code, or else ``Operator``."""
    known = type(op) in (SimPyFunc, SimNeurons, SimProcess)
    return type(op) if known and "make_step" not in vars(op) else Operator


def signals_of(op: Any, circuit: Circuit) -> dict[str, Signal]:
    """The signal behind each array."""
    form = form_of(op)
    if form is Operator:
        clock = {circuit.time: TIME, circuit.step: STEP}
        bases = dict.fromkeys(signal.base for signal in op.all_signals)
        return {clock.get(s, f"signal {i}"): s for i, s in enumerate(bases)}
    t = getattr(op, "t", None)
    if t is not None and t is not circuit.time:
        refuse("has a clock of its own")
    x = op.J if form is SimNeurons else op.x if form is SimPyFunc else op.input
    found = {TIME: t, INPUT: x, OUTPUT: op.output}
    found |= {STATE + name: s for name, s in getattr(op, "state", {}).items()}
    return {name: signal for name, signal in found.items() if signal is not None}


def identity(op: Any, signals: Mapping[str, Signal]) -> Hashable:
    """Operators for which this is equal have one trace."""
    form = form_of(op)
    if form is Operator:
        return op
    shapes = tuple((name, s.shape, s.dtype) for name, s in signals.items())
    if form is SimProcess:  # Its make_step may look at the state.
        state = tuple(s.initial_value.tobytes() for s in op.state.values())
        return id(op.process), shapes, state
    return id(op.fn if form is SimPyFunc else op.neurons), shapes


@functools.cache
def _generator() -> np.random.RandomState:
    """Code that draws from it is refused before it does."""
    return np.random.RandomState(0)


def _state(arrays: Arrays) -> Arrays:
    return {n.removeprefix(STATE): a for n, a in arrays.items() if n.startswith(STATE)}


def _calling(function: Callable[..., Any], arrays: Arrays) -> Advance:
    t, x, output = (arrays.get(name) for name in (TIME, INPUT, OUTPUT))

    def step() -> None:
        args = [] if t is None else [t.item()]
        y = function(*args) if x is None else function(*args, x.copy())
        if output is not None:
            output[...] = np.nan if y is None else y

    return step


def varied_of(op: Operator, circuit: Circuit) -> tuple[str, ...]:
    """The constants of a user's neuron type that are trained, or given per neuron."""
    if form_of(op) is not SimNeurons:
        return ()
    neurons = registry.subject(op)
    inner = plain(neurons)
    given = () if inner is neurons or model_of(type(inner)) else neurons.names
    trained = (constant_name(op, p.attribute) for p in circuit.tuned.get(op, ()))
    return tuple(dict.fromkeys((*given, *trained)))


def _reading(neurons: Any, arrays: Arrays) -> Any:
    """The neuron type, with these arrays for constants, so that a trace sees them."""
    cls, twin = type(neurons), replaced(neurons)
    found = {name: property(lambda _, x=x: x) for name, x in arrays.items()}  # type: ignore[misc]
    twin.__class__ = type(cls.__name__, (cls,), found | {"__module__": cls.__module__})
    twin.__dict__ = neurons.__dict__  # Changes to its other attributes count.
    return twin


def _neuron_step(op: Any, neurons: Any, arrays: Arrays, dt: float) -> Advance:
    J, output = arrays[INPUT], arrays[OUTPUT]
    state = _state(arrays) | op.state_extra
    return lambda: neurons.step(dt, J, output, **state)


def _rate_step(neurons: Any, J: np.ndarray, output: np.ndarray) -> Advance:
    def step() -> None:
        gain, bias = np.ones(len(J)), np.zeros(len(J))
        output[...] = neurons.rates(J.reshape(1, -1).copy(), gain, bias)

    return step


class _Signals:
    """As Nengo's ``SignalDict``: an assignment goes into the array."""

    def __init__(self, arrays: dict[Signal, np.ndarray]) -> None:
        self.arrays = arrays

    def __getitem__(self, signal: Signal) -> np.ndarray:
        return self.arrays[signal]

    def __setitem__(self, signal: Signal, value: object) -> None:
        self.arrays[signal][...] = value


def _view(base: np.ndarray, signal: Signal) -> np.ndarray:
    if not signal.is_view:
        return base
    return np.ndarray(signal.shape, base.dtype, base, signal.offset, signal.strides)


def _maker(
    op: Any, arrays: Arrays, signals: Mapping[str, Signal], dt: float
) -> Advance:
    """What calls a ``make_step``."""
    rng = _generator()
    if form_of(op) is SimProcess:
        process, state = op.process, _state(arrays)
        shapes = (0,) if op.input is None else op.input.shape, op.output.shape
        return lambda: process.make_step(*shapes, dt, rng, state)
    if type(op).init_signals is not Operator.init_signals:
        refuse("has its own init_signals")
    bases = {signal: arrays[name] for name, signal in signals.items()}
    given = _Signals(bases | {s: _view(bases[s.base], s) for s in op.all_signals})
    return lambda: op.make_step(given, dt, rng)


def _made_by(roots: Iterable[object], older: Mapping[int, object]) -> dict[int, object]:
    """What is under ``roots`` and not ``older``. Instances count only if any is."""
    found: dict[int, object] = {}
    pending = list(roots)
    while pending:
        if id(thing := pending.pop()) not in older and id(thing) not in found:
            parts = _parts(thing)
            if parts is None and older and _is_instance(thing):
                parts = vars(thing).values()
            if parts is not None:
                found[id(thing)] = thing
                pending += parts
    return found


def _parts(thing: Any) -> Iterable[object] | None:
    if isinstance(thing, types.FunctionType):
        return (*(thing.__closure__ or ()), thing.__defaults__)
    if isinstance(thing, types.CellType):
        return [thing.cell_contents] if thing != types.CellType() else ()
    if isinstance(thing, np.ndarray):
        return [root_of(thing)]
    if isinstance(thing, functools.partial):
        return thing.func, thing.args, thing.keywords
    if isinstance(thing, types.MethodType):
        return [thing.__self__]
    if isinstance(thing, _Signals):
        return vars(thing).values()
    if type(thing) in (list, tuple, dict):
        return thing.values() if isinstance(thing, dict) else thing
    return None


def _is_instance(thing: object) -> bool:
    made = nengo.LinearFilter.Step | types.SimpleNamespace
    users = not is_library(module_of(type(thing))) and hasattr(thing, "__dict__")
    return isinstance(thing, made) or users


def _own(step: Any) -> set[int]:
    """The ``id`` of one of the functions above, and of its cells."""
    return {id(step), *map(id, step.__closure__)}


class Code:
    """
    The step of one or more operators. Making it, or ``retrace``, may be refused.

    As in Nengo, ``make_step`` is called once: what it read is in ``made_from``, and
    counts again only at a reset. An array that it made and the step changes is
    ``kept``, as state. ``results`` has the new value of each array that changes.
    """

    def __init__(
        self,
        op: Any,
        signals: Mapping[str, Signal],
        dt: float,
        varied: Sequence[str] = (),
    ) -> None:
        if any(s.sparse or s.dtype.kind not in "bif" for s in signals.values()):
            refuse("has a signal that is sparse, complex or unsigned")
        if any(not 0 < s.size <= 2**23 for s in signals.values()):
            refuse("has a signal that is empty, or has over 8 million values")
        self._dt, self._neurons = dt, getattr(op, "neurons", None)
        self.arrays = {
            n: np.array(s.initial_value, order="C") for n, s in signals.items()
        }
        if varied:
            inner = plain(self._neurons)
            each = {name: np.array(getattr(inner, name), float) for name in varied}
            self._neurons = _reading(inner, each)
            self.arrays |= {VARIED + name: array for name, array in each.items()}
        self.made_from: Guards = {}
        self.kept: Arrays = {}
        self._private: dict[int, object] = {}
        if form_of(op) is SimPyFunc:
            step = _calling(op.fn, self.arrays)
        elif form_of(op) is SimNeurons:
            step = _neuron_step(op, self._neurons, self.arrays, dt)
        else:
            step = self._make(op, signals)
        self._step = step
        self.guards: Guards = {}
        self.results: Results = {}
        self.retrace()

    def _make(self, op: Any, signals: Mapping[str, Signal]) -> Advance:
        """Call ``make_step``, once it is known to have no effects."""
        maker: Any = _maker(op, self.arrays, signals, self._dt)
        given = _made_by([maker], {})
        rehearsal = follow(Work(maker, self.arrays, given), NENGO)
        if rehearsal.results:
            refuse("changes its state in make_step")
        self.made_from, step = rehearsal.guards, maker()
        older = {k: x for k, x in rehearsal.reached.items() if k not in given}
        self._private = given | _made_by([step], older)
        return _calling(step, self.arrays) if form_of(op) is SimProcess else step

    def retrace(self) -> None:
        """Trace the step, with the values that it would read now."""
        step: Any = self._step
        private = {*self._private}
        if getattr(step, "__globals__", None) is globals():
            private |= _own(step)
            if self._neurons is not None:
                cells = (cell.cell_contents for cell in step.__closure__)
                private |= {id(x) for x in cells if type(x) is dict}
        while True:
            try:
                work = Work(step, self.arrays | self.kept, private)
                found = trace(work, NENGO, self._dt)
                break
            except Untraceable as refusal:
                array = refusal.changed
                if array is None or id(array) not in self._private:
                    raise
                self.kept[f"{KEPT}{len(self.kept)}"] = array
        self.guards, self.results = found.guards, self._without_scratch(found)
        self.results = dict(
            zip(self.results, self._by_neuron(self.results.values()), strict=True)
        )
        _check_whole_numbers(self.results)

    def _by_neuron(self, results: Iterable[Value]) -> list[Value]:
        """The results, with a value for each neuron in each varied constant."""
        roots = list(results)
        names = [name for name in self.arrays if name.startswith(VARIED)]
        if not names:
            return roots
        size = self.arrays[INPUT].size
        new: dict[Value, Value] = {
            self.before(name): values.given(name, size, values.FLOAT, False)
            for name in names
        }
        for x in values.ordered(roots):
            args = [new[arg] for arg in x.args]
            if all(old.size == arg.size for old, arg in zip(x.args, args, strict=True)):
                new.setdefault(x, values.rebuilt(x, args))
            elif isinstance(x, values.Mapped):
                new[x] = values.rebuilt(x, args)
            elif isinstance(x, values.Gathered) and len(args) == 1 and x.size == size:
                new[x] = args[0]
            else:
                refuse("does more with a constant than to apply it to each neuron")
        return [new[root] for root in roots]

    def _without_scratch(self, found: Trace) -> Results:
        """Less the kept arrays whose values no later step uses."""
        live = {name: x for name, x in found.results.items() if name not in self.kept}
        while (
            more := (set(read_by(live.values())) & found.results.keys()) - live.keys()
        ):
            live |= {name: found.results[name] for name in sorted(more)}
        return live

    def check_precision(self, dtype: str) -> None:
        """Refuse code whose results the simulator's dtype would spoil."""
        order = values.ordered(self.results.values(), stop=lambda x: x.timed)
        if dtype == "float64":
            if any(x.dtype == np.float32 and not x.timed for x in order):
                refuse("rounds to float32, which a float64 simulation does not")
        elif _holds_time(x for name, x in self.results.items() if name != OUTPUT):
            refuse("keeps the time in its state, which float32 would round")
        elif any(values.is_ufunc(x, *_STEEP) and not x.timed for x in order):
            if overflows_float32(self.arrays | self.kept, self.results, self._dt):
                refuse("overflows float32 on the way to an ordinary result")

    def before(self, name: str) -> Given:
        """What an array holds before the step."""
        return before(name, (self.arrays | self.kept)[name])

    def rates(self) -> Value | None:
        """A neuron type's rate curve, if ``rates`` was written for its ``step``."""
        writer = next(c for c in type(self._neurons).__mro__ if vars(c).keys() & _PAIR)
        if "rates" not in vars(writer):
            return None
        arrays = {name: self.arrays[name] for name in (INPUT, OUTPUT)}
        step = _rate_step(self._neurons, *arrays.values())
        arrays |= {n: x for n, x in self.arrays.items() if n.startswith(VARIED)}
        try:
            found = trace(Work(step, arrays, _own(step)), NENGO, self._dt)
            self.guards |= found.guards
            curve = found.results.get(OUTPUT)
            return curve and self._by_neuron([curve])[0]
        except Untraceable:
            return None


_STEEP = np.exp, np.expm1, np.exp2, np.cosh, np.sinh, np.power
_SHIFTS = np.add, np.subtract, np.maximum, np.minimum, np.asarray
_PAIR = {"step", "rates"}


def read_by(results: Iterable[Value]) -> Iterator[str]:
    """The names of the arrays that these depend on."""
    return (x.name for x in values.ordered(results) if isinstance(x, Given))


def part_of(value: Value, signal: Signal) -> Value:
    """A signal's elements, out of those of its base."""
    if not signal.is_view:
        return value
    return values.gathered([value], np.arange(value.size)[index_of(signal)])


def _holds_time(results: Iterable[Value]) -> bool:
    """Whether one of these may be the time, or that plus or minus something."""

    def changes_scale(x: Value) -> bool:
        moves = values.is_where(x) or isinstance(x, values.Gathered)
        return not (moves or values.is_ufunc(x, *_SHIFTS))

    found = values.ordered(results, stop=changes_scale)
    return any(isinstance(x, Given) and x.name == TIME for x in found)


def _multiplies_state(product: Value) -> bool:
    """Whether whole-number state has a factor that may be more than 1."""
    state = (
        x for x in values.ordered([product]) if isinstance(x, Given) and not x.timed
    )
    small = any(max(map(abs, values.bounds(x))) <= 1 for x in product.args)
    return not small and any(x.dtype.kind == "i" for x in state)


def _check_whole_numbers(results: Results) -> None:
    """Kernels hold whole numbers as floats, which are exact only up to 2 ** 24."""
    for value in values.ordered(results.values(), stop=lambda x: x.timed):
        if value.dtype.kind != "i" or value.timed:
            continue
        fixed = [x.data for x in value.args if isinstance(x, values.Literal)]
        grows = values.is_ufunc(value, np.multiply, np.power)
        limit = 2**8 if grows else 2**24
        large = any(np.abs(data).max() >= limit for data in fixed)
        if large or (grows and _multiplies_state(value)):
            refuse("computes with whole numbers that may be too large for a float")


def changed_only(code: Code, name: str, allowed: Iterable[Signal]) -> bool:
    """Whether the elements of a base that the step changes all lie in ``allowed``."""
    new = code.results[name]
    others = np.ones(new.size, bool)
    for signal in allowed:
        others[index_of(signal)] = False
    index = np.flatnonzero(others)
    return values.gathered([new], index) is values.gathered([code.before(name)], index)
