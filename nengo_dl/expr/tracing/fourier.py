"""Fourier transforms of short vectors, as matrices, and the complex values between."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from nengo_dl.expr.tracing import reductions
from nengo_dl.expr.tracing.arrays import as_traced, call_ufunc
from nengo_dl.expr.tracing.refusal import refuse


class Complex:
    """Two real arrays. It never changes, so ``z += w`` makes a new one."""

    def __init__(self, real: Any, imag: Any) -> None:
        self.real, self.imag = real, imag

    def __getattr__(self, name: str) -> Any:
        refuse(f"uses .{name} of a complex array")

    def conj(self) -> "Complex":
        """As for an array."""
        return Complex(self.real, -self.imag)

    conjugate = conj

    def __abs__(self) -> Any:
        return call_ufunc(np.hypot, self.real, self.imag)

    def __add__(self, other: Any) -> "Complex":
        other = as_complex(other)
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Any) -> "Complex":
        return self + as_complex(other) * -1

    def __mul__(self, other: Any) -> "Complex":
        if not isinstance(other, Complex):
            return Complex(self.real * other, self.imag * other)
        real = self.real * other.real - self.imag * other.imag
        return Complex(real, self.real * other.imag + self.imag * other.real)

    def __truediv__(self, other: Any) -> "Complex":
        if isinstance(other, Complex):
            return self * other.conj() / (other.real**2 + other.imag**2)
        return Complex(self.real / other, self.imag / other)

    __radd__, __rmul__ = __add__, __mul__


def as_complex(x: Any) -> Complex:
    """``x``, with an imaginary part."""
    return (
        x
        if isinstance(x, Complex)
        else Complex(as_traced(x), call_ufunc(np.multiply, x, 0.0))
    )


def _transform(function: Callable[..., np.ndarray]) -> Callable[..., Any]:
    def transform(x: Any, n: int | None = None, axis: int = -1) -> Any:
        parts = [(x.real, 1), (x.imag, 1j)] if isinstance(x, Complex) else [(x, 1)]

        def part(take: Callable[[np.ndarray], np.ndarray]) -> Any:
            return sum(
                reductions.linear(lambda v, k=k: take(function(k * v, n, axis)), vector)  # type: ignore[misc]
                for vector, k in parts
            )

        if function is np.fft.irfft:
            return part(np.real)
        return Complex(part(np.real), part(np.imag))

    return transform


#: These serve for known arrays too, since a literal is never complex.
TRANSFORMS = {
    f: _transform(f) for f in (np.fft.fft, np.fft.ifft, np.fft.rfft, np.fft.irfft)
}

#: The functions that take a complex first argument.
OF_COMPLEX: dict[object, Callable[..., Any]] = {
    np.real: lambda z: z.real,
    np.imag: lambda z: z.imag,
    np.conjugate: Complex.conj,
    np.absolute: abs,
    np.multiply: operator.mul,
    np.angle: lambda z: call_ufunc(np.arctan2, z.imag, z.real),
}
