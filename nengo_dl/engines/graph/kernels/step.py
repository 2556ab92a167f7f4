"""A plan, lowered to the stages of one step."""

from collections.abc import Callable, Iterable
from itertools import accumulate

import keras
import numpy as np

from nengo_dl.engines.graph.backends import Values
from nengo_dl.engines.graph.kernels import (  # noqa: F401  (each registers its kernels)
    compiled,
    convolution,
    events,
    filters,
    formulas,
    matmul,
    rules,
)
from nengo_dl.engines.graph.kernels.heads import Head, head_of
from nengo_dl.engines.graph.kernels.hosts import noise_key
from nengo_dl.engines.graph.kernels.intake import (
    InputProduct,
    input_products,
    take_ahead,
)
from nengo_dl.engines.graph.kernels.linear import lower_constant, lower_map
from nengo_dl.engines.graph.kernels.packing import Packing, bank_key
from nengo_dl.engines.graph.kernels.stage import (
    CONTEXT,
    ROWS,
    SEED,
    Mode,
    Stage,
    lower,
    pick,
)
from nengo_dl.hosts import Hosts
from nengo_dl.plan import loihi_weights
from nengo_dl.plan.kinds import Noise
from nengo_dl.plan.parting import parted
from nengo_dl.plan.plan import Group, LinearMap, Plan

LOGITS = "logits of "


class LoweredPlan:
    """
    The stages of a plan, and the packed parameters that they read.

    ``probes`` has the key of each readout. One in ``shared`` depends on parameters
    alone, so it is a packed parameter, and no stage writes it. One in ``heads`` also
    has its logits, under its key with ``LOGITS`` before it. ``products`` has, by
    their output, the groups that can be computed ahead of the loop. The stages keep
    some state in pieces: see `cut` and `joined`.
    """

    def __init__(self, plan: Plan, hosts: Hosts, batch: int, on_gpu: bool) -> None:
        plan, self._pieces = parted(plan, batch)
        self.plan = plan
        self.packing = Packing(plan, hosts, batch, on_gpu)
        groups = (*plan.groups, *plan.updates)
        self.noise = {noise_key(g): g for g in groups if isinstance(g.kind, Noise)}
        self.probes = [f"probe {i}" for i in range(len(plan.readouts))]
        self.shared: set[str] = set()
        self._parts: list[Callable[[Mode], Stage]] = []
        self.heads: dict[str, Head] = {
            key: head
            for key, readout in zip(self.probes, plan.readouts, strict=True)
            if (head := head_of(plan, readout))
        }

        self.products: dict[str, list[InputProduct]] = {}
        self._ahead: set[int] = set()

        for group in plan.groups:
            first = len(self._parts)
            keys = self._add_inputs(group)
            for probe, head in self.heads.items():
                if head.group is group:
                    (source,) = keys.values()
                    self._add_columns(LOGITS + probe, source, head.columns)
            self._add_kernel(group, keys)
            if products := input_products(group, self.packing):
                self.products[group.outputs["y"].name] = products
                self._ahead.update(range(first, len(self._parts)))
        self._add_readouts(late=False)
        inputs = [self._add_inputs(group) for group in plan.updates]
        for group, keys in zip(plan.updates, inputs, strict=True):
            self._add_kernel(group, keys)
        self._add_readouts(late=True)

    def stages(self, mode: Mode) -> list[Stage]:
        """The step in one mode. This traces users' code, to see what it touches."""
        skipped = self._ahead if mode.ahead else ()
        return [part(mode) for i, part in enumerate(self._parts) if i not in skipped]

    def wholes(self, keys: Iterable[str]) -> list[str]:
        """The keys, with the name of a buffer in place of those of its pieces."""
        names = {p.name: w.name for w, some in self._pieces.items() for p in some}
        return list(dict.fromkeys(names.get(key, key) for key in keys))

    def cut(self, state: Values) -> Values:
        """State as the stages have it, from state as it is stored."""
        state = dict(state)
        for whole, pieces in self._pieces.items():
            if whole.name in state:
                x, ends = state.pop(whole.name), accumulate(p.size for p in pieces)
                for piece, end in zip(pieces, ends, strict=True):
                    state[piece.name] = x[:, end - piece.size : end]
        return state

    def joined(self, state: Values) -> Values:
        """The inverse of `cut`."""
        state = dict(state)
        for whole, pieces in self._pieces.items():
            if pieces[0].name in state:
                parts = [state.pop(piece.name) for piece in pieces]
                state[whole.name] = keras.ops.concatenate(parts, 1)
        return state

    def pack(self, sources: Values) -> Values:
        """The packed parameters, from the banks, tables, layers' variables and seed."""
        sources = self._quantised(sources)
        packed = {
            key: recipe.make(sources) for key, recipe in self.packing.recipes.items()
        }
        return packed | pick(sources, (*self.packing.variables, SEED))

    def take_ahead(self, sources: Values, values: Values) -> Values:
        """The results of ``products``, which a step in an ``ahead`` mode is fed."""
        sources = self._quantised(sources)
        return {
            key: take_ahead(
                products, [p.matrix.make(sources) for p in products], values
            )
            for key, products in self.products.items()
        }

    def _quantised(self, sources: Values) -> Values:
        keys = [bank_key(i) for i in range(len(self.plan.banks))]
        banks = loihi_weights.quantise_banks(
            self.plan, [sources[k] for k in keys], keras.ops
        )
        return sources | dict(zip(keys, banks, strict=True))

    def _add_map(self, key: str, linear: LinearMap) -> str:
        evaluate = lower_map(linear, self.packing)
        buffers = [terms.buffer.name for terms in linear.terms if terms.buffer]
        reads = (*buffers, *self.packing.claim(), ROWS)
        stage = Stage(lambda values: {key: evaluate(values)}, reads, (key,))
        self._parts.append(lambda _: stage)
        return key

    def _add_columns(self, key: str, source: str, columns: slice) -> None:
        stage = Stage(lambda v: {key: v[source][:, columns]}, (source,), (key,))
        self._parts.append(lambda _: stage)

    def _add_inputs(self, group: Group) -> dict[str, str]:
        return {
            role: self._add_map(f"argument {len(self._parts)}", linear)
            for role, linear in group.inputs.items()
        }

    def _add_readouts(self, late: bool) -> None:
        for i, readout in enumerate(self.plan.readouts):
            if readout.late == late and readout.value.constant:
                key = lower_constant(readout.value, self.packing)
                self.probes[i] = key or self.packing.constant(
                    np.zeros(readout.value.size)
                )
                self.shared.update(self.packing.claim())
            elif readout.late == late:
                self._add_map(self.probes[i], readout.value)

    def _add_kernel(self, group: Group, inputs: dict[str, str]) -> None:
        kernel = lower(group.kind, group, self.packing)
        packed = self.packing.claim()

        def stage(mode: Mode) -> Stage:
            traits = kernel.traits(mode)
            outputs = {
                r: b for r, b in group.outputs.items() if r not in traits.resting
            }
            names = {role: buffer.name for role, buffer in outputs.items()}
            given = inputs | {
                r: b.name for r, b in outputs.items() if b.initial is not None
            }

            def run(values: Values) -> Values:
                results = kernel.apply(
                    {r: values[k] for r, k in given.items()}, values, mode
                )
                return {names.get(role, role): x for role, x in results.items()}

            reads = (*given.values(), *packed, *traits.reads, *CONTEXT)
            return Stage(run, reads, (*names.values(), *traits.writes), traits.place)

        self._parts.append(stage)
