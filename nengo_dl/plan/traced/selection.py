"""Which of users' operators are compiled, why the rest are not, and for how long."""

from collections.abc import Callable, Collection, Hashable
from typing import Any

import numpy as np
from nengo.builder import Operator, Signal
from nengo.builder.operator import SimPyFunc
from nengo.exceptions import BuildError, SimulationError

from nengo_dl._support.messages import warn
from nengo_dl.expr.tracing import values
from nengo_dl.expr.tracing.guards import Guard, Guards, Watch
from nengo_dl.expr.tracing.reach import Reach
from nengo_dl.expr.tracing.refusal import Untraceable, refuse
from nengo_dl.models import registry
from nengo_dl.plan import calls
from nengo_dl.plan.circuit import Circuit
from nengo_dl.plan.traced import code as codes
from nengo_dl.plan.traced.ahead import TracedInput, is_of_time
from nengo_dl.plan.traced.code import Code
from nengo_dl.plan.traced.framework import NENGO
from nengo_dl.plan.usage import Usage, declared_writes

# Planning again costs about as much as this many steps in Python.
_WORTH_PLANNING = 500
# Input nodes are traced again for this many changes in a row, then once in those steps.
_IN_A_ROW = 16


def _subject(op: Any) -> object:
    return op.fn if codes.form_of(op) is SimPyFunc else registry.subject(op)


def _place(op: Operator) -> str | None:
    """Where the code of an operator begins."""
    subject = _subject(op)
    names = ("make_step", "step", "func", "__call__")
    for function in (subject, *(getattr(type(subject), n, None) for n in names)):
        if (code := getattr(function, "__code__", None)) is not None:
            return f"{code.co_filename}:{code.co_firstlineno}"
    return None


def _guards(codes: Collection[Code], made: bool = False) -> Watch:
    merged: Guards = {}
    for code in codes:
        merged |= code.made_from if made else code.guards
    return Watch(merged.values())


def cannot_vary(op: Operator, reason: str) -> BuildError:
    """The error for a neuron type whose constants were to differ by neuron."""
    return BuildError(
        f"The constants of {registry.subject(op)} can differ by neuron, or be trained, "
        f"only if its step compiles and treats each neuron by itself, but {reason}. "
        "Change that, or set trainable_constants = False for its ensemble."
    )


