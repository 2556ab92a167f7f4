"""The simulator: a thin front that checks, delegates and returns."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn, Self

import nengo
import numpy as np
from nengo.builder import Model, Operator
from nengo.exceptions import (
    ReadonlyError,
    SimulationError,
    SimulatorClosed,
    ValidationError,
)
from nengo.utils.progress import ProgressBar

from nengo_dl import builder, config, deploy, plan
from nengo_dl._support.messages import warn
from nengo_dl.runtime import engines, explain, freeze, options, parameters, pickling
from nengo_dl.runtime.data import SimulationData
from nengo_dl.runtime.progress import build_progress
from nengo_dl.runtime.recording import Recording, sampled
from nengo_dl.runtime.scope import keras_defaults
from nengo_dl.runtime.signals import Signals
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.runtime.stepper import Stepper
from nengo_dl.tables import Table, show
from nengo_dl.training import replicas

__all__ = ["SimulationData", "Simulator"]


class Simulator:
    """
    Simulates a Nengo network, and trains it as a Keras model.

    Close it when you are done, or use it in a ``with`` block, inside which its dtype
    and device are Keras' defaults. Recorded data stays readable afterwards.

    Parameters
    ----------
    network
        The network, or None if ``model`` is already built.
    dt
        The length of a step, in seconds.
    seed
        Fixes run-time noise and the initial weights of Keras layers, but not what Nengo
        builds, which follows the network's seed. The default is that seed plus one.
    model
        A ``nengo.builder.Model`` to build into.
    device
        A device such as ``"/gpu:0"``. By default one is chosen.
    unroll_simulation
        Steps per pass of the graph's loop. It affects speed, never results.
    minibatch_size
        How many copies of the network run at once. With None there is one, and
        ``data`` has no batch axis.
    progress_bar
        True, False, or a Nengo ``ProgressBar``: for the build, and by default for runs.
    dtype
        ``"float32"``, ``"float64"`` or ``"float16"``, in place of the network's.
    optimize
        Accepted for scripts written for ``nengo.Simulator``. Planning always merges
        operators, and never changes ``model``.
    engine
        What executes ``run``: ``"native"`` (compiled CPU kernels) or ``"graph"`` (the
        Keras layer). By default the faster is chosen; ``explain`` says which.

    Attributes
    ----------
    data : SimulationData
        Recorded probes and current parameters.
    model : nengo.builder.Model
        What Nengo's builder made.
    """

    closed = True

    def __init__(
        self,
        network: nengo.Network | None,
        dt: float = 0.001,
        seed: int | None = None,
        model: Model | None = None,
        device: str | None = None,
        unroll_simulation: int = 1,
        minibatch_size: int | None = None,
        progress_bar: Any = True,
        *,
        dtype: Any = None,
        optimize: bool = True,
        engine: str | None = None,
    ) -> None:
        options.check_network(network, model, dt)
        chosen = options.Options.checked(
            network, seed, minibatch_size, unroll_simulation, device, engine
        )
        top = network if network is not None else getattr(model, "toplevel", None)
        settings = config.read_settings(top, dtype)
        options.check_precision(settings)
        self.progress_bar, self.optimize = progress_bar, optimize
        with build_progress(progress_bar, network) as progress:
            model = builder.build_model(network, dt, settings.dtype, model, progress)
        simulation = Simulation(model, plan.describe(model, settings), **vars(chosen))
        self._open(simulation, Recording(simulation.plan, simulation.minibatch_size))

    def _open(self, simulation: Simulation, recording: Recording) -> None:
        self._simulation, self._recording = simulation, recording
        self.model = simulation.model
        self.minibatch_size, self.unroll = simulation.minibatch_size, simulation.unroll
        self.stateful = simulation.settings.stateful
        self._stepper: Stepper | None = Stepper(simulation, recording)
        self._scopes = contextlib.ExitStack()
        self.data = SimulationData(simulation, recording)
        if simulation.engine is not None:
            engines.choose(simulation)
        elsewhere = simulation.device is not None and not simulation.on_first_cpu
        if replicas.active():  # Variables must be made inside the strategy's scope.
            self._trainer_of(simulation)
        elif simulation.calls_keras or elsewhere:
            _ = simulation.graph  # Faults in layers and devices show at construction.
        self.closed = False

    def _opened(self, action: str) -> Simulation:
        """The simulation, brought up to date."""
        if self.closed:
            raise SimulatorClosed(
                f"Cannot {action} after the simulator is closed. Do it inside the "
                "`with` block, or make a new simulator."
            )
        self._simulation.settle()
        return self._simulation

    def _check_idle(self, action: str) -> None:
        if self._stepper is not None and self._stepper.running is not None:
            raise SimulationError(
                f"Cannot {action} in the middle of a step, as a node or another thread "
                "would. Have the node set a flag, and look at it between calls of "
                "run or step."
            )

    @contextlib.contextmanager
    def _changing(self, action: str) -> Iterator[Simulation]:
        """The simulation between two steps, for a method that may change its values."""
        self._check_idle(action)
        simulation = self._opened(action)
        try:
            yield simulation
        finally:
            simulation.signals.refresh()

    @staticmethod
    def _trainer_of(simulation: Simulation) -> Any:
        if simulation.trainer is None:
            from nengo_dl.training.trainer import Trainer

            simulation.trainer = Trainer(simulation)
        return simulation.trainer

    @contextlib.contextmanager
    def _trainer(self, action: str) -> Iterator[Any]:
        with self._changing(action) as simulation:
            trainer = self._trainer_of(simulation)
            with simulation.store.shared():
                yield trainer

    def close(self) -> None:
        """Free the engines. ``data`` keeps the parameters and what probes recorded."""
        self.closed = True
        if (stepper := self._stepper) is None:
            return
        if stepper.running is not None:
            stepper.stop()  # `run_steps` comes back here when the step is over.
            return
        try:
            self._simulation.close()
        finally:
            self._stepper = None
            stepper.release()

    def __enter__(self) -> Self:
        simulation = self._opened("enter a `with` block")
        defaults = keras_defaults(simulation.settings.dtype, simulation.device)
        self._scopes.enter_context(defaults)
        return self

    def __exit__(self, *exception: object) -> None:
        self._scopes.close()
        self.close()

    def __del__(self) -> None:
        if not self.closed:
            warnings.warn(
                f"Simulator with model={self.model} was deallocated while open. Close "
                "it, or use it in a `with` block.",
                ResourceWarning,
                stacklevel=1,
            )

    def __getstate__(self) -> dict[str, Any]:
        self._check_idle("pickle the simulator")
        self._simulation.settle()
        saved = pickling.capture(self._simulation, self._recording)
        shown = {"progress_bar": self.progress_bar, "optimize": self.optimize}
        return {**saved, **shown, "step": self.n_steps, "closed": self.closed}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        self.progress_bar, self.optimize = saved["progress_bar"], saved["optimize"]
        self._open(*pickling.revive(saved))
        if saved["closed"]:
            self.close()

    @property
    def dt(self) -> float:
        """The length of a step, in seconds."""
        return float(self.model.dt)

    @dt.setter
    def dt(self, _: float) -> None:
        raise ReadonlyError(attr="dt", obj=self)

    @property
    def n_steps(self) -> int:
        """How many steps have been simulated."""
        stepper = self._stepper
        return self._simulation.store.step if stepper is None else stepper.n_steps

    @property
    def time(self) -> float:
        """The simulated time, in seconds."""
        return self.n_steps * self.dt

    @property
    def seed(self) -> int:
        """The seed of run-time noise."""
        return self._simulation.seed

    @property
    def rng(self) -> np.random.RandomState:
        """The generator from which the first batch element's processes drew seeds."""
        return self._simulation.hosts.row(0).rng

    @property
    def step_order(self) -> list[Operator]:
        """Nengo's operators, in an order that gives the results of a step."""
        return list(self._simulation.circuit.operators)

    @property
    def signals(self) -> Signals:
        """Parameters and state, to read and write, by the signals of ``model.sig``."""
        return self._opened("use signals").signals

    @property
    def tensor_graph(self) -> Any:
        """The Keras layer that simulates the network."""
        return self._opened("use tensor_graph").graph

    @property
    def keras_model(self) -> Any:
        """The Keras model around ``tensor_graph``, which ``fit`` trains."""
        return self._trainer_of(self._opened("use keras_model")).keras_model

    @property
    def node_inputs(self) -> dict[nengo.Node, Any]:
        """The input of ``keras_model`` for each input node."""
        return self._trainer_of(self._opened("use node_inputs")).node_inputs

    def get_name(self, obj: nengo.Node | nengo.Probe) -> str:
        """The name of an input node or probe, in data, losses and results."""
        return self._opened("look up names").name_of(obj)

    def trange(
        self, sample_every: float | None = None, dt: float | None = None
    ) -> np.ndarray:
        """The times of the recorded samples of a probe with this ``sample_every``."""
        if dt is not None:
            if sample_every is not None:
                raise ValidationError(
                    "Cannot specify both `dt` and `sample_every`. Leave out `dt`.",
                    attr="dt",
                    obj=self,
                )
            warn("`dt` is deprecated. Use `sample_every` instead.", DeprecationWarning)
            sample_every = dt
        period = 1 if sample_every is None else sample_every / self.dt
        return self.dt * (1 + np.flatnonzero(sampled(1, self.n_steps, period)))

    def run(
        self, time_in_seconds: float, progress_bar: Any = None, **kwargs: Any
    ) -> None:
        """``run_steps``, for the nearest whole number of steps."""
        self._opened("run")
        if n_steps := options.steps_in(time_in_seconds, self.dt):
            self.run_steps(n_steps, progress_bar=progress_bar, **kwargs)

    def run_steps(
        self,
        n_steps: int | None = None,
        data: Any = None,
        progress_bar: Any = None,
        stateful: bool = True,
        *,
        steps: int | None = None,
    ) -> None:
        """
        Simulate, and append the probes' values to ``data``.

        After an exception in a node, or Ctrl-C, the simulator stands at the end of a
        whole step, with everything up to there recorded, and can run on.

        Parameters
        ----------
        n_steps
            How many steps.
        data
            Values to use in place of input nodes' own: a dict from node or name to an
            array of shape ``(minibatch_size, n_steps, node.size_out)``.
        progress_bar
            In place of the simulator's setting.
        stateful
            If false, state and time go back to where they were, but for what was
            learned online.
        steps
            Nengo's name for ``n_steps``.
        """
        if steps is not None:
            if n_steps is not None:
                raise TypeError("run_steps() takes n_steps or steps, and got both.")
            n_steps = steps
        if isinstance(data, bool | ProgressBar):  # Nengo's second argument
            data, progress_bar = None, data
        bar = self.progress_bar if progress_bar is None else progress_bar
        self._run(n_steps, data, bar, stateful)

    def _run(self, n_steps: Any, data: Any, bar: Any, stateful: bool) -> None:
        stepper = self._stepper
        if stepper is None or stepper.running is not None:
            self._opened("run")
            self._check_idle("run")
        assert stepper is not None
        try:
            stepper.run(n_steps, data, bar, stateful)
        finally:
            if self.closed:
                self.close()

    def step(self, **kwargs: Any) -> None:
        """``run_steps(1)``, without a progress bar."""
        if kwargs or type(self).run_steps is not Simulator.run_steps:
            self.run_steps(1, **{"progress_bar": False, **kwargs})
        else:
            self._run(1, None, False, True)

    def reset(
        self,
        seed: int | None = None,
        include_trainable: bool = True,
        include_probes: bool = True,
        include_processes: bool = True,
    ) -> None:
        """
        Go back to the initial state, at time 0.

        Parameters
        ----------
        seed
            A new seed for run-time noise. What Nengo built stays as it is.
        include_trainable
            Also undo training, loading and online learning. Keras layers' weights and
            the optimizer's state are never reset.
        include_probes
            Also forget the recorded data.
        include_processes
            Also start every process again from the seed.
        """
        with self._changing("reset") as simulation:
            if seed is not None:
                simulation.seed = options.checked_seed(seed, "Simulator.reset.seed")
                warn(
                    "A new seed changes run-time noise only. For new encoders, "
                    "decoders or Keras weights, make a new simulator."
                )
            simulation.reset(include_trainable, include_processes)
        if include_probes:
            self.clear_probes()

    def soft_reset(
        self, include_trainable: bool = False, include_probes: bool = False
    ) -> None:
        """Deprecated: ``reset`` with ``include_processes=False``."""
        warn(
            "soft_reset is deprecated. Use reset(include_processes=False).",
            DeprecationWarning,
        )
        self.reset(None, include_trainable, include_probes, include_processes=False)

    def clear_probes(self) -> None:
        """Forget the recorded data, and nothing else."""
        self._recording.clear()

    def explain(self) -> Table:
        """Show, and return, the groups that a step runs and what each costs."""
        table = explain.explain(self._opened("explain"))
        show(table)
        return table

    def predict(
        self,
        x: Any = None,
        n_steps: int | None = None,
        stateful: bool = False,
        **kwargs: Any,
    ) -> dict[nengo.Probe, np.ndarray]:
        """
        Each probe's values, as ``(examples, steps, ...)``, for any number of examples.

        Parameters
        ----------
        x
            Inputs of shape ``(examples, steps, node.size_out)``: a dict by node or
            name, a list in the nodes' order, or one array. Nodes left out give their
            own values. A generator, ``PyDataset`` or dataset gives minibatches.
        n_steps
            How many steps, if ``x`` does not show it.
        stateful
            If true, each minibatch goes on from the state that the last one left.
        kwargs
            For ``keras.Model.predict``.
        """
        with self._trainer("predict") as trainer:
            return trainer.predict(x, n_steps, stateful, **kwargs)

    def predict_on_batch(
        self,
        x: Any = None,
        n_steps: int | None = None,
        stateful: bool = False,
        **kwargs: Any,
    ) -> dict[nengo.Probe, np.ndarray]:
        """``predict`` for one minibatch, with less overhead."""
        with self._trainer("predict") as trainer:
            return trainer.predict_on_batch(x, n_steps, stateful, **kwargs)

    def compile(
        self,
        *args: Any,
        loss: Any = None,
        metrics: Any = None,
        loss_weights: Any = None,
        **kwargs: Any,
    ) -> None:
        """
        Choose the optimizer, losses and metrics for ``fit`` and ``evaluate``.

        ``loss``, ``metrics`` and ``loss_weights`` are each one value for all probes, a
        list in the probes' order, or a dict by probe or name. The rest goes to
        ``keras.Model.compile``, whose first argument is the optimizer.
        """
        with self._trainer("compile") as trainer:
            trainer.compile(
                *args, loss=loss, metrics=metrics, loss_weights=loss_weights, **kwargs
            )

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        n_steps: int | None = None,
        stateful: bool = False,
        **kwargs: Any,
    ) -> Any:
        """
        Train the parameters, and return Keras' ``History``.

        ``y`` has the probes' targets, in the forms that ``predict`` takes for ``x``.
        Other keywords go to ``keras.Model.fit``.
        """
        with self._trainer("fit") as trainer:
            return trainer.fit(x, y, n_steps, stateful, **kwargs)

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        n_steps: int | None = None,
        stateful: bool = False,
        **kwargs: Any,
    ) -> dict[str, float]:
        """Losses and metrics by name, in inference mode. Arguments are as ``fit``'s."""
        with self._trainer("evaluate") as trainer:
            return trainer.evaluate(x, y, n_steps, stateful, **kwargs)

    def check_gradients(
        self,
        inputs: Any = None,
        outputs: Any = None,
        atol: float = 1e-5,
        rtol: float = 1e-3,
    ) -> dict[nengo.Probe, dict[str, list[np.ndarray]]]:
        """Compare the probes' Jacobians by the inputs with finite differences."""
        with self._trainer("check gradients") as trainer:
            return trainer.check_gradients(inputs, outputs, atol, rtol)

    def save_params(
        self,
        path: str | Path,
        include_state: bool = False,
        include_non_trainable: bool | None = None,
    ) -> None:
        """
        Write the parameters, and the state if asked, to an ``.npz`` file.

        ``include_non_trainable`` is the deprecated name of ``include_state``.
        """
        include_state = _state_option(include_state, include_non_trainable)
        if include_state:
            self._check_idle("save the state")
        parameters.save_params(self._opened("save parameters"), path, include_state)

    def load_params(
        self,
        path: str | Path,
        include_state: bool = False,
        include_non_trainable: bool | None = None,
    ) -> None:
        """Read what ``save_params``, or Keras' ``ModelCheckpoint``, wrote."""
        include_state = _state_option(include_state, include_non_trainable)
        with self._changing("load parameters") as simulation:
            parameters.load_params(simulation, path, include_state)

    def list_params(self) -> Table:
        """Which array of a parameter file belongs to which object."""
        return parameters.list_params(self._opened("list parameters"))

    def get_nengo_params(self, nengo_objs: Any, as_dict: bool = False) -> Any:
        """Constructor keywords that make trained ensembles and connections again."""
        self._simulation.settle()
        return freeze.get_nengo_params(self._simulation, nengo_objs, as_dict)

    def freeze_params(self, objs: Any) -> None:
        """Write the current parameters into networks, ensembles or connections."""
        freeze.freeze_params(self._opened("freeze parameters"), objs)

    def export(
        self, path: str | Path, format: str | None = None, **options: Any
    ) -> Any:
        """
        Write the network for another runtime, and check what was written.

        ``format`` is ``"saved_model"``, ``"litert"``, ``"onnx"``, ``"stablehlo"``,
        ``"loihi"`` or ``"nir"``. By default it follows a ``path`` that ends in
        ``.tflite``, ``.onnx``, ``.mlir`` or ``.nir``, and is otherwise a SavedModel.
        The how-to guides list each format's ``options``. Returns a
        `nengo_dl.deploy.Export`.
        """
        return deploy.export(self._opened("export"), path, format, **options)

    def check_loihi(self, **options: Any) -> Table:
        """Everything in the network that the Loihi chip cannot take, with remedies."""
        return deploy.check_loihi(self._opened("check for Loihi"), **options)

    def cost_report(
        self, x: Any = None, n_steps: int | None = None, **options: Any
    ) -> Table:
        """Spikes, synaptic operations and estimated energy by layer, for ``x``."""
        return deploy.cost_report(self._opened("count costs"), x, n_steps, **options)

    def train(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raises an error: use ``compile`` and ``fit``."""
        raise SimulationError("Simulator.train no longer exists. Use compile and fit.")

    def loss(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raises an error: use ``compile`` and ``evaluate``."""
        raise SimulationError(
            "Simulator.loss no longer exists. Use compile and evaluate."
        )


def _state_option(include_state: bool, include_non_trainable: bool | None) -> bool:
    if include_non_trainable is None:
        return include_state
    warn("include_non_trainable is deprecated. Use include_state.", DeprecationWarning)
    return include_non_trainable
