"""
The loops of ``fit`` and ``evaluate``, which call Keras' callbacks as its own loops do.

Keras' loops cannot be used. They read ahead on another thread, which would call input
nodes out of turn and disguise the errors of bad data, and they copy whole arrays.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass

import keras
from nengo.exceptions import SimulationError, ValidationError

from nengo_dl._support.messages import warn
from nengo_dl.training.backup import Progress
from nengo_dl.training.callbacks import training_key
from nengo_dl.training.passes import DataPass, Logs, events_for, logs_of


@dataclass(frozen=True)
class Epochs:
    """Run those from ``first`` up to ``stop``, and validate after ``validated``."""

    first: int
    stop: int
    validated: Container[int]

    @classmethod
    def checked(cls, first: int, stop: int, frequency: int | list[int]) -> "Epochs":
        """From the arguments of ``fit``, where ``frequency`` counts epochs from 1."""
        if (most := keras.config.max_epochs()) and most < stop:
            warn(f"keras.config.max_epochs() cuts this fit to {most} epochs.")
            stop = most
        if isinstance(frequency, list):
            return cls(first, stop, {epoch - 1 for epoch in frequency})
        return cls(first, stop, range(frequency - 1, stop, frequency))


def run_epochs(
    train: DataPass,
    test: DataPass | None,
    epochs: Epochs,
    callbacks: Sequence[keras.callbacks.Callback],
    verbose: int | str,
) -> keras.callbacks.History:
    """Train on ``train``, and validate on ``test``."""
    model, workspace = train.step.model, train.workspace
    events = events_for(train, callbacks, verbose, epochs.stop)
    history, logs = model.history, None
    progress = Progress(train.simulation, train.feed, epochs.first)
    model.stop_training = False
    with progress.in_backups(model, callbacks):
        events.on_train_begin()
        progress.resume(model)
        workspace.agree(epoch=progress.epoch, minibatches=train.feed.length or 0)
        while progress.epoch < epochs.stop:
            epoch = progress.epoch
            logs = _epoch(train, progress, events)
            if test is not None and epoch in epochs.validated:
                test.follow_code()  # It may replace the state that is put back.
                with workspace.leaving_no_trace():
                    found = evaluate(test, events)
                logs |= {f"val_{key}": value for key, value in found.items()}
            progress.epoch, progress.minibatch = epoch + 1, 0
            events.on_epoch_end(epoch, logs)
            if model.stop_training:
                break
        if epochs.stop:
            model.optimizer.finalize_variable_values(model.trainable_weights)
        events.on_train_end(logs)
    return history


def _epoch(
    train: DataPass, progress: Progress, events: keras.callbacks.CallbackList
) -> Logs:
    model, feed, epoch = train.step.model, train.feed, progress.epoch
    logs: Logs = {}
    model.reset_metrics()
    events.on_epoch_begin(epoch)
    if not progress.minibatch:
        feed.begin()
    for index in train.indices(progress.minibatch):
        events.on_train_batch_begin(index)
        found = logs_of(train.run(f"minibatch {index + 1} of epoch {epoch + 1}"))
        logs = logs | {training_key(key): value for key, value in found.items()}
        progress.minibatch = index + 1
        events.on_train_batch_end(index, dict(logs))
        if model.stop_training:
            return logs
    if not (epoch or progress.minibatch):
        raise ValidationError("there is no data to train on.", "Simulator.fit.x")
    if progress.minibatch < (feed.length if feed.cycle and feed.length else 1):
        raise SimulationError(
            f"The training data ran out after {progress.minibatch} minibatch(es) of "
            f"epoch {epoch + 1}. What was learned until then is kept. Make the "
            "generator endless, or leave steps_per_epoch out, to have every epoch "
            "repeat all that it yields."
        )
    return logs


def evaluate(test: DataPass, events: keras.callbacks.CallbackList) -> Logs:
    """The losses and metrics on one pass over ``test``."""
    model = test.step.model
    logs: Logs = {}
    test.feed.begin()
    if test.feed.peek() is None:
        raise ValidationError(
            "there is no data to evaluate. A generator can be used only once: make a "
            "new one or, in fit, an endless one, or leave validation_steps out.",
            attr="x",
        )
    model.stop_evaluating = False
    events.on_test_begin()
    model.reset_metrics()
    for index in test.indices():
        events.on_test_batch_begin(index)
        logs = logs | logs_of(test.run())
        events.on_test_batch_end(index, dict(logs))
        if model.stop_evaluating:
            break
    events.on_test_end(logs)
    return logs
