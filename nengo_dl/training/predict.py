"""The loop of ``predict``. Unlike Keras', it moves each minibatch off the device."""

import itertools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from nengo.exceptions import ValidationError

from nengo_dl.training.loop import Driver


class _Rows:
    """One probe's results. If their number is known, they are written in place."""

    def __init__(self, name: str, total: int | None) -> None:
        self.name, self.total = name, total
        self.parts: list[np.ndarray] = []
        self.count = 0

    def add(self, part: np.ndarray) -> None:
        if self.parts and part.shape[1:] != self.parts[0].shape[1:]:
            raise ValidationError(
                f"minibatches must have equal lengths to be joined, but probe "
                f"{self.name!r} gave {self.parts[0].shape[1]} steps and then "
                f"{part.shape[1]}. Call predict once for each length.",
                attr="Simulator.predict.x",
            )
        if self.total is None:
            self.parts.append(part)
        else:
            if not self.parts:
                self.parts.append(np.empty((self.total, *part.shape[1:]), part.dtype))
            self.parts[0][self.count : self.count + len(part)] = part
        self.count += len(part)

    def joined(self) -> np.ndarray:
        if self.total is None:
            return np.concatenate(self.parts)
        (whole,) = self.parts
        return whole if self.count == self.total else whole[: self.count].copy()


def predict(
    model: Any,
    program: Callable[[Any], Any],
    driver: Driver,
    callbacks: list[Any],
    verbose: Any,
    total: int | None,
) -> dict[str, np.ndarray]:
    """Each probe's values for all of the driver's minibatches, by name."""
    if driver.feed.peek() is None:
        raise ValidationError("there is no data.", attr="Simulator.predict.x")
    steps, names = driver.feed.length, model.output_names[:-1]
    events = keras.callbacks.CallbackList(
        callbacks,
        add_progbar=verbose != 0,
        verbose=verbose,
        epochs=1,
        steps=steps,
        model=model,
    )
    rows = {name: _Rows(name, total) for name in names}
    model.stop_predicting = False
    events.on_predict_begin()
    for index in itertools.islice(itertools.count(), steps):
        if model.stop_predicting or driver.feed.peek() is None:
            break
        events.on_predict_batch_begin(index)
        driver.filler.follow_clock()
        outputs = {name: np.asarray(y) for name, y in driver.run(program).items()}
        for name, part in outputs.items():
            rows[name].add(part)
        # Keras queues the logs for a thread, so only callbacks of the user's get data.
        logs = {"outputs": [outputs[name] for name in names]} if callbacks else {}
        events.on_predict_batch_end(index, logs)
    events.on_predict_end()
    return {name: found.joined() for name, found in rows.items()}
