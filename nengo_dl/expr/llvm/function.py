"""Writing a function: its loops, branches and changing values."""

import contextlib
from collections.abc import Callable, Iterator

from nengo_dl.expr.llvm.values import I32, I64, Listing, Number, Pointer, Type, Value


class Cell:
    """A value that changes within a loop or a branch. LLVM keeps it in a register."""

    def __init__(self, place: Pointer, type: Type) -> None:
        self._place, self._lanes = place, type.lanes

    @property
    def value(self) -> Value:
        """What it holds at this point of the function."""
        return self._place.load(0, self._lanes)

    @value.setter
    def value(self, x: Number) -> None:
        self._place.store(0, x, self._lanes)


class Function(Listing):
    """
    A function of pointers to ``elements``, which returns an integer.

    Python goes once through the body of a ``range`` or a ``when``, and writes it down.
    """

    def __init__(self, *elements: Type) -> None:
        super().__init__()
        self.parameters = [Pointer(self, e, f"%p{i}") for i, e in enumerate(elements)]
        self._prologue: list[str] = []

    @contextlib.contextmanager
    def at_start(self) -> Iterator[None]:
        """What is written within this runs once, before all else."""
        lines, self.lines = self.lines, self._prologue
        yield
        self.lines = lines

    def pointer(self, address: Value, element: Type) -> Pointer:
        """An integer, as the address of such elements."""
        return Pointer(self, element, self.assign(f"inttoptr {address} to ptr"))

    def cell(self, x: Number, type: Type = I64) -> Cell:
        """A new cell that holds ``x``. A Python number has the given type."""
        type = x.type if isinstance(x, Value) else type
        with self.at_start():
            cell = Cell(
                Pointer(self, type.times(1), self.assign(f"alloca {type}")), type
            )
        cell.value = x
        return cell

    @contextlib.contextmanager
    def when(self, flag: Value, rare: bool = False) -> Iterator[None]:
        """``if flag:``."""
        body, after = self.name(), self.name()
        if rare:
            flag = flag.intrinsic("expect", self.value(flag.type, 0))
        self.lines += f"br {flag}, label %{body}, label %{after}", f"{body}:"
        yield
        self.lines += f"br label %{after}", f"{after}:"

    @contextlib.contextmanager
    def as_long_as(self, test: Callable[[], Value]) -> Iterator[None]:
        """``while test():``."""
        head = self.name()
        self.lines += f"br label %{head}", f"{head}:"
        with self.when(test()):
            yield
            self.lines += f"br label %{head}", f"{self.name()}:"

    def range(self, start: Number, stop: Number, step: Number = 1) -> Iterator[Value]:
        """``range``, upwards."""
        i = self.cell(start)
        with self.as_long_as(lambda: i.value < stop):
            yield (now := i.value)
            i.value = now + step

    def lane_numbers(self, lanes: int) -> Value:
        """The vector 0, 1, 2, ..."""
        numbers = ", ".join(f"i32 {lane}" for lane in range(lanes))
        return Value(self, I32.times(lanes), f"<{numbers}>")

    def call_at(self, address: Value, *arguments: Pointer) -> Value:
        """Call another such function."""
        given = ", ".join(f"ptr {argument.text}" for argument in arguments)
        return self.emit(I64, f"call i64 {self.pointer(address, I64).text}({given})")

    def source(self, result: Number | None) -> str:
        """The module's text. Its function is ``@main``, and gives ``result`` or 0."""
        parameters = ", ".join(f"ptr {p.text}" for p in self.parameters)
        end = f"ret {self.value(I64, 0 if result is None else result)}"
        # Without this, LLVM prefers half vectors on some CPUs that have whole ones.
        head = f'define i64 @main({parameters}) "prefer-vector-width"="512" {{'
        return "\n".join(
            [*self.declarations, head, *self._prologue, *self.lines, end, "}"]
        )
