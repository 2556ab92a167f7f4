"""The numbers in a plan, as a simulator's parameters now make them."""

import numpy as np
from nengo.exceptions import ValidationError
from scipy import sparse

from nengo_dl.plan import loihi_weights
from nengo_dl.plan.circuit import Parameter
from nengo_dl.plan.plan import Buffer, LinearMap, Plan
from nengo_dl.runtime.simulation import Simulation


class PlanValues:
    """The values for ``plan``, which is of all or part of the simulator's circuit."""

    def __init__(self, simulation: Simulation, plan: Plan) -> None:
        known, running = simulation.circuit.parameters, simulation.plan
        self._current = {
            p: loihi_weights.in_effect(running, p, x[0] if p in running.learned else x)
            for p, x in zip(known, simulation.store.get_many(known), strict=True)
        }
        self._used = used = [p for bank in plan.banks for p in bank.parameters]
        self._ends = np.cumsum([1, *(p.built.size for p in used)])
        self._vector = np.concatenate([[1.0], *(self.of(p).ravel() for p in used)])

    def of(self, parameter: Parameter) -> np.ndarray:
        """What a run uses for a parameter, in double precision."""
        value = np.asarray(self._current.get(parameter, parameter.built), float)
        if not np.isfinite(value).all():
            raise ValidationError(
                f"expected finite {parameter.attribute} for {parameter.owner}, got NaN "
                "or infinity. Training diverged: reset, or load earlier parameters.",
                attr=parameter.name,
            )
        return value

    def matrices(self, linear: LinearMap) -> dict[Buffer, sparse.csr_matrix]:
        """The matrix by which ``linear`` multiplies each buffer that it reads."""
        found = {}
        for terms in linear.terms:
            if terms.buffer is not None:
                weights = self._vector[terms.factors].prod(axis=1)
                shape = linear.size, terms.buffer.size
                entries = weights, (terms.rows, terms.columns)
                found[terms.buffer] = sparse.csr_matrix(entries, shape)
                found[terms.buffer].eliminate_zeros()
        return found

    def largest_factor(self, linear: LinearMap, buffer: Buffer) -> Parameter | None:
        """The parameter with the most entries among the weights on ``buffer``."""
        (terms,) = (terms for terms in linear.terms if terms.buffer is buffer)
        entries = np.unique(terms.factors[terms.factors > 0])
        counts = np.bincount(np.searchsorted(self._ends, entries, side="right") - 1)
        return self._used[counts.argmax()] if len(counts) else None

    def offset(self, linear: LinearMap) -> np.ndarray:
        """The part of ``linear`` that reads no buffer."""
        total = np.zeros(linear.size)
        for terms in linear.terms:
            if terms.buffer is None:
                np.add.at(total, terms.rows, self._vector[terms.factors].prod(axis=1))
        return total
