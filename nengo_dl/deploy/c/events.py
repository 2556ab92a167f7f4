"""Delays, projections and their plasticity in C. Rings are indexed by the step."""

import contextlib
from collections.abc import Iterator

from nengo_dl.deploy.c import eight_bits
from nengo_dl.deploy.c.step import StepWriter
from nengo_dl.deploy.c.sums import GroupInputs
from nengo_dl.deploy.naming import describe_parameter
from nengo_dl.expr import c
from nengo_dl.expr.passes import RESIDUAL
from nengo_dl.plan import kinds
from nengo_dl.plan.events import rule_of, settled, sorted_by
from nengo_dl.plan.plan import Group


@contextlib.contextmanager
def _ring(step: StepWriter, length: int) -> Iterator[None]:
    """A block in which ``now`` is this step's row."""
    with step.code.block(""):
        step.code.add(f"const int32_t now = (int32_t)(state->step % {length});")
        yield


def write_delay(
    kind: kinds.Delay, group: Group, given: GroupInputs, step: StepWriter
) -> None:
    """Each value goes into its ring, and an older one comes out."""
    code, size, length, u = step.code, kind.size, kind.length, step.ready(given["u"])
    y, history = (code.pointer(group.outputs[name]) for name in ("y", "history"))
    with _ring(step, length), code.loop("i", group.outputs["y"].size):
        step.define(u, "u")
        lag = code.lookup(kind.lags, f"(i % {size})", "delays")
        first = f"i / {size} * {length * size} + i % {size}"
        code.add(
            f"real *const past = {history} + {first};",
            f"past[now * {size}] = u;",
            f"{y}[i] = past[(now + {length} - {lag}) % {length} * {size}];",
        )


def _follow_spikes(
    synapses: kinds.Synapses, given: GroupInputs, target: str, step: StepWriter
) -> str:
    """
    Add each source that is not zero, times its weights, to ``target``.

    That is a pointer, in which ``{delay}`` is the synapse's. The result is the factor
    that element ``i`` still needs.
    """
    assert synapses.parameter is not None
    code, owner = step.code, describe_parameter(synapses.parameter)
    order, starts = sorted_by(synapses.columns, synapses.width)
    entries = order if synapses.entries is None else synapses.entries[order]
    rows, values = synapses.rows[order], step.values.of(synapses.parameter).ravel()
    weights, scales = eight_bits.stored(
        values[entries], rows, synapses.height, step.int8
    )
    x = step.ready(given["x"])
    with code.loop("i", synapses.width):
        step.define(x, "x")
        code.add("if (x == 0) continue;")
        first, last = (code.lookup(starts, i, owner) for i in ("i", "(i + 1)"))
        with code.loop("k", last, first):
            if "{delay}" in target:
                delay = code.lookup(synapses.delays[order], "k", owner)
                target = target.replace("{delay}", delay)
            row, weight = (code.lookup(a, "k", owner) for a in (rows, weights))
            code.add(f"{target}[{row}] += {weight} * x;")
    return "1" if scales is None else code.lookup(scales, "i", eight_bits.SCALES)


def write_scatter(
    kind: kinds.Scatter, group: Group, given: GroupInputs, step: StepWriter
) -> None:
    """Synapses with no delay."""
    synapses, y = settled(group, step.values.of), step.code.zeros(group.outputs["y"])
    if (
        len(synapses.rows)
        and (scale := _follow_spikes(synapses, given, y, step)) != "1"
    ):
        with step.code.loop("i", synapses.height):
            step.code.add(f"{y}[i] *= {scale};")


def write_queue(
    kind: kinds.Queue, group: Group, given: GroupInputs, step: StepWriter
) -> None:
    """Each term is added to the row of the step before the one that it is due in."""
    code, synapses = step.code, settled(group, step.values.of)
    length, height = synapses.longest, synapses.height
    y, queue = (code.pointer(group.outputs[name]) for name in ("y", "queue"))
    with _ring(step, length):
        due = f"({queue} + (now + {{delay}} - 1) % {length} * {height})"
        scale = (
            _follow_spikes(synapses, given, due, step) if len(synapses.rows) else "1"
        )
        with code.loop("i", height):
            code.add(f"{y}[i] = {scale} * {queue}[now * {height} + i];")
            code.add(f"{queue}[now * {height} + i] = 0;")


