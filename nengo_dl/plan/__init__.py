"""From a built model to a ``Plan``: describe, read, schedule, lay out."""

import logging

from nengo_dl._support.collector import collector_paused
from nengo_dl.plan.circuit import Circuit
from nengo_dl.plan.describe import describe
from nengo_dl.plan.layout import lay_out
from nengo_dl.plan.plan import Plan
from nengo_dl.plan.readers import read
from nengo_dl.plan.schedule import schedule
from nengo_dl.plan.summary import listing

logger = logging.getLogger(__name__)

__all__ = ["Circuit", "Plan", "describe", "make_plan"]


def make_plan(circuit: Circuit, earlier: Plan | None = None) -> Plan:
    """
    Turn thousands of small operators into a few groups of array operations.

    A plan that takes over from an ``earlier`` one keeps the traces that still hold.
    """
    with collector_paused():
        flow, tracing = read(circuit, earlier.tracing if earlier else None)
        plan = lay_out(flow, schedule(flow), tracing)
        del flow  # Or the collector goes through it when it starts again.
    if logger.isEnabledFor(logging.DEBUG):
        logger.debug("Plan of %d operators:\n%s", len(circuit.operators), listing(plan))
    return plan
