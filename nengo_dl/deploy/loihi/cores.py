"""
Splits each ensemble into blocks that fit one Loihi core.

The limits, and the bits that a list of weights takes, are nengo-loihi 1.1.0's. The
counts here are never below its own, which also shares weights that happen to be equal.
"""

import math
from dataclasses import dataclass, field

import nengo
import numpy as np
from scipy import sparse

from nengo_dl.deploy import chains, convolutions
from nengo_dl.deploy.loihi.placement import Form, Placement
from nengo_dl.deploy.wiring import Link, LinkEnd, has_neurons, owner

LIMITS = {"neurons": 1024, "axons in": 4096, "axons out": 4096, "synapse bits": 2**20}
CORES_PER_CHIP = 128
Shape = tuple[int, ...]
Counts = int | np.ndarray


@dataclass(frozen=True, eq=False)
class Bundle:
    """
    The ``count`` axons of one link; source neuron ``i`` fires ``axon_of[i]``.

    Axon ``axons[k]`` reaches neuron ``neurons[k]``; without these, each reaches all.
    A convolution has one axon per pixel, for all its ``channels``, and stores a list of
    weights once for all axons with the same ``weight_ids``.
    """

    source: LinkEnd | None
    count: int
    axon_of: np.ndarray
    axons: np.ndarray | None = None
    neurons: np.ndarray | None = None
    weight_ids: np.ndarray | None = None
    channels: int = 1


@dataclass(eq=False)
class CoreSplit:
    """An ensemble, or the neurons that decode for a connection, and its split."""

    obj: nengo.Ensemble | nengo.Connection
    shape: Shape
    block: Shape
    fixed: bool
    bundles: list[Bundle]
    load: dict[str, int] = field(default_factory=dict)

    @property
    def cores(self) -> int:
        """How many blocks it is split into."""
        return _cores(self.shape, self.block)


