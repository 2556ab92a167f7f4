"""The converter's front: options in, a network and its lookups out."""

from collections.abc import Callable, Mapping
from typing import Any

import keras
import nengo
from nengo.synapses import SynapseParam

from nengo_dl._support.messages import warn
from nengo_dl.config import configure_settings, get_setting
from nengo_dl.converter import calibration, diagnosis, options, verification, weights
from nengo_dl.converter.base import register
from nengo_dl.converter.conversion import Conversion
from nengo_dl.converter.lookup import Graph
from nengo_dl.converter.observation import DEFAULT_STEPS
from nengo_dl.engines.graph.tensor_functions import describe
from nengo_dl.simulator import Simulator


class Converter(Conversion):
    """
    Convert a built Functional or Sequential Keras model into a Nengo network.

    With the default options, one step of the network equals the model, in training
    too. The weights are copied, and the model is left as it was.

    Parameters
    ----------
    model
        The Keras model.
    allow_fallback
        Whether a layer with no native form may become a `TensorNode`, with a warning.
        If not, it is a ``TypeError``. A network with none runs on any Nengo backend.
    inference_only
        Allow conversions that match only outside training, and mark the network so.
    max_to_avg_pool
        Turn max pooling into average pooling, which changes the output but needs no
        neurons.
    split_shared_weights
        Give each use of a shared Dense or convolution layer its own weights.
    swap_activations
        A dict from an activation (a function, its name or a neuron type) to another. It
        is consulted before and after the default choice of neuron type.
    scale_firing_rates
        A number, or a dict from layer to number: how many times faster neurons fire,
        with spikes that much smaller.
    synapse
        The filter on all that leaves neurons.
    temporal_model
        Whether axis 1 of every tensor is time, and becomes simulation steps.
    calibration_data
        Sample inputs, as the model takes them. The converter runs the spiking network
        on up to 128 of them, to choose each layer's scale and ``feedback``: it spends
        spikes only while they buy accuracy. Settings that you give are kept.
    n_steps
        The steps that each example will get. The default is 50, and with a ``synapse``
        as many more as it takes to settle.
    max_error
        Spend the fewest spikes at which the outputs' relative error is at most this.
    max_spikes
        Reach the lowest error with at most this many spikes per neuron and example.
        A limit that cannot be met is a ``ValidationError``.
    target_rate
        Run no trials: give each layer the scale at which its mean rate on
        ``calibration_data`` is this, in Hz.
    feedback
        Whether each spiking neuron is also driven by what its spikes still owe to its
        input, which keeps deep networks exact. None leaves it to calibration.

    Attributes
    ----------
    net : nengo.Network
        The result.
    model : keras.Model
        The model, in Functional form.
    inputs : Mapping
        From a Keras input to its node.
    outputs : Mapping
        From a Keras output to its probe.
    layers : Mapping
        From a Keras tensor or layer to the object that carries it.
    scales : dict
        The firing-rate scale of each layer that has neurons.
    feedback : bool
        Whether the network has it.
    calibration : Calibration or None
        The error and the spikes that calibration reached, if it ran trials.
    """

    synapse = SynapseParam("synapse", default=None, optional=True)

    def __init__(
        self,
        model: keras.Model,
        allow_fallback: bool = True,
        inference_only: bool = False,
        max_to_avg_pool: bool = False,
        split_shared_weights: bool = False,
        swap_activations: Mapping[Any, Any] | None = None,
        scale_firing_rates: Any = None,
        synapse: Any = None,
        temporal_model: bool = False,
        *,
        calibration_data: Any = None,
        n_steps: int | None = None,
        max_error: float | None = None,
        max_spikes: float | None = None,
        target_rate: float | None = None,
        feedback: bool | None = None,
    ) -> None:
        swaps = options.checked_swaps(swap_activations)
        self.scale_firing_rates = scale_firing_rates
        self.synapse = synapse
        timed = bool(temporal_model)
        graph = Graph(options.checked_model(model, timed), timed)
        options.check_graph(graph)
        if not (inference_only or split_shared_weights):
            options.check_sharing(graph)
        chosen = options.ConversionOptions(
            allow_fallback,
            inference_only,
            max_to_avg_pool,
            split_shared_weights,
            swaps,
            self.synapse,
            options.checked_scales(scale_firing_rates, graph),
            options.checked_feedback(feedback, timed),
            options.network_dtype(graph),
        )
        request = calibration.CalibrationRequest(
            calibration_data,
            scale_firing_rates,
            feedback,
            target_rate,
            n_steps,
            max_error,
            max_spikes,
        )
        chosen, self.calibration = calibration.calibrate(graph, chosen, request)
        super().__init__(graph, chosen)
        self._own = self.net.all_connections + self.net.all_ensembles
        if len(nengo.Network.context) > 0:
            nengo.Network.add(self.net)
        self._warn_of_unused_options()

    def _warn_of_unused_options(self) -> None:
        for key in self.swap_activations.keys() - self._swapped:
            theirs = getattr(key, "__module__", "").startswith("tensorflow.")
            name = f"tf.nn.{key.__name__}" if theirs else describe(key)
            warn(
                f"swap_activations has the key {name}, which matches no "
                "activation in the model. tf.nn.relu and 'relu' are different keys; "
                "nengo.RectifiedLinear() matches both."
            )
        options.warn_of_idle_layers(self.scale_firing_rates, self.graph, self.scales)

    @classmethod
    def register(cls, keras_layer: type) -> Callable[[Any], Any]:
        """Decorate a `LayerConverter` subclass to use it for exactly this class."""
        return register(keras_layer)

    def verify(
        self,
        training: bool = False,
        inputs: Any = None,
        atol: float = 1e-8,
        rtol: float = 1e-5,
    ) -> bool:
        """
        Return True if the network matches Keras, and raise ``ValueError`` if not.

        An output may be off by ``atol`` plus ``rtol`` times its largest magnitude.
        ``inputs`` are as Keras takes them; the default is ones. With ``training``, the
        numbers of trainable parameters must agree, and both are first trained for three
        epochs, which **changes the weights of the Keras model**.
        """
        return verification.verify(self, training, inputs, atol, rtol)

    def to_keras(self, sim: Simulator) -> keras.Model:
        """
        A copy of the Keras model, with the weights that ``sim`` has now.

        ``sim`` is a simulator of `net`. The original model is left as it was; to change
        it, call ``model.set_weights(converter.to_keras(sim).get_weights())``.
        """
        return self._trained(sim)[0]

    def fold(self, sim: Simulator, **changes: Any) -> "Converter":
        """
        Convert `to_keras` with ``inference_only``, so that it can go to a chip.

        This converter's options, scales, seed and ``loihi_weights`` carry over.
        ``changes`` are other arguments for `Converter`; with ``calibration_data`` the
        scales are chosen again. The result's lookups take the tensors of its `model`.
        """
        model, clones = self._trained(sim)
        kept: dict[str, Any] = {
            "allow_fallback": self.allow_fallback,
            "inference_only": True,
            "max_to_avg_pool": self.max_to_avg_pool,
            "split_shared_weights": self.split_shared_weights,
            "swap_activations": self.swap_activations,
            "synapse": self.synapse,
            "temporal_model": self.temporal_model,
        }
        if "calibration_data" not in changes:
            kept |= {"scale_firing_rates": self.scales, "feedback": self.feedback}
        kept |= changes
        if isinstance(scales := kept.get("scale_firing_rates"), Mapping):
            kept["scale_firing_rates"] = {
                clones.get(k, getattr(k, "name", k)): s for k, s in scales.items()
            }
        folded = Converter(model, **kept)
        folded.net.seed = self.net.seed
        if get_setting(self.net, "loihi_weights", False):
            with folded.net:
                configure_settings(loihi_weights=True)
        return folded

    def _trained(self, sim: Simulator) -> tuple[keras.Model, dict[Any, Any]]:
        return weights.trained_model(self.model, sim, self._own, self.ties, self.copies)

    def diagnose(
        self, inputs: Any, n_steps: int | None = None, dt: float = 0.001
    ) -> diagnosis.Diagnosis:
        """
        Run sample ``inputs`` through Keras and the network, and compare layer by layer.

        Each example is shown for ``n_steps``: by default as in calibration, or 50, or
        the length of a temporal model's data. Advice is tried before it is given, on a
        conversion of its own.
        """
        default = self.calibration.n_steps if self.calibration else DEFAULT_STEPS
        return diagnosis.diagnose(self, inputs, n_steps, dt, default)
