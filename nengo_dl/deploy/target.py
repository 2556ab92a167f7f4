"""What an export target reports."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Check:
    """How a written export compared with the simulator, as `Export` describes."""

    error: float | None
    note: str


@dataclass(frozen=True)
class Export:
    """
    What ``Simulator.export`` wrote.

    ``error`` is the largest difference, as a fraction of the size of the simulator's
    output, or None if the export was not run. ``note`` says what was compared, or why
    nothing was and what to install.
    """

    path: Path
    format: str
    error: float | None
    note: str

    @property
    def checked(self) -> bool:
        """Whether the export was reloaded and run against the simulator."""
        return self.error is not None
