"""Saying where a gradient that is not finite arose."""

from dataclasses import replace

import numpy as np
from keras import ops
from nengo.exceptions import SimulationError

from nengo_dl._support.checks import is_finite
from nengo_dl._support.messages import listing
from nengo_dl.engines.graph import backends
from nengo_dl.engines.graph.backends import Values
from nengo_dl.training.batches import as_target
from nengo_dl.training.examples import Examples
from nengo_dl.training.model import SimulatorModel
from nengo_dl.training.steps import Findings, MinibatchStep


def error(
    step: MinibatchStep, examples: Examples, findings: Findings, where: str
) -> SimulationError:
    """The error for a minibatch whose gradients were kept from the optimizer."""
    titles, each = _names(step.model), findings.squares
    if len(each) < len(titles):
        each = replace(step, exact_norms=True).squares(findings.gradients)
    spoiled = [
        name
        for names, squares in zip(titles, each, strict=True)
        for name, square in zip(names, np.asarray(squares), strict=True)
        if not np.isfinite(square)
    ]
    return SimulationError(
        f"In {where}, the gradient of {listing(spoiled or ['the weights'])} is NaN, or "
        "so large that its square overflows. It was not applied: the parameters are as "
        f"the minibatch before left them. {_cause(step.model, examples, findings)}"
    )


def _names(model: SimulatorModel) -> list[list[str]]:
    """What to call the weights in each trainable variable."""
    graph = model.graph
    names = {
        id(variable): [f"the {p.attribute} of {p.owner}" for p in bank.parameters]
        for bank, variable in zip(graph.plan.banks, graph.banks, strict=True)
    }
    return [names.get(id(v), [repr(v.path)]) for v in model.trainable_variables]


def _cause(model: SimulatorModel, examples: Examples, findings: Findings) -> str:
    """Follows the computation in its order, to the first value that is not finite."""
    objective = model.compiled_objective
    for port, array in examples.inputs.items():
        if not is_finite(np.asarray(array), objective.dtype):
            return f"The data for {port.owner} is not finite: replace those values."
    for name, loss in objective.losses.items():
        if (output := findings.outputs.get(name)) is not None:
            finite = np.isfinite(np.asarray(output)).swapaxes(0, 1)
            steps = np.flatnonzero(~finite.reshape(len(finite), -1).all(axis=1))
            if steps.size:
                return (
                    f"It arose in the simulation: probe {name!r} is not finite at its "
                    f"sample {steps[0] + 1}. Look for an unstable loop or a division "
                    "by zero, and if training led there, lower the learning rate."
                )
        if not np.isfinite(np.asarray(findings.logs.get(f"{name}_loss", 0))):
            return (
                f"It arose in the loss {loss.name} on probe {name!r}, which is not "
                "finite. Check the targets and the loss's logarithms and divisions, "
                "and if the outputs have grown large, lower the learning rate."
            )
        if output is not None and not _has_slope(model, name, examples, output):
            return (
                f"It arose in the loss {loss.name} on probe {name!r}, which is finite "
                "but whose slope is not, as with a root or a norm at 0. Add a small "
                "constant under the root."
            )
    if not np.isfinite(np.asarray(findings.logs["loss"])):
        return "It arose in a regulariser, which is not finite."
    return (
        "The loss is finite, so it arose on the way back through the network: in a "
        f"loop that amplifies it at each of the {examples.n_steps} step(s), or in code "
        "of yours with an infinite slope. Train on shorter sequences, or start with "
        "smaller recurrent weights: a spike has the height 1 / dt. Clipping by norm "
        "comes too late for this."
    )


def _has_slope(
    model: SimulatorModel, name: str, examples: Examples, output: np.ndarray
) -> bool:
    objective = model.compiled_objective
    if name not in examples.targets:
        return True
    target = as_target(np.asarray(examples.targets[name]), objective.dtype)

    def loss(given: Values) -> Values:
        values = objective.losses[name].values(ops.array(target), given[name])
        return {name: ops.sum(values)}

    one = {name: ops.ones((), objective.dtype)}
    slope = backends.current().pull_back(loss, {name: output}, one)[name]
    return is_finite(np.asarray(slope))
