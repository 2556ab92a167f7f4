"""The built-in converters, one file for each family of Keras layers."""

from nengo_dl.converter.layers import (  # noqa: F401
    fallback,
    merging,
    pointwise,
    pooling,
    reshaping,
    weighted,
)
