"""
Random numbers as a function of (seed, step, batch element, stream).

Having no state, they do not depend on chunks, replicas or the engine, and a step that
is recomputed for its gradient draws what it drew before. The top 23 bits of
``mix(mix(mix(mix(seed) + step) + row) + mix(stream))`` pick one of as many equal parts
of (0, 1), and the draw is its middle.
"""

from collections.abc import Callable
from typing import Any, TypeVar

Word = TypeVar("Word", bound=Any)

#: A variable that the engines supply: a new draw for each element and step.
UNIFORM = "(uniform)"


def mix(x: Word, word: Callable[[int], object] = int) -> Word:
    """
    A one-to-one hash of 32 bits, in which each input bit affects all the output.

    ``x`` is of any type whose arithmetic wraps, and ``word`` makes a number fit for it.
    """
    for shift, factor in ((16, 0x7FEB352D), (15, 0x846CA68B)):
        x = (x ^ (x >> word(shift))) * word(factor)
    return x ^ (x >> word(16))
