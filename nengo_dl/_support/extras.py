"""Optional dependencies, each of which comes with one of the package's extras."""

import importlib
import importlib.util
from types import ModuleType


def install_command(extra: str) -> str:
    """How to install an extra. On PyPI, the name nengo-dl is the old NengoDL's."""
    return f'pip install ".[{extra}]" in the folder of the nengo_dl source'


def installed(module: str) -> bool:
    """Whether the top-level ``module`` can be imported."""
    return importlib.util.find_spec(module) is not None


def require(module: str, extra: str) -> ModuleType:
    """Import ``module``, or say which extra has it."""
    package = module.partition(".")[0]
    if not installed(package):
        raise ImportError(
            f"This needs {package}, which is not installed. Run: "
            f"{install_command(extra)}.",
            name=package,
        )
    return importlib.import_module(module)
