"""Finding NaN and infinity that arise inside a network, where neurons would hide it."""

import numpy as np
from nengo.exceptions import SimulationError

from nengo_dl._support.messages import listing
from nengo_dl.plan import kinds, names
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.storage.store import Store, part

# Users' own state is left alone: it may well start from minus infinity.
_FINITE = (
    kinds.Queue,
    kinds.Filter,
    kinds.Taps,
    kinds.Neurons,
    kinds.Plastic,
    kinds.LeastSquares,
)


class Watchdog:
    """Looks at the state that has to stay finite. ``watches`` says if there is any."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        plan = simulation.plan
        buffers = {span.buffer for span in plan.learned.values()}
        for group in (*plan.groups, *plan.updates):
            users = isinstance(group.kind, kinds.Neurons) and group.kind.model is None
            if isinstance(group.kind, _FINITE) and not users:
                buffers.update(group.outputs.values())
        self._spans = {
            name: span
            for name, span in plan.named_state.items()
            if span.buffer in buffers or name.endswith(".finite")
        }
        self._buffers = {span.buffer.name for span in self._spans.values()}
        self.watches = bool(self._buffers)

    def lost(self, store: Store | None = None) -> list[str] | None:
        """The names of the state that is not finite, by default the simulation's."""
        state = (store or self._simulation.store).view_state() if self.watches else {}
        if all(np.isfinite(state[name]).all() for name in self._buffers):
            return None
        spans = self._spans.items()
        return [n for n, s in spans if not np.isfinite(part(state, s)).all()] or None

    def error(self, lost: list[str], when: str) -> SimulationError:
        """The error for such state."""
        network, dtype = self._simulation.network, self._simulation.settings.dtype
        owners = {} if network is None else {p: o for o, p in names.places(network)}

        def describe(name: str) -> str:
            stem = name.removesuffix(".residual")
            while stem and stem not in owners:
                stem = stem.rpartition(".")[0]
            what = name.removeprefix(f"{stem}.").partition(".")[0]
            what = {
                "weighted": "synapse",
                "filtered": "synapse",
                "finite": "output",
            }.get(what, what)
            return f"the {what} of {owners[stem]}" if stem else name

        wider = "" if dtype == "float64" else ' If they are meant, use dtype="float64".'
        return SimulationError(
            f"NaN or infinity appeared {when} in {listing(map(describe, lost), 3)}. "
            "Every value must stay finite: look there for a function that returns a "
            "non-finite value or reads past the end of a table, an unstable loop, or "
            f"too high a learning rate, whose values overflow {dtype}.{wider}"
        )
