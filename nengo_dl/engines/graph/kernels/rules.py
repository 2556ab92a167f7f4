"""The products that learning rules are made of. Each batch element has its own."""

from keras import ops

from nengo_dl.engines.graph.backends import Values
from nengo_dl.engines.graph.kernels.formulas import add_to
from nengo_dl.engines.graph.kernels.packing import Packing
from nengo_dl.engines.graph.kernels.stage import Kernel, Mode, flat, lower, split
from nengo_dl.plan.kinds import LeastSquares, Plastic, Product
from nengo_dl.plan.plan import Group


@lower.register
def _product(kind: Product, group: Group, packing: Packing) -> Kernel:
    """``y = matrix x``."""
    count = group.outputs["y"].size // kind.rows

    def apply(given: Values, values: Values, mode: Mode) -> Values:
        matrix = split(given["matrix"], count, kind.rows, kind.columns)
        x = split(given["x"], count, 1, kind.columns)
        return {"y": flat(ops.sum(matrix * x, axis=3))}

    return Kernel(apply)


@lower.register
def _plastic(kind: Plastic, group: Group, packing: Packing) -> Kernel:
    """``W += sum(outer(left_i, right_i) + decay_i[:, None] * W)``."""
    count = group.outputs["weights"].size // (kind.rows * kind.columns)

    def apply(given: Values, values: Values, mode: Mode) -> Values:
        old, changes = split(given["weights"], count, kind.rows, kind.columns), []
        for i, decays in enumerate(kind.decays):
            left = split(given[f"left{i}"], count, kind.rows, 1)
            changes.append(left * split(given[f"right{i}"], count, 1, kind.columns))
            if decays:
                changes.append(split(given[f"decay{i}"], count, kind.rows, 1) * old)
        return add_to(given, "weights", flat(sum(changes[1:], changes[0])))

    return Kernel(apply)


@lower.register
def _least_squares(kind: LeastSquares, group: Group, packing: Packing) -> Kernel:
    """``gain = P x / (1 + x . P x)``, then ``P -= outer(P x, gain)``."""
    count = group.outputs["gain"].size // kind.size

    def apply(given: Values, values: Values, mode: Mode) -> Values:
        inverse = split(given["inverse"], count, kind.size, kind.size)
        x = split(given["x"], count, kind.size)
        px = ops.sum(inverse * x[:, :, None, :], axis=3)
        gain = px / (1 + ops.sum(x * px, axis=2, keepdims=True))
        change = -px[:, :, :, None] * gain[:, :, None, :]
        return {"gain": flat(gain)} | add_to(given, "inverse", flat(change))

    return Kernel(apply)
