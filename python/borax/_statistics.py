"""Reductions, running results, sorting, searching and sets."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from . import _c
from ._axes import Axes, checked_axis
from ._dtypes import DType
from ._errors import ShapeError

if TYPE_CHECKING:
    from ._array import Array, Operand

__all__ = [
    "UniqueAll", "UniqueCounts", "UniqueInverse", "all", "any", "argmax", "argmin", "argsort",
    "count_nonzero", "cumulative_prod", "cumulative_sum", "diff", "logsumexp", "max", "mean", "min",
    "nonzero", "prod", "searchsorted", "sort", "std", "sum", "top_k", "unique_all", "unique_counts",
    "unique_inverse", "unique_values", "var",
]  # fmt: skip


def _reduce(op: Callable[..., Array], x: Array, axis: Axes, keepdims: bool, **options: Any) -> Array:
    # To the library, no axes means all of them.
    if isinstance(axis, tuple | list) and not axis:
        return op(_c.unsqueeze(x, 0), axes=0, **options)
    return op(x, axes=axis, keep_axes=keepdims, **options)


def sum(x: Array, /, *, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False) -> Array:
    if dtype is None:
        return _c.sum(x) if axis is None and not keepdims else _reduce(_c.sum, x, axis, keepdims)
    return _c.cast(_reduce(_c.sum, _c.cast(x, dtype), axis, keepdims), dtype)


def prod(x: Array, /, *, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False) -> Array:
    if dtype is None:
        return _reduce(_c.prod, x, axis, keepdims)
    return _c.cast(_reduce(_c.prod, _c.cast(x, dtype), axis, keepdims), dtype)


def mean(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    return _reduce(_c.mean, x, axis, keepdims)


def max(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    return _reduce(_c.max, x, axis, keepdims)


def min(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    return _reduce(_c.min, x, axis, keepdims)


def argmax(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    return _reduce(_c.argmax, x, axis, keepdims)


def argmin(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    return _reduce(_c.argmin, x, axis, keepdims)


def any(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    return _reduce(_c.any, x, axis, keepdims)


def all(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    return _reduce(_c.all, x, axis, keepdims)


def logsumexp(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    return _reduce(_c.logsumexp, x, axis, keepdims)


def var(x: Array, /, *, axis: Axes = None, correction: float = 0, keepdims: bool = False) -> Array:
    return _reduce(_c.var, x, axis, keepdims, correction=correction)


def std(x: Array, /, *, axis: Axes = None, correction: float = 0, keepdims: bool = False) -> Array:
    return _reduce(_c.std, x, axis, keepdims, correction=correction)


def count_nonzero(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    return _reduce(_c.sum, x != 0, axis, keepdims)


def _running(
    op: Callable[[Array, int], Array], x: Array, axis: int | None, dtype: DType | None, initial: int | None
) -> Array:
    if axis is None and x.ndim != 1:
        raise ShapeError(f"an array of {x.ndim} axes needs an `axis`")
    axis = checked_axis(axis or 0, x.ndim)
    y = op(x, axis) if dtype is None else _c.cast(op(_c.cast(x, dtype), axis), dtype)
    if initial is None:
        return y
    first = _c.full((*y.shape[:axis], 1, *y.shape[axis + 1 :]), initial, dtype=y.dtype, device=y.device)
    return _c.concat([first, y], axis)


def cumulative_sum(
    x: Array, /, *, axis: int | None = None, dtype: DType | None = None, include_initial: bool = False
) -> Array:
    return _running(_c.cumsum, x, axis, dtype, 0 if include_initial else None)


def cumulative_prod(
    x: Array, /, *, axis: int | None = None, dtype: DType | None = None, include_initial: bool = False
) -> Array:
    return _running(_c.cumprod, x, axis, dtype, 1 if include_initial else None)


def diff(
    x: Array, /, *, axis: int = -1, n: int = 1, prepend: Array | None = None, append: Array | None = None
) -> Array:
    if n < 0:
        raise ValueError(f"n must not be negative, but is {n}")
    x = _c.concat([part for part in (prepend, x, append) if part is not None], axis)
    for _ in range(n):
        later, earlier = _c.slice(x, axis, 1, x.shape[axis], 1), _c.slice(x, axis, 0, -1, 1)
        x = later != earlier if x.dtype is DType.BOOL else later - earlier
    return x


def sort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    return _c.sort(x, axis, descending=descending)


def argsort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    return _c.argsort(x, axis, descending=descending)


def top_k(x: Array, k: int, /, *, axis: int = -1, smallest: bool = False) -> tuple[Array, Array]:
    """The `k` largest elements in descending order, and their positions."""
    return _c.top_k(x, axis, k, smallest=smallest)


def nonzero(x: Array, /) -> tuple[Array, ...]:
    if x.ndim == 0:
        raise ShapeError("nonzero needs an array with at least one axis")
    positions = _c.nonzero(x)
    return tuple(_c.select(positions, 1, axis) for axis in range(x.ndim))


def searchsorted(
    x1: Array, x2: Operand, /, *, side: Literal["left", "right"] = "left", sorter: Array | None = None
) -> Array:
    if side not in ("left", "right"):
        raise ValueError(f"side is 'left' or 'right', not {side!r}")
    return _c.search_sorted(
        x1 if sorter is None else _c.take(x1, sorter, 0), x2, after_equals=side == "right"
    )


class UniqueAll(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCounts(NamedTuple):
    values: Array
    counts: Array


class UniqueInverse(NamedTuple):
    values: Array
    inverse_indices: Array


def unique_all(x: Array, /) -> UniqueAll:
    values, first, inverse, counts = _c.unique(x)
    return UniqueAll(values, first, _c.reshape(inverse, x.shape), counts)


def unique_counts(x: Array, /) -> UniqueCounts:
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: Array, /) -> UniqueInverse:
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: Array, /) -> Array:
    return unique_all(x).values
