"""Settings that a network carries for the simulator."""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import nengo
import numpy as np
from nengo.ensemble import Neurons
from nengo.exceptions import (
    BuildError,
    ConfigError,
    NetworkContextError,
    ValidationError,
)
from nengo.params import Parameter

from nengo_dl._support.messages import did_you_mean, warn

__all__ = ["configure_settings", "get_setting"]


@dataclass(frozen=True)
class Settings:
    """What a simulator read from its network when it was made."""

    dtype: str = "float32"
    stateful: bool = True
    inference_only: bool = False
    lif_smoothing: float | None = None
    learning_phase: bool | None = None
    use_loop: bool = True
    surrogate: Any = False
    checkpoint_steps: int | bool | None = None
    loihi_weights: bool = False
    #: Set for exports: functions of time come from the plan's clock, not from NumPy.
    self_contained: bool = False


def _refuse(name: str, expected: str, value: Any) -> ValidationError:
    return ValidationError(f"expected {expected}, got {value!r}.", attr=name)


def _flag(name: str, value: Any, expected: str = "True or False") -> bool:
    if isinstance(value, numbers.Integral | np.bool_) and value in (0, 1):
        return bool(value)
    raise _refuse(name, expected, value)


def _optional_flag(name: str, value: Any) -> bool | None:
    return None if value is None else _flag(name, value, "True, False or None")


def _names(name: str, value: object) -> tuple[str, ...] | None:
    if value is None:
        return None
    names = () if value is False else (value,) if isinstance(value, str) else value
    if isinstance(names, list | tuple | set) and all(isinstance(x, str) for x in names):
        return tuple(sorted(names))
    raise _refuse(name, 'names of constants, such as ["tau_rc"], False or None', value)


def _dtype(name: str, value: Any) -> str:
    try:  # the dtypes of NumPy and of TensorFlow both have a name
        found = np.dtype(getattr(value, "name", value)).name
    except (TypeError, ValueError):
        found = None
    if value is None or found not in ("float16", "float32", "float64"):
        raise _refuse(name, '"float32", "float64" or "float16"', value)
    return found


def _smoothing(name: str, value: Any) -> float | None:
    if value is None or value is False or (np.isscalar(value) and value == 0):
        return None
    if isinstance(value, numbers.Real) and 0 < float(value) < math.inf:
        return float(value)
    raise _refuse(name, "a positive number or None", value)


def _surrogate(name: str, value: Any) -> Any:
    expected = "True, False or a function of the voltage less the threshold"
    return value if callable(value) else _flag(name, value, expected)


def _segment(name: str, value: Any) -> int | bool | None:
    if value is None or value is False:
        return value
    if isinstance(value, numbers.Integral) and value is not True and int(value) > 0:
        return int(value)
    raise _refuse(name, "a number of steps, None (automatic) or False (never)", value)


def _unused(name: str, value: Any) -> Any:
    warn(
        f"The setting {name!r} has no effect: the simulator always uses its own "
        "planner, and results never depended on this setting. You can remove it."
    )
    return value


@dataclass(frozen=True)
class _Option:
    """How a value is checked, and on which classes of which network it is kept."""

    check: Callable[[str, Any], Any]
    classes: tuple[type, ...] = (nengo.Network,)
    innermost: bool = False


_OPTIONS = {
    "trainable": _Option(
        _optional_flag, (nengo.Ensemble, nengo.Connection, Neurons), innermost=True
    ),
    "trainable_tau": _Option(
        _optional_flag, (nengo.Ensemble, nengo.Connection), innermost=True
    ),
    "trainable_constants": _Option(
        _names, (nengo.Ensemble, nengo.Connection), innermost=True
    ),
    "trace": _Option(
        _optional_flag,
        (nengo.Ensemble, nengo.Connection, nengo.Node, nengo.Probe),
        innermost=True,
    ),
    "keep_history": _Option(_flag, (nengo.Probe,)),
    "stateful": _Option(_flag),
    "inference_only": _Option(_flag),
    "lif_smoothing": _Option(_smoothing),
    "learning_phase": _Option(_optional_flag),
    "dtype": _Option(_dtype),
    "use_loop": _Option(_flag),
    "surrogate": _Option(_surrogate),
    "checkpoint_steps": _Option(_segment),
    "loihi_weights": _Option(_flag),
    "fast_build": _Option(_flag),
    "planner": _Option(_unused),
    "sorter": _Option(_unused),
    "simplifications": _Option(_unused),
}


class SettingParam(Parameter):
    """Holds one setting in a network's config, and checks what is assigned to it."""

    def __init__(self, name: str) -> None:
        super().__init__(name, default=None, optional=True)

    def coerce(self, instance: Any, value: Any) -> Any:
        check = _OPTIONS[self.name].check
        return value if check is _unused else check(self.name, value)