@contextlib.contextmanager
def _each_synapse(synapses: kinds.Synapses, step: StepWriter) -> Iterator[None]:
    """A loop over ``k``, with its ``row``, and its source's place ``at`` in a ring."""
    code, length = step.code, synapses.longest + 1
    with code.loop("k", len(synapses.rows)):
        row, column, delay = (
            code.lookup(a, "k", "indices of plastic synapses")
            for a in (synapses.rows, synapses.columns, synapses.delays)
        )
        age = f"(now + {length} - {delay}) % {length}"
        code.add(
            f"const int32_t row = {row}, at = {age} * {synapses.width} + {column};"
        )
        yield


def write_arrivals(
    kind: kinds.Arrive, group: Group, given: GroupInputs, step: StepWriter
) -> None:
    """The weights are state, in the user's order, so every synapse is visited."""
    code, (synapses,), rule = step.code, group.members, rule_of(step.plan, group)
    weights, history = (code.pointer(rule.outputs[k]) for k in ("weights", "history"))
    y = code.zeros(group.outputs["y"])
    with _ring(step, synapses.longest + 1):
        if "x" in given:  # No delay reaches back to the row that this step replaces.
            given["x"].store(code, f"({history} + now * {synapses.width})", step.int8)
        with _each_synapse(synapses, step):
            code.add(f"{y}[row] += {weights}[k] * {history}[at];")


def write_pair_rule(
    kind: kinds.PairRule, group: Group, given: GroupInputs, step: StepWriter
) -> None:
    """STDP, as `kinds.PairRule` gives it."""
    code, (synapses,) = step.code, group.members
    length, width = synapses.longest + 1, synapses.width
    n = {name: f"({c.literal(x, code.dtype)})" for name, x in vars(kind).items()}
    s = {name: code.pointer(buffer) for name, buffer in group.outputs.items()}
    x = step.ready(given["x"])
    post, reward = step.array(given["post"]), step.array(given["reward"])
    reward += "[0]" if len(given["reward"].offset) == 1 else "[k]"
    w, residual = f"{s['weights']}[k]", s.get("weights" + RESIDUAL)

    def change(spikes: str, each: str) -> None:
        with code.block(f"if ({spikes} != 0)"):
            carried = f" + {residual}[k]" if residual else ""
            code.add(
                f"const real by = {reward} * ({spikes}) * ({each}){carried};",
                f"const real old = {w}, sum = old + by;",
                f"{w} = fmin$(fmax$(sum, {n['w_min']}), {n['w_max']});",
            )
            if residual:
                code.add(f"{residual}[k] = {w} == sum ? by - (sum - old) : 0;")

    with _ring(step, length):
        with code.loop("i", width):
            step.define(x, "x")
            last = f"{s['pre_trace']}[(now + {length - 1}) % {length} * {width} + i]"
            trace = f"{last} * {n['pre_decay']} + x * {n['pre_count']}"
            code.add(f"{s['history']}[now * {width} + i] = x;")
            code.add(f"{s['pre_trace']}[now * {width} + i] = {trace};")
        with code.loop("i", synapses.height):
            code.add(f"{s['post_trace']}[i] *= {n['post_decay']};")
        with _each_synapse(synapses, step):
            arrived = f"{s['history']}[at] * {n['pre_count']}"
            change(f"({arrived})", f"-{n['a_minus']} * {s['post_trace']}[row]")
            fired = f"{post}[row] * {n['post_count']}"
            change(f"({fired})", f"{n['a_plus']} * {s['pre_trace']}[at]")
        with code.loop("i", synapses.height):
            code.add(f"{s['post_trace']}[i] += {post}[i] * {n['post_count']};")
