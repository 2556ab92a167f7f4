"""``sim.keras_model``: a functional model whose losses and results go by probe."""

from collections.abc import Callable, Collection, Mapping, MutableMapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol

import keras
import numpy as np
from keras import ops
from nengo.exceptions import SimulationError

from nengo_dl.engines.graph.backends import Tensor, Values
from nengo_dl.engines.graph.kernels.layers import own_metrics
from nengo_dl.storage.atomic import replacing
from nengo_dl.tensor_graph import TensorGraph
from nengo_dl.training.constants import Nest, with_constants
from nengo_dl.training.examples import by_name
from nengo_dl.training.objective import Objective
from nengo_dl.training.optimizers import treat_by_parameter
from nengo_dl.training.positional_files import GraphModel

# The arguments of ``compile`` that go by probe, in the order that Keras has them.
_BY_PROBE = ("loss", "loss_weights", "metrics", "weighted_metrics")


class Passenger(Protocol):
    """Arrays that travel in the model's weights files, and are not its variables."""

    def save(self) -> dict[str, np.ndarray]: ...
    def load(self, arrays: Mapping[str, np.ndarray]) -> None: ...


@keras.saving.register_keras_serializable("nengo_dl")
class SimulatorModel(GraphModel):
    """
    The model around a ``TensorGraph``.

    It differs from a stock model in four ways. Losses and metrics go by probe, even for
    one probe. The optimizer sees each Nengo parameter as one weight.
    Constant inputs may be left out. Files are replaced whole or not at all.
    """

    objective: Objective | None = None
    passenger: Passenger | None = None

    #: False on the workers of a cluster that must not write files.
    chief = True

    #: Whether the model was made inside a ``tf.distribute`` strategy.
    replicated = False

    #: The ``jit_compile`` that the user gave, or None if the choice is ours.
    jit_asked: bool | None = None

    @classmethod
    def around(cls, graph: TensorGraph) -> "SimulatorModel":
        """The model of ``graph``."""
        nodes, n_steps = graph.build_inputs()
        inputs = [*nodes.values(), n_steps]
        model = cls(inputs=inputs, outputs=graph(inputs), name="keras_model")
        model.name_outputs()
        return model

    @classmethod
    def from_config(
        cls, config: dict[str, Any], custom_objects: dict[str, object] | None = None
    ) -> "SimulatorModel":
        """The model of a ``.keras`` file."""
        model = super().from_config(config, custom_objects)
        model.name_outputs()
        return model

    @property
    def compiled_objective(self) -> Objective:
        """The losses and metrics, which must have been set."""
        if self.objective is None:
            raise SimulationError("There is no loss to compute. Call compile() first.")
        return self.objective

    @property
    def stacks(self) -> dict[int, int]:
        """By ``id``, how many parameters are in each variable that has several."""
        banks = zip(self.graph.plan.banks, self.graph.banks, strict=True)
        return {id(v): len(b.parameters) for b, v in banks if len(b.parameters) > 1}

    def __call__(self, inputs: Nest, *args: object, **kwargs: object) -> list[Tensor]:
        """As in Keras, with the values of constant nodes where none are given."""
        names = [tensor.name for tensor in self.inputs]
        inputs = with_constants(self.graph.plan.circuit, names, inputs)
        return super().__call__(inputs, *args, **kwargs)

    def name_outputs(self) -> None:
        """Keras would name every output after the one layer."""
        probes = self.graph.plan.circuit.outputs
        self.output_names = [*(probe.name for probe in probes), "steps_run"]

    def compile(
        self,
        optimizer: keras.Optimizer | str | None = "rmsprop",
        *args: object,
        **kwargs: object,
    ) -> None:
        """As in Keras. A list has one entry per probe, and a dict goes by name."""
        kwargs.update(zip(_BY_PROBE, args, strict=False))
        given = {key: kwargs.pop(key, None) for key in _BY_PROBE}
        circuit = self.graph.plan.circuit
        objective = Objective(circuit, self.graph.dtype, self.replicated, **given)
        asked = kwargs.pop("jit_compile", "auto")
        best = self.graph.compile_outside and not kwargs.get("run_eagerly")
        jit = best if asked in ("auto", None) else bool(asked)
        # Keras would compile the exchange between replicas too, so it refuses.
        super().compile(optimizer, jit_compile=jit and not self.replicated, **kwargs)
        self.objective = objective
        self.jit_asked = None if asked in ("auto", None) else jit
        if self.optimizer is not None:
            treat_by_parameter(self.optimizer, self.stacks)

    def build_optimizer(self) -> None:
        """Make the optimizer's state, unless it has that."""
        treat_by_parameter(self.optimizer, self.stacks)  # its settings may be new
        if not self.optimizer.built:
            self.optimizer.build(self.trainable_variables)
            treat_by_parameter(self.optimizer, self.stacks)  # so may those it wraps

    def save_own_variables(self, store: MutableMapping[str, np.ndarray]) -> None:
        """The model has no variables of its own, but may have a `passenger`."""
        for name, array in (self.passenger.save() if self.passenger else {}).items():
            store[name] = array

    def load_own_variables(self, store: MutableMapping[str, np.ndarray]) -> None:
        """Hand what `save_own_variables` wrote to the `passenger`, if there is one."""
        if self.passenger:
            self.passenger.load({name: np.array(store[name]) for name in store.keys()})

    def get_compile_config(self) -> dict[str, Any]:
        """The arguments of ``compile``, for a ``.keras`` file."""
        if self.objective is None:
            return {}
        given = keras.saving.serialize_keras_object(self.objective.given)
        return {**super().get_compile_config(), **given}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """Compile as the model in a ``.keras`` file was."""
        if config:
            self.compile(**keras.saving.deserialize_keras_object(config))
            if self.optimizer is not None:
                self.build_optimizer()

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        """The total loss first, then those of Keras layers, then the probes'."""
        scores = self.objective.scores if self.objective else []
        return [*self._unscored_metrics(), *(score.tracker for score in scores)]

    def _unscored_metrics(self) -> list[keras.metrics.Metric]:
        """Without those that a model in a TensorNode got from its own ``compile``."""
        inner = {id(metric) for metric in self.graph.metrics}
        own = [metric for metric in super().metrics if id(metric) not in inner]
        layers = self.graph.keras_layers
        return [*own, *{id(m): m for x in layers for m in own_metrics(x)}.values()]

    def results(self, targets: Collection[str]) -> Values:
        """The running results of all but the probes without ``targets``."""
        stock = {metric.name: metric.result() for metric in self._unscored_metrics()}
        return stock | (self.objective.results(targets) if self.objective else {})

    def get_metrics_result(self) -> Values:
        """The running results, under the keys of ``History.history``."""
        return self.results(self.output_names)

    def compute_loss(
        self,
        x: Nest = None,
        y: Nest = None,
        y_pred: Nest = None,
        sample_weight: Nest = None,
        training: bool = True,
    ) -> Tensor:
        """The compiled loss, for a training loop of your own."""
        objective = self.compiled_objective
        targets, outputs, weights = self._by_name(y, y_pred, sample_weight)
        objective.require_targets(targets, "keras_model.y")
        n = ops.shape(next(iter(outputs.values())))[0]
        terms = objective.terms(targets, outputs, weights, slice(None))
        for name, term in terms.items():
            objective.losses[name].tracker.update_state(term, n)
        return objective.total(terms, self.losses)

    def compute_metrics(
        self, x: Nest, y: Nest, y_pred: Nest, sample_weight: Nest = None
    ) -> Values:
        """Update the compiled metrics, and return all results."""
        targets, outputs, weights = self._by_name(y, y_pred, sample_weight)
        if self.objective is not None:
            self.objective.update(targets, outputs, weights)
        return self.results(targets)

    def _by_name(self, y: Nest, y_pred: Nest, weight: Nest) -> list[Values]:
        names, probes = self.output_names[:-1], self.graph.plan.circuit.outputs
        if not isinstance(weight, Mapping | list | tuple):
            weight = [weight] * len(names)
        found = []
        for given, dtype in ((y, None), (y_pred, None), (weight, self.graph.dtype)):
            if isinstance(given, Mapping):
                given = {k: v for k, v in given.items() if k != "steps_run"}
                given = by_name(given, probes, "keras_model.y")
            else:
                values = given if isinstance(given, list | tuple) else [given]
                given = dict(zip(names, values, strict=False))
            found.append(
                {
                    k: ops.convert_to_tensor(v, dtype)
                    for k, v in given.items()
                    if v is not None
                }
            )
        return found

    def save(
        self, filepath: str | Path, overwrite: bool = True, **kwargs: object
    ) -> None:
        """As in Keras."""
        self._write(super().save, filepath, overwrite, kwargs)

    def save_weights(
        self, filepath: str | Path, overwrite: bool = True, **kwargs: object
    ) -> None:
        """As in Keras."""
        self._write(super().save_weights, filepath, overwrite, kwargs)

    def _write(
        self,
        save: Callable[..., None],
        path: str | Path,
        overwrite: bool,
        kwargs: dict[str, object],
    ) -> None:
        if not self.chief:
            return
        if not self.replicated:
            _replace(save, path, overwrite, kwargs)
            return
        # Saving makes a scratch variable. In a strategy's scope, that would wait for
        # the other workers to make it too; a new thread is outside every scope.
        with ThreadPoolExecutor(1) as outside:
            outside.submit(_replace, save, path, overwrite, kwargs).result()


def _replace(
    save: Callable[..., None],
    path: str | Path,
    overwrite: bool,
    kwargs: dict[str, object],
) -> None:
    one_file = overwrite and "://" not in str(path) and not kwargs.get("max_shard_size")
    if not (one_file and str(path).endswith((".keras", ".h5", ".hdf5"))):
        save(path, overwrite=overwrite, **kwargs)  # Keras refuses other endings
        return
    with replacing(Path(path)) as staged:
        save(staged, **kwargs)
