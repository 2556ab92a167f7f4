"""The routines that are derived from a formula."""

from collections.abc import Mapping
from dataclasses import dataclass

from nengo_dl.engines.native.compiling import ROW, SEED, STEP, Frame
from nengo_dl.expr import Formula
from nengo_dl.expr.llvm import I32, Pointer, Value, render
from nengo_dl.models.noise import UNIFORM, mix

#: The variable that encoders add to, and the result that decoders read.
ENCODED, OUTPUT = "(encoded)", "output"


@dataclass(frozen=True)
class Form:
    """
    All that a routine depends on: no size, and no constant's value.

    The constants in ``each`` have a value per element, and the others one for all. Only
    the results in ``stored`` are written. The arguments are each variable's offset as
    ``"old <name>"``, each result's as ``"new <name>"``, and each constant's address.
    """

    formula: Formula
    each: frozenset[str]
    stored: frozenset[str]


class _Body:
    """The work on one vector. What all vectors share is read when this is made."""

    def __init__(self, f: Frame, form: Form) -> None:
        self.f, self.form = f, form
        self.shared = {
            name: f.value(f.vector, f.constants(name)[0])
            for name in form.formula.constants
            if name not in form.each
        }
        if UNIFORM in form.formula.variables:
            seed, step, row = (f.context[field].to(I32) for field in (SEED, STEP, ROW))
            self.key = mix(mix(mix(seed) + step) + row)

    def __call__(self, i: Value, known: Mapping[str, Value]) -> dict[str, Value]:
        f, formula = self.f, self.form.formula
        given = {name: f.constants(name).load(i) for name in sorted(self.form.each)}
        for name in formula.variables:
            if name == UNIFORM:
                bits = mix(self.key + f.indices("streams").load(i, f.lanes)) >> 9
                given[name] = (bits.to(f.real) + 0.5) * 2.0**-23
            elif name not in known:
                given[name] = f.memory(f"old {name}").load(i)
        results = render(f, formula, self.shared | given | dict(known), f.vector)
        for name in sorted(self.form.stored):
            f.memory(f"new {name}").store(i, results[name])
        return results


def elementwise(f: Frame, form: Form) -> None:
    """The formula, for the elements from ``start`` to ``stop``."""
    body = _Body(f, form)
    for i in f.range(f.integer("start"), f.integer("stop"), f.lanes):
        body(i, {})


def fused(f: Frame, form: Form, n_in: int, n_out: int) -> None:
    """
    Encoding, neurons and decoding, with no current or spike written in between.

    The neurons are cut into segments. A line of ``table`` has where one ends, where its
    ``n_in`` inputs are, and where its ``n_out`` outputs go. Vectors stay aligned, so
    the last of a segment may begin the next, which must then reach beyond that vector.
    """
    body, n, width = _Body(f, form), f.lanes, 1 + n_in + n_out
    i = f.cell(f.integer("start"))
    sums = [f.cell(f.zeros) for _ in range(n_out)]
    surplus = [f.cell(f.zeros) for _ in range(n_out)]

    def inputs(line: Pointer) -> list[Value]:
        return [f.value(f.vector, f.m[line[1 + d]]) for d in range(n_in)]

    for segment in f.range(f.integer("first"), f.integer("last")):
        line = f.indices("table") + segment * width
        end, own, following = line[0], inputs(line), inputs(line + width)
        with f.as_long_as(lambda end=end: i.value < end):  # type: ignore[misc]
            at, inside = i.value, f.before(end - i.value)
            terms = [
                f.constants("encoders").load(at * n_in + d * n)
                * inside.choose(own[d], following[d])
                for d in range(n_in)
            ]
            known = {ENCODED: sum(terms[1:], terms[0])} if terms else {}
            output = body(at, known)[OUTPUT]
            for r in range(n_out):
                term = f.constants("decoders").load(at * n_out + r * n) * output
                sums[r].value += inside.choose(term, 0)
                surplus[r].value = inside.choose(0, term)
            i.value = at + n
        for r in range(n_out):
            f.m[line[1 + n_in + r]] = sums[r].value.total()
            sums[r].value = surplus[r].value
