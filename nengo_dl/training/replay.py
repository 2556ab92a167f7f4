"""Going through the minibatches of a generator more than once."""

import os
import pickle
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import IO

from nengo.exceptions import ValidationError

from nengo_dl.plan.circuit import Input
from nengo_dl.training.examples import Examples

#: The most bytes that are kept. A generator that gives more is probably endless.
LIMIT = 2**32


class Replay:
    """
    Writes each minibatch to a temporary file as it passes, and later reads it there.

    ``count`` is the argument with which the user can do without this.
    """

    def __init__(
        self, items: Iterator[Examples], inputs: Sequence[Input], count: str
    ) -> None:
        self.items, self.inputs, self.count = items, inputs, count
        self._file: IO[bytes] = tempfile.TemporaryFile()

    def __iter__(self) -> Iterator[Examples]:
        file, end = self._file, self._file.seek(0, os.SEEK_END)
        file.seek(0)
        while file.tell() < end:
            examples = pickle.load(file)
            arrays = {self.inputs[i]: x for i, x in examples.inputs.items()}
            yield replace(examples, inputs=arrays)
        for examples in self.items:
            if file.tell() > LIMIT:
                raise ValidationError(
                    f"the generator has given more than {LIMIT / 2**30:g} GiB, which "
                    f"is too much to keep for the next epoch. Give {self.count} and "
                    "an endless generator, or use a keras.utils.PyDataset.",
                    attr=f"Simulator.fit.{self.count}",
                )
            places = {self.inputs.index(p): x for p, x in examples.inputs.items()}
            pickle.dump(replace(examples, inputs=places), file)  # type: ignore[arg-type]
            yield examples

    def close(self) -> None:
        """Delete the file."""
        self._file.close()
