"""The loop of ``predict``. Unlike Keras', it moves each minibatch off the device."""

from collections.abc import Sequence

import keras
import numpy as np
from nengo.exceptions import ValidationError

from nengo_dl.training.passes import DataPass, events_for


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
    data: DataPass,
    callbacks: Sequence[keras.callbacks.Callback],
    verbose: int | str,
    total: int | None,
) -> dict[str, np.ndarray]:
    """Each probe's values for all the minibatches, of ``total`` examples, by name."""
    if data.feed.peek() is None:
        raise ValidationError("there is no data.", attr="Simulator.predict.x")
    model, events = data.step.model, events_for(data, callbacks, verbose)
    names = model.output_names[:-1]
    rows = {name: _Rows(name, total) for name in names}
    model.stop_predicting = False
    events.on_predict_begin()
    for index in data.indices():
        events.on_predict_batch_begin(index)
        outputs = {name: np.asarray(y) for name, y in data.run().outputs.items()}
        for name, part in outputs.items():
            rows[name].add(part)
        # Keras queues the logs for a thread, so only callbacks of the user's get data.
        logs = {"outputs": [outputs[name] for name in names]} if callbacks else {}
        events.on_predict_batch_end(index, logs)
        if model.stop_predicting:
            break
    events.on_predict_end()
    return {name: found.joined() for name, found in rows.items()}
