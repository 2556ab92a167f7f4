"""Runs a reloaded export beside the simulator."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from nengo.exceptions import SimulationError, ValidationError

from nengo_dl._support.checks import not_negative
from nengo_dl.deploy import trial
from nengo_dl.deploy.stream import CPU, LENGTH, NEXT, StreamingStep
from nengo_dl.deploy.target import Check, Sample
from nengo_dl.runtime.feeds import by_port, check_inputs
from nengo_dl.runtime.ports import NODE

NamedArrays = dict[str, np.ndarray]
Runtime = Callable[[NamedArrays], NamedArrays]

_STEPS, _TRIALS = 40, 3


def checked_tolerance(tolerance: float | None, dtype: str) -> float:
    """The tolerance that was asked for, or the one for ``dtype``."""
    if tolerance is None:
        return 0.05 if dtype == "float16" else 1e-3
    return not_negative(tolerance, "Simulator.export.tolerance", finite=False)


@dataclass(frozen=True)
class Verifier:
    """Compares an export of ``stream`` with the simulator. Free axes are None."""

    stream: StreamingStep
    batch: int | None
    n_steps: int | None
    sample: NamedArrays
    tolerance: float

    @classmethod
    def of(
        cls,
        stream: StreamingStep,
        batch: int | None,
        n_steps: int | None,
        sample: Sample,
        tolerance: float | None,
    ) -> "Verifier":
        """A verifier for the user's options, which are checked here."""
        arrays = {} if sample is None else fed_arrays(stream, sample, "sample")
        tolerance = checked_tolerance(tolerance, stream.dtype)
        return cls(stream, batch, n_steps, arrays, tolerance)

    def check(
        self, runtime: str, stream: Runtime, whole: Runtime | None = None
    ) -> Check:
        """
        Raise unless ``stream``, run in pieces, and ``whole`` agree with the simulator.

        Rounding can move a spike, and a recurrent network then drifts. So what counts
        is the median step of the worst example, in the best of a few trials.
        """
        if self.n_steps is None:
            pieces = [_STEPS // 4, _STEPS - _STEPS // 4]
        else:
            pieces = [self.n_steps] * max(2, -(-_STEPS // self.n_steps))
        for inputs, expected in self._trials(sum(pieces)):
            runs = [self._in_pieces(stream, inputs, pieces)]
            runs += [whole(self._arguments(inputs, 0, sum(pieces)))] if whole else []
            errors = [
                (*_errors(run[name], values), name)
                for run in runs
                for name, values in expected.items()
            ]
            typical, _, name = max(errors)
            if typical <= self.tolerance:
                silent = [name for name, values in expected.items() if not values.any()]
                note = f"{runtime} ran {sum(pieces)} steps beside the simulator."
                if silent:
                    note += f" {silent} stayed 0: pass sample= to drive them."
                return Check(max(largest for _, largest, _ in errors), note)
        raise SimulationError(
            f"In {runtime}, probe {name!r} differs from the simulator's by "
            f"{typical:.3g} of its range, and the tolerance is {self.tolerance}. "
            "Nothing was written. If the network is chaotic, raise tolerance=; if not, "
            "this runtime gets one of its operations wrong, so try another format."
        )

    def _trials(self, n_steps: int) -> Iterator[tuple[NamedArrays, NamedArrays]]:
        stream = self.stream
        batch = self.batch or (2 if stream.fed else 1)
        probes, shape = stream.simulation.circuit.outputs, (batch, n_steps)
        for attempt in range(_TRIALS):
            inputs = self._inputs(attempt, batch, n_steps)
            data = {node: inputs[node.name] for node in stream.fed}
            values = trial.probed(stream.original, data, probes, shape, batch, CPU)
            expected = {
                probe.name: value if probe.keep_history else value[:, -1:]
                for probe, value in zip(probes, values, strict=True)
            }
            yield inputs, expected

    def _inputs(self, attempt: int, batch: int, n_steps: int) -> NamedArrays:
        rng, inputs = np.random.RandomState(attempt), {}
        for node in self.stream.fed:
            if (x := self.sample.get(node.name)) is not None:
                rows = (attempt * batch + np.arange(batch)) % len(x)
                x = x[rows][:, np.arange(n_steps) % x.shape[1]]
            else:
                x = rng.uniform(-0.7, 0.7, (batch, 1, node.size))
                x = x + rng.uniform(-0.3, 0.3, (batch, n_steps, node.size))
            inputs[node.name] = x.astype(self.stream.dtype)
        return inputs

    def _arguments(self, inputs: NamedArrays, first: int, n_steps: int) -> NamedArrays:
        if not inputs and self.n_steps is None:
            return {LENGTH: np.array(n_steps, "int32")}
        piece = slice(first, first + n_steps)
        return {name: np.ascontiguousarray(x[:, piece]) for name, x in inputs.items()}

    def _in_pieces(
        self, run: Runtime, inputs: NamedArrays, pieces: list[int]
    ) -> NamedArrays:
        stream, results, done = self.stream, [], 0
        specs = stream.state_specs(self.batch or (2 if stream.fed else 1))
        state = {name: s.zeros() for name, s in specs.items()}
        for n_steps in pieces:
            results.append(run(self._arguments(inputs, done, n_steps) | state))
            state = {name: results[-1][NEXT + name] for name in state}
            done += n_steps
        return {
            probe.name: np.concatenate([r[probe.name] for r in results], axis=1)
            if probe.keep_history
            else results[-1][probe.name]
            for probe in stream.simulation.circuit.outputs
        }


def fed_arrays(stream: StreamingStep, x: Sample, option: str) -> NamedArrays:
    """The user's data for exactly the inputs of the export, by name."""
    argument = f"Simulator.export.{option}"
    found = by_port(x, stream.fed, NODE, argument)
    if missing := [node for node in stream.fed if node not in found]:
        raise ValidationError(
            f"expected data for every input of the export, got none for "
            f"{missing[0].owner}. Give it, or leave the node out of inputs=.",
            attr=argument,
        )
    if found:
        check_inputs(
            stream.simulation, {n.owner: a for n, a in found.items()}, None, argument
        )
    return {node.name: found[node].astype(stream.dtype) for node in stream.fed}


def _errors(got: np.ndarray, expected: np.ndarray) -> tuple[float, float]:
    """The typical and the largest difference, as fractions of the largest value."""
    if not np.isfinite(expected).all():
        raise SimulationError(
            "The simulator's own output is not finite on the inputs of the check, so "
            "nothing was written. Check the parameters, or pass real inputs as sample=."
        )
    if got.shape[1] != expected.shape[1] or not np.isfinite(got).all():
        return np.inf, np.inf
    got, expected = np.broadcast_arrays(got.reshape(*got.shape[:2], -1), expected)
    difference = np.abs(got - expected).max(axis=2) / (np.abs(expected).max() or 1)
    # Steps at which both are silent say nothing.
    active = np.logical_or(got.any(axis=2), expected.any(axis=2))
    medians = [
        np.median(d[a]) for d, a in zip(difference, active, strict=True) if a.any()
    ]
    return float(max(medians, default=0)), float(difference.max())
