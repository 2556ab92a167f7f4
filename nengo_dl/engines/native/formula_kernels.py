"""The routines that are derived from a formula."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass

from nengo_dl.engines.native.compiling import ROW, SEED, STEP, Frame
from nengo_dl.expr import Formula
from nengo_dl.expr.llvm import I32, Pointer, Value, render
from nengo_dl.models.noise import UNIFORM, mix

#: The variable that encoders add to, and the result that decoders read.
ENCODED, OUTPUT = "(encoded)", "output"
# In elements. The CPU's own fetching stops at the end of each page.
_AHEAD = 512


@dataclass(frozen=True)
class Form:
    """
    All that a routine depends on: no size, and no constant's value.

    The constants in ``each`` have a value per element, and the others one for all. Only
    the results in ``stored`` are written. The arguments are each variable's offset as
    ``"old <name>"``, each result's as ``"new <name>"``, and each constant's address.
    Arrays that are ``distant`` do not fit in the cache, and are fetched ahead.
    A variable in ``fading`` is read, and then multiplied in place by the constant at
    ``"fade <name>"``. Other values follow it at once, after ``"size"`` elements.
    """

    formula: Formula
    each: frozenset[str]
    stored: frozenset[str]
    distant: bool
    fading: tuple[str, ...] = ()


class _Body:
    """The work on one vector. What all vectors share is read when this is made."""

    def __init__(self, f: Frame, form: Form) -> None:
        self.f, self.form = f, form
        self.shared = {
            name: f.value(f.vector, f.constants(name)[0])
            for name in form.formula.constants
            if name not in form.each
        }
        self.fades = {name: f.constants(f"fade {name}")[0] for name in form.fading}
        if UNIFORM in form.formula.variables:
            seed, step, row = (f.context[field].to(I32) for field in (SEED, STEP, ROW))
            self.key = mix(mix(mix(seed) + step) + row)

    def stream(self, place: Pointer) -> Pointer:
        """A place in an array that is gone through from start to end."""
        if self.form.distant:
            (place + _AHEAD).prefetch()
        return place

    def _fade(self, i: Value, given: Mapping[str, Value]) -> None:
        f, size = self.f, self.f.integer("size")
        with f.when(i + f.lanes <= size):
            for name, factor in self.fades.items():
                f.memory(f"old {name}").store(i, given[name] * factor)
        with f.when(i + f.lanes > size, rare=True):
            for j in f.range(i, size):
                for name, factor in self.fades.items():
                    f.memory(f"old {name}")[j] *= factor

    def __call__(
        self, i: Value, known: Mapping[str, Value], elsewhere: Mapping[str, Pointer]
    ) -> dict[str, Value]:
        f, formula = self.f, self.form.formula

        def place(argument: str) -> Pointer:
            return elsewhere.get(argument) or self.stream(f.memory(argument) + i)

        given = {
            name: self.stream(f.constants(name) + i).load(0)
            for name in sorted(self.form.each)
        }
        for name in formula.variables:
            if name == UNIFORM:
                bits = mix(self.key + f.indices("streams").load(i, f.lanes)) >> 9
                given[name] = (bits.to(f.real) + 0.5) * 2.0**-23
            elif name not in known:
                given[name] = place(f"old {name}").load(0)
        if self.fades:
            self._fade(i, given)
        results = render(f, formula, self.shared | given | dict(known), f.vector)
        for name in sorted(self.form.stored):
            place(f"new {name}").store(0, results[name])
        return results


def elementwise(f: Frame, form: Form) -> None:
    """The formula, for the elements from ``start`` to ``stop``."""
    body = _Body(f, form)
    for i in f.range(f.integer("start"), f.integer("stop"), f.lanes):
        body(i, {}, {})


def fused(
    f: Frame, form: Form, n_in: int, n_out: int, patchy: tuple[str, ...], seldom: bool
) -> None:
    """
    Encoding, neurons and decoding, with no current or spike written in between.

    The neurons are cut into segments. A line of ``table`` has where one ends, where its
    ``n_in`` inputs are, and where its ``n_out`` outputs go. Vectors stay aligned, so
    the last of a segment may begin the next, which must then reach beyond that vector.

    Arguments that are ``patchy`` matter to some segments only, which the table then
    flags. The others use the one vector at ``"spare <name>"``. If a vector ``seldom``
    has any output, the others are not decoded.
    """
    body, n, width = _Body(f, form), f.lanes, 1 + n_in + n_out + len(patchy)
    i = f.cell(f.integer("start"))
    sums = [f.cell(f.zeros) for _ in range(n_out)]
    surplus = [f.cell(f.zeros) for _ in range(n_out)]

    def inputs(line: Pointer) -> list[Value]:
        return [f.value(f.vector, f.m[line[1 + d]]) for d in range(n_in)]

    for segment in f.range(f.integer("first"), f.integer("last")):
        line = f.indices("table") + segment * width
        end, own, following = line[0], inputs(line), inputs(line + width)
        flags = [line[1 + n_in + n_out + k].differs(0) for k in range(len(patchy))]
        with f.as_long_as(lambda end=end: i.value < end):  # type: ignore[misc]
            at, inside = i.value, f.before(end - i.value)
            terms = [
                body.stream(f.constants("encoders") + at * n_in + d * n).load(0)
                * inside.choose(own[d], following[d])
                for d in range(n_in)
            ]
            known = {ENCODED: sum(terms[1:], terms[0])} if terms else {}
            places = {
                name: f.m
                + flag.choose(f.integer(name) + at, f.integer(f"spare {name}"))
                for name, flag in zip(patchy, flags, strict=True)
            }
            output = body(at, known, places)[OUTPUT]
            skips = seldom and n_out > 0
            with f.when(output.differs(0).any(), rare=True) if skips else nullcontext():
                for r in range(n_out):
                    weights = f.constants("decoders") + at * n_out + r * n
                    term = (weights if skips else body.stream(weights)).load(0) * output
                    sums[r].value += inside.choose(term, 0)
                    surplus[r].value = inside.choose(0, term)
            i.value = at + n
        for r in range(n_out):
            f.m[line[1 + n_in + r]] = sums[r].value.total()
            sums[r].value, surplus[r].value = surplus[r].value, 0
