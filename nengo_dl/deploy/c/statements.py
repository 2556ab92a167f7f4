"""C in the making: its statements, its constant tables and the memory that it uses."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from nengo_dl.expr import Formula, c
from nengo_dl.plan.plan import Buffer

# Up to this many runs of equal values are told apart by comparisons, not by a table.
_FEW_RUNS = 4
_MOST_PERIODS_TRIED = 64


@dataclass(eq=False)
class Scratch:
    """Values that are needed from one part of a step to a later one."""

    name: str
    size: int
    first: int
    last: int
    start: int = 0


class CListing:
    """
    The body of one function, which computes in ``dtype``, and all that it refers to.

    ``flash`` has the bytes of its tables, by what they are of.
    """

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype
        self.lines: list[str] = []
        self.tables: list[str] = []
        self.helpers: dict[str, None] = {}
        self.flash = Counter[str]()
        #: The buffers that are not scratch, and the pointer to each.
        self.pointers: dict[Buffer, str] = {}
        self._scratch: dict[Buffer, Scratch] = {}
        self._tables: dict[tuple[str, bytes], str] = {}
        self._depth, self._part = 1, 0

    def add(self, *lines: str) -> None:
        """Add statements. A ``$`` ends the name of a function in libm."""
        for line in lines:
            self.lines.append("    " * self._depth + c.with_precision(line, self.dtype))

    def begin(self, title: str) -> None:
        """Begin a part of the step. Scratch that no later part reads is then free."""
        self._part += 1
        self.lines += ["", f"    /* {title} */"]

    def take_lines(self) -> list[str]:
        """The statements so far, after which another function begins."""
        lines, self.lines = self.lines, []
        return lines

    @contextlib.contextmanager
    def block(self, head: str) -> Iterator[None]:
        """Put the statements that are added meanwhile in braces, after ``head``."""
        self.add(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.add("}")

    def loop(
        self, index: str, stop: int | str, start: int | str = 0
    ) -> contextlib.AbstractContextManager[None]:
        """A ``block`` that counts."""
        return self.block(
            f"for (int32_t {index} = {start}; {index} < {stop}; {index}++)"
        )

    def formula(self, formula: Formula, given: Mapping[str, str]) -> dict[str, str]:
        """Add what a formula's results need, and give their expressions."""
        statements = c.render(formula, given, self.dtype)
        self.helpers |= dict.fromkeys(statements.helpers)
        self.add(*statements.lines)
        return statements.results

    def pointer(self, buffer: Buffer) -> str:
        """The name of a buffer's array, which the present part reads or writes."""
        if buffer in self.pointers:
            return self.pointers[buffer]
        fresh = Scratch(f"w{len(self._scratch)}", buffer.size, self._part, self._part)
        scratch = self._scratch.setdefault(buffer, fresh)
        scratch.last = self._part
        return scratch.name

    def zeros(self, buffer: Buffer) -> str:
        """``pointer``, to a buffer that is first cleared."""
        name = self.pointer(buffer)
        self.add(f"for (int32_t i = 0; i < {buffer.size}; i++) {name}[i] = 0;")
        return name

    def packed_scratch(self) -> list[Scratch]:
        """All scratch, placed in one array: only what is live at once adds up."""
        placed: list[Scratch] = []
        for new in sorted(self._scratch.values(), key=lambda x: -x.size):
            live = [x for x in placed if x.first <= new.last and new.first <= x.last]
            new.start = 0
            for other in sorted(live, key=lambda x: x.start):
                if other.start < new.start + new.size:
                    new.start = max(new.start, other.start + other.size)
            placed.append(new)
        return list(self._scratch.values())

    def table(self, values: ArrayLike, owner: str | Mapping[str, int]) -> str:
        """The name of a constant array. ``owner`` may divide its entries among many."""
        array = self._narrowed(values)
        key = array.dtype.name, array.tobytes()
        if key not in self._tables:
            name = self._tables[key] = f"t{len(self._tables)}"
            kind = "real" if array.dtype.kind == "f" else f"{array.dtype.name}_t"
            whole = array.dtype.kind != "f"
            texts = array.astype(str).tolist() if whole else c.literals(array)
            n = 84 // (max(map(len, texts)) + 2)
            rows = (", ".join(texts[i : i + n]) for i in range(0, len(texts), n))
            body = "".join(f"    {row},\n" for row in rows)
            self.tables.append(
                f"static const {kind} {name}[{array.size}] = {{\n{body}}};"
            )
            shares = {owner: array.size} if isinstance(owner, str) else owner
            self.flash.update({k: n * array.itemsize for k, n in shares.items()})
        return self._tables[key]

    def lookup(self, values: ArrayLike, index: str, owner: str) -> str:
        """An expression for ``values[index]``, with as small a table as will do."""
        array = self._narrowed(values)
        starts = 1 + np.flatnonzero(array[1:] != array[:-1])
        steps = np.diff(array.astype(np.int64)) if array.dtype.kind != "f" else None
        if not len(starts):
            return self._literal(array[0])
        if steps is not None and (steps == steps[0]).all():
            scaled = index if steps[0] == 1 else f"{steps[0]} * {index}"
            return f"({array[0]} + {scaled})" if array[0] else scaled
        if len(starts) < _FEW_RUNS:
            cases = (
                f"{index} < {n} ? {self._literal(array[n - 1])} : " for n in starts
            )
            return f"({''.join(cases)}{self._literal(array[-1])})"
        if (run := int(np.gcd.reduce(starts))) > 1:
            return self.lookup(array[::run], f"({index} / {run})", owner)
        again = np.flatnonzero(array[: array.size // 2 + 1] == array[0])
        for period in itertools.islice(again, 1, _MOST_PERIODS_TRIED):
            if np.array_equal(array[period:], array[:-period]):
                return self.lookup(array[:period], f"({index} % {period})", owner)
        return f"{self.table(array, owner)}[{index}]"

    def _narrowed(self, values: ArrayLike) -> np.ndarray:
        array = np.ravel(values)
        if array.dtype.kind == "f":
            return array.astype(self.dtype)
        if array.min() < 0:
            return array.astype(
                np.min_scalar_type(min(array.min(), -1 - int(array.max())))
            )
        return array.astype(np.min_scalar_type(array.max()))

    def _literal(self, value: np.number) -> str:
        whole = value.dtype.kind != "f"
        return str(value) if whole else c.literal(float(value), self.dtype)
