"""The standard's Fourier transforms, along one to three axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal

from . import _c
from ._axes import Axes, checked_axes
from ._creation import arange
from ._dtypes import DType, float32, float64

if TYPE_CHECKING:
    from ._array import Array

__all__ = [
    "fft", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifftn", "ifftshift", "ihfft", "irfft", "irfftn",
    "rfft", "rfftfreq", "rfftn",
]  # fmt: skip

_Norm = Literal["backward", "ortho", "forward"]
_SCALINGS = {"backward": "inverse", "ortho": "both", "forward": "forward"}
_OPPOSITES: dict[str, _Norm] = {"backward": "forward", "forward": "backward"}


def _transform(
    op: Callable[..., Array], x: Array, s: Sequence[int | None] | None, axes: Axes, norm: _Norm
) -> Array:
    if norm not in _SCALINGS:
        raise ValueError(f"norm is one of {', '.join(_SCALINGS)}, not {norm!r}")
    chosen = checked_axes(range(-len(s), 0) if axes is None and s else axes, x.ndim)
    lengths = None
    if s is not None and None not in s:
        lengths = [x.shape[axis] if size == -1 else size for axis, size in zip(chosen, s, strict=True)]
        if 0 in lengths:
            raise ValueError("a transform needs at least one point")
    return op(x, chosen, lengths=lengths, scaling=_SCALINGS[norm])


def fft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    return _transform(_c.fft, x, [n], axis, norm)


def fftn(
    x: Array, /, *, s: Sequence[int] | None = None, axes: Axes = None, norm: _Norm = "backward"
) -> Array:
    return _transform(_c.fft, x, s, axes, norm)


def ifft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    return _transform(_c.ifft, x, [n], axis, norm)


def ifftn(
    x: Array, /, *, s: Sequence[int] | None = None, axes: Axes = None, norm: _Norm = "backward"
) -> Array:
    return _transform(_c.ifft, x, s, axes, norm)


def rfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    return _transform(_c.rfft, x, [n], axis, norm)


def rfftn(
    x: Array, /, *, s: Sequence[int] | None = None, axes: Axes = None, norm: _Norm = "backward"
) -> Array:
    return _transform(_c.rfft, x, s, axes, norm)


def irfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    return _transform(_c.irfft, x, [n], axis, norm)


def irfftn(
    x: Array, /, *, s: Sequence[int] | None = None, axes: Axes = None, norm: _Norm = "backward"
) -> Array:
    return _transform(_c.irfft, x, s, axes, norm)


def hfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    return irfft(_c.conj(x), n=n, axis=axis, norm=_OPPOSITES.get(norm, norm))


def ihfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    return _c.conj(rfft(x, n=n, axis=axis, norm=_OPPOSITES.get(norm, norm)))


def fftfreq(n: int, /, *, d: float = 1.0, dtype: DType | None = None, device: str | None = None) -> Array:
    bins = (arange(n, dtype=float64, device=device) + n // 2) % n - n // 2
    return _c.cast(bins / (n * d), dtype or float32)


def rfftfreq(n: int, /, *, d: float = 1.0, dtype: DType | None = None, device: str | None = None) -> Array:
    return _c.cast(arange(n // 2 + 1, dtype=float64, device=device) / (n * d), dtype or float32)


def fftshift(x: Array, /, *, axes: Axes = None) -> Array:
    for axis in checked_axes(axes, x.ndim):
        x = _c.roll(x, axis, x.shape[axis] // 2)
    return x


def ifftshift(x: Array, /, *, axes: Axes = None) -> Array:
    for axis in checked_axes(axes, x.ndim):
        x = _c.roll(x, axis, -(x.shape[axis] // 2))
    return x
