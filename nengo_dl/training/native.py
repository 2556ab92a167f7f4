"""The minibatches of ``predict`` and ``evaluate``, on the native engine."""

from collections.abc import Mapping

import numpy as np

from nengo_dl._support.checks import is_finite
from nengo_dl.engines.native import Machine
from nengo_dl.plan.circuit import Input
from nengo_dl.plan.plan import Buffer, Plan
from nengo_dl.runtime import engines
from nengo_dl.runtime.divergence import Watchdog
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.storage.store import Store
from nengo_dl.training.hints import density

# Up to this share of values other than zero, it pays to search an input for them.
_SPARSE = 0.15
# Whole minibatches and the last one, for two sets of data.
_MOST_MACHINES = 4


class NativeMinibatches:
    """
    Does what the Keras layer does in inference.

    It works on a copy of the state, so a minibatch that fails changes nothing.
    """

    def __init__(self, simulation: Simulation) -> None:
        self.simulation = simulation
        self._machines: dict[object, tuple[Machine, Store, int]] = {}
        self._watchdog: tuple[Plan, Watchdog] | None = None

    def _sparse(self, inputs: Mapping[Input, np.ndarray]) -> frozenset[Buffer]:
        plan = self.simulation.plan
        return frozenset(
            buffer
            for port, buffer in zip(plan.circuit.inputs, plan.inputs, strict=True)
            if port in inputs and density(inputs[port][0]) <= _SPARSE
        )

    def suits(
        self, inputs: Mapping[Input, np.ndarray], count: int, stateful: bool
    ) -> bool:
        """Whether it can run a minibatch with this data, and sooner than the graph."""
        simulation = self.simulation
        # Only the graph keeps what Python said in all the steps of a call that failed.
        return (
            count <= simulation.minibatch_size
            and not (stateful and simulation.hosts.roster.in_loop)
            and engines.choose(simulation, self._sparse(inputs)).name == "native"
        )

    def _machine(
        self, count: int, inputs: Mapping[Input, np.ndarray]
    ) -> tuple[Machine, Store, int]:
        simulation, plan = self.simulation, self.simulation.plan
        sparse, feeds = (
            self._sparse(inputs),
            zip(plan.circuit.inputs, plan.inputs, strict=True),
        )
        as_bytes = frozenset(
            feed for port, feed in feeds if np.can_cast(inputs[port].dtype, np.uint8)
        )
        key = plan, count, sparse, as_bytes
        if key not in self._machines:
            if len(self._machines) == _MOST_MACHINES:
                del self._machines[next(iter(self._machines))]
            store = Store(plan, count, simulation.hosts)
            capacity, periods = (
                engines.chunk_length(plan, count),
                [1] * len(plan.readouts),
            )
            machine = Machine(
                plan,
                store,
                simulation.hosts,
                count,
                capacity,
                periods,
                sparse,
                as_bytes,
            )
            self._machines[key] = machine, store, capacity
        return self._machines[key]

    def run(
        self,
        inputs: Mapping[Input, np.ndarray],
        count: int,
        n_steps: int,
        stateful: bool,
    ) -> dict[str, np.ndarray]:
        """Each probe's values by name, given every input's."""
        simulation, plan, core = (
            self.simulation,
            self.simulation.plan,
            self.simulation.graph.core,
        )
        store, hosts = simulation.store, simulation.hosts
        machine, scratch, capacity = self._machine(count, inputs)
        start, seed = store.snapshot(), int(core.next_seed(stateful)) % 2**32
        scratch.set_state({name: x[:count] for name, x in start.state.items()})
        scratch.step = start.step
        scratch.copy_banks(store)
        noise = {
            group.kind.operator: hosts.ahead(group, start.step + 1, n_steps, count)
            for group in core.step.noise.values()
        }
        outputs = [
            np.empty(
                (count, n_steps if r.output.keep_history else 1, r.value.size),
                core.dtype,
            )
            for r in plan.readouts
        ]
        for done in range(0, n_steps, capacity):
            n, window = (
                min(capacity, n_steps - done),
                machine.open(start.step + done, seed),
            )
            for port, feed in zip(plan.circuit.inputs, window.feeds, strict=True):
                with np.errstate(over="ignore"):  # The advisor has named the input.
                    feed[:, :n] = inputs[port][:, done : done + n]
            for operator, feed in window.noise.items():
                feed[:, :n] = noise[operator][:, done : done + n]
            self._advance(machine, n)
            for readout, y, record in zip(
                plan.readouts, outputs, window.records, strict=True
            ):
                if readout.output.keep_history:
                    y[:, done : done + n] = record[:, :n]
                else:
                    y[:, 0] = record[:, n - 1]
        self._watch(scratch, inputs)
        kept = {
            name: start.state[name]
            for name in (start.state if stateful else core.saved.learned)
        }
        for name, rows in kept.items():
            rows[:count] = scratch.view_state()[name]
        if kept:
            store.set_state(kept)
        if stateful:
            store.step = start.step + n_steps
        return {
            r.output.name: y.reshape(*y.shape[:2], *r.output.shape)[
                : 1 if r.value.constant else count
            ]
            for r, y in zip(plan.readouts, outputs, strict=True)
        }

    def _watch(self, scratch: Store, inputs: Mapping[Input, np.ndarray]) -> None:
        """Report NaN that arose in the network. That of inputs has been reported."""
        plan = self.simulation.plan
        if self._watchdog is None or self._watchdog[0] is not plan:
            self._watchdog = plan, Watchdog(self.simulation)
        watchdog, dtype = self._watchdog[1], self.simulation.settings.dtype
        lost = watchdog.lost(scratch)
        if lost and all(is_finite(x, dtype) for x in inputs.values()):
            raise watchdog.error(lost, f"by t={scratch.step * plan.circuit.dt:.6g}")

    def _advance(self, machine: Machine, n_steps: int) -> None:
        hosts, end = self.simulation.hosts, machine.step + n_steps
        try:
            with np.errstate(divide="ignore"):  # as in Nengo
                while machine.step < end:
                    hosts.halt.requested = False
                    machine.advance(end - machine.step)
        except BaseException:
            hosts.journal.answers.clear()  # Nothing will go on from that step.
            raise
