"""The connection that holds sparse synapses."""

from typing import Any, TypeAlias

import nengo
from nengo.base import ObjView
from nengo.connection import LearningRule
from nengo.ensemble import Neurons
from nengo.exceptions import ValidationError
from nengo.params import Default, Parameter
from numpy.typing import ArrayLike

from nengo_dl._support.messages import brief
from nengo_dl.projections.connectivity import Connectivity, PerSynapse
from nengo_dl.projections.stdp import STDP

End: TypeAlias = Neurons | nengo.Node | ObjView


class _PlasticityParam(Parameter):
    def coerce(self, projection: "Projection", rule: object) -> STDP | None:
        if not isinstance(rule, STDP | None):
            raise ValidationError(
                f"expected nengo_dl.STDP(...) or None, got {brief(rule)}. For Nengo's "
                "own rules, use a Connection with a dense transform.",
                attr="Projection.plasticity",
            )
        if rule is not None and not isinstance(projection.post_obj, Neurons):
            raise ValidationError(
                f"STDP needs the spikes of post, so expected neurons, got "
                f"{projection.post}. Project to ensemble.neurons.",
                attr="Projection.plasticity",
            )
        if rule is not None and projection.transform.max_delay is not None:
            raise ValidationError(
                "delays cannot be trained under plasticity. Leave out max_delay.",
                attr="Projection.plasticity",
            )
        return rule


class Projection(nengo.Connection):
    """
    Sparse synapses, each with its own weight and delay, at a cost per spike.

    A spike has the effect that it has in a ``nengo.Connection`` with the same weight
    and synapse, a delay later. ``sim.data[projection]`` has the ``indices``, the
    rounded ``delays`` and the current ``weights``, all in one order.

    Parameters
    ----------
    pre, post
        An ensemble's neurons, a node, or a slice of either.
    indices
        A (post, pre) pair for each synapse, counted within the slices. They may repeat.
    probability
        In place of ``indices``: each pair has a synapse with this probability.
    fan_in
        In place of ``indices``: each target has this many different sources.
    weights
        A number, one for each synapse, or a distribution.
    delays
        The same, in seconds. Each is rounded to the nearest whole number of steps, and
        half a step rounds up.
    max_delay
        If given, ``fit`` trains the delays too, from 0 to this many seconds.
    synapse
        The filter after the weights, as in a connection. If all delays are fixed, and
        at least one step, it may be None even in a loop.
    plasticity
        An `STDP` rule, or None.
    label, seed
        As in a connection. Without a seed, what is drawn follows from the network's.

    Examples
    --------
    >>> with nengo.Network():
    ...     pool = nengo.Ensemble(1000, 1)
    ...     recurrent = Projection(
    ...         pool.neurons, pool.neurons, fan_in=50, weights=1e-4, delays=0.002
    ...     )
    """

    plasticity: Parameter = _PlasticityParam("plasticity", optional=True)

    def __init__(
        self,
        pre: End,
        post: End,
        *,
        weights: PerSynapse,
        indices: ArrayLike | None = None,
        probability: float | None = None,
        fan_in: int | None = None,
        delays: PerSynapse = 0,
        max_delay: float | None = None,
        synapse: Any = Default,
        plasticity: STDP | None = None,
        label: Any = Default,
        seed: Any = Default,
    ) -> None:
        for name, end, size in (("pre", pre, "size_out"), ("post", post, "size_in")):
            whole = end.obj if isinstance(end, ObjView) else end
            if not (isinstance(whole, Neurons | nengo.Node) and getattr(end, size)):
                raise ValidationError(
                    f"expected neurons, a node or a slice of either, with {size} > 0, "
                    f"got {end}. For an ensemble, give ensemble.neurons.",
                    attr=f"Projection.{name}",
                )
        shape = post.size_in, pre.size_out
        transform = Connectivity(
            shape, weights, delays, indices, probability, fan_in, max_delay
        )
        # The network's defaults for connections must not add a function or a rule.
        super().__init__(
            pre,
            post,
            synapse,
            None,
            transform,
            Default,
            None,
            None,
            label=label,
            seed=seed,
        )
        self.plasticity = plasticity

    def _str(self, include_id: bool) -> str:
        return super()._str(include_id).replace("<Connection", "<Projection", 1)

    @property
    def reward(self) -> LearningRule:
        """
        The third factor: connect a node or an ensemble to it.

        Each change of a weight is multiplied by its value at that step. With nothing
        connected, that is 1.
        """
        if self.plasticity is None:
            raise _NoReward(
                f"{self} has no plasticity to reward. Give it plasticity=STDP(...).",
                "Projection.reward",
            )
        return LearningRule(self, self.plasticity)


class _NoReward(ValidationError, AttributeError):
    """Code that looks at every attribute of an object expects an ``AttributeError``."""
