"""Taking the minibatches of one set of data through a compiled step."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import keras
import numpy as np

from nengo_dl._support.interrupts import Interrupts
from nengo_dl.training import divergence
from nengo_dl.training.advice import Advisor
from nengo_dl.training.batches import Batch, Filler
from nengo_dl.training.examples import Examples
from nengo_dl.training.sources import Feed
from nengo_dl.training.steps import Findings, MinibatchStep
from nengo_dl.training.workspace import Workspace

#: Results by name. Most metrics give a number, and some an array.
Logs = dict[str, float | np.ndarray]


class DataPass:
    """
    Checks and runs the minibatches of a ``feed``.

    A minibatch counts whole or not at all: after a fault or Ctrl-C, the weights, the
    state and the time are those of the last one that ended.
    """

    def __init__(
        self, workspace: Workspace, step: MinibatchStep, feed: Feed, advisor: Advisor
    ) -> None:
        self.workspace, self.simulation = workspace, workspace.simulation
        self.step, self.feed, self.advisor = step, feed, advisor
        self.compiled, self._plan = workspace.compiled(step), self.simulation.plan
        objective = step.model.objective
        self.filler = Filler(self.simulation, step.stateful, objective, workspace.hints)

    def follow_code(self) -> None:
        """Take up the values that a callback has changed, which compiled code reads."""
        self.simulation.follow_code()
        if self.simulation.plan is not self._plan:
            self._plan = self.simulation.plan
            self.compiled = self.workspace.compiled(self.step)

    def try_out(self) -> None:
        """Raise what the first minibatch would, without running it."""
        if (first := self.feed.peek()) is not None:
            self.advisor.check(first)
            try:
                self.compiled.trace(self._blank(first))
            finally:
                self.simulation.hosts.live = frozenset()

    def _blank(self, examples: Examples) -> Batch:
        if not self._is_native(examples):
            return self.filler.batch(examples, self.step.trains, blank=True)
        outputs = {
            r.output.name: np.zeros(
                (
                    1 if r.value.constant else examples.count,
                    examples.n_steps if r.output.keep_history else 1,
                    *r.output.shape,
                ),
                self.simulation.settings.dtype,
            )
            for r in self.simulation.plan.readouts
        }
        return self.filler.simulated(examples, outputs)

    def indices(self, start: int = 0) -> Iterator[int]:
        """Count this epoch's minibatches, each of which the caller must `run`."""
        index = start
        while index != self.feed.length and self.feed.peek() is not None:
            yield index
            index += 1

    def run(self, where: str = "") -> Findings:
        """Run the next minibatch, which is ``where`` for a message, and train on it."""
        examples = next(self.feed)
        self.follow_code()
        self.advisor.check(examples)
        undo = self.workspace.remember([*self.step.by_row(), *self.step.shared()])
        with contextlib.ExitStack() as ending, self._whole_or_not_at_all(undo):
            findings = self._measure(examples)
            self._plan.tracing.warn_if_changed(self.step.method)
            ending.enter_context(Interrupts())
            if self.step.trains and not self._train(examples, findings, where):
                undo()
        return findings._replace(
            outputs=self.advisor.marked(examples, findings.outputs)
        )

    def _is_native(self, examples: Examples) -> bool:
        step, workspace = self.step, self.workspace
        if step.trains or not workspace.alone:
            return False
        # Only the graph hands a loss the logits behind a softmax or a sigmoid.
        if step.method == "evaluate" and step.model.graph.core.step.heads:
            return False
        return workspace.native.suits(examples.inputs, examples.count, step.stateful)

    def _measure(self, examples: Examples) -> Findings:
        if not self._is_native(examples):
            return self.compiled.measure(self.filler.batch(examples, self.step.trains))
        outputs = self.workspace.native.run(
            self.filler.inputs(examples),
            examples.count,
            examples.n_steps,
            self.step.stateful,
        )
        if self.step.method == "predict":
            return Findings({}, outputs, [], [])
        return self.compiled.measure(self.filler.simulated(examples, outputs))

    def _train(self, examples: Examples, findings: Findings, where: str) -> bool:
        """Apply the gradients if they are finite. If not, someone must say so."""
        self.workspace.squares = squares = list(map(np.asarray, findings.squares))
        loss = np.asarray(findings.logs["loss"])
        # This optimizer finds its scale by skipping gradients that overflow.
        scales = isinstance(
            self.step.model.optimizer, keras.optimizers.LossScaleOptimizer
        )
        if np.isfinite(np.concatenate(squares)).all() or (scales and np.isfinite(loss)):
            self.compiled.apply(findings.gradients)
            return True
        if self.advisor.stops_on_nan and not np.isfinite(loss):
            return False
        raise divergence.error(self.step, examples, findings, where)

    @contextlib.contextmanager
    def _whole_or_not_at_all(self, undo: Callable[[], None]) -> Iterator[None]:
        hosts = self.simulation.hosts
        # After a stateful call has failed, the same steps will be asked for again.
        again = hosts.undoable() if self.step.stateful else contextlib.nullcontext()
        try:
            with again, hosts.reraising():
                yield
        except BaseException:
            with Interrupts():
                undo()
            raise
        finally:
            hosts.live = frozenset()


def logs_of(findings: Findings) -> Logs:
    """The running results, on the host."""
    arrays = {key: np.asarray(value) for key, value in findings.logs.items()}
    return {key: x.item() if x.size == 1 else x for key, x in arrays.items()}


def events_for(
    data: DataPass,
    callbacks: Sequence[keras.callbacks.Callback],
    verbose: int | str,
    epochs: int = 1,
) -> keras.callbacks.CallbackList:
    """The user's callbacks, with Keras' progress bar and, in training, its history."""
    return keras.callbacks.CallbackList(
        list(callbacks),
        add_history=data.step.trains,
        add_progbar=verbose != 0,
        verbose=verbose,
        epochs=epochs,
        steps=data.feed.length,
        model=data.step.model,
    )
