"""What export targets share: their result, and their optional dependencies."""

import importlib
import importlib.util
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType


@dataclass(frozen=True)
class Check:
    """
    How a written export compared with the simulator.

    ``error`` is the largest difference, as a fraction of the size of the simulator's
    output, or None if the export was not run. ``note`` says what was compared, or why
    nothing was and what to install.
    """

    error: float | None
    note: str


@dataclass(frozen=True)
class Export:
    """What ``Simulator.export`` wrote. ``error`` and ``note`` are as in ``Check``."""

    path: Path
    format: str
    error: float | None
    note: str

    @property
    def checked(self) -> bool:
        """Whether the export was reloaded and run against the simulator."""
        return self.error is not None


def install_command(extra: str) -> str:
    """The command that installs one of this package's extras."""
    return f'pip install "nengo-dl[{extra}]"'


def installed(module: str) -> bool:
    """Whether the top-level ``module`` can be imported."""
    return importlib.util.find_spec(module) is not None


def require(module: str, extra: str) -> ModuleType:
    """Import ``module``, or say which extra has it."""
    if not installed(module.partition(".")[0]):
        raise ImportError(
            f"This needs {module}, which is not installed. Run: "
            + install_command(extra),
            name=module,
        )
    return importlib.import_module(module)
