"""Small things that several parts of the package need."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias, TypeGuard

from . import _c
from ._errors import ShapeError

if TYPE_CHECKING:
    from ._array import Array

Axes: TypeAlias = int | Sequence[int] | None
Shape: TypeAlias = int | Sequence[int]


def is_array(value: object) -> TypeGuard[Array]:
    return isinstance(value, _c.Tensor)


def checked_axis(axis: int, rank: int) -> int:
    if not -rank <= operator.index(axis) < rank:
        raise ShapeError(f"axis {axis} is out of range for {rank} axes")
    return operator.index(axis) % rank


def checked_axes(axis: Axes, rank: int) -> tuple[int, ...]:
    """None stands for all of them."""
    if axis is None:
        return tuple(range(rank))
    axes = tuple(checked_axis(each, rank) for each in (axis if isinstance(axis, Sequence) else (axis,)))
    if len(set(axes)) < len(axes):
        raise ShapeError(f"the axes {axis} repeat")
    return axes


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, -len(shape)):
            if size != 1 and result[axis] not in (1, size):
                raise ShapeError(f"the shapes {', '.join(map(str, shapes))} do not broadcast")
            result[axis] = result[axis] if size == 1 else size
    return tuple(result)
