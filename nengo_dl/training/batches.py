"""From checked examples to the arrays that one compiled step takes."""

from typing import NamedTuple

import numpy as np
from nengo.builder.processes import SimProcess

from nengo_dl.engines.graph.backends import Tensor, Values
from nengo_dl.plan.circuit import Input
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.training.examples import EVERY_PROBE, Examples, summing_dtype
from nengo_dl.training.hints import Hints
from nengo_dl.training.objective import Objective


class Batch(NamedTuple):
    """
    One minibatch. An input with a batch axis of 1 is shared by all examples.

    ``extent`` is empty, with shape (examples, steps, 0): compiled code sees shapes. If
    the minibatch has been simulated already, it has ``outputs`` and no inputs. An
    input that is among the ``hints`` in sparse form is zeros.
    """

    extent: Tensor
    inputs: tuple[Tensor, ...]
    targets: Values
    weights: Values
    outputs: Values
    hints: Values


class Filler:
    """Makes the minibatches of one call, with nodes' own values where none came."""

    def __init__(
        self,
        simulation: Simulation,
        stateful: bool,
        objective: Objective | None,
        hints: Hints | None,
    ) -> None:
        self.simulation, self.stateful, self.objective = simulation, stateful, objective
        self.hints, self.first_step = hints, simulation.store.step + 1
        self._shared: dict[int, dict[Input, np.ndarray]] = {}

    def inputs(
        self, examples: Examples, blank: bool = False
    ) -> dict[Input, np.ndarray]:
        """Every input of the next minibatch. If ``blank``, no node is called."""
        ports = self.simulation.circuit.inputs
        missing = [port for port in ports if port not in examples.inputs]
        if any(port.operator is not None for port in missing):  # Reading it takes time.
            first_step = self.simulation.store.step + 1
            if self.stateful or first_step != self.first_step:
                self.first_step, self._shared = first_step, {}
        return {**self._own(missing, examples, blank), **examples.inputs}

    def batch(self, examples: Examples, training: bool, blank: bool = False) -> Batch:
        """The next minibatch. A ``blank`` one has its shapes, and calls no node."""
        inputs, plan = self.inputs(examples, blank), self.simulation.plan
        batch, arrays = self.simulated(examples, {}), []
        if self.hints:
            count, n_steps = examples.count, examples.n_steps
            batch.hints.update(self.hints.crew(count, n_steps, training))
        for port, feed in zip(plan.circuit.inputs, plan.inputs, strict=True):
            x = inputs[port]
            if self.hints and port in examples.inputs:
                if sparse := self.hints.sparse(feed, x, training):
                    batch.hints.update(sparse)
                    x = np.zeros_like(x[:1])
            arrays.append(np.asarray(x, plan.circuit.settings.dtype))
        return batch._replace(inputs=tuple(arrays))

    def simulated(self, examples: Examples, outputs: Values) -> Batch:
        """The minibatch that has given these ``outputs``."""
        dtype = self.simulation.settings.dtype
        exact = summing_dtype(dtype)
        objective, given = self.objective, examples.weights
        probes = objective.probes if objective else ()
        targets = {n: y for n, y in examples.targets.items() if n in probes}
        weights = {name: given[name] for name in targets if name in given}
        for name in objective.untargeted if objective else ():
            # Padding would count as silence in a rate, but is nothing to a regulariser.
            masked = objective and objective.losses[name].follows_mask
            key = EVERY_PROBE if masked and name not in given else name
            weights |= {name: given[key]} if key in given else {}
        return Batch(
            np.zeros((examples.count, examples.n_steps, 0), dtype),
            (),
            {name: as_target(y, exact) for name, y in targets.items()},
            {name: np.asarray(weight, exact) for name, weight in weights.items()},
            outputs,
            self.hints.room(examples.n_steps) if self.hints else {},
        )

    def _own(
        self, ports: list[Input], examples: Examples, blank: bool
    ) -> dict[Input, np.ndarray]:
        hosts, count, n_steps = self.simulation.hosts, examples.count, examples.n_steps
        # In a closed loop, the step itself calls these nodes, and adds what we feed.
        hosts.live = hosts.stepped_inputs & {port.operator for port in ports}
        noisy = [port for port in ports if isinstance(port.operator, SimProcess)]
        values = {
            port: np.zeros((count if port in noisy else 1, n_steps, port.size))
            for port in ports
            if blank or port.operator in hosts.live
        }
        fresh = [port for port in noisy if port not in values]
        values |= hosts.own_values(fresh, self.first_step, n_steps, count)
        shared = self._shared.setdefault(n_steps, {})
        new = [port for port in ports if port not in values and port not in shared]
        for port, array in hosts.own_values(new, self.first_step, n_steps, 1).items():
            shared[port] = np.array(array, self.simulation.settings.dtype)
        return shared | values


def as_target(y: np.ndarray, dtype: str) -> np.ndarray:
    """Integers stay integers, for losses that index with them."""
    fits = np.can_cast(y.dtype, "int32") or (
        y.dtype.kind in "iu"
        and -(2**31) <= y.min(initial=0)
        and y.max(initial=0) < 2**31
    )
    return np.asarray(y, "int32" if fits else dtype)
