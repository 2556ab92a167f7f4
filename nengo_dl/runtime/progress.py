"""Progress bars for building and running, in a terminal and in Jupyter."""

import sys
import time
from typing import TYPE_CHECKING, TypeAlias

import nengo
from nengo.exceptions import ValidationError
from nengo.utils.progress import Progress, ProgressBar

from nengo_dl.tables import notebook

if TYPE_CHECKING:
    import progressbar

#: What users may give as ``progress_bar``.
ProgressChoice: TypeAlias = bool | ProgressBar | None

#: Seconds between two drawings. Work that ends sooner draws no default bar at all.
INTERVAL = 0.2


class LineBar(ProgressBar):
    """One line on standard output, which a terminal and Jupyter redraw in place."""

    def __init__(self) -> None:
        self._bar: progressbar.ProgressBar | None = None

    def update(self, progress: Progress) -> None:
        if self._bar is None:
            if progress.finished:
                return
            import progressbar

            self._bar = progressbar.ProgressBar(
                max_value=progress.max_steps,
                max_error=False,
                prefix=f"{progress.name_during} ",
                fd=sys.stdout,
                line_breaks=False,
            )
        self._bar.update(progress.n_steps, force=True)
        if progress.finished:
            self._bar.finish(dirty=not progress.success)


class Tracker(Progress):
    """Counts work, and draws it on ``bar`` from the working thread."""

    def __init__(self, bar: ProgressBar | None, title: str, total: int) -> None:
        super().__init__(title, max_steps=max(total, 1))
        self._bar = bar
        self._drawn = time.monotonic()

    def step(self, n: int = 1) -> None:
        """Record ``n`` more units of work."""
        super().step(n)
        if self._bar is not None and time.monotonic() - self._drawn > INTERVAL:
            self._bar.update(self)
            self._drawn = time.monotonic()

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)
        # Nengo's builder enters and leaves too: the bar ends at the first exit.
        bar, self._bar = self._bar, None
        if bar is not None:
            bar.update(self)
            bar.close()


def _default_bar() -> ProgressBar | None:
    if nengo.rc["progress"]["progress_bar"].lower() in ("false", "none", "off", "no"):
        return None
    seen = notebook() is not None or (sys.stdout is not None and sys.stdout.isatty())
    return LineBar() if seen else None


def _choose(progress_bar: ProgressChoice) -> ProgressBar | None:
    if isinstance(progress_bar, ProgressBar):
        return progress_bar
    if progress_bar not in (True, False, None):
        raise ValidationError(
            "expected True, False or an instance of nengo.utils.progress.ProgressBar, "
            f"got {progress_bar!r}.",
            attr="Simulator.progress_bar",
        )
    return _default_bar() if progress_bar else None


def progress(progress_bar: ProgressChoice, title: str, total: int) -> Tracker:
    """A context for ``total`` units of work, each reported through ``step``."""
    return Tracker(_choose(progress_bar), title, total)


def build_progress(
    progress_bar: ProgressChoice, network: nengo.Network | None
) -> Tracker:
    """A context that gives the ``progress`` argument of ``Model.build``."""
    n_objects = 0 if network is None else len(network.all_objects)
    return progress(progress_bar, "Building", n_objects + 1)
