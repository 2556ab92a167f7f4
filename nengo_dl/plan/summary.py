"""Describing a plan: what each group is, reads, writes and costs."""

from nengo.builder.operator import SimPyFunc

from nengo_dl.plan import calls, kinds
from nengo_dl.plan.plan import Group, Plan

# Arithmetic operations per neuron and step, roughly; rate curves include a logarithm.
_NEURON_OPERATIONS = 25
_STEPS_PER_SPIKE = 100


def title(group: Group) -> str:
    """A few words on what a group computes."""
    kind = group.kind
    name = type(kind).__name__
    if isinstance(kind, kinds.Noise) and isinstance(kind.operator, SimPyFunc):
        return f"Ahead {kind.operator.tag}"
    if isinstance(kind, kinds.Call):
        return f"{name} {calls.caller(kind.operator)}"
    if isinstance(kind, kinds.Elementwise):
        return f"{name} {kind.dynamics.name}"
    return f"{name} {kind.role}" if isinstance(kind, kinds.Matmul) else name


def size(group: Group) -> int:
    """How many values a group's main output has."""
    return next((buffer.size for buffer in group.outputs.values()), 0)


def matrix_operations(group: Group) -> int:
    """A group's multiply-adds per step with matrices that the whole batch shares."""
    kind = group.kind
    if isinstance(kind, kinds.Matmul):
        return sum(block.rows * block.columns for block in group.members)
    if isinstance(kind, kinds.Convolve):
        return size(group) * kind.kernel.built.size // kind.operator.conv.n_filters
    return 0


def operations(group: Group) -> int:
    """Roughly how many arithmetic operations a group takes per step and element."""
    kind = group.kind
    total = sum(len(t.rows) for value in group.inputs.values() for t in value.terms)
    if isinstance(kind, kinds.Elementwise):
        return total + _NEURON_OPERATIONS * size(group)
    if isinstance(kind, kinds.Delay):
        return total + 2 * size(group)
    if isinstance(kind, kinds.Synaptic):
        (synapses,) = group.members
        return total + synapses.width + len(synapses.rows) // _STEPS_PER_SPIKE
    written = sum(buffer.size for buffer in group.outputs.values())
    return total + written + matrix_operations(group)


def listing(plan: Plan) -> str:
    """One line per group and probe, with the buffers that it reads and writes."""
    lines = []
    for group in (*plan.groups, *plan.updates):
        terms = [t for value in group.inputs.values() for t in value.terms]
        reads = dict.fromkeys(t.buffer.name if t.buffer else "constants" for t in terms)
        writes = (f"{buffer.name}[{buffer.size}]" for buffer in group.outputs.values())
        lines.append(
            f"{title(group)} x{len(group.members)}: "
            f"reads {', '.join(reads) or 'nothing'}; "
            f"writes {', '.join(writes) or 'nothing'}"
        )
    for readout in plan.readouts:
        names = (
            t.buffer.name if t.buffer else "constants" for t in readout.value.terms
        )
        lines.append(
            f"Probe {readout.output.name}: reads {', '.join(names) or 'nothing'}"
        )
    return "\n".join(lines)
