"""The simulator: a thin front that checks, delegates and returns."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Self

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
from nengo_dl.runtime.spikes import Spikes
from nengo_dl.runtime.stepper import Stepper
from nengo_dl.tables import Table, show
from nengo_dl.training import replicas

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import TypeAlias, TypeVar

    import keras
    from numpy.typing import ArrayLike, DTypeLike

    from nengo_dl.runtime.freeze import Keywords
    from nengo_dl.runtime.progress import ProgressChoice
    from nengo_dl.tensor_graph import TensorGraph
    from nengo_dl.training.trainer import Trainer

    T = TypeVar("T")
    #: One value, or one for each input node or probe: in order, or by object or name.
    Each: TypeAlias = (
        T | Sequence[T] | Mapping[nengo.Node | nengo.Probe | str, T] | None
    )
    Arrays: TypeAlias = Each[ArrayLike]
    Data: TypeAlias = Arrays | keras.utils.PyDataset | Iterable[object]
    Measure: TypeAlias = str | Callable[..., object]
    Trainable: TypeAlias = nengo.Ensemble | nengo.ensemble.Neurons | nengo.Connection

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
        A device such as ``"/gpu:0"``. By default one is chosen. A machine with no
        GPU warns, and uses its CPU.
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

    Examples
    --------
    The examples of the methods use this network too.

    >>> import nengo, nengo_dl, numpy as np
    >>> with nengo.Network(seed=0) as net:
    ...     stimulus = nengo.Node([0.5])
    ...     ens = nengo.Ensemble(50, 1, neuron_type=nengo.RectifiedLinear())
    ...     conn = nengo.Connection(stimulus, ens, transform=1, synapse=None)
    ...     probe = nengo.Probe(ens)
    >>> with nengo_dl.Simulator(net) as sim:
    ...     sim.run(0.1)
    >>> sim.data[probe][-1].round(1)
    array([0.5], dtype=float32)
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
        progress_bar: ProgressChoice = True,
        *,
        dtype: DTypeLike | None = None,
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
    def _trainer_of(simulation: Simulation) -> Trainer:
        if simulation.trainer is None:
            from nengo_dl.training.trainer import Trainer

            simulation.trainer = Trainer(simulation)
        return simulation.trainer

    @contextlib.contextmanager
    def _trainer(self, action: str) -> Iterator[Trainer]:
        with self._changing(action) as simulation:
            simulation.follow_code()
            trainer = self._trainer_of(simulation)
            with simulation.store.shared():
                yield trainer
            simulation.plan.tracing.warn_if_changed(action)

    def _current(self, action: str) -> Simulation:
        """``_opened``, and compiled for the values that users' code would read now."""
        simulation = self._opened(action)
        if self._stepper is not None and self._stepper.running is None:
            simulation.follow_code()
        return simulation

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

    def __getstate__(self) -> dict[str, object]:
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
        """The seed of run-time noise. A new one takes effect at ``reset``."""
        waiting = self._simulation.next_seed
        return self._simulation.seed if waiting is None else waiting

    @seed.setter
    def seed(self, seed: int) -> None:
        self._simulation.next_seed = options.checked_seed(seed, "Simulator.seed")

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
        """
        Parameters and state, to read and write, by the signals of ``model.sig``.

        Examples
        --------
        >>> with nengo_dl.Simulator(net) as sim:
        ...     sim.signals[sim.model.sig[conn]["weights"]][...] = 0  # a lesion
        ...     sim.step()
        >>> bool(abs(sim.data[probe][0, 0]) < 0.05)
        True
        """
        return self._opened("use signals").signals

    @property
    def tensor_graph(self) -> TensorGraph:
        """The Keras layer that simulates the network."""
        return self._current("use tensor_graph").graph

    @property
    def keras_model(self) -> keras.Model:
        """The Keras model around ``tensor_graph``, which ``fit`` trains."""
        return self._trainer_of(self._current("use keras_model")).keras_model

    @property
    def node_inputs(self) -> dict[nengo.Node, keras.KerasTensor]:
        """The input of ``keras_model`` for each input node."""
        return self._trainer_of(self._opened("use node_inputs")).node_inputs

    def get_name(self, obj: nengo.Node | nengo.Probe) -> str:
        """
        The name of an input node or probe, in data, losses and results.

        Parameters
        ----------
        obj
            A probe, or a node with ``size_in=0``.
        """
        return self._opened("look up names").name_of(obj)

    def spikes(self, probe: nengo.Probe) -> Spikes | list[Spikes]:
        """
        The times and neurons of a probe's spikes, with no dense array in between.

        With a ``minibatch_size``, it gives a list, with one for each batch element.

        Parameters
        ----------
        probe
            An unfiltered probe of spiking neurons, or of a `PoissonInput` node.

        Examples
        --------
        >>> with nengo.Network() as net:
        ...     cell = nengo.Ensemble(1, 1, gain=[1], bias=[2])
        ...     probe = nengo.Probe(cell.neurons)
        >>> with nengo_dl.Simulator(net, progress_bar=False) as sim:
        ...     sim.run(0.1)
        >>> times, indices = sim.spikes(probe)
        """
        found = self._recording.spikes(probe)
        return found if self._simulation.batched else found[0]

    def trange(
        self, sample_every: float | None = None, dt: float | None = None
    ) -> np.ndarray:
        """
        The times of a probe's samples, in seconds.

        Parameters
        ----------
        sample_every
            That of the probe. By default, every step is a sample.
        dt
            The deprecated name of ``sample_every``.
        """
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
        self,
        time_in_seconds: float,
        progress_bar: ProgressChoice = None,
        **kwargs: Arrays | bool,
    ) -> None:
        """
        Simulate for a length of time, and append the probes' values to ``data``.

        Parameters
        ----------
        time_in_seconds
            It is rounded to the nearest whole number of steps.
        progress_bar
            In place of the simulator's setting.
        kwargs
            ``data`` and ``stateful``, as in ``run_steps``.

        Examples
        --------
        >>> with nengo_dl.Simulator(net) as sim:
        ...     sim.run(0.25)
        >>> sim.n_steps, sim.data[probe].shape
        (250, (250, 1))
        """
        self._opened("run")
        if n_steps := options.steps_in(time_in_seconds, self.dt):
            self.run_steps(n_steps, progress_bar=progress_bar, **kwargs)  # type: ignore[arg-type]

    def run_steps(
        self,
        n_steps: int | None = None,
        data: Arrays = None,
        progress_bar: ProgressChoice = None,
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

        Examples
        --------
        >>> levels = np.full((2, 10, 1), [[[-0.5]], [[0.3]]])
        >>> with nengo_dl.Simulator(net, minibatch_size=2) as sim:
        ...     sim.run_steps(10, data={stimulus: levels})
        >>> np.allclose(sim.data[probe], levels, atol=0.05)
        True
        """
        if steps is not None:
            if n_steps is not None:
                raise TypeError("run_steps() takes n_steps or steps, and got both.")
            n_steps = steps
        if isinstance(data, bool | ProgressBar):  # Nengo's second argument
            data, progress_bar = None, data
        bar = self.progress_bar if progress_bar is None else progress_bar
        self._run(n_steps, data, bar, stateful)

    def _run(
        self, n_steps: int | None, data: Arrays, bar: ProgressChoice, stateful: bool
    ) -> None:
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

    def step(self, **kwargs: Arrays | bool) -> None:
        """
        Simulate one step, without a progress bar.

        Parameters
        ----------
        kwargs
            ``data`` and ``stateful``, as in ``run_steps``.

        Examples
        --------
        >>> with nengo_dl.Simulator(net) as sim:
        ...     while sim.time < 0.0095:
        ...         sim.step(data={stimulus: [[[sim.time]]]})
        >>> sim.n_steps
        10
        """
        if kwargs or type(self).run_steps is not Simulator.run_steps:
            self.run_steps(1, **{"progress_bar": False, **kwargs})  # type: ignore[arg-type]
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

        Examples
        --------
        >>> with nengo_dl.Simulator(net) as sim:
        ...     sim.run(0.1)
        ...     sim.reset()
        ...     sim.n_steps, len(sim.data[probe])
        (0, 0)
        """
        with self._changing("reset") as simulation:
            if seed is not None:
                simulation.next_seed = options.checked_seed(
                    seed, "Simulator.reset.seed"
                )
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
        """
        Deprecated: ``reset`` with ``include_processes=False``.

        Parameters
        ----------
        include_trainable, include_probes
            As in ``reset``.
        """
        warn(
            "soft_reset is deprecated. Use reset(include_processes=False).",
            DeprecationWarning,
        )
        self.reset(None, include_trainable, include_probes, include_processes=False)

    def clear_probes(self) -> None:
        """Forget the recorded data, and nothing else."""
        self._recording.clear()

    def explain(self) -> Table:
        """
        Show, and return, the groups that a step runs and what each costs.

        Steps are timed on a copy, so the simulator stays as it is. Code that runs in
        Python is not called: its row has the file, line and reason that keep it there,
        and the time that it took in the last run.
        """
        self._check_idle("explain")
        table = explain.explain(self._current("explain"))
        show(table)
        return table

    def predict(
        self,
        x: Data = None,
        n_steps: int | None = None,
        stateful: bool = False,
        **kwargs: object,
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
            ``steps``, ``callbacks`` and ``verbose``, as in ``keras.Model.predict``.

        Examples
        --------
        >>> x = np.linspace(-1, 1, 40).reshape(40, 1, 1)
        >>> with nengo_dl.Simulator(net, minibatch_size=8) as sim:
        ...     sim.predict({stimulus: x}, verbose=0)[probe].shape
        (40, 1, 1)
        """
        with self._trainer("predict") as trainer:
            return trainer.predict(x, n_steps, stateful, **kwargs)  # type: ignore[arg-type]

    def predict_on_batch(
        self,
        x: Arrays = None,
        n_steps: int | None = None,
        stateful: bool = False,
        **kwargs: object,
    ) -> dict[nengo.Probe, np.ndarray]:
        """
        ``predict`` for one minibatch, with less overhead.

        Parameters
        ----------
        x, n_steps, stateful, kwargs
            As in ``predict``, with at most ``minibatch_size`` examples.
        """
        with self._trainer("predict") as trainer:
            return trainer.predict_on_batch(x, n_steps, stateful, **kwargs)

    def compile(
        self,
        *args: keras.Optimizer | Each[Measure],
        loss: Each[Measure] = None,
        metrics: Each[Measure | Sequence[Measure]] = None,
        loss_weights: Each[float] = None,
        **kwargs: object,
    ) -> None:
        """
        Choose the optimizer, losses and metrics for ``fit`` and ``evaluate``.

        Parameters
        ----------
        args
            The optimizer, or its name. ``evaluate`` needs none.
        loss
            A Keras loss, its name, or a function of the targets and the outputs. It is
            one for all probes, a list in the probes' order, or a dict by probe or name.
        metrics
            What to report besides the losses, in the same forms.
        loss_weights
            The factor of each probe's loss in their sum, in the same forms.
        kwargs
            For ``keras.Model.compile``.

        Examples
        --------
        >>> with nengo_dl.Simulator(net) as sim:
        ...     sim.compile("adam", loss={probe: "mse"}, metrics={probe: "mae"})
        """
        with self._trainer("compile") as trainer:
            trainer.compile(
                *args, loss=loss, metrics=metrics, loss_weights=loss_weights, **kwargs
            )

    def fit(
        self,
        x: Data = None,
        y: Arrays = None,
        n_steps: int | None = None,
        stateful: bool = False,
        **kwargs: object,
    ) -> keras.callbacks.History:
        """
        Train the parameters, and return Keras' ``History``. Call ``compile`` first.

        Parameters
        ----------
        x
            The inputs, as in ``predict``. Minibatches from a generator, ``PyDataset``
            or dataset are ``(x, y)`` or ``(x, y, sample_weight)``.
        y
            The probes' targets, of shape ``(examples, steps, ...)``: a dict by probe or
            name, a list in the probes' order, or one array.
        n_steps
            How many steps, if ``x`` does not show it.
        stateful
            If true, each minibatch goes on from the state that the last one left.
        kwargs
            ``epochs``, ``validation_data``, ``callbacks``, ``verbose`` and the other
            keywords of ``keras.Model.fit``.

        Examples
        --------
        >>> import keras
        >>> x = np.linspace(-1, 1, 40).reshape(40, 1, 1)
        >>> with nengo_dl.Simulator(net, minibatch_size=8) as sim:
        ...     sim.compile(keras.optimizers.Adam(1e-4), loss="mse")
        ...     log = sim.fit({stimulus: x}, {probe: x**2}, epochs=5, verbose=0)
        >>> log.history["loss"][-1] < log.history["loss"][0]
        True
        """
        with self._trainer("fit") as trainer:
            return trainer.fit(x, y, n_steps, stateful, **kwargs)  # type: ignore[arg-type]

    def evaluate(
        self,
        x: Data = None,
        y: Arrays = None,
        n_steps: int | None = None,
        stateful: bool = False,
        **kwargs: object,
    ) -> Mapping[str, float | np.ndarray]:
        """
        The losses and metrics by name, in inference mode. Call ``compile`` first.

        Parameters
        ----------
        x, y, n_steps, stateful
            As in ``fit``.
        kwargs
            ``sample_weight``, ``steps``, ``callbacks`` and ``verbose``, as in
            ``keras.Model.evaluate``.

        Examples
        --------
        >>> x = np.linspace(-1, 1, 40).reshape(40, 1, 1)
        >>> with nengo_dl.Simulator(net, minibatch_size=8) as sim:
        ...     sim.compile(loss="mse")
        ...     sim.evaluate({stimulus: x}, {probe: x}, verbose=0)["loss"] < 0.01
        True
        """
        with self._trainer("evaluate") as trainer:
            return trainer.evaluate(x, y, n_steps, stateful, **kwargs)  # type: ignore[arg-type]

    def calibrate(
        self, x: Data = None, n_steps: int | None = None, *, rate: float = 20.0
    ) -> dict[nengo.Ensemble, float]:
        """
        Scale the weights into each spiking layer, so that it fires at a healthy rate.

        It gives each layer's mean rate in Hz, and changes nothing if one cannot be set.
        Layers are those of ``nengo_dl.networks`` or, in a network with none, the
        spiking ensembles with weights into their neurons. Recurrent weights are kept.

        Parameters
        ----------
        x, n_steps
            Sample data, as for ``predict``. About 64 examples are used.
        rate
            The mean rate that is wanted, in Hz.
        """
        from nengo_dl.training import firing

        with self._changing("calibrate") as simulation:
            return firing.calibrate(simulation, x, n_steps, rate)

    def check_gradients(
        self,
        inputs: Arrays = None,
        outputs: nengo.Probe | str | Sequence[nengo.Probe | str] | None = None,
        atol: float = 1e-5,
        rtol: float = 1e-3,
    ) -> dict[nengo.Probe, dict[str, list[np.ndarray]]]:
        """
        Compare the probes' Jacobians by the inputs with finite differences.

        Raises an error if they differ. Otherwise it gives, for each probe, the
        ``"analytic"`` and the ``"numeric"`` Jacobian by each input node.

        Parameters
        ----------
        inputs
            Where to differentiate, as ``x`` in ``predict``. By default, at zeros.
        outputs
            The probes to check. By default, all.
        atol, rtol
            The absolute and the relative difference that is allowed.
        """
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

        Parameters
        ----------
        path
            The file. ``.npz`` is added if the name lacks it.
        include_state
            Also write voltages, synapses' state and the time, to go on from there.
        include_non_trainable
            The deprecated name of ``include_state``.

        Examples
        --------
        >>> with nengo_dl.Simulator(net) as sim:
        ...     sim.save_params("trained")
        >>> with nengo_dl.Simulator(net, minibatch_size=4) as other:
        ...     other.load_params("trained")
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
        """
        Read what ``save_params``, or Keras' ``ModelCheckpoint``, wrote.

        A file that does not fit the network is refused, and changes nothing.

        Parameters
        ----------
        path
            The file, with or without its ``.npz``.
        include_state
            Also read the state and the time, which the file must then hold.
        include_non_trainable
            The deprecated name of ``include_state``.
        """
        include_state = _state_option(include_state, include_non_trainable)
        with self._changing("load parameters") as simulation:
            other = parameters.load_params(simulation, path, include_state)
        if other is not None:
            scopes = self._scopes
            self._open(other, self._recording)
            self._scopes = scopes

    def list_params(self) -> Table:
        """Which array of a parameter file belongs to which object."""
        return parameters.list_params(self._opened("list parameters"))

    def get_nengo_params(
        self, nengo_objs: Trainable | Sequence[Trainable], as_dict: bool = False
    ) -> Keywords | list[Keywords] | dict[str, Keywords]:
        """
        Constructor keywords that make trained ensembles and connections again.

        Parameters
        ----------
        nengo_objs
            An ensemble or a connection, or a list of them, which gives a list.
        as_dict
            If true, the result is a dict by the objects' labels.

        Examples
        --------
        >>> with nengo_dl.Simulator(net) as sim:
        ...     keywords = sim.get_nengo_params(ens)
        >>> with nengo.Network():
        ...     twin = nengo.Ensemble(50, 1, **keywords)
        """
        self._simulation.settle()
        return freeze.get_nengo_params(self._simulation, nengo_objs, as_dict)

    def freeze_params(
        self, objs: nengo.Network | Trainable | Sequence[nengo.Network | Trainable]
    ) -> None:
        """
        Write the current parameters into Nengo objects, for any simulator to build.

        Parameters
        ----------
        objs
            A network, an ensemble or a connection, or a list of them.
        """
        freeze.freeze_params(self._opened("freeze parameters"), objs)

    def export(
        self, path: str | Path, format: str | None = None, **options: object
    ) -> deploy.Export:
        """
        Write the network for another runtime, and check what was written.

        Parameters
        ----------
        path
            The file or folder to write.
        format
            ``"saved_model"``, ``"litert"``, ``"onnx"``, ``"stablehlo"``, ``"c"``,
            ``"loihi"`` or ``"nir"``. By default it follows a ``path`` that ends in
            ``.tflite``, ``.onnx``, ``.mlir``, ``.c`` or ``.nir``. A name with no ending
            gets a SavedModel.
        options
            The format's own, such as ``inputs``, ``outputs`` and ``sample``. Its how-to
            guide lists them, and so does the error for one that it does not take.
        """
        self._current("export")
        with self._changing("export") as simulation, simulation.store.shared():
            return deploy.export(simulation, path, format, **options)

    def check_loihi(self, **options: object) -> Table:
        """
        Everything in the network that the Loihi chip cannot take, with remedies.

        Parameters
        ----------
        options
            ``inputs`` and ``outputs``: the nodes and probes that an export would have.
        """
        return deploy.check_loihi(self._opened("check for Loihi"), **options)

    def cost_report(
        self, x: Arrays = None, n_steps: int | None = None, **options: float
    ) -> Table:
        """
        Spikes, synaptic operations and estimated energy by layer, for each example.

        Parameters
        ----------
        x, n_steps
            The run in which to count, as in ``predict``.
        options
            ``energy_per_synop``, ``energy_per_update`` and ``energy_per_multiply``, in
            joules. The defaults are Loihi's.
        """
        return deploy.cost_report(self._opened("count costs"), x, n_steps, **options)

    def train(self, *args: object, **kwargs: object) -> NoReturn:
        """Raises an error: use ``compile`` and ``fit``."""
        raise SimulationError("Simulator.train no longer exists. Use compile and fit.")

    def loss(self, *args: object, **kwargs: object) -> NoReturn:
        """Raises an error: use ``compile`` and ``evaluate``."""
        raise SimulationError(
            "Simulator.loss no longer exists. Use compile and evaluate."
        )


def _state_option(include_state: bool, include_non_trainable: bool | None) -> bool:
    if include_non_trainable is None:
        return include_state
    warn("include_non_trainable is deprecated. Use include_state.", DeprecationWarning)
    return include_non_trainable
