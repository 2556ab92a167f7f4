"""Adding traced operators to the flow."""

from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
from nengo.builder import Operator, Signal
from nengo.builder.neurons import SimNeurons
from nengo.builder.operator import Copy, SimPyFunc

from nengo_dl import expr
from nengo_dl.expr import Expr, Formula, passes
from nengo_dl.expr.passes import RESIDUAL
from nengo_dl.expr.tracing import values
from nengo_dl.expr.tracing.paths import Results
from nengo_dl.expr.tracing.trials import STEP, TIME
from nengo_dl.expr.tracing.values import Value
from nengo_dl.models import Dynamics
from nengo_dl.plan import calls, elementwise, kinds, neurons, precision
from nengo_dl.plan.affine import Affine
from nengo_dl.plan.flow import Flow, Port, Unit
from nengo_dl.plan.learning import Change, Decays, Learning
from nengo_dl.plan.traced import code as codes
from nengo_dl.plan.traced import lanes, slopes, sums
from nengo_dl.plan.traced.code import INPUT, OUTPUT, STATE, VARIED, Code
from nengo_dl.plan.traced.lowering import (
    Lowering,
    Writer,
    is_elementwise,
)
from nengo_dl.plan.traced.outer import Outer, as_outer
from nengo_dl.plan.traced.selection import Tracing, cannot_vary
from nengo_dl.plan.tuning import warn_of_idle
from nengo_dl.plan.usage import declared_writes


@dataclass(frozen=True)
class _Rule:
    """The array ``name`` is a change to weights, made of these vectors."""

    name: str
    products: list[Outer]
    decay: Value | None


@lru_cache(maxsize=1024)
def _substituted(dynamics: Dynamics, swaps: tuple[tuple[Expr, Expr], ...]) -> Dynamics:
    """Ensembles run as one group if they have the very same dynamics."""
    return dynamics.rewritten(partial(passes.substitute, leaves=dict(swaps)))


