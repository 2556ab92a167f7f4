"""A table that prints as text in a terminal and as HTML in Jupyter."""

import html
import numbers
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, TypeGuard

if TYPE_CHECKING:
    from IPython import InteractiveShell

__all__ = ["Table"]


def notebook() -> "InteractiveShell | None":
    """IPython's shell, if this program is a Jupyter kernel; else None."""
    ipython = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    return shell if hasattr(shell, "kernel") else None


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _text(value: object) -> str:
    if _is_number(value):
        whole = isinstance(value, numbers.Integral) or 1e3 <= abs(value) < 1e12
        return f"{round(value):,}" if whole else f"{value:.4g}"
    text = "" if value is None else str(value)
    # Labels are the user's own: a line break or an escape code must not act as one.
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


class Table:
    """
    Rows of values under column names, with a title above and notes below.

    ``rows`` keeps the values as given. When shown, numbers are rounded and aligned to
    the right, and None is left blank.
    """

    def __init__(
        self,
        title: str,
        columns: Iterable[str],
        rows: Iterable[Iterable[object]],
        notes: Iterable[str] = (),
    ) -> None:
        self.title = title
        self.columns = tuple(columns)
        self.rows: list[tuple[Any, ...]] = [tuple(row) for row in rows]
        self.notes = tuple(notes)
        self._shown_in_cell: int | None = None
        for row in self.rows:
            if len(row) != len(self.columns):
                raise ValueError(f"expected a value for each of {self.columns}: {row}")

    def column(self, name: str) -> list[Any]:
        """The values under one column name, from the first row to the last."""
        if name not in self.columns:
            raise KeyError(f"expected one of {self.columns}, got {name!r}")
        return [row[self.columns.index(name)] for row in self.rows]

    def _sides(self) -> list[Literal["left", "right"]]:
        numeric = (
            any(_is_number(row[i]) for row in self.rows)
            for i in range(len(self.columns))
        )
        return ["right" if right else "left" for right in numeric]

    def __str__(self) -> str:
        from rich import console, rule, table, text

        columns = (table.Column(justify=side) for side in self._sides())
        grid = table.Table.grid(*columns, padding=(0, 2))
        grid.add_row(*(text.Text(_text(name)) for name in self.columns))
        grid.add_row(*(rule.Rule(characters="-") for _ in self.columns))
        for row in self.rows:
            grid.add_row(*(text.Text(_text(value)) for value in row))
        page = console.Console(width=sys.maxsize, color_system=None)
        drawn = "".join(segment.text for segment in page.render(grid)).splitlines()
        lines = [_text(self.title), *map(str.rstrip, drawn), *map(_text, self.notes)]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return str(self)

    def _ipython_display_(self) -> None:
        """Show nothing as the result of the cell that has just called `show`."""
        cell, self._shown_in_cell = self._shown_in_cell, None
        if cell is None or cell != getattr(notebook(), "execution_count", None):
            raise NotImplementedError  # IPython then goes on to `_repr_html_`

    def _repr_html_(self) -> str:
        styles = [f"padding: 0.2em 0.6em; text-align: {side}" for side in self._sides()]

        def line(tag: str, row: tuple[object, ...]) -> str:
            cells = "".join(
                f'<{tag} style="{style}">{html.escape(_text(value))}</{tag}>'
                for style, value in zip(styles, row, strict=True)
            )
            return f"<tr>{cells}</tr>"

        body = "".join(line("td", row) for row in self.rows)
        notes = "".join(f"<p>{html.escape(_text(note))}</p>" for note in self.notes)
        return (
            f"<table><caption>{html.escape(_text(self.title))}</caption>"
            f"<thead>{line('th', self.columns)}</thead><tbody>{body}</tbody></table>"
            + notes
        )


def show(table: Table) -> None:
    """Print a table, or in Jupyter display it."""
    if (shell := notebook()) is None:
        print(table)
        return
    from IPython.display import display

    display(table)
    table._shown_in_cell = shell.execution_count
