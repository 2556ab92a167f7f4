"""What a ``TensorGraph`` does, kept out of reach of Keras' tracking of attributes."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial

import numpy as np
from keras import ops

from nengo_dl.engines.graph import backends
from nengo_dl.engines.graph.backends import Extent, Tensor, Values
from nengo_dl.engines.graph.kernels import layers
from nengo_dl.engines.graph.kernels.loop import RULER
from nengo_dl.engines.graph.kernels.packing import bank_key
from nengo_dl.engines.graph.kernels.penalties import attach_penalties
from nengo_dl.engines.graph.kernels.program import GraphProgram
from nengo_dl.engines.graph.kernels.segments import without_gradient
from nengo_dl.engines.graph.kernels.stage import ROWS, SEED, STEP, Mode, pick
from nengo_dl.engines.graph.kernels.step import LOGITS, LoweredPlan
from nengo_dl.engines.graph.lending import Borrower
from nengo_dl.engines.graph.state import SavedState, VariableMaker, initial_rows
from nengo_dl.hosts import Hosts
from nengo_dl.plan.kinds import Neurons
from nengo_dl.plan.plan import Plan
from nengo_dl.storage.store import Store

# The golden ratio in 31 bits: its multiples are far from each other and from 0.
_SEED_STRIDE = 0x4F1BBCDD


def _signed(seed: int) -> int:
    return (seed + 2**31) % 2**32 - 2**31


class GraphSimulation:
    """A plan's variables, made by ``add``, and a program for each mode that is used."""

    def __init__(
        self,
        plan: Plan,
        hosts: Hosts,
        store: Store,
        batch: int,
        seed: int,
        unroll: int,
        on_gpu: bool,
        add: VariableMaker,
    ) -> None:
        self.plan, self.hosts, self.unroll, self.on_gpu = plan, hosts, unroll, on_gpu
        self.store, self.settings = store, plan.circuit.settings
        self.dtype = dtype = self.settings.dtype
        self.add = add
        self.layer_of = layers.layers_of(plan)
        layers.build_layers(plan, batch, seed)
        self.step = LoweredPlan(plan, hosts, batch, on_gpu)
        self.tables = {
            k: ops.convert_to_tensor(x) for k, x in self.step.packing.tables.items()
        }
        self.banks = [
            add(
                bank.name, bank.shape, dtype, partial(bank.built, dtype), bank.trainable
            )
            for bank in plan.banks
        ]
        attach_penalties(plan, self.banks)
        self.saved = SavedState(plan, store, batch, self.banks, add)
        self.borrower = Borrower(store, self.banks, self.saved)
        self.noise_seed = add("noise_seed", (), "int", lambda: _signed(seed))
        self.noise_calls = add("noise_calls", (), "int", lambda: 0)
        self.noisy = any(map(layers.seed_states, self.layer_of.values())) or any(
            isinstance(g.kind, Neurons) and g.kind.dynamics.random for g in plan.groups
        )
        self._programs: dict[tuple[Mode, frozenset[str]], GraphProgram] = {}
        #: Counts the calls of `forget_programs`. What was traced before one is stale.
        self.revision = 0

    def replanned(self, plan: Plan) -> "GraphSimulation":
        """The same for another plan, with these variables wherever they fit."""
        self.add.start_again()
        batch, seed = self.saved.batch, int(self.noise_seed.numpy())
        other = GraphSimulation(
            plan,
            self.hosts,
            self.store,
            batch,
            seed,
            self.unroll,
            self.on_gpu,
            self.add,
        )
        other.revision = self.revision + 1
        other.borrower.exposed = self.borrower.exposed
        other.saved.read_only = self.saved.read_only
        return other

    @property
    def whole(self) -> bool:
        """Whether the loop is one XLA program, in inference and in training."""
        return self.compilable and all(self.program(t).whole for t in (False, True))

    @property
    def compilable(self) -> bool:
        """Whether XLA could take the whole loop, even if it is faster in pieces."""
        places = self.program(training=False).places - {"library"}
        return backends.current().COMPILES_HOST_CALLS or not (places or self.step.noise)

    def program(
        self, training: bool, portable: bool = False, ahead: bool = False
    ) -> GraphProgram:
        """The program for a mode, and for what is trainable at present."""
        settings, packing = self.settings, self.step.packing
        if settings.learning_phase is not None:
            training = settings.learning_phase
        mode = Mode(bool(training) and not settings.inference_only, portable, ahead)
        free = {i for i, bank in enumerate(self.banks) if bank.trainable}
        frozen = frozenset(
            [key for key, recipe in packing.recipes.items() if not recipe.banks & free]
            + [
                k
                for k, v in packing.variables.items()
                if settings.inference_only or not v.trainable
            ]
        )
        if (mode, frozen) not in self._programs:
            self._programs[mode, frozen] = GraphProgram(
                self.step, mode, frozen, self.unroll
            )
        return self._programs[mode, frozen]

    def forget_programs(self) -> None:
        """Trace anew, since the initial state or a layer's constants have changed."""
        self._programs, self.revision = {}, self.revision + 1

    def sources(self) -> Values:
        """All that the packed parameters are made from."""
        variables = {bank_key(i): bank for i, bank in enumerate(self.banks)}
        variables |= self.step.packing.variables
        values = {key: backends.current().read(v) for key, v in variables.items()}
        return values | self.tables | {SEED: ops.cast(self.noise_seed.value, "int32")}

    def reset_noise(self, seed: int) -> None:
        """Start the noise again."""
        self.noise_seed.assign(_signed(seed))
        self.noise_calls.assign(0)

    def takes_ahead(self, length: Extent) -> bool:
        """Whether a call of this length has products that it takes before the loop."""
        return bool(self.step.products) and not (
            isinstance(length, int) and length == 1
        )

    def next_seed(self, stateful: bool) -> Tensor:
        """The seed of a call. Those that are not stateful all start at one step."""
        seed = ops.cast(self.noise_seed.value, "int32")
        if self.noisy and not stateful:
            seed += ops.cast(self.noise_calls.value, "int32") * _SEED_STRIDE
            self.noise_calls.assign(self.noise_calls.value + 1)
        return seed

    def call(
        self,
        inputs: Sequence[Tensor],
        batch: Extent,
        length: Extent,
        training: bool,
        stateful: bool,
        first: int,
        hints: Values,
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Run from the saved state, keep what is to be kept; give probes and losses."""
        sources, ahead = self.sources(), self.takes_ahead(length)
        program, values = self.program(training, ahead=ahead), self.step.pack(sources)
        values |= self._context(inputs, batch, length, first) | hints
        if ahead:
            with self._precisely():
                values |= self.step.take_ahead(sources, values)
        names = self.step.wholes(program.loop.reads)
        values |= self.step.cut(self.saved.read(names, values[ROWS], first, stateful))
        values[SEED] = self.next_seed(stateful)
        results = self._run(program, values)
        carried = without_gradient(pick(results, program.loop.remembered))
        self.keep(carried, first, length if stateful else None)
        losses = [ops.mean(results[key]) for key in program.loop.losses]
        return self._probes(values | results, length), losses

    def keep(self, results: Values, first: int, steps: "Extent | None") -> None:
        """Assign the state and the layers' variables, as ``SavedState.write`` says."""
        self.saved.write(self.step.joined(results), first, steps)
        for key, variable in self.step.packing.variables.items():
            if key in results:
                variable.assign(results[key])

    def initial_state(self, batch: Extent) -> Values:
        """Every value that ``simulate`` carries, at time 0."""
        state = initial_rows(self.store, self.saved.buffers, batch)
        variables = self.step.packing.variables
        changed = [key for key in self.program(False).loop.carried if key in variables]
        state |= {key: backends.current().read(variables[key]) for key in changed}
        return state | {STEP: ops.zeros((), "int32")}

    def simulate(
        self,
        packed: Values,
        state: Values,
        inputs: Sequence[Tensor],
        training: bool,
        portable: bool,
    ) -> tuple[Values, list[Tensor]]:
        """The new state and the probes, as a pure function."""
        batch = next((ops.shape(x)[0] for x in inputs if x.shape[0] != 1), 1)
        length = ops.shape(inputs[0])[1]
        values = packed | self.step.cut(state) | self._context(inputs, batch, length, 0)
        results = self._run(self.program(training, portable), values)
        new = pick(state | self.step.joined(results), state)
        new[STEP] = state[STEP] + length
        return new, self._probes(values | results, length)

    def _context(
        self, inputs: Sequence[Tensor], batch: Extent, length: Extent, first: int
    ) -> Values:
        feeds = zip(self.plan.inputs, inputs, strict=False)
        return {buffer.name: ops.cast(x, self.dtype) for buffer, x in feeds} | {
            ROWS: first + ops.arange(batch, dtype="int32"),
            RULER: ops.zeros((length, 0), self.dtype),
        }

    def _run(self, program: GraphProgram, values: Values) -> Values:
        backend = backends.current()
        length, batch = ops.shape(values[RULER])[0], ops.shape(values[ROWS])[0]

        def ahead(
            step: np.ndarray, rows: np.ndarray, ruler: np.ndarray
        ) -> list[np.ndarray]:
            return [
                self.hosts.ahead(
                    group, int(step) + 1, len(ruler), len(rows), int(rows[0])
                )
                for group in self.step.noise.values()
            ]

        if self.step.noise:
            shapes = [
                (batch, length, g.outputs["out0"].size)
                for g in self.step.noise.values()
            ]
            arguments = [values[key] for key in (STEP, ROWS, RULER)]
            drawn = backend.call_host(ahead, arguments, shapes, self.dtype)
            values = values | dict(zip(self.step.noise, drawn, strict=True))
        with self._precisely():
            return program(values)

    def _precisely(self) -> AbstractContextManager[object]:
        return backends.current().tracing(self.on_gpu and self.dtype == "float32")

    def _probes(self, results: Values, length: Extent) -> list[Tensor]:
        outputs = []
        for key, readout in zip(self.step.probes, self.plan.readouts, strict=True):
            head = self.step.heads.get(key)
            x = results[LOGITS + key if head else key]
            steps = length if readout.output.keep_history else 1
            if key in self.step.shared:
                x = ops.broadcast_to(x, (1, steps, readout.value.size))
            else:
                x = ops.swapaxes(x, 0, 1) if readout.output.keep_history else x[:, None]
            shape = (ops.shape(x)[0], steps, *map(int, readout.output.shape))
            x = ops.reshape(x, shape)
            outputs.append(head.activation(x) if head else x)
        return outputs
