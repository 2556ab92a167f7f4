"""What an export target takes, and what it reports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import nengo
from numpy.typing import ArrayLike

#: Input nodes or probes, or their names. None leaves the choice to us.
Ports = str | nengo.Node | nengo.Probe | Sequence[str | nengo.Node | nengo.Probe] | None
#: Data for input nodes, as ``predict`` takes it.
Sample = ArrayLike | Sequence[ArrayLike] | Mapping[str | nengo.Node, ArrayLike] | None


@dataclass(frozen=True)
class Check:
    """All that `Export` tells of an export but its place."""

    error: float | None
    note: str
    ram: int | None = None
    flash: int | None = None
    weight_error: float | None = None


@dataclass(frozen=True)
class Export:
    """
    What ``Simulator.export`` wrote.

    ``error`` is the largest difference, as a fraction of the size of the simulator's
    output, or None if the export was not run. ``note`` says what was compared, or why
    nothing was and what to install. For C, ``ram`` and ``flash`` are the bytes that it
    needs, and ``weight_error`` is how much 8-bit weights change the outputs.
    """

    path: Path
    format: str
    error: float | None
    note: str
    ram: int | None = None
    flash: int | None = None
    weight_error: float | None = None

    @property
    def checked(self) -> bool:
        """Whether the export was reloaded and run against the simulator."""
        return self.error is not None
