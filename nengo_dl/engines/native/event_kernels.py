"""
The routines whose work follows the spikes.

A ring has ``length`` rows, and step ``t`` writes row ``t % length``. A list of spikes
has their number, where they are, and their values. ``starts`` says where the synapses
of each source, or of each target, begin in the tables that are sorted that way.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from nengo_dl.engines.native.compiling import INDEX, STEP, Frame
from nengo_dl.expr.llvm import I32, I64, Pointer, Type, Value
from nengo_dl.expr.llvm.values import FLAG, Number

#: Targets below twice this are stored in 16 bits, less this number.
NARROW = 2**15
#: A table is followed by this many spare entries, so that a loop may look ahead.
AHEAD = 24
#: The entries of the argument ``rule``.
RULE = (
    *("pre_decay", "post_decay", "pre_count", "post_count"),
    *("a_plus", "a_minus", "w_min", "w_max"),
)

_I16, _UNROLLED = Type(False, 16), 8


def _exactly(f: Frame, size: Value) -> Iterator[tuple[Value, int]]:
    """Each place and number of lanes: whole vectors, and then single values."""
    whole = size & -f.lanes
    yield from ((i, f.lanes) for i in f.range(0, whole, f.lanes))
    yield from ((i, 1) for i in f.range(whole, size))


def _wrapped(place: Value, size: Value) -> Value:
    return (place < size).choose(place, place - size)


def _row(f: Frame, age: Number = 0) -> Value:
    """The row of a ring that was written so many steps ago."""
    return (f.context[STEP] + f.integer("length") - age) % f.integer("length")


@dataclass(frozen=True)
class _Spikes:
    """A list of spikes, in ``list_size`` values of memory."""

    f: Frame
    start: Pointer
    size: Value

    @property
    def _whole(self) -> Pointer:
        return Pointer(self.f, I32, self.start.text)

    @property
    def count(self) -> Value:
        return self._whole[0]

    def source(self, i: Value) -> Value:
        return self._whole[1 + i]

    def value(self, i: Value) -> Value:
        return self.start[1 + self.size + i]

    def find(self, x: Pointer) -> None:
        """Fill it from where ``x`` is not zero. Empty stretches cost a few loads."""
        f, count, whole = self.f, self.f.cell(0), self.size & -64

        def add(first: Value, found: Value) -> None:
            bits = f.cell(found)
            with f.as_long_as(lambda: bits.value.differs(0)):
                i = first + bits.value.intrinsic("cttz", f.value(FLAG, 0))
                count.value += 1
                self._whole[count.value] = i.to(I32)
                self.start[self.size + count.value] = x[i]
                bits.value &= bits.value - 1

        for j in f.range(0, whole, 64):
            add(j, x.load(j, 64).differs(0).bits_as(I64))
        for j in f.range(whole, self.size, f.lanes):
            add(j, (x.load(j).differs(0) & f.before(self.size - j)).bit_set())
        self._whole[0] = count.value.to(I32)


def list_size(size: int) -> int:
    """The memory that a list takes, for the spikes of so many sources."""
    return 2 * size + 1


def _list(f: Frame, row: Number = 0) -> _Spikes:
    """The spikes of the sources: one list, or one of a ring."""
    width = f.integer("width")
    return _Spikes(f, f.memory("spikes") + (2 * width + 1) * row, width)


def find_spikes(f: Frame) -> None:
    """List the spikes in ``x``."""
    _list(f).find(f.memory("x"))


def delay(f: Frame, each: bool) -> None:
    """
    Write ``u`` into the rings of ``count`` members, and read ``y`` from them.

    That is the oldest row, or if ``each`` has its own lag, so many ``places`` on.
    """
    size, length = f.integer("size"), f.integer("length")
    for member in f.range(0, f.integer("count")):
        u, y = f.memory("u") + member * size, f.memory("y") + member * size
        ring, newest = f.memory("history") + member * size * length, _row(f) * size
        oldest = _wrapped(newest + size, size * length)
        for i, lanes in _exactly(f, size):
            ring.store(newest + i, u.load(i, lanes), lanes)
            if not each:
                y.store(i, ring.load(oldest + i, lanes), lanes)
        if each:
            for i in f.range(0, size):
                y[i] = ring[_wrapped(newest + f.indices("places")[i], size * length)]


def scatter(f: Frame, narrow: bool, shared: bool, ring: bool) -> None:
    """
    ``y[targets] += weights * value``, for the synapses of each listed spike.

    If weights are ``shared``, there is one for each source. If ``y`` is a ``ring``,
    targets count from this step's row.
    """
    spikes, starts, y = _list(f), f.indices("starts"), f.memory("y")
    targets, weights = (
        f.constants("targets", _I16 if narrow else I32),
        f.constants("weights"),
    )
    count, shift = spikes.count, f.value(I64, NARROW * narrow)
    if ring:
        shift += _row(f) * f.integer("height")
        size = f.integer("length") * f.integer("height")
    else:
        y += shift

    def fetch(k: Value) -> None:
        for table in (targets,) if shared else (targets, weights):
            (table + k).prefetch()

    def add(k: Value, value: Value) -> None:
        place = _wrapped(targets[k] + shift, size) if ring else targets[k]
        y[place] += value if shared else weights[k] * value

    # The tables are mostly out of the cache, so each run is fetched during the last.
    for i in f.range(0, count):
        fetch(starts[spikes.source(i)])
    for i in f.range(0, count):
        source = spikes.source(i)
        value = spikes.value(i) * weights[source] if shared else spikes.value(i)
        start, stop = starts[source], starts[source + 1]
        following = starts[spikes.source((i + 1 < count).choose(i + 1, i))] - start
        whole = start + ((stop - start) & -_UNROLLED)
        for k in f.range(start, whole, _UNROLLED):
            fetch(k + following + _UNROLLED)
            for j in range(_UNROLLED):
                add(k + j, value)
        for k in f.range(whole, stop):
            add(k, value)


def take_row(f: Frame) -> None:
    """Move this step's row of ``queue`` to ``y``, and leave zeros."""
    height = f.integer("height")
    row = f.memory("queue") + _row(f) * height
    for i, lanes in _exactly(f, height):
        f.memory("y").store(i, row.load(i, lanes), lanes)
        row.store(i, 0, lanes)


