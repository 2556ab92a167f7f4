"""The order of a step in C, and what each linear map comes to once constants fold."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from nengo_dl.deploy.c.statements import CListing
from nengo_dl.deploy.c.sums import GroupInputs, Summand, Sums
from nengo_dl.deploy.naming import describe_parameter
from nengo_dl.deploy.values import PlanValues
from nengo_dl.plan import kinds
from nengo_dl.plan.plan import Buffer, LinearMap
from nengo_dl.runtime.simulation import Simulation


class StepWriter:
    """
    What the code for a group is written with.

    ``known`` has the values of buffers that never change, with NaN where they do.
    """

    def __init__(self, simulation: Simulation, int8: bool) -> None:
        self.simulation, self.int8 = simulation, int8
        self.plan = plan = simulation.plan
        self.values = PlanValues(simulation, plan)
        self.code = CListing(plan.circuit.settings.dtype)
        self.known: dict[Buffer, np.ndarray] = {}
        self._spikes = {
            group.outputs["output"]
            for group in plan.groups
            if isinstance(group.kind, kinds.Neurons) and group.kind.dynamics.spiking
        }

    def sums(self, linear: LinearMap) -> Sums:
        """A linear map, with all that never changes in its offset."""
        offset, summands = self.values.offset(linear), []
        for buffer, matrix in self.values.matrices(linear).items():
            if (known := self.known.get(buffer)) is not None:
                offset += matrix @ np.nan_to_num(known)
                matrix = matrix @ sparse.diags(np.isnan(known).astype(float))
                matrix.eliminate_zeros()
            if matrix.nnz:
                largest = self.values.largest_factor(linear, buffer)
                owner = describe_parameter(largest) if largest else "indices"
                matrix = matrix.tocsr().sorted_indices()
                summands.append(Summand(buffer, matrix, owner, buffer in self._spikes))
        return Sums(offset, tuple(summands))

    def ready(self, sums: Sums) -> Sums:
        """`Sums.ready`."""
        return sums.ready(self.code, self.int8)

    def define(self, sums: Sums, name: str, index: str = "i") -> None:
        """`Sums.define`."""
        sums.define(self.code, name, index, self.int8)

    def stored(self, sums: Sums) -> Buffer:
        """A new buffer, and code that puts the sums into it."""
        buffer = Buffer("sums", len(sums.offset))
        sums.store(self.code, self.code.pointer(buffer), self.int8)
        return buffer

    def array(self, sums: Sums) -> str:
        """A pointer to the sums, for code that reads each many times."""
        if len(sums.summands) == 1 and not sums.offset.any():
            matrix, buffer = sums.summands[0].matrix, sums.summands[0].buffer
            first = int(matrix.indices[0])
            in_a_row = sparse.eye(*matrix.shape, first, format="csr")
            whole = matrix.nnz == matrix.shape[0] and not (matrix != in_a_row).nnz
            if whole and buffer not in self.plan.inputs:  # Those may not be ``real``.
                return f"({self.code.pointer(buffer)} + {first})"
        return self.code.pointer(self.stored(sums))

    def update_inputs(self) -> Sequence[GroupInputs]:
        """The inputs of each update. Those that an update would spoil are stored."""
        inputs, written = [], set[Buffer]()
        for group in self.plan.updates:
            written.update(group.outputs.values())
            given = {name: self.sums(linear) for name, linear in group.inputs.items()}
            for name, sums in given.items():
                if any(summand.buffer in written for summand in sums.summands):
                    self.code.begin("Keep what the updates will overwrite")
                    given[name] = Sums.of(self.stored(sums))
            inputs.append(given)
        return inputs
