"""
The packed parameters: what kernels read, as functions of the user's parameters.

They are computed once per call, outside the loop, and differentiably. Index arrays and
other constants are tensors among them, so that they stay out of the compiled program.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import mul

import keras
import numpy as np
from keras import ops

from nengo_dl.engines.graph.backends import Tensor, Values
from nengo_dl.engines.graph.kernels.selection import NOTHING, Select, selection
from nengo_dl.hosts import Hosts
from nengo_dl.plan.circuit import Parameter
from nengo_dl.plan.plan import Plan


def bank_key(index: int) -> str:
    """The name of a bank among the values that recipes are given."""
    return f"bank {index}"


@dataclass(frozen=True)
class Recipe:
    """How to make an array from the ``banks`` and the constant tables."""

    make: Callable[[Values], Tensor]
    banks: frozenset[int]

    def then(self, function: Callable[[Tensor], Tensor]) -> "Recipe":
        """The recipe for a function of this array."""
        return Recipe(lambda sources: function(self.make(sources)), self.banks)


class Packing:
    """Collects what kernels ask for while they are lowered, and names each thing."""

    def __init__(self, plan: Plan, hosts: Hosts, batch: int, on_gpu: bool) -> None:
        self.plan = plan
        self.hosts = hosts
        self.batch = batch
        self.on_gpu = on_gpu
        self.settings = plan.circuit.settings
        self.dtype = self.settings.dtype
        self.dt = float(plan.circuit.dt)
        self.tables: dict[str, np.ndarray] = {}
        self.recipes: dict[str, Recipe] = {}
        self.variables: dict[str, keras.Variable] = {}
        self._variable_keys: dict[int, str] = {}
        self._unclaimed: list[str] = []
        self._offsets = np.array([bank.offset for bank in plan.banks], np.int64)

    def table(self, array: np.ndarray) -> str:
        """Store a constant for recipes."""
        key = f"table {len(self.tables)}"
        self.tables[key] = array
        return key

    def add(self, recipe: Recipe) -> str:
        """The key under which a kernel will find what ``recipe`` makes."""
        key = f"packed {len(self.recipes)}"
        self.recipes[key] = recipe
        self._unclaimed.append(key)
        return key

    def constant(self, array: np.ndarray) -> str:
        """The key under which a kernel will find ``array``."""
        key = self.table(array.astype(self.dtype) if array.dtype.kind == "f" else array)
        return self.add(Recipe(lambda sources: sources[key], frozenset()))

    def variable(self, variable: keras.Variable) -> str:
        """The key under which a kernel will find the value of a layer's variable."""
        key = self._variable_keys.setdefault(
            id(variable), f"variable {len(self.variables)}"
        )
        self.variables[key] = variable
        return key

    def claim(self) -> tuple[str, ...]:
        """The keys handed out since the last claim."""
        keys, self._unclaimed = tuple(self._unclaimed), []
        return keys

    def select(self, indices: np.ndarray, size: int) -> Select:
        """A function that takes ``indices`` of a buffer, within the step."""
        return selection(indices, size, 1, self.constant)

    def take(self, recipe: Recipe, indices: np.ndarray, size: int) -> Recipe:
        """The recipe for ``indices`` along the first axis of another's array."""
        select = selection(indices, size, 0, self.table)
        return Recipe(lambda s: select(recipe.make(s), s), recipe.banks)

    def stack(self, parameters: Sequence[Parameter]) -> Recipe:
        """Parameters of equal size, one to a row."""
        slots = [self.plan.slots[parameter] for parameter in parameters]
        banks = sorted({slot.bank for slot in slots})
        counts = [len(self.plan.banks[bank].parameters) for bank in banks]
        starts = dict(zip(banks, np.cumsum([0, *counts]), strict=False))
        rows = np.array([starts[slot.bank] + slot.index for slot in slots])
        joined = _joined(banks, (-1, parameters[0].built.size))
        return self.take(joined, rows, sum(counts))

    def position(self, parameter: Parameter) -> int:
        """Where a parameter begins in the parameter vector."""
        slot = self.plan.slots[parameter]
        return self.plan.banks[slot.bank].offset + slot.index * parameter.built.size

    def entries(self, indices: np.ndarray) -> Recipe:
        """Entries of the parameter vector, reading only the banks that hold them."""
        owners = np.searchsorted(self._offsets, indices, side="right") - 1
        banks = np.unique(owners[indices > 0])
        sizes = [int(np.prod(self.plan.banks[bank].shape)) for bank in banks]
        with_one = int(np.any(indices == 0) or not len(banks))
        shifts = np.zeros(len(self._offsets) + 1, np.int64)  # the last is for owner -1
        shifts[banks] = np.cumsum([with_one, *sizes])[:-1] - self._offsets[banks]
        joined = _joined(banks.tolist(), (-1,), self.dtype if with_one else None)
        return self.take(joined, indices + shifts[owners], with_one + sum(sizes))

    def products(self, factors: np.ndarray) -> Recipe:
        """The coefficient of each term."""
        if factors.shape[1] == 0:
            factors = np.zeros((len(factors), 1), np.int64)
        columns = [column for column in factors.T if column.any()] or [factors[:, 0]]
        parts = [self.entries(column.astype(np.int64)) for column in columns]
        return Recipe(
            lambda sources: reduce(mul, (part.make(sources) for part in parts)),
            frozenset().union(*(part.banks for part in parts)),
        )

    def sums(self, factors: np.ndarray, places: np.ndarray, size: int) -> Recipe:
        """A vector with each term's coefficient added at its place."""
        total = self.products(factors)
        while len(np.unique(places)) < len(places):
            total, places = self._partial_sums(total, places)
        sources = np.full(size, NOTHING)
        sources[places] = np.arange(len(places))
        return self.take(total, sources, len(places))

    def _partial_sums(
        self, terms: Recipe, places: np.ndarray
    ) -> tuple[Recipe, np.ndarray]:
        """
        Fewer terms with the same sums, and their places.

        A ``segment_sum`` would add in an order that varies from run to run on a GPU.
        """
        order = np.argsort(places, kind="stable")
        places = places[order]
        ranks = np.arange(len(places)) - np.searchsorted(places, places)
        width = -(-len(places) // np.count_nonzero(ranks == 0))
        firsts = ranks % width == 0
        grid = np.full((np.count_nonzero(firsts), width), NOTHING)
        grid[np.cumsum(firsts) - 1, ranks % width] = order
        padded = self.take(terms, grid.ravel(), len(places))
        sums = padded.then(lambda x: ops.sum(ops.reshape(x, grid.shape), axis=1))
        return sums, places[firsts]


def _joined(
    banks: Iterable[int], shape: tuple[int, ...], one: str | None = None
) -> Recipe:
    """Banks, reshaped and laid end to end, after a 1 of the type ``one`` if given."""

    def make(sources: Values) -> Tensor:
        parts = [sources[bank_key(bank)] for bank in banks]
        # With hundreds of banks, operations that do nothing take a second to trace.
        parts = [
            x if len(x.shape) == 1 == len(shape) else ops.reshape(x, shape)
            for x in parts
        ]
        parts = [ops.ones((1,), one), *parts] if one else parts
        return parts[0] if len(parts) == 1 else ops.concatenate(parts, 0)

    return Recipe(make, frozenset(banks))
