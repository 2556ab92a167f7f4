"""Finding each object's arrays in a file, if the objects were made in another order."""

import re
from collections import defaultdict
from collections.abc import Mapping

_PLACE = re.compile(
    r"(?:networks\[\d+\]\.)*(ensembles|connections|nodes|probes)\[\d+\]"
)


def place_of(name: str) -> str | None:
    """The place in an array's name."""
    match = _PLACE.search(name)
    return match and match[0]


def renamed(name: str, places: Mapping[str, str]) -> str:
    """An array's name, with another place if ``places`` has one for it."""
    return _PLACE.sub(lambda match: places.get(match[0], match[0]), name, count=1)


def moves(saved: Mapping[str, str], ours: Mapping[str, str]) -> dict[str, str]:
    """
    For each place of a file whose object has moved, where it is now.

    The arguments give labels by place. Objects whose labels are new go by place. So do
    those that only have other numbers in them, unless they have swapped those among
    themselves: a second Keras model calls ``dense_1`` what the first called ``dense``.
    """
    before = _by_label(saved)
    found: dict[str, str] = {}
    for label, places in _by_label(ours).items():
        if len(before.get(label, ())) == len(places):
            found.update(zip(before[label], places, strict=True))
    swapped = _in_cycles(found)
    result = {
        old: new
        for old, new in found.items()
        if old != new and (old in swapped or _has_moved(saved[old], saved.get(new, "")))
    }
    # Whatever stood where an object has moved to takes the place that was left free.
    for free in result.keys() - result.values():
        last = free
        while last in result:
            last = result[last]
        result[last] = free
    return result


def _by_label(labels: Mapping[str, str]) -> dict[tuple[str, str], list[str]]:
    places = defaultdict(list)
    for place, label in labels.items():
        if match := _PLACE.fullmatch(place):
            places[match[1], label].append(place)
    return places


def _in_cycles(moved: Mapping[str, str]) -> set[str]:
    """Those of a one-to-one mapping's keys from which it leads back to them."""
    cyclic = set(moved)
    for place in moved.keys() - moved.values():
        while place in cyclic:
            cyclic.remove(place)
            place = moved[place]
    return cyclic


def _has_moved(label: str, displaced: str) -> bool:
    labelled = "'" in label or '"' in label
    return labelled and re.sub(r"_?\d", "", label) != re.sub(r"_?\d", "", displaced)
