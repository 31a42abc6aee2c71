"""Copying elements between arrays and Python's numbers, lists and buffers."""

from __future__ import annotations

import math
import struct
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from . import _c
from ._axes import is_array
from ._dtypes import DType, complex64, complex128, float32, float64, iinfo, int32, int64, isdtype
from ._errors import DTypeError, ShapeError

if TYPE_CHECKING:
    from ._array import Array

BY_CODE = {dtype.code: dtype for dtype in DType if dtype.code} | {"l": int64}
# The integers that Borax lacks, and what holds their values.
WIDENED = {"h": int32, "H": int32, "I": int64, "L": int64, "Q": int64}
MOST_AXES = 8


def from_bytes(data: Any, shape: tuple[int, ...], dtype: DType, device: str | None = None) -> Array:
    if memoryview(data).nbytes != math.prod(shape) * dtype.bits // 8:
        raise ShapeError(f"the data does not fill a {dtype} array of shape {shape}")
    return _c.from_host(data, shape, dtype=dtype, device=device)


def to_bytes(x: Array) -> bytearray:
    data = bytearray(x.size * x.dtype.bits // 8)
    _c.to_host(x, data)
    return data


def from_buffer(view: memoryview) -> Array:
    code, shape = view.format.lstrip("@=<" if sys.byteorder == "little" else "@=>!"), view.shape or ()
    if code in WIDENED:
        return from_numbers(memoryview(view.tobytes()).cast(code).tolist(), shape, WIDENED[code])  # type: ignore[call-overload]
    if code not in BY_CODE:
        raise DTypeError(f"Borax has no dtype for the buffer format {view.format!r}: convert the data first")
    return from_bytes(view if view.c_contiguous else view.tobytes(), shape, BY_CODE[code])


def default_dtype(numbers: Sequence[Any]) -> DType:
    kinds = set(map(type, numbers))
    for kind in kinds:
        if not issubclass(kind, int | float | complex):
            raise TypeError(f"cannot make an array of {kind.__name__}")
    if any(issubclass(kind, complex) for kind in kinds):
        return complex64
    if not kinds or any(issubclass(kind, float) for kind in kinds):
        return float32
    return DType.BOOL if kinds == {bool} else int64


def from_numbers(numbers: Sequence[Any], shape: tuple[int, ...], dtype: DType | None) -> Array:
    natural = default_dtype(numbers)
    dtype = dtype or natural
    if isdtype(dtype, "integral") and numbers and natural is not complex64:
        numbers, limits = list(map(int, numbers)), iinfo(dtype)
        for extreme in (min(numbers), max(numbers)):
            if not limits.min <= extreme <= limits.max:
                raise OverflowError(f"{extreme} does not fit in {dtype}")
        exact = dtype
    elif natural is complex64:
        numbers, exact = [part for z in numbers for part in (z.real, z.imag)], complex128
    else:
        exact = float64
    x = from_bytes(struct.pack(f"{len(numbers)}{exact.code[-1]}", *numbers), shape, exact)
    return _c.cast(x, dtype)


def from_nested(nested: Any, dtype: DType | None) -> Array | None:
    """None if there are arrays among the items."""
    items = [nested]
    shape: list[int] = []
    while any(isinstance(item, list | tuple | range) for item in items):
        if any(not isinstance(item, list | tuple | range | int | float | complex) for item in items):
            return None
        sizes = {len(item) if isinstance(item, list | tuple | range) else None for item in items}
        if len(sizes) > 1 or len(shape) == MOST_AXES:
            raise ShapeError(f"the nested sequences are ragged or too deep, after the sizes {tuple(shape)}")
        shape.append(len(items[0]))
        items = [inner for item in items for inner in item]
    if shape and any(is_array(item) or hasattr(item, "__array__") for item in items):
        return None
    return from_numbers(items, tuple(shape), dtype)


def to_numbers(x: Array) -> list[Any]:
    x = x if x.dtype.code else _c.cast(x, float32)
    code = x.dtype.code
    parts = struct.unpack(f"{x.size * len(code)}{code[-1]}", to_bytes(x))
    return list(map(complex, parts[::2], parts[1::2]) if len(code) == 2 else parts)


def to_nested(x: Array) -> Any:
    items = to_numbers(x)
    for axis in reversed(range(x.ndim)):
        size = x.shape[axis]
        items = [items[i * size : (i + 1) * size] for i in range(math.prod(x.shape[:axis]))]
    return items[0]
