"""``sim.keras_model``: a functional model whose losses and results go by probe."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import keras
from keras import ops

from nengo_dl.storage.atomic import replacing
from nengo_dl.training.objective import Objective
from nengo_dl.training.positional_files import GraphModel

#: The arguments of ``compile`` that go by probe, in the order that Keras has them.
BY_PROBE = ("loss", "loss_weights", "metrics", "weighted_metrics")


@keras.saving.register_keras_serializable("nengo_dl")
class SimulatorModel(GraphModel):
    """
    The model around a ``TensorGraph``.

    It differs from a stock model in two ways. Losses and metrics are given and reported
    by probe name, even for one probe. Files are replaced whole or not at all.
    """

    objective: Objective | None = None

    #: False on the workers of a cluster that must not write files.
    chief = True

    #: Whether the model was made inside a ``tf.distribute`` strategy.
    replicated = False

    #: The ``jit_compile`` that the user gave, or None if the choice is ours.
    jit_asked: bool | None = None

    @classmethod
    def around(cls, graph: Any) -> "SimulatorModel":
        """The model of ``graph``."""
        nodes, n_steps = graph.build_inputs()
        inputs = [*nodes.values(), n_steps]
        model = cls(inputs=inputs, outputs=graph(inputs), name="keras_model")
        model.name_outputs()
        return model

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Any:
        """The model of a ``.keras`` file."""
        model = super().from_config(config, custom_objects)
        model.name_outputs()
        return model

    def name_outputs(self) -> None:
        """Keras would name every output after the one layer."""
        probes = self.graph.plan.circuit.outputs
        self.output_names = [*(probe.name for probe in probes), "steps_run"]

    def compile(self, optimizer: Any = "rmsprop", *args: Any, **kwargs: Any) -> None:
        """As in Keras. A list has one entry per probe, and a dict goes by name."""
        kwargs.update(zip(BY_PROBE, args, strict=False))
        given = {key: kwargs.pop(key, None) for key in BY_PROBE}
        names = self.output_names[:-1]
        objective = Objective(names, self.graph.dtype, self.replicated, **given)
        asked = kwargs.pop("jit_compile", "auto")
        best = self.graph.compile_outside and not kwargs.get("run_eagerly")
        jit = best if asked in ("auto", None) else bool(asked)
        # Keras would compile the exchange between replicas too, so it refuses.
        super().compile(optimizer, jit_compile=jit and not self.replicated, **kwargs)
        self.objective = objective
        self.jit_asked = None if asked in ("auto", None) else jit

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
                self.optimizer.build(self.trainable_variables)

    @property
    def metrics(self) -> list[Any]:
        """The total loss first, then those of Keras layers, then the probes'."""
        return [*super().metrics, *(self.objective.trackers if self.objective else [])]

    def get_metrics_result(self) -> dict[str, Any]:
        """The running results, under the keys of ``History.history``."""
        stock = {metric.name: metric.result() for metric in super().metrics}
        return {**stock, **(self.objective.results() if self.objective else {})}

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Any:
        """The compiled loss, for a training loop of your own."""
        if self.objective is None:
            raise ValueError("There is no loss to compute. Call compile() first.")
        targets, outputs, weights = self._by_name(y, y_pred, sample_weight)
        n = ops.shape(next(iter(outputs.values())))[0]
        terms = self.objective.terms(targets, outputs, weights, slice(None))
        for name, term in terms.items():
            self.objective.losses[name].tracker.update_state(term, n)
        return self.objective.total(terms, self.losses)

    def compute_metrics(
        self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None
    ) -> dict[str, Any]:
        """Update the compiled metrics, and return all results."""
        if self.objective is not None:
            self.objective.update(*self._by_name(y, y_pred, sample_weight))
        return self.get_metrics_result()

    def _by_name(self, y: Any, y_pred: Any, weight: Any) -> list[dict[str, Any]]:
        names = self.output_names[:-1]
        if not isinstance(weight, Mapping | list | tuple):
            weight = [weight] * len(names)
        found = []
        for given, dtype in ((y, None), (y_pred, None), (weight, self.graph.dtype)):
            if not isinstance(given, Mapping):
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

    def save(self, filepath: Any, overwrite: bool = True, **kwargs: Any) -> None:
        """As in Keras."""
        self._write(super().save, filepath, overwrite, kwargs)

    def save_weights(
        self, filepath: Any, overwrite: bool = True, **kwargs: Any
    ) -> None:
        """As in Keras."""
        self._write(super().save_weights, filepath, overwrite, kwargs)

    def _write(
        self, save: Any, path: Any, overwrite: bool, kwargs: dict[str, Any]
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


def _replace(save: Any, path: Any, overwrite: bool, kwargs: dict[str, Any]) -> None:
    one_file = overwrite and "://" not in str(path) and not kwargs.get("max_shard_size")
    if not (one_file and str(path).endswith((".keras", ".h5", ".hdf5"))):
        save(path, overwrite=overwrite, **kwargs)  # Keras refuses other endings
        return
    with replacing(Path(path)) as staged:
        save(staged, **kwargs)
