"""Filling an engine's window with users' data, and with nodes' own values."""

from collections.abc import Collection, Mapping

import numpy as np

from nengo_dl.engines.protocol import Window
from nengo_dl.hosts import Hosts
from nengo_dl.plan.circuit import Input


class Feeder:
    """
    Feeds one window, for as long as the hosts count no change.

    ``opaque`` says whether it calls code that may notice being ahead of the network.
    """

    def __init__(self, hosts: Hosts, window: Window) -> None:
        self._hosts, self._noise = hosts, window.noise
        self._feeds = dict(zip(hosts.circuit.inputs, window.feeds, strict=True))
        self._set_up(frozenset())

    def _set_up(self, given: frozenset[Input]) -> None:
        hosts, self._given = self._hosts, given
        own = {s: feed for s, feed in self._feeds.items() if s not in given}
        self._live = hosts.stepped_inputs & {source.operator for source in own}
        called = {
            source.operator: feed
            for source, feed in own.items()
            if source.operator is not None and source.operator not in self._live
        }
        self._pump = hosts.pump({**called, **self._noise})
        self.opaque = self._pump.opaque
        self._levels = [
            (feed, hosts.level(source) if source.operator is None else 0)
            for source, feed in own.items()
            if source.operator not in called
        ]
        self._level_rows = 0

    @property
    def reached(self) -> int:
        """The last step that has all its values."""
        return self._pump.reached

    def choose(self, given: Collection[Input]) -> None:
        """Take data for these inputs from now on, and their own values for the rest."""
        if (given or self._given) and self._given != set(given):
            self._set_up(frozenset(given))
        self._hosts.live = self._live

    def fill(
        self,
        first: int,
        row: int,
        n_steps: int,
        data: Mapping[Input, np.ndarray],
        offset: int,
    ) -> None:
        """Feed the steps from ``first`` on into ``row``, from ``data[:, offset]``."""
        end = row + n_steps
        self._pump.reached = first - 1
        if end > self._level_rows:  # Constants stay from one window to the next.
            for feed, level in self._levels:
                feed[:, self._level_rows : 2 * end] = level
            self._level_rows = 2 * end
        for source, array in data.items():
            self._feeds[source][:, row:end] = array[:, offset : offset + n_steps]
        self._pump.fill(first, row, n_steps)

    def give_back(self, first: int, row: int) -> None:
        """Keep for later what was fed from step ``first`` on, which is in ``row``."""
        self._pump.give_back(first, row)
