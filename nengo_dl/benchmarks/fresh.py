"""Measuring in a process of its own, so that no run warms or swells another."""

import multiprocessing
import sys
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

import nengo

Result = TypeVar("Result")


def _without_decoder_cache() -> None:
    nengo.rc["decoder_cache"]["enabled"] = "False"


def in_fresh_process(function: Callable[..., Result], *args: Any) -> Result:
    """``function(*args)``, in a new interpreter with Nengo's decoder cache off."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, _without_decoder_cache) as pool:
        return pool.submit(function, *args).result()


def peak_mib() -> float:
    """The most memory that this process has held so far. Not available on Windows."""
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 2 ** (20 if sys.platform == "darwin" else 10)


def best_of(repeats: int, call: Callable[[], Any]) -> float:
    """The seconds that the quickest of several calls took."""
    return min(timeit.repeat(call, number=1, repeat=repeats))