def configure_settings(**kwargs: Any) -> None:
    """
    Set options on the network whose ``with`` block is open.

    Options that are not named keep their values, and a call that is refused changes
    none. A simulator reads them when it is made. ``trace``, and those that begin with
    ``trainable``, go to the innermost open network, and the rest to the outermost.

    Parameters
    ----------
    trainable : bool or None
        The default for this network's ensembles, neurons and connections. It also
        enables ``net.config[obj].trainable``, for an object or a class. The innermost
        value that is not None wins, and with none the object is trainable. Biases
        follow ``ens.neurons``, or else the ensemble.
    trainable_tau : bool or None
        The same for the membrane time constant of ensembles and the time constant of
        connections' ``Lowpass`` and ``Alpha`` synapses, but off unless turned on.
    trainable_constants : str, list of str, False or None
        The same for any constants of neuron types, such as ``"tau_rc"``, ``"inc_n"`` or
        ``"threshold"``, and for a synapse's ``"tau"``. Each neuron, or channel of a
        synapse, trains its own value.
    trace : bool or None
        If False, your own neuron types, synapses, rules and functions are not compiled,
        but called in Python at every step, where a debugger can see them. It is
        inherited as ``trainable`` is, and enables ``net.config[obj].trace`` for an
        ensemble, node, connection or probe.
    keep_history : bool
        If False, probes keep only the last step of each call. It also enables
        ``net.config[probe].keep_history``.
    stateful : bool
        If False, every call starts from the initial state.
    inference_only : bool
        If True, nothing can be trained.
    lif_smoothing : float or None
        In training, LIF neurons, as spikes or as rates, act as ``SoftLIFRate`` with
        this ``sigma``.
    learning_phase : bool or None
        Forces training (True) or inference (False) behaviour in every method.
    dtype : str
        ``"float32"`` (the default), ``"float64"`` or ``"float16"``.
    use_loop : bool
        If False, every call runs exactly ``unroll_simulation`` steps, with no loop.
    surrogate : bool or callable
        If True, train on spikes instead of rates, with a surrogate gradient. A
        function in ``keras.ops`` gives your own: the derivative of a spike with
        respect to ``x``, the voltage less the threshold. The default is True only
        in a network that holds a layer of ``nengo_dl.networks``.
    checkpoint_steps : int, False or None
        Training keeps the state once in this many steps, and recomputes the rest. None
        chooses by the length of the sequence, and False never recomputes.
    loihi_weights : bool
        If True, connection weights are rounded to the 8 bits of the Loihi chip wherever
        they are used. Training still changes the unrounded weights.
    fast_build : bool
        If False, Nengo's builder runs as it is, with none of its slow steps replaced.
    planner, sorter, simplifications
        Accepted, with a warning, and without effect.
    """
    if len(nengo.Network.context) == 0:
        raise NetworkContextError(
            "configure_settings must be called inside a `with network:` block."
        )
    for name in kwargs:
        _check_name(name)
    values = {name: _OPTIONS[name].check(name, v) for name, v in kwargs.items()}
    for name, value in values.items():
        option = _OPTIONS[name]
        config = nengo.Network.context[-1 if option.innermost else 0].config
        for cls in option.classes:
            if cls not in config.params:
                config.configures(cls)
            if name not in config[cls].extra_params:
                config[cls].set_param(name, SettingParam(name))
            setattr(config[cls], name, value)


def _check_name(name: str) -> None:
    if name not in _OPTIONS:
        raise ConfigError(
            f"{name!r} is not a setting.{did_you_mean(name, _OPTIONS)} The settings "
            f"are: {', '.join(sorted(_OPTIONS))}."
        )


def get_setting(model: Any, setting: str, default: Any = None, obj: Any = None) -> Any:
    """
    Read back a value that `configure_settings` set, or ``default`` if it set none.

    Parameters
    ----------
    model : nengo.Network or nengo.builder.Model
        The network, or a model that was built from it.
    setting
        The option's name.
    default
        What to return if the option was never set.
    obj
        The probe, ensemble, neurons or connection whose own value is wanted.
    """
    network = model.toplevel if isinstance(model, nengo.builder.Model) else model
    if network is None:
        return default
    if not isinstance(network, nengo.Network):
        raise _refuse("get_setting.model", "a Network or a built Model", model)
    classes = _OPTIONS[setting].classes if setting in _OPTIONS else (nengo.Network,)
    cls = next((c for c in classes if isinstance(obj, c) or obj is c), classes[0])
    params = network.config.params
    if cls not in params or setting not in params[cls].extra_params:
        return default
    # Indexing the config itself would add an entry for every object that we ask about.
    own = params.get(obj) if isinstance(obj, cls) else None
    return getattr(params[cls] if own is None else own, setting)


def layers_in(network: nengo.Network | None) -> list[nengo.Ensemble]:
    """The ensembles of the spiking layers from ``nengo_dl.networks``."""
    networks = [] if network is None else [network, *network.all_networks]
    return [net.ensemble for net in networks if getattr(net, "is_spiking_layer", False)]


def read_settings(network: nengo.Network | None, dtype: Any = None) -> Settings:
    """The settings of ``network``, with ``dtype`` in place of its own if given."""
    values = {f.name: get_setting(network, f.name, f.default) for f in fields(Settings)}
    values["surrogate"] = get_setting(network, "surrogate", bool(layers_in(network)))
    _warn_of_subnetworks(network, values)
    if dtype is not None:
        values["dtype"] = _dtype("Simulator.dtype", dtype)
    if values["inference_only"] and values["learning_phase"]:
        raise BuildError(
            f"{network} has both inference_only=True and learning_phase=True, which "
            "asks for training behaviour. Turn one of them off."
        )
    return Settings(**values)


def _warn_of_subnetworks(network: nengo.Network | None, values: dict[str, Any]) -> None:
    """Name a setting that a subnetwork got while it stood alone, and that is lost."""
    counted = values | {"keep_history": get_setting(network, "keep_history", True)}
    for inner in network.all_networks if network is not None else ():
        if not inner.config.params.keys() & {nengo.Network, nengo.Probe}:
            continue
        for name, value in counted.items():
            if (own := get_setting(inner, name, value)) != value:
                warn(
                    f"{inner} has the setting {name}={own!r}, which has no effect in "
                    f"a subnetwork. Set it on the outermost one, {network}."
                )
                return


def keeps_history(network: nengo.Network | None, probe: nengo.Probe) -> bool:
    """Whether ``probe`` keeps every step of a call, and not the last one alone."""
    return bool(get_setting(network, "keep_history", True, probe))
