"""Reading the operators that stay opaque: Python code, and users' own kernels."""

from collections.abc import Sequence
from typing import Any

from nengo.builder import Operator, Signal
from nengo.builder.neurons import SimNeurons
from nengo.builder.operator import SimPyFunc
from nengo.builder.processes import SimProcess
from nengo.exceptions import BuildError
from nengo.params import FrozenObject, iter_params

from nengo_dl._support.messages import warn
from nengo_dl.models import registry
from nengo_dl.plan import kinds, merging
from nengo_dl.plan.affine import Affine
from nengo_dl.plan.circuit import Circuit
from nengo_dl.plan.flow import Flow, Unit
from nengo_dl.plan.usage import Usage, declared_writes

#: Why an operator under ``trace=False`` runs in Python.
TURNED_OFF = "tracing is turned off for it"

_KNOWN = ("nengo.", "nengo_dl.processes")


def _is_users(thing: object) -> bool:
    """Whether a process, or a part of one, is or holds code that is not Nengo's."""
    if isinstance(thing, dict):
        return any(map(_is_users, thing.values()))
    if not isinstance(thing, FrozenObject):
        return callable(thing)
    return not type(thing).__module__.startswith(_KNOWN) or any(
        _is_users(getattr(thing, name)) for name in iter_params(thing)
    )


def may_share_state(op: Operator | None) -> bool:
    """Whether an operator with no input runs a user's code, which may share state."""
    return _is_users(op.process) if isinstance(op, SimProcess) else op is not None


def caller(op: Operator) -> str:
    """The name of the user's function or class behind an operator."""
    if isinstance(op, SimPyFunc):
        return getattr(op.fn, "__name__", type(op.fn).__name__)
    if registry.is_tensor_node(op):
        return str(op.tag)
    return type(registry.subject(op)).__name__


def runs_ahead(op: Any) -> bool:
    """Whether an operator is a process that can be run many steps at a time."""
    return type(op) is SimProcess and op.input is None and not is_compiled(op)


def is_compiled(op: Operator) -> bool:
    """Whether an operator is a TensorNode's, or has a kernel that a user registered."""
    subject = registry.subject(op)
    return bool(registry.is_tensor_node(op) or registry.kernel_for(type(subject)))


def add_call(flow: Flow, call: kinds.Call, family: int | None = None) -> list[Affine]:
    """Add a call, which may join others of its ``family``, and give its outputs."""
    kind = call if family is None else kinds.Mergeable(type(call), family)
    inputs = {f"in{i}": flow.read(signal) for i, signal in enumerate(call.reads)}
    ports = {f"out{i}": flow.port(signal.size) for i, signal in enumerate(call.writes)}
    flow.add(Unit(kind, inputs, call.operator, essential=True), **ports)
    return [port.value for port in ports.values()]


def _carried(op: Any) -> list[Signal]:
    """The signals that an operator writes and whose previous values it may use."""
    if isinstance(op, SimPyFunc | SimProcess) or registry.is_tensor_node(op):
        return [*op.incs, *getattr(op, "state", {}).values()]
    return [*op.sets, *op.incs, *op.updates]


def changed_in_place(op: Any, usage: Usage) -> list[Signal]:
    """
    The signals among an operator's reads whose changes by its Python code are kept.

    Nengo lets that pass, and it is a habit of two kinds: a neuron type adds to ``J``,
    and a rule clips weights. A change to any other read is an error when it is made.
    """
    if isinstance(op, SimNeurons):
        return [] if usage.only_reader(op, op.J) else [op.J]
    if isinstance(op, SimPyFunc | SimProcess):  # These work on a copy.
        return []
    return [signal for signal in op.reads if signal.base in usage.learned]


def _call_to(
    op: Any, cls: type[kinds.Call], circuit: Circuit, usage: Usage | None = None
) -> kinds.Call:
    clock = (circuit.step, circuit.time)
    reads = [s for s in (*op.reads, *_carried(op)) if s not in clock and not s.sparse]
    writes = list(declared_writes(op))
    if cls is kinds.Host and usage is not None:
        writes += changed_in_place(op, usage)
    return cls(op, tuple(dict.fromkeys(reads)), tuple(dict.fromkeys(writes)))


def kind_of(batch: Sequence[Unit], circuit: Circuit) -> kinds.Kind:
    """The kind of the group that these units make."""
    kind, ops = batch[0].kind, [unit.member for unit in batch]
    if not isinstance(kind, kinds.Mergeable):
        return kind
    return _call_to(merging.merged(ops) if len(ops) > 1 else ops[0], kind.call, circuit)


def read_call(
    flow: Flow, op: Any, family: int | None, closed_loop: bool, reason: str | None
) -> None:
    """
    Add an operator that has no built-in kernel, and for some ``reason`` no trace.

    In a ``closed_loop``, some operator is called in Python at every step.
    """
    circuit, subject, compiled = flow.circuit, registry.subject(op), is_compiled(op)
    if runs_ahead(op) and not (closed_loop and may_share_state(op)):
        (value,) = add_call(flow, kinds.Noise(op, (), (op.output,)))
        (flow.increment if op.mode == "inc" else flow.write)(op.output, value)
        return
    if not compiled:
        _check_host(op, subject, reason)
    cls = kinds.Compiled if compiled else kinds.Host
    call = _call_to(op, cls, circuit, flow.usage)
    for signal, value in zip(call.writes, add_call(flow, call, family), strict=True):
        flow.write(signal, value)


def _check_host(op: Operator, subject: Any, reason: str | None) -> None:
    if type(op).make_step is Operator.make_step:
        raise BuildError(
            f"{op} cannot be simulated: {type(op).__name__} has no make_step. Give it "
            "one, or a kernel with nengo_dl.register_kernel."
        )
    if (
        reason not in (None, TURNED_OFF)
        and not isinstance(op, SimPyFunc)
        and type(subject).__module__.split(".")[0] != "nengo"
    ):
        what = "neuron type" if isinstance(op, SimNeurons) else "class"
        name = type(subject).__name__
        shared = (
            " If it treats each neuron by itself, elementwise = True in the class lets "
            "ensembles share one call."
            if isinstance(op, SimNeurons) and not hasattr(subject, "elementwise")
            else ""
        )
        warn(
            f"The {what} {name} has no compiled kernel, because {reason}. Its NumPy "
            "code runs in Python at every step, once per batch element, which is no "
            "faster than Nengo and passes no gradient. To compile it, change that "
            f"line or use nengo_dl.register_kernel({name}).{shared}"
        )
