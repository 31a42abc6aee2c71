"""NumPy's indexing, in the library's slices, gathers and scatters."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from . import _c
from ._axes import broadcast_shapes, is_array
from ._creation import arange, asarray
from ._dtypes import DType, int64, isdtype

if TYPE_CHECKING:
    from ._array import Array

TO_THE_END = 2**63 - 1


def bounds(part: slice, size: int) -> tuple[int, int, int]:
    start, stop, step = part.indices(size)
    if start < 0:
        return 0, 0, 1
    return start, TO_THE_END if stop < 0 else stop, step


def is_mask(part: object) -> bool:
    return is_array(part) and part.dtype is DType.BOOL


def read_part(part: Any, device: str) -> Any:
    if part is None or part is Ellipsis or type(part) in (int, slice):
        return part
    if isinstance(part, float | str):
        raise IndexError(f"an index is an integer, a slice, None, ... or an array, not {part!r}")
    index = asarray(part, dtype=int64 if isinstance(part, list) and not part else None, device=device)
    if not isdtype(index.dtype, ("bool", "integral")):
        raise IndexError(f"an array of indices holds integers or bools, not {index.dtype}")
    return index


def mask_indices(mask: Array, sizes: tuple[int, ...]) -> list[Array]:
    if mask.shape != sizes:
        raise IndexError(f"a mask of shape {mask.shape} does not fit axes of sizes {sizes}")
    positions = _c.nonzero(mask)
    return [_c.select(positions, 1, axis) for axis in range(mask.ndim)]


def gather(x: Array, indices: dict[int, Array], are_adjacent: bool) -> Array:
    """The indices' shape takes their axes' place if they were adjacent, and otherwise comes first."""
    first = min(indices)
    if len(indices) == 1:
        return _c.take(x, indices[first], first)
    try:
        shape = broadcast_shapes(*(index.shape for index in indices.values()))
    except ValueError as error:
        raise IndexError(str(error)) from None
    tuples = _c.stack([_c.broadcast(_c.cast(index, int64), shape) for index in indices.values()], -1)
    y = _c.gather_nd(
        _c.permute(x, [*indices, *(axis for axis in range(x.ndim) if axis not in indices)]), tuples
    )
    rank, before = len(shape), first if are_adjacent else 0
    return _c.permute(y, [*range(rank, rank + before), *range(rank), *range(rank + before, y.ndim)])


def read_plain(x: Array, key: tuple[Any, ...]) -> Array | None:
    """The common case, quickly: integers and slices alone. None for any other key."""
    y, axis = x, 0
    for part in key:
        if type(part) is int:
            y = _c.select(y, axis, part)
        elif type(part) is not slice:
            return None
        else:
            if part.start is not None or part.stop is not None or part.step is not None:
                y = _c.slice(y, axis, *bounds(part, y.shape[axis]))
            axis += 1
    return None if y is x else y


def read(x: Array, key: Any) -> Array:
    if type(key) is int and x.ndim:
        return _c.select(x, 0, key)
    if type(key) is slice and x.ndim:
        return _c.slice(x, 0, *bounds(key, x.shape[0]))
    if type(key) is tuple and len(key) <= x.ndim and (plain := read_plain(x, key)) is not None:
        return plain
    parts = [read_part(part, x.device) for part in (key if isinstance(key, tuple) else (key,))]
    used = sum(part.ndim if is_mask(part) else part is not None and part is not Ellipsis for part in parts)
    if used > x.ndim or sum(part is Ellipsis for part in parts) > 1:
        raise IndexError(f"too many indices for an array of shape {x.shape}")
    has_arrays = any(map(is_array, parts))
    axis, skipped, y = 0, x.ndim - used, _c.snapshot(x)
    indices: dict[int, Array] = {}
    places = []
    for place, part in enumerate(parts):
        if part is Ellipsis:
            axis += skipped
        elif part is None or type(part) is slice:
            y = _c.unsqueeze(y, axis) if part is None else _c.slice(y, axis, *bounds(part, y.shape[axis]))
            axis += 1
        elif not has_arrays:
            y = _c.select(y, axis, operator.index(part))
        else:
            index = asarray(part, device=x.device)
            if is_mask(index) and index.ndim == 0:
                y, index = _c.unsqueeze(y, axis), _c.unsqueeze(index, 0)
            found = mask_indices(index, y.shape[axis : axis + index.ndim]) if is_mask(index) else [index]
            indices.update(enumerate(found, axis))
            axis += len(found)
            places.append(place)
    return gather(y, indices, places[-1] - places[0] < len(places)) if indices else y


def written(x: Array, key: Any, given: Any) -> Array:
    """`x` with the values in the places that `key` reads."""
    value = asarray(given, dtype=x.dtype, device=x.device)
    if type(key) is int and x.ndim and -x.shape[0] <= key < x.shape[0]:
        row = _c.unsqueeze(_c.broadcast(value, x.shape[1:]), 0)
        return _c.slice_update(x, row, 0, key % x.shape[0], key % x.shape[0] + 1, 1)
    if type(key) is slice and x.ndim:
        return _c.slice_update(x, value, 0, *bounds(key, x.shape[0]))
    if is_mask(key) and key.shape == x.shape and value.ndim == 0:
        return _c.where(key, value, x)
    positions = read(_c.reshape(arange(x.size, device=x.device), x.shape), key)
    values = _c.reshape(_c.broadcast(value, positions.shape), positions.size)
    flat = _c.index_scatter(_c.reshape(x, x.size), _c.reshape(positions, positions.size), values, 0)
    return _c.reshape(flat, x.shape)