class TracedReader:
    """Reads the operators that ``tracing`` compiles."""

    def __init__(self, flow: Flow, tracing: Tracing) -> None:
        self._flow, self._tracing = flow, tracing
        self._rules: dict[Operator, _Rule] = {}
        # Many operators share their code, and then all that is derived from it.
        self._prepared = cache(self._prepare)
        self._kernel = cache(self._neuron_kernel)

    def _signals(self, op: Operator) -> dict[str, Signal]:
        return codes.signals_of(op, self._flow.circuit)

    def changed_in_place(self, op: Operator) -> list[Signal]:
        """The signals that an operator changes without saying so."""
        signals, results = self._signals(op), self._tracing.codes[op].results
        changed = {signals[name].base for name in results if name in signals}
        suspects = calls.changed_in_place(op, self._flow.usage)
        return [signal for signal in suspects if signal.base in changed]

    def outer_form(self, op: Operator, delta: Signal, weights: Signal) -> Decays | None:
        """The outer products that make up ``delta``; None if ``op`` is not traced."""
        if op not in self._tracing.codes:
            return None
        code, usage = self._tracing.codes[op], self._flow.usage
        names = {signal: name for name, signal in self._signals(op).items()}
        name = names.get(delta, "")
        applied = [
            s
            for s in op.updates
            if any(type(r) is Copy for r in usage.readers.get(s, ()))
        ]
        if name not in code.results or name in codes.read_by(code.results.values()):
            return ()
        old = code.before(names[weights]) if weights in names else None
        found = as_outer(code.results[name], weights.shape, old)
        if found is None or applied != [delta]:
            return ()
        rule = self._rules[op] = _Rule(name, *found)
        return (rule.decay is not None, *[False] * (len(rule.products) - 1))

    def _prepare(self, code: Code, spikes: bool, slow: tuple[str, ...]) -> Results:
        results = code.results
        for name in slow:
            results = sums.compensated(results, code.before(name))
        return slopes.with_surrogates(results) if spikes else results

    def read(self, op: Any, learning: Learning) -> None:
        """Add an operator."""
        flow, code, signals = self._flow, self._tracing.codes[op], self._signals(op)
        form, usage = codes.form_of(op), flow.usage
        rule = self._rules.get(op) if learning.is_plastic(op) else None
        own = {name for name, s in signals.items() if usage.only_writer(op, s)}
        if rule is not None:
            own.remove(rule.name)
        slow = [name for name in code.results if name in own or name in code.kept]
        slow = slow if precision.is_slow(flow, 0) else []
        results = dict(self._prepared(code, form is SimNeurons, tuple(slow)))
        if form is SimNeurons and usage.only_reader(op, op.J):
            results.pop(INPUT, None)
        if form is SimNeurons and signals.keys() - own <= {INPUT}:
            if kernel := self._kernel(code, calls.caller(op), tuple(results.items())):
                return self._read_neurons(op, *kernel)
        if codes.varied_of(op, flow.circuit):
            raise cannot_vary(op, "its neurons affect each other, or share state")

        # State is there to be seen and saved, whether or not the code reads it.
        state = op.updates if form is Operator else getattr(op, "state", {}).values()
        for signal in state:
            if rule is None or signal is not signals[rule.name]:
                flow.read(signal)
        holds = self._holds(op, code, signals, results)

        def before(name: str) -> Affine:
            if name in holds:
                return holds[name].outputs["y"].value
            clock = {TIME: flow.circuit.time, STEP: flow.circuit.step}
            return flow.read(clock[name] if name in clock else signals[name])

        lower = Lowering(flow, calls.caller(op), before, self._tracing.ahead)
        targets: dict[Any, Value] = {
            name: results[name] for name in holds if name in results
        }
        if form is Operator:
            bases = {signal: name for name, signal in signals.items()}
            for signal in self._tracing.writes(op):
                name = bases[signal.base]
                if name in results and not (rule and name == rule.name):
                    targets[signal] = codes.part_of(results[name], signal)
        else:
            targets |= {signals[n]: x for n, x in results.items() if n in signals}
        factors = [x for p in rule.products for x in (p.left, p.right)] if rule else []
        factors += [rule.decay] if rule and rule.decay else []
        vectors = iter(lower([*targets.values(), *factors]))  # type: ignore[list-item]
        for target, vector in zip(targets, vectors, strict=False):
            if isinstance(target, str):
                holds[target].inputs["x"] = vector
            elif (
                getattr(op, "mode", None) == "inc"
                and form is not Operator
                and target is op.output
            ):
                flow.increment(target, vector)
            else:
                flow.write(target, vector)
        if rule is not None:
            changes = [Change(next(vectors), next(vectors)) for _ in rule.products]
            changes[0] = replace(changes[0], decay=next(vectors, None))
            learning.keep(op, changes)
        if form is SimPyFunc and results and lanes.may_be_non_finite(results[OUTPUT]):
            self._watch_finite(op.output)
        return None

    def _holds(
        self, op: Operator, code: Code, signals: dict[str, Signal], results: Results
    ) -> dict[str, Unit]:
        """The state that is no signal: kept arrays, and residuals."""
        flow, ports = self._flow, dict[str, Port]()
        for name in dict.fromkeys([*results, *codes.read_by(results.values())]):
            stem = name.removesuffix(RESIDUAL)
            if stem in code.kept:
                array = code.kept[stem]
                port = flow.state(declared_writes(op)[0].base, name, array.size)
                initial = array.ravel().astype(float)
                ports[name] = replace(port, initial=initial) if name == stem else port
            elif name != stem:
                ports[name] = precision.residual(flow, signals[stem])
        holds = {name: flow.hold(port) for name, port in ports.items()}
        for name, unit in holds.items():
            unit.inputs["x"], unit.essential = ports[name].value, True
        return holds

    def _watch_finite(self, output: Signal) -> None:
        """Nengo refuses a result that is not finite. This state is NaN after one."""
        flow = self._flow
        zeros = flow.multiply(flow.constant(0.0, output.size), flow.read(output))
        unit = flow.hold(port := flow.state(output, "finite", 1))
        total = zeros.put(np.zeros(output.size, int), 1)
        unit.inputs["x"], unit.essential = Affine.sum(1, [port.value, total]), True

    def _neuron_kernel(
        self, code: Code, name: str, items: tuple[tuple[str, Value], ...]
    ) -> tuple[Dynamics, dict[str, float | np.ndarray]] | None:
        """The step as that of built-in neurons, if it treats each neuron by itself."""
        results, size = dict(items), code.arrays[INPUT].size
        state = [name for name in code.arrays if name.startswith(STATE)]
        results = {name: code.before(name) for name in state} | results
        if (
            INPUT in results
            or OUTPUT not in results
            or OUTPUT in codes.read_by(results.values())
            or any(
                x.size != size
                for n, x in code.arrays.items()
                if not n.startswith(VARIED)
            )
            or not is_elementwise(results.values(), size)
            or code.kept
            or {STATE + "J", STATE + OUTPUT} & results.keys()
        ):
            return None
        results = {OUTPUT: results[OUTPUT]} | results
        given = (
            x for x in values.ordered(results.values()) if isinstance(x, values.Given)
        )
        names: dict[Value, str] = {x: x.name.removeprefix(STATE) for x in given}
        for varied in (n for n in code.arrays if n.startswith(VARIED)):
            names[values.given(varied, size, values.FLOAT, False)] = varied
        writer = Writer(
            self._flow.circuit.settings.dtype, names | {code.before(INPUT): "J"}
        )
        step = writer.formula({n.removeprefix(STATE): x for n, x in results.items()})
        rate: Formula | None = None
        if slopes.dynamics(name, step).spiking and (curve := code.rates()) is not None:
            read = {n for n in codes.read_by([curve]) if not n.startswith(VARIED)}
            if is_elementwise([curve], size) and read == {INPUT}:
                rate = writer.formula({OUTPUT: curve})
        return slopes.dynamics(name, step, rate), writer.constants

    def _varied(
        self, op: Any, names: tuple[str, ...], dynamics: Dynamics
    ) -> tuple[Dynamics, dict[str, np.ndarray]]:
        """With constants in place of those variables, and the values that are given."""
        circuit, allowed = self._flow.circuit, neurons.ranges_of(op.neurons)
        leaves = {name: expr.constant(VARIED + name) for name in names}
        given = {VARIED + name: getattr(op.neurons, name) for name in names}
        reached = passes.differentiated(
            elementwise.in_training(dynamics, circuit.settings)
        )
        for parameter in circuit.tuned.get(op, ()):
            name = neurons.constant_name(op, parameter.attribute)
            leaves[name] = allowed[name].value(expr.constant(parameter.attribute))
            del given[VARIED + name]
            if parameter.trainable and expr.variable(VARIED + name) not in reached:
                warn_of_idle([f"{name} of {parameter.owner}"], circuit.settings)
        swaps = tuple((expr.variable(VARIED + name), x) for name, x in leaves.items())
        return _substituted(dynamics, swaps), given

    def _read_neurons(
        self, op: Any, dynamics: Dynamics, constants: dict[str, float | np.ndarray]
    ) -> None:
        flow, output = self._flow, self._flow.port(op.output.size)
        tuned = flow.circuit.tuned.get(op, ())
        if names := codes.varied_of(op, flow.circuit):
            dynamics, given = self._varied(op, names, dynamics)
            # Members of one group must have the same constants: those that it reads.
            read = {
                *dynamics.step.constants,
                *(dynamics.rate or dynamics.step).constants,
            }
            constants = constants | {k: x for k, x in given.items() if k in read}
            tuned = tuple(p for p in tuned if p.attribute in read)
        member = kinds.Population(output.size, constants, tuned=tuned)
        unit = Unit(
            kinds.Neurons(dynamics), {"J": flow.read(op.J)}, member, essential=True
        )
        flow.add(unit, output=output)
        flow.write(op.output, output.value)
        for name, signal in op.state.items():
            port = unit.outputs[name] = flow.state(signal)
            flow.write(signal, port.value)
            if name + RESIDUAL in dynamics.step:
                unit.outputs[name + RESIDUAL] = precision.residual(flow, signal)
