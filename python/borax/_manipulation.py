"""Rearranging, joining and picking elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from . import _c
from ._axes import Axes, Shape, broadcast_shapes, checked_axes, checked_axis
from ._creation import asarray
from ._errors import ShapeError

if TYPE_CHECKING:
    from ._array import Array

__all__ = [
    "broadcast_arrays", "broadcast_to", "concat", "expand_dims", "flip", "moveaxis", "permute_dims",
    "repeat", "reshape", "roll", "squeeze", "stack", "take", "take_along_axis", "tile", "unstack",
]  # fmt: skip


def reshape(x: Array, /, shape: Shape, *, copy: bool | None = None) -> Array:
    """No array ever sees another's updates, so `copy` changes nothing."""
    return _c.reshape(x, shape)


def broadcast_to(x: Array, /, shape: Shape) -> Array:
    return _c.broadcast(x, shape)


def broadcast_arrays(*arrays: Array) -> list[Array]:
    shape = broadcast_shapes(*(x.shape for x in arrays))
    return [_c.broadcast(x, shape) for x in arrays]


def concat(arrays: Sequence[Array], /, *, axis: int | None = 0) -> Array:
    return _c.concat([_c.reshape(x, x.size) for x in arrays] if axis is None else arrays, axis or 0)


def stack(arrays: Sequence[Array], /, *, axis: int = 0) -> Array:
    return _c.stack(arrays, axis)


def unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    return tuple(_c.select(x, axis, i) for i in range(x.shape[checked_axis(axis, x.ndim)]))


def expand_dims(x: Array, /, axis: int | Sequence[int] = 0) -> Array:
    for each in sorted(checked_axes(axis, x.ndim + (len(axis) if isinstance(axis, Sequence) else 1))):
        x = _c.unsqueeze(x, each)
    return x


def squeeze(x: Array, /, axis: int | Sequence[int]) -> Array:
    axes = checked_axes(axis, x.ndim)
    if any(x.shape[each] != 1 for each in axes):
        raise ShapeError(f"cannot squeeze axis {axis} of the shape {x.shape}: its size is not 1")
    return _c.reshape(x, [size for each, size in enumerate(x.shape) if each not in axes])


def permute_dims(x: Array, /, axes: Sequence[int]) -> Array:
    return _c.permute(x, axes)


def moveaxis(x: Array, source: int | Sequence[int], destination: int | Sequence[int], /) -> Array:
    moved = checked_axes(source, x.ndim)
    order = [axis for axis in range(x.ndim) if axis not in moved]
    for place, axis in sorted(zip(checked_axes(destination, x.ndim), moved, strict=True)):
        order.insert(place, axis)
    return _c.permute(x, order)


def flip(x: Array, /, *, axis: Axes = None) -> Array:
    axes = checked_axes(axis, x.ndim)
    return _c.flip(x, axes) if axes else _c.snapshot(x)


def roll(x: Array, /, shift: int | Sequence[int], *, axis: Axes = None) -> Array:
    if axis is None:
        return _c.reshape(roll(_c.reshape(x, x.size), shift, axis=0), x.shape)
    axes = axis if isinstance(axis, Sequence) else (axis,)
    for each, places in zip(axes, shift if isinstance(shift, Sequence) else [shift] * len(axes), strict=True):
        x = _c.roll(x, each, places)
    return x


def tile(x: Array, repetitions: Shape, /) -> Array:
    return _c.tile(x, repetitions)


def repeat(x: Array, repeats: int | Array, /, *, axis: int | None = None) -> Array:
    x = _c.reshape(x, x.size) if axis is None else x
    counts = asarray(repeats, device=x.device)
    total = x.shape[checked_axis(axis or 0, x.ndim)] * repeats if isinstance(repeats, int) else None
    return _c.repeat_interleave(
        x, _c.reshape(counts, ()) if counts.size == 1 else counts, axis or 0, total=total
    )


def take(x: Array, indices: Array, /, *, axis: int | None = None) -> Array:
    return _c.take(_c.reshape(x, x.size) if axis is None else x, indices, axis or 0)


def take_along_axis(x: Array, indices: Array, /, *, axis: int = -1) -> Array:
    axis = checked_axis(axis, x.ndim)
    if indices.ndim != x.ndim:
        raise ShapeError(f"the indices have {indices.ndim} axes, but the array has {x.ndim}")
    shape = broadcast_shapes(*((*a.shape[:axis], 1, *a.shape[axis + 1 :]) for a in (x, indices)))
    x, indices = (_c.broadcast(a, (*shape[:axis], a.shape[axis], *shape[axis + 1 :])) for a in (x, indices))
    return _c.gather(x, indices, axis)
