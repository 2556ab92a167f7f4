"""Sparse synapses with delays and plasticity. They also run in ``nengo.Simulator``."""

from nengo_dl.projections import build  # noqa: F401  (it registers the build functions)
from nengo_dl.projections.projection import Projection
from nengo_dl.projections.stdp import STDP

__all__ = ["STDP", "Projection"]
