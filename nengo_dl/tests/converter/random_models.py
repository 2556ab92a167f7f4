"""Random Keras graphs, with branches, shared layers, nesting and both data formats."""

import keras
import numpy as np
from keras import layers

from nengo_dl.tests.converter.support import in_keras, randomize, samples

_MAX_SIZE = 600


class Drawing:
    """Draws one model. With ``native``, only what has a native form in inference."""

    def __init__(self, seed, native, ranks=(1, 2, 3)):
        self.rng = np.random.RandomState(seed)
        self.native = native
        self.rank = self.pick(*ranks)
        self.last = self.pick(True, False)
        self.format = {"data_format": f"channels_{'last' if self.last else 'first'}"}

    def pick(self, *options):
        return options[self.rng.randint(len(options))]

    def ints(self, low, high):
        return tuple(int(n) for n in self.rng.randint(low, high + 1, self.rank))

    def space(self, x):
        return x.shape[1:-1] if self.last else x.shape[2:]

    def layer(self, stem, *args, suffix="", **kwargs):
        cls = getattr(layers, f"{stem}{self.rank}D{suffix}")
        if self.rank == 1 and stem in ("Cropping", "UpSampling"):
            return cls(*args)
        return cls(*args, **kwargs, **self.format)

    def window(self, x):
        size = tuple(map(int, np.minimum(self.ints(1, 3), self.space(x))))
        return size, {"strides": self.ints(1, 2), "padding": self.pick("valid", "same")}

    def weighted(self):
        others = () if self.native else ("elu",)
        return {
            "activation": self.pick(None, "relu", "tanh", "sigmoid", *others),
            "use_bias": self.pick(True, True, False),
            "trainable": self.pick(True, True, True, False),
        }

    def conv(self, x):
        size, args = self.window(x)
        groups = self.pick(1, x.shape[-1 if self.last else 1])
        if self.rank == 1 and self.pick(True, False):
            args["padding"] = "causal"
        args |= self.weighted()
        room = zip(self.space(x), size, strict=True)
        if max(args["strides"]) == 1 and all(n >= 2 * k - 1 for n, k in room):
            args["dilation_rate"] = self.ints(1, 2)
        return self.layer(
            "Conv", groups * self.pick(1, 2), size, groups=groups, **args
        )(x)

    def transposed(self, x):
        size, args = self.window(x)
        args |= self.weighted()
        return self.layer("Conv", self.pick(1, 3), size, suffix="Transpose", **args)(x)

    def depthwise(self, x):
        if self.rank == 3:
            return self.conv(x)
        size, args = self.window(x)
        args |= self.weighted()
        args["strides"] = args["strides"][0]  # TensorFlow has only equal ones
        args["depth_multiplier"] = self.pick(1, 2)
        if self.pick(True, False):
            return self.layer("DepthwiseConv", size, **args)(x)
        return self.layer("SeparableConv", self.pick(2, 3), size, **args)(x)

    def dense(self, x):
        return layers.Dense(self.pick(2, 3, 4), **self.weighted())(x)

    def pool(self, x):
        size, args = self.window(x)
        stem = self.pick("Average", "Max")
        return self.layer(f"{stem}Pooling", size, **args)(x)

    def rearrange(self, x):
        def amounts(most):
            pairs = [(self.pick(0, n), self.pick(0, n)) for n in most]
            return pairs[0] if self.rank == 1 else pairs

        order = [int(n) + 1 for n in self.rng.permutation(self.rank + 1)]
        lengths = x.shape[1:-1] if self.rank == 1 else self.space(x)
        return self.pick(
            self.layer("ZeroPadding", amounts(self.ints(1, 2))),
            self.layer("Cropping", amounts([int(n > 2) for n in lengths])),
            self.layer("UpSampling", 2 if self.rank == 1 else self.ints(1, 2)),
            layers.Permute(order),
            layers.Reshape(x.shape[:0:-1]),
        )(x)

    def pointwise(self, x):
        axis = self.pick(-1, 1)
        mean, variance = self.rng.uniform(0.5, 1, (2, x.shape[axis]))
        invert, frozen = self.pick(True, False), self.native or self.pick(True, False)
        return self.pick(
            layers.BatchNormalization(axis, trainable=not frozen, center=invert),
            layers.Normalization(axis, mean, variance, invert),
            layers.Rescaling(-0.7, 0.2),
            layers.LeakyReLU(0.2),
            layers.ReLU(negative_slope=self.pick(0, 0.1)),
            layers.ReLU(0.3),
            layers.Activation("tanh"),
            layers.Identity(),
        )(x)

    def branch(self, x):
        y = layers.Dense(x.shape[-1], **self.weighted())(x)
        if self.pick(True, False, False):
            y = self.layer("GlobalAveragePooling", keepdims=True)(y)
            return self.pick(layers.Add(), layers.Average(), lambda xs: xs[0] - xs[1])(
                [x, y]
            )
        others = (
            () if self.native else (layers.Multiply(), lambda xs: 2 * xs[0] * xs[1])
        )
        axis = self.pick(-1, *range(1, self.rank + 2))
        return self.pick(
            layers.Subtract(),
            layers.Concatenate(axis),
            lambda xs: xs[0] + xs[1],
            *others,
        )([x, y])

    def shared(self, x):
        """Weights stay shared in a TensorNode; natively they can only be copied."""
        if self.native:
            layer = layers.Dense(x.shape[-1], "tanh", trainable=False)
        else:
            layer = layers.PReLU(keras.initializers.Constant(0.3))
        return layers.Add()([layer(layers.Rescaling(1, -0.3)(layer(x))), x])

    def nested(self, x):
        inner = keras.Input(x.shape[1:])
        model = keras.Model(inner, self.grow(inner, 2))
        return self.pick(model, keras.Sequential([model, layers.Rescaling(0.9)]))(x)

    def grow(self, x, count):
        steps = [self.conv, self.transposed, self.depthwise, self.dense, self.pool]
        steps += [self.rearrange, self.pointwise, self.branch, self.shared]
        while count:
            y = self.pick(*steps, *[self.nested] * (count > 2))(x)
            if np.prod(y.shape[1:]) <= _MAX_SIZE:
                x, count = y, count - 1
        return x

    def model(self):
        """Draws again if dead rectifiers leave an output that ignores the input."""
        while True:
            model = self._any_model()
            outputs = in_keras(model, samples(model, self.rng))
            if all(np.ptp(y, axis=0).max() > 1e-2 for y in outputs):
                return model

    def _any_model(self):
        space, channels = self.ints(3, 7 - self.rank), (self.pick(2, 3),)
        image = keras.Input(space + channels if self.last else channels + space)
        vector = keras.Input((3,))
        middle = self.grow(image, 3)
        flat = layers.Flatten(**self.format)(self.grow(middle, 2))
        end = layers.Dense(3)(layers.Concatenate()([vector, flat]))
        return randomize(keras.Model([image, vector], [end, middle]), self.rng)
