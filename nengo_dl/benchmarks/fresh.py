"""Measuring in a process of its own, so that no run warms or swells another."""

import multiprocessing
import sys
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import nengo_dl

Result = TypeVar("Result")

_NO_CACHE = "import nengo; nengo.rc['decoder_cache']['enabled'] = 'False'"
# An empty stand-in for our package lets its modules load without the simulator.
_BARE = """
import sys, types
sys.modules["nengo_dl"] = types.ModuleType("nengo_dl")
sys.modules["nengo_dl"].__path__ = {path!r}
"""


def _after(prelude: str, function: Callable[..., Result], *args: Any) -> Result:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, exec, (prelude, {})) as pool:
        return pool.submit(function, *args).result()


def in_fresh_process(function: Callable[..., Result], *args: Any) -> Result:
    """``function(*args)``, in a new interpreter with Nengo's decoder cache off."""
    return _after(_NO_CACHE, function, *args)


def in_peer_process(function: Callable[..., Result], *args: Any) -> Result:
    """The same without our simulator, whose memory must not count against a peer."""
    return _after(_BARE.format(path=nengo_dl.__path__) + _NO_CACHE, function, *args)


def peak_mib() -> float:
    """The most memory that this process has held so far. Not available on Windows."""
    if sys.platform == "linux":  # where getrusage starts from the parent's peak
        status = Path("/proc/self/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 2**10
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def best_of(repeats: int, call: Callable[[], Any]) -> float:
    """The seconds that the quickest of several calls took."""
    return min(timeit.repeat(call, number=1, repeat=repeats))