def recall_spikes(f: Frame) -> None:
    """
    List the spikes in each row of ``history``, unless the lists are up to date.

    They are no state, so they hold only if the last step was taken here, in this chunk.
    """
    last = Pointer(f, I64, f.memory("stamp").text)
    stale = f.context[INDEX].equals(0) | last[0].differs(f.context[STEP] - 1)
    with f.when(stale, rare=True):
        for row in f.range(0, f.integer("length")):
            _list(f, row).find(f.memory("history") + row * f.integer("width"))


def note_spikes(f: Frame) -> None:
    """List the spikes in ``x``, in this step's place in a ring of lists."""
    _list(f, _row(f)).find(f.memory("x"))


def _arrivals(f: Frame, visit: Callable[[Value, Value, Value], None]) -> None:
    """
    Call ``visit(weight's index, target, value)`` for each spike that reaches a synapse.

    The synapses are sorted by source, and then by which of the ``delays`` they have.
    ``by_source`` has the two numbers of each. The weights lie anywhere, so those of
    each run are fetched during the run before it.
    """
    n_delays, starts = f.integer("n_delays"), f.indices("starts")
    pairs, weights = f.indices("by_source"), f.memory("weights")
    for d in f.range(0, n_delays):
        spikes = _list(f, _row(f, f.indices("delays")[d]))
        for i in f.range(0, spikes.count):
            (starts + spikes.source(i) * n_delays + d).prefetch()
    for d in f.range(0, n_delays):
        spikes = _list(f, _row(f, f.indices("delays")[d]))
        count = spikes.count

        def run(i: Value, spikes: _Spikes = spikes, d: Value = d) -> Pointer:
            last = spikes.count - 1
            return starts + spikes.source((i < last).choose(i, last)) * n_delays + d

        for i in f.range(0, count):
            now, following, later = run(i), run(i + 1), run(i + 3)
            for k in f.range(later[0], later[1], 8):
                (pairs + 2 * k).prefetch()
            value, skip = spikes.value(i), following[0] - now[0]
            last = following[1]
            for k in f.range(now[0], now[1]):
                (weights + pairs[2 * (k + skip < last).choose(k + skip, k)]).prefetch()
                visit(pairs[2 * k], pairs[2 * k + 1], value)


def deliver(f: Frame) -> None:
    """``y[target] += weight * value``, for each spike that arrives."""
    weights, y = f.memory("weights"), f.memory("y")

    def visit(k: Value, target: Value, value: Value) -> None:
        y[target] += weights[k] * value

    _arrivals(f, visit)


def pair_rule(f: Frame, compensated: bool, delivers: bool) -> None:
    """
    One step of ``kinds.PairRule``, once this step's spikes are listed.

    If it ``delivers``, it also adds ``scale`` times what arrives to ``y``.
    """
    c = {name: f.constants("rule")[i] for i, name in enumerate(RULE)}
    width, height = f.integer("width"), f.integer("height")
    weights, post, reward = f.memory("weights"), f.memory("post"), f.memory("reward")[0]
    pre_trace, post_trace = f.memory("pre_trace"), f.memory("post_trace")
    newest, before = _row(f) * width, _row(f, 1) * width
    for i, lanes in _exactly(f, width):
        x = f.memory("x").load(i, lanes)
        f.memory("history").store(newest + i, x, lanes)
        trace = pre_trace.load(before + i, lanes) * c["pre_decay"]
        pre_trace.store(newest + i, trace + x * c["pre_count"], lanes)
    for i in f.range(0, height, f.lanes):
        post_trace.store(i, post_trace.load(i) * c["post_decay"])

    def change(k: Value, old: Value, by: Value) -> None:
        if compensated:
            by += f.memory("residual")[k]
        new = old + by
        kept = (new < c["w_min"]).choose(c["w_min"], new)
        weights[k] = kept = (kept > c["w_max"]).choose(c["w_max"], kept)
        if compensated:
            f.memory("residual")[k] = kept.equals(new).choose(by - (new - old), 0)

    depression = -reward * c["a_minus"] * c["pre_count"]
    scale = f.constants("scale")[0] if delivers else None

    def arrive(k: Value, target: Value, value: Value) -> None:
        old = weights[k]
        if scale is not None:
            f.memory("y")[target] += old * (value * scale)
        change(k, old, post_trace[target] * (value * depression))

    _arrivals(f, arrive)

    fired = _Spikes(f, f.memory("fired"), height)
    fired.find(post)
    pairs, starts = f.indices("by_target"), f.indices("target_starts")
    size = f.integer("length") * width
    for i in f.range(0, fired.count):
        target, count = fired.source(i), fired.value(i) * c["post_count"]
        post_trace[target] += count
        potentiation = reward * c["a_plus"] * count
        for j in f.range(starts[target], starts[target + 1]):
            (weights + pairs[2 * (j + AHEAD)]).prefetch()
            k, place = pairs[2 * j], _wrapped(newest + pairs[2 * j + 1], size)
            change(k, weights[k], pre_trace[place] * potentiation)
    Pointer(f, I64, f.memory("stamp").text)[0] = f.context[STEP]
