"""Making arrays. Unless they say otherwise, they are float32 and on the CPU."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from . import _c, _host
from ._axes import Shape, is_array
from ._dtypes import DType, complex64, complex128, float32, float64, int64, isdtype

if TYPE_CHECKING:
    from ._array import Array

__all__ = [
    "arange", "asarray", "empty", "empty_like", "eye", "from_dlpack", "full", "full_like", "linspace",
    "meshgrid", "ones", "ones_like", "touch", "tril", "triu", "zeros", "zeros_like",
]  # fmt: skip

_DLPACK_CPU, _DLPACK_CUDA = 1, 2
_CUDA_DEFAULT_STREAM = 1


def _converted(x: Array, dtype: DType | None, device: str | None) -> Array:
    x = x if device is None else _c.to_device(x, device)
    return _c.cast(x, dtype or x.dtype)


def _copy_of(source: Any, dtype: DType | None) -> Array:
    if isinstance(source, list | tuple | range) or type(source) in (bool, int, float, complex):
        x = _host.from_nested(source, dtype)
        return _c.stack([asarray(item, dtype=dtype) for item in source], 0) if x is None else x
    try:
        view = memoryview(source)
    except TypeError:
        if hasattr(source, "__dlpack__"):
            return from_dlpack(source, copy=True)
        if not hasattr(source, "__array__"):
            return _host.from_numbers([source], (), dtype)
        view = memoryview(source.__array__())
    return _host.from_buffer(view)


def asarray(
    obj: Any, /, *, dtype: DType | None = None, device: str | None = None, copy: bool | None = None
) -> Array:
    """An array of a number, nested sequences, a buffer, or another library's array, which it copies."""
    if is_array(obj) or (copy is False and hasattr(obj, "__dlpack__")):
        x = obj if is_array(obj) else from_dlpack(obj)
        if dtype in (None, x.dtype) and (device is None or _c.device_parse(device) == x.device):
            return _c.snapshot(x) if copy else x
    elif copy is not False:
        x = _copy_of(obj, dtype)
    if copy is False:
        raise ValueError("this conversion needs a copy, but copy=False")
    return _converted(x, dtype, device)


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Array:
    """An array on the memory of `x`, which Borax never writes. After you do, call `touch`."""
    if is_array(x):
        return asarray(x, device=device, copy=copy)
    stream = _CUDA_DEFAULT_STREAM if x.__dlpack_device__()[0] == _DLPACK_CUDA else None
    try:
        capsule = x.__dlpack__(max_version=(1, 0), stream=stream)
    except TypeError:  # The producer predates DLPack 1.0.
        capsule = x.__dlpack__(stream=stream)
    shared = _c.from_dlpack(capsule, stream or 0)
    if copy:
        shared = _c.from_dlpack(_c.to_dlpack(shared, 0, True, False), 0)
    return asarray(shared, device=device, copy=False if copy is False else None)


touch = _c.touch


def zeros(shape: Shape, *, dtype: DType | None = None, device: str | None = None) -> Array:
    return _c.zeros(shape, dtype=dtype, device=device)


def ones(shape: Shape, *, dtype: DType | None = None, device: str | None = None) -> Array:
    return _c.ones(shape, dtype=dtype, device=device)


def full(
    shape: Shape, fill_value: complex | Array, *, dtype: DType | None = None, device: str | None = None
) -> Array:
    return _c.broadcast(asarray(fill_value, dtype=dtype, device=device), shape)


def zeros_like(x: Array, /, *, dtype: DType | None = None, device: str | None = None) -> Array:
    return zeros(x.shape, dtype=dtype or x.dtype, device=device or x.device)


def ones_like(x: Array, /, *, dtype: DType | None = None, device: str | None = None) -> Array:
    return ones(x.shape, dtype=dtype or x.dtype, device=device or x.device)


def full_like(
    x: Array, /, fill_value: complex | Array, *, dtype: DType | None = None, device: str | None = None
) -> Array:
    return full(x.shape, fill_value, dtype=dtype or x.dtype, device=device or x.device)


empty = zeros
empty_like = zeros_like


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DType | None = None,
    device: str | None = None,
) -> Array:
    if stop is None:
        start, stop = 0, start
    if all(hasattr(bound, "__index__") for bound in (start, stop, step)):
        # In integers, since a float64 does not hold every int64.
        steps = range(int(start), int(stop), int(step))
        x = _c.arange(0, len(steps), 1, dtype=int64, device=device)
        return _c.cast(
            x if (steps.start, steps.step) == (0, 1) else x * steps.step + steps.start, dtype or int64
        )
    return _c.arange(start, stop if (stop - start) * step > 0 else start, step, dtype=dtype, device=device)


def linspace(
    start: complex,
    stop: complex,
    /,
    num: int,
    *,
    dtype: DType | None = None,
    device: str | None = None,
    endpoint: bool = True,
) -> Array:
    def between(first: float, last: float) -> Array:
        return _c.linspace(first, last, num + (not endpoint), dtype=float64, device=device)[:num]

    if isinstance(start, complex) or isinstance(stop, complex):
        return _c.cast(
            _c.complex(between(start.real, stop.real), between(start.imag, stop.imag)), dtype or complex64
        )
    return _c.cast(between(start, stop), dtype or float32)


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DType | None = None,
    device: str | None = None,
) -> Array:
    rows, columns = arange(n_rows, device=device), arange(n_rows if n_cols is None else n_cols, device=device)
    return _c.cast(rows[:, None] + k == columns, dtype or float32)


def meshgrid(*arrays: Array, indexing: Literal["xy", "ij"] = "xy") -> list[Array]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing is 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shape = [arrays[axis].size for axis in axes]
    return [
        _c.broadcast(_c.reshape(x, [x.size if i == axis else 1 for i in range(len(axes))]), shape)
        for x, axis in zip(arrays, axes, strict=True)
    ]


def tril(x: Array, /, *, k: int = 0) -> Array:
    return _c.tril(x, k)


def triu(x: Array, /, *, k: int = 0) -> Array:
    return _c.triu(x, k)


def _as_operand(value: Any, like: Array | None) -> Array:
    """What the extension makes of an argument that is no array, int or float. `like` is one that is."""
    dtype = None
    if type(value) is complex and like is not None and isdtype(like.dtype, (float64, complex128)):
        dtype = complex128
    return asarray(value, dtype=dtype, device=None if like is None else like.device)