def _cores(shape: Shape, block: Shape) -> int:
    return math.prod(-(-n // b) for n, b in zip(shape, block, strict=True))


def _core_of(shape: Shape, block: Shape) -> np.ndarray:
    grid = [-(-n // b) for n, b in zip(shape, block, strict=True)]
    where = np.indices(shape).reshape(len(shape), -1) // np.array(block)[:, None]
    return np.ravel_multi_index(tuple(where), grid)


def _bits(weights: Counts, width: Counts) -> np.ndarray:
    """Weights go 64 to a row, after a 10-bit header, in words of 64 bits."""
    rows, rest = np.divmod(weights, 64)
    return 64 * (rows * (width + 1) + (rest > 0) * -(-(rest * width + 10) // 64))


def _dense(source: LinkEnd | None, count: int) -> Bundle:
    return Bundle(source, count, np.arange(count))


def _bundle(link: Link, form: Form) -> Bundle:
    source = owner(link.source)
    if sparse.issparse(form):
        count, entries = form.shape[1], form.tocoo()
        return Bundle(source, count, np.arange(count), entries.col, entries.row)
    if not chains.is_convolution(form):
        return _dense(source, form.shape[1])
    ins, outs = (
        convolutions.positions(shape).reshape(shape.n_channels, -1)
        for shape in (form.input_shape, form.output_shape)
    )
    axon_of = np.empty(ins.size, int)
    axon_of[ins] = np.arange(ins.shape[1])
    pixel_out, pixel_in, tap = convolutions.taps(form)
    # Sums of these tell one set of (filter, tap) from another.
    ids = np.random.RandomState(0).randint(2**31, size=(len(outs), tap.max() + 1))
    axons, neurons = np.tile(pixel_in, len(outs)), outs[:, pixel_out].ravel()
    weight_ids = ids[:, tap].ravel()
    return Bundle(source, ins.shape[1], axon_of, axons, neurons, weight_ids, len(ins))


def _received(
    bundle: Bundle, core: np.ndarray
) -> tuple[Counts, np.ndarray, np.ndarray]:
    """Each core's axons and bits, and the number of cores that each axon goes to."""
    sizes = np.bincount(core)
    n_cores = len(sizes)
    if bundle.neurons is None:
        everywhere = np.full(bundle.count, n_cores)
        return bundle.count, bundle.count * _bits(sizes, 8), everywhere
    pairs, pair_of, weights = np.unique(
        core[bundle.neurons] * bundle.count + bundle.axons,
        return_inverse=True,
        return_counts=True,
    )
    pair_core, pair_axon = np.divmod(pairs, bundle.count)
    bits = _bits(weights, 8)
    if bundle.weight_ids is not None:
        bits = _shared_bits(bundle, core, pair_of, pair_core, weights)
    bits = np.bincount(pair_core, bits, n_cores)
    if n_cores == 1:  # An ensemble that is not split keeps even its unused axons.
        return bundle.count, bits, np.ones(bundle.count, int)
    axons = np.bincount(pair_core, minlength=n_cores)
    return axons, bits, np.bincount(pair_axon, minlength=bundle.count)


def _shared_bits(
    bundle: Bundle,
    core: np.ndarray,
    pair_of: np.ndarray,
    pair_core: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """The bits of each (core, axon) pair, or 0 where another has the same weights."""
    order = np.argsort(core, kind="stable")
    local = np.empty_like(core)
    local[order] = np.arange(len(core)) - np.searchsorted(core[order], core[order])
    local = local[bundle.neurons]
    first = np.full(len(weights), len(core))
    np.minimum.at(first, pair_of, local)
    # An axon can shift a shared list by up to 255 neurons; each weight has an index.
    highest = np.zeros(core.max() + 1, int)
    np.maximum.at(highest, pair_core[pair_of], local - first[pair_of] % 256)
    width = 8 + np.maximum(np.ceil(np.log2(highest + 1)).astype(int), 6)
    keys = np.stack([pair_core, first // 256, np.bincount(pair_of, bundle.weight_ids)])
    stored = np.zeros(len(weights), bool)
    stored[np.unique(keys, axis=1, return_index=True)[1]] = True
    return stored * _bits(weights * bundle.channels, width[pair_core])


def _load(
    layer: CoreSplit, block: Shape, sent: list[tuple[Bundle, np.ndarray]]
) -> dict[str, int]:
    """The most that any core would use. ``sent`` has the fan-out of outgoing axons."""
    core = _core_of(layer.shape, block)
    received = [_received(bundle, core) for bundle in layer.bundles]
    out = np.zeros(core.max() + 1)
    for bundle, fan_out in sent:
        pairs = np.unique(core * bundle.count + bundle.axon_of)
        slots = 1 if bundle.weight_ids is None else 2
        cores, axons = np.divmod(pairs, bundle.count)
        out += slots * np.bincount(cores, fan_out[axons], len(out))
    taken, bits = (sum(part[i] for part in received) for i in (0, 1))
    used = np.bincount(core), taken, out, bits
    return {name: int(np.max(n)) for name, n in zip(LIMITS, used, strict=True)}


def excess(load: dict[str, int]) -> float:
    """The largest share of a limit that is used. Above 1, the core is too full."""
    return max(load[name] / limit for name, limit in LIMITS.items())


def _split_further(layer: CoreSplit, sent: list[tuple[Bundle, np.ndarray]]) -> None:
    """Cut along the axis that relieves the fullest core most for the cores it adds."""
    options = []
    for axis, (n, b) in enumerate(zip(layer.shape, layer.block, strict=True)):
        if b > 1:
            parts = max(-(-n // (b - 1)), math.ceil(1.2 * -(-n // b)))
            block = (*layer.block[:axis], -(-n // parts), *layer.block[axis + 1 :])
            load = _load(layer, block, sent)
            relief = math.log(excess(layer.load) / excess(load))
            growth = math.log(_cores(layer.shape, block) / layer.cores)
            options.append((relief / max(growth, 1e-9), block, load))
    _, layer.block, layer.load = max(options, key=lambda option: option[0])


def _fit(layer: CoreSplit, layers: list[CoreSplit]) -> bool:
    """Split ``layer`` until it fits, if any split would; say whether it changed."""
    sent = [
        (bundle, _received(bundle, _core_of(other.shape, other.block))[2])
        for other in layers
        for bundle in other.bundles
        if bundle.source is layer.obj
    ]
    layer.load = _load(layer, layer.block, sent)
    if layer.fixed or excess(layer.load) <= 1:
        return False
    if excess(finest := _load(layer, (1,) * len(layer.shape), sent)) > 1:
        layer.load = finest
        return False
    while excess(layer.load) > 1:
        _split_further(layer, sent)
    return True


def _ensemble_layer(placement: Placement, ensemble: nengo.Ensemble) -> CoreSplit:
    wiring, forms = placement.wiring, placement.forms
    bundles, kinds = [], set()
    for link in wiring.into(ensemble):
        spikes = isinstance(link.source, nengo.ensemble.Neurons)
        if placement.is_direct(link) and link.linear:
            bundles.append(_bundle(link, forms[link]))
        elif link.target is not ensemble:  # An on and an off axon for each value.
            size = forms[link].shape[1] if link.linear else link.origin.size_mid
            bundles.append(_dense(None, 2 * size))
        else:  # Links of a kind share encoders, with this many axons per dimension.
            kinds.add(20 if spikes or placement.on_chip(link.source) else 2)
    bundles += [_dense(None, kind * ensemble.dimensions) for kind in kinds]
    if block := placement.blocks.get(ensemble):
        return CoreSplit(ensemble, block.ensemble_shape, block.shape, True, bundles)
    shapes = [
        getattr(forms.get(link), side).shape
        for links, side in [
            (wiring.into(ensemble), "output_shape"),
            (wiring.out_of(ensemble), "input_shape"),
        ]
        for link in links
        if chains.is_convolution(forms.get(link))
    ]
    shape = tuple(map(int, shapes[0])) if shapes else (ensemble.n_neurons,)
    return CoreSplit(ensemble, shape, shape, False, bundles)


def _decoding_layer(placement: Placement, link: Link) -> CoreSplit | None:
    """The neurons that nengo-loihi adds to carry a value, split as it splits them."""
    spikes = (
        placement.on_chip(link.source) or type(link.source) is nengo.ensemble.Neurons
    )
    if (
        spikes
        and isinstance(link.target, nengo.Ensemble)
        and placement.on_chip(link.target)
    ):
        size = 20 * link.target.dimensions
    elif link.source in placement.chip and not placement.on_chip(link.target):
        size = 2 * link.target.size_in
    else:
        return None
    assert has_neurons(link.source)
    count = owner(link.source).n_neurons
    parts = max(size / LIMITS["neurons"], count * _bits(size, 8) / 2**20)
    block = -(-size // math.ceil(parts))
    return CoreSplit(
        link.origin, (size,), (block,), True, [_dense(owner(link.source), count)]
    )


def lay_out(placement: Placement) -> list[CoreSplit]:
    """All that is on the chip. A layer that cannot fit has an ``excess`` over 1."""
    layers = [_ensemble_layer(placement, ensemble) for ensemble in placement.chip]
    layers += filter(
        None, (_decoding_layer(placement, k) for k in placement.wiring.links)
    )
    # Splitting a layer multiplies the axons that leave those before it.
    while sum(_fit(layer, layers) for layer in reversed(layers)):
        pass
    return layers