class Tracing:
    """
    The traces of a plan.

    ``codes`` has the operators that are compiled, input nodes too, and ``reasons`` the
    rest. ``ahead`` gives many steps of an operator that depends on time alone.

    With the tracing of an ``earlier`` plan, only what is out of date is traced again,
    and what ran in Python stays there, since it may have state of its own.
    """

    def __init__(
        self,
        circuit: Circuit,
        usage: Usage,
        operators: Collection[Operator],
        earlier: "Tracing | None" = None,
    ) -> None:
        self._circuit, self._usage = circuit, usage
        self._inputs = {source.operator for source in circuit.inputs}
        self.codes: dict[Operator, Code] = {}
        self.reasons: dict[Operator, str] = dict(earlier.reasons if earlier else {})
        self.ahead: dict[Operator, Callable[[int, int], np.ndarray | None]] = {}
        #: Those of ``reasons`` that are known to have no effects.
        self._harmless: set[Operator] = set(earlier._harmless if earlier else ())
        self._steps, self._restarted = 0, False
        self._hasty: bool = earlier is not None and 0 < earlier._steps < _WORTH_PLANNING
        self._precise: set[Code] = set()
        self._restless: dict[Code, str] = {}
        self._select(operators, earlier)
        self._keep_what_python_may_change()
        for op in circuit.tuned.keys() & self.reasons.keys():
            raise cannot_vary(op, self.reasons[op])
        if earlier is not None:
            self._check_kept(earlier)
        self._sources = []
        for op in self._inputs & self.codes.keys():
            self._sources.append(TracedInput(self.codes[op], circuit.dt))
            self.ahead[op] = self._sources[-1].many
        self._watch = Watch(())
        self._of_inputs = Watch(g for source in self._sources for g in source.quick)
        self._credit = _IN_A_ROW * _WORTH_PLANNING

    def _select(
        self, operators: Collection[Operator], earlier: "Tracing | None"
    ) -> None:
        off = set(self._circuit.untraced)
        done: dict[Hashable, Code | Untraceable] = {}
        for op in self._circuit.operators:
            if op not in operators or op in self.reasons or calls.is_compiled(op):
                continue
            if op in off:
                self.reasons[op] = calls.TURNED_OFF
            elif calls.may_share_state(op):
                try:
                    signals = codes.signals_of(op, self._circuit)
                    key = (
                        codes.identity(op, signals),
                        codes.varied_of(op, self._circuit),
                    )
                    if key not in done:
                        done[key] = self._code(op, signals, earlier)
                    self._accept(op, signals, done[key])
                except Untraceable as refusal:
                    self._leave(op, refusal.reason, refusal.place)

    def _leave(self, op: Operator, reason: str, place: str | None = None) -> None:
        self.codes.pop(op, None)
        self.reasons[op] = str(Untraceable(reason, place or _place(op)))

    def _code(
        self, op: Operator, signals: dict[str, Signal], earlier: "Tracing | None"
    ) -> Code | Untraceable:
        try:
            code = earlier.codes.get(op) if earlier else None
            varied = codes.varied_of(op, self._circuit)
            if (
                code is None
                or earlier is None
                or varied != codes.varied_of(op, earlier._circuit)
                or (earlier._restarted and _guards([code], made=True).broken())
            ):
                return Code(op, signals, self._circuit.dt, varied)
            if guard := _guards([code]).broken():
                code.retrace()
                if self._hasty and earlier._hasty and not code.kept:
                    self._restless[code] = guard.name
            return code
        except Untraceable as refusal:
            return refusal

    def _accept(
        self, op: Operator, signals: dict[str, Signal], code: Code | Untraceable
    ) -> None:
        if isinstance(code, Untraceable):
            raise code
        if code in self._restless and op not in self._inputs:
            refuse(f"reads {self._restless[code]}, which changes every few steps")
        self._harmless.add(op)
        if op in self._inputs and not is_of_time(code):
            refuse("is an input node with state")
        if codes.form_of(op) is Operator:
            allowed = self.writes(op)
            for name in code.results.keys() & signals.keys():
                views = [s for s in allowed if s.base is signals[name]]
                if not codes.changed_only(code, name, views):
                    refuse("changes a signal that it lists only in its reads")
        if self._circuit.settings.self_contained and op not in self._inputs:
            for value in values.ordered(code.results.values()):
                if not values.has_kernel(value):
                    refuse("computes a function of time that only NumPy has")
        if code not in self._precise:
            code.check_precision(self._circuit.settings.dtype)
            self._precise.add(code)
        self._harmless.remove(op)
        self.codes[op] = code

    def writes(self, op: Operator) -> list[Signal]:
        """The signals whose changes by an operator are kept."""
        return [*declared_writes(op), *calls.changed_in_place(op, self._usage)]

    def _keep_what_python_may_change(self) -> None:
        roots = [_subject(op) for op in self.reasons if op not in self._harmless]
        if not (roots and self.codes):
            return
        reach, verdicts = (
            Reach(roots, map(_subject, self.codes), NENGO),
            dict[Code, Guard | None](),
        )
        for op, code in list(self.codes.items()):
            if code not in verdicts:
                verdicts[code] = next(
                    filter(reach.may_break, code.guards.values()), None
                )
            if guard := verdicts[code]:
                self._harmless.add(op)
                self._leave(
                    op, f"reads {guard.name}, which other Python code may change"
                )

    def _check_kept(self, earlier: "Tracing") -> None:
        for op, code in earlier.codes.items():
            if op in self.reasons and code.kept.keys() & code.results.keys():
                raise BuildError(
                    f"{op} can no longer be compiled, because {self.reasons[op]}, and "
                    "Python cannot take over the arrays that its make_step made. Undo "
                    "that change, or make a simulator with trace=False for its object."
                )

    def watch(self) -> None:
        """From now on, look after all that the compiled code has read."""
        self._watch = _guards(
            {c for op, c in self.codes.items() if op not in self._inputs}
        )

    def restart(self) -> None:
        """Hear of a reset, at which Nengo would call every ``make_step`` again."""
        self._restarted = (
            _guards(set(self.codes.values()), made=True).broken() is not None
        )
        self._steps = 0

    def outdated(self) -> bool:
        """Whether compiled code would now read other values, and needs a new plan."""
        stale = self._restarted or self._watch.broken() is not None
        return stale or not self._inputs_are_pure()

    def _inputs_are_pure(self) -> bool:
        """A changed value may lead one into a branch that changes what others read."""
        if self._credit < _WORTH_PLANNING or not self._of_inputs.broken():
            return True
        self._credit -= _WORTH_PLANNING
        if not all(source.is_still_pure() for source in self._sources):
            return False
        self._of_inputs = Watch(g for source in self._sources for g in source.quick)
        return True

    def warn_if_changed(self, action: str) -> None:
        """After a call of Keras, during which something may have changed a value."""
        if guard := self._watch.broken():
            warn(
                f"{guard.name} changed during {action}, and compiled code reads it "
                "only at the start of a minibatch. Change it from a callback, or set "
                "trace=False for that code's object."
            )

    def ran(self, n_steps: int, with_python: bool) -> None:
        """Hear of some steps. Python within them must have broken no guard."""
        self._steps += n_steps
        self._credit = min(self._credit + n_steps, _IN_A_ROW * _WORTH_PLANNING)
        if not with_python:
            return
        watches = (self._watch, *(source.relied_on for source in self._sources))
        for watch in filter(None, watches):
            if guard := watch.broken():
                raise SimulationError(
                    f"{guard.name} changed in the middle of a run, and compiled code "
                    f"reads it, so the last {n_steps} step(s) may have used its old "
                    "value. Call nengo_dl.configure_settings(trace=False) in the "
                    "network, to have that code read it at every step."
                )
