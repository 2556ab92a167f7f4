"""
The names that NengoDL 3.6 scripts hand to ``configure_settings``.

There they chose how operators were merged, which changed speed and never results. Here
there is one compiler with nothing to choose, so the ``planner``, ``sorter`` and
``simplifications`` settings warn that they have no effect. These names can be imported,
passed on and wrapped in ``functools.partial``; calling one is an error.
"""

from collections.abc import Callable
from typing import Any, NoReturn

__all__ = [
    "default_simplifications",
    "greedy_planner",
    "noop_order_signals",
    "noop_planner",
    "order_signals",
    "remove_constant_copies",
    "remove_identity_muls",
    "remove_reset_incs",
    "remove_unmodified_resets",
    "remove_zero_incs",
    "transitive_planner",
    "tree_planner",
]


def _placeholder(name: str) -> Callable[..., NoReturn]:
    def placeholder(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(
            f"graph_optimizer.{name} exists only so that scripts can pass it to "
            "configure_settings, where it has no effect. Remove the call; "
            "Simulator.explain() shows how a network was compiled."
        )

    placeholder.__name__ = placeholder.__qualname__ = name
    placeholder.__doc__ = "A name that ``configure_settings`` accepts, to no effect."
    return placeholder


tree_planner = _placeholder("tree_planner")
greedy_planner = _placeholder("greedy_planner")
transitive_planner = _placeholder("transitive_planner")
noop_planner = _placeholder("noop_planner")
order_signals = _placeholder("order_signals")
noop_order_signals = _placeholder("noop_order_signals")
remove_unmodified_resets = _placeholder("remove_unmodified_resets")
remove_zero_incs = _placeholder("remove_zero_incs")
remove_identity_muls = _placeholder("remove_identity_muls")
remove_constant_copies = _placeholder("remove_constant_copies")
remove_reset_incs = _placeholder("remove_reset_incs")
default_simplifications = (
    remove_unmodified_resets,
    remove_zero_incs,
    remove_identity_muls,
    remove_constant_copies,
    remove_reset_incs,
)
