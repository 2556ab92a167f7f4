"""What a ``TensorGraph`` puts into Keras' ``.keras`` and ``.weights.h5`` files."""

from collections.abc import Iterable, MutableMapping
from typing import Any

import keras

from nengo_dl._support.copying import sublayers
from nengo_dl._support.messages import listing
from nengo_dl.storage.archive import Archive, array_entry, refusal
from nengo_dl.storage.contents import Contents
from nengo_dl.storage.reading import Loaded, Reading

#: A layer's group of arrays in a Keras file.
KerasGroup = MutableMapping[str, Any]


def read_group(group: KerasGroup, name: str, contents: Contents, batch: int) -> Loaded:
    """The parameter file in the ``group`` of the layer called ``name``."""
    entries = {key: array_entry(group[key]) for key in list(group.keys())}
    source = f"The Keras file's entry for {name!r}"
    reading = Reading(Archive(source, entries), contents)
    advice = "Simulator.load_params reads such a file, but for the optimizer's state."
    if reading.moved:
        # Keras goes on to load layers, and the optimizer's state, by their order.
        raise refusal(
            source,
            "was saved from objects made in another order, such as the one now at "
            f"{min(reading.moved.values())}. {advice}",
        )
    if others := reading.other_indices():
        owners = listing((str(parameter.owner) for parameter in others), 3)
        raise refusal(
            source, f"has the sparse weights of {owners} in other places. {advice}"
        )
    if constants := reading.other_constants():
        raise refusal(
            source,
            f"has trained constants that this network does not train, "
            f"{listing(constants, 3)}. {advice}",
        )
    loaded = reading.read(batch)
    if loaded.unsolved:
        owners = listing((str(draw.owner) for draw in loaded.unsolved), 3)
        raise refusal(
            source,
            f"was saved with other seeds, and without a probe that {owners} has here. "
            + advice,
        )
    return loaded


def refresh(layers: Iterable[keras.Layer]) -> bool:
    """
    Have layers work out again what they keep of their weights, as Keras' loading does.

    ``Normalization`` keeps its statistics as constants. Returns whether any layer does.
    """
    found = False
    for layer in layers:
        found |= refresh(sublayers(layer))
        load = type(layer).load_own_variables
        if not load.__module__.startswith("keras."):
            group: KerasGroup = {}
            layer.save_own_variables(group)
            layer.load_own_variables(group)
        elif hasattr(layer, "finalize_state"):
            layer.finalize_state()
        else:
            continue
        found = True
    return found
