"""The standard's linear algebra. Factorisations and solves take real matrices, in batches."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from . import _c
from ._axes import Axes, checked_axes
from ._dtypes import DType, finfo
from ._errors import ShapeError
from ._statistics import _reduce, sum

if TYPE_CHECKING:
    from ._array import Array

__all__ = [
    "QR", "SVD", "Eigh", "SignedLog", "cholesky", "cross", "det", "diagonal", "eigh", "eigvalsh", "einsum",
    "inv", "lstsq", "matmul", "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose", "outer",
    "pinv", "qr", "slogdet", "solve", "solve_triangular", "svd", "svdvals", "tensordot", "trace", "vecdot",
    "vector_norm",
]  # fmt: skip

matmul = _c.matmul
det = _c.det
inv = _c.inverse
solve = _c.solve
solve_triangular = _c.solve_triangular
lstsq = _c.least_squares


class Eigh(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class QR(NamedTuple):
    Q: Array
    R: Array


class SVD(NamedTuple):
    U: Array
    S: Array
    Vh: Array


class SignedLog(NamedTuple):
    sign: Array
    logabsdet: Array


def einsum(equation: str, /, *operands: Array) -> Array:
    return _c.einsum(equation, operands)


def matrix_transpose(x: Array, /) -> Array:
    return _c.transpose(x, -2, -1)


def tensordot(x1: Array, x2: Array, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2) -> Array:
    given = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    summed1, summed2 = checked_axes(given[0], x1.ndim), checked_axes(given[1], x2.ndim)
    sizes = [x1.shape[axis] for axis in summed1]
    if sizes != [x2.shape[axis] for axis in summed2]:
        raise ShapeError(f"the axes {axes} of {x1.shape} and {x2.shape} differ in size")
    kept1 = [axis for axis in range(x1.ndim) if axis not in summed1]
    kept2 = [axis for axis in range(x2.ndim) if axis not in summed2]
    rows, columns = [x1.shape[axis] for axis in kept1], [x2.shape[axis] for axis in kept2]
    left = _c.reshape(_c.permute(x1, [*kept1, *summed1]), (math.prod(rows), math.prod(sizes)))
    right = _c.reshape(_c.permute(x2, [*summed2, *kept2]), (math.prod(sizes), math.prod(columns)))
    return _c.reshape(left @ right, rows + columns)


def _vectors(x1: Array, x2: Array, axis: int) -> tuple[Array, Array]:
    a, b = _c.move_axis(x1, axis, -1), _c.move_axis(x2, axis, -1)
    if a.shape[-1] != b.shape[-1]:
        raise ShapeError(f"axis {axis} of {x1.shape} and {x2.shape} differs in size")
    return a, b


def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    a, b = _vectors(x1, x2, axis)
    products = _c.conj(a) * b
    return _c.cast(_c.sum(products, axes=-1), products.dtype)


def cross(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    a, b = _vectors(x1, x2, axis)
    if a.shape[-1] != 3:
        raise ShapeError(f"a cross product needs vectors of 3, not {a.shape[-1]}")
    return _c.move_axis(
        _c.roll(a, -1, -1) * _c.roll(b, -1, 1) - _c.roll(a, -1, 1) * _c.roll(b, -1, -1), -1, axis
    )


def outer(x1: Array, x2: Array, /) -> Array:
    if (x1.ndim, x2.ndim) != (1, 1):
        raise ShapeError(f"outer takes vectors, not {x1.shape} and {x2.shape}")
    return x1[:, None] * x2


def diagonal(x: Array, /, *, offset: int = 0) -> Array:
    return _c.diagonal(x, offset)


def trace(x: Array, /, *, offset: int = 0, dtype: DType | None = None) -> Array:
    return sum(_c.diagonal(x, offset), axis=-1, dtype=dtype)


def cholesky(x: Array, /, *, upper: bool = False) -> Array:
    return _c.cholesky(x).mT if upper else _c.cholesky(x)


def eigh(x: Array, /) -> Eigh:
    return Eigh(*_c.eigh(x))


def eigvalsh(x: Array, /) -> Array:
    return eigh(x).eigenvalues


def qr(x: Array, /, *, mode: Literal["reduced", "complete"] = "reduced") -> QR:
    if mode not in ("reduced", "complete"):
        raise ValueError(f"mode is 'reduced' or 'complete', not {mode!r}")
    return QR(*_c.qr(x, complete=mode == "complete"))


def svd(x: Array, /, *, full_matrices: bool = True) -> SVD:
    return SVD(*_c.svd(x, complete=full_matrices))


def svdvals(x: Array, /) -> Array:
    return svd(x, full_matrices=False).S


def slogdet(x: Array, /) -> SignedLog:
    return SignedLog(*_c.log_det(x))


def _counts(values: Array, x: Array, rtol: float | Array | None) -> Array:
    """Which singular values are not taken for zero."""
    rtol = max(x.shape[-2:]) * finfo(values).eps if rtol is None else rtol
    return values > values[..., :1] * (rtol if isinstance(rtol, int | float) else rtol[..., None])


def matrix_rank(x: Array, /, *, rtol: float | Array | None = None) -> Array:
    return _c.sum(_counts(svdvals(x), x, rtol), axes=-1)


def pinv(x: Array, /, *, rtol: float | Array | None = None) -> Array:
    if rtol is None or isinstance(rtol, int | float):
        return _c.pseudo_inverse(x, tolerance=rtol)
    u, values, vh = svd(x, full_matrices=False)
    return vh.mT * _c.where(_counts(values, x, rtol), 1 / values, 0)[..., None, :] @ u.mT


def matrix_power(x: Array, n: int, /) -> Array:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ShapeError(f"matrix_power takes square matrices, not {x.shape}")
    if n <= 0:
        identity = _c.eye(*x.shape[-2:], dtype=x.dtype, device=x.device)
        return matrix_power(inv(x), -n) if n else _c.broadcast(identity, x.shape)
    if n == 1:
        return +x
    half = matrix_power(x, n // 2)
    return half @ half @ x if n % 2 else half @ half


def vector_norm(x: Array, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Array:
    return _reduce(_c.vector_norm, x, axis, keepdims, order=ord)


def matrix_norm(x: Array, /, *, keepdims: bool = False, ord: float | Literal["fro", "nuc"] = "fro") -> Array:
    if ord == "fro":
        norm = vector_norm(x, axis=(-2, -1))
    elif ord == "nuc":
        norm = _c.sum(svdvals(x), axes=-1)
    elif ord in (1, -1, 2, -2, math.inf, -math.inf):
        sizes = svdvals(x) if abs(ord) == 2 else _c.sum(abs(x), axes=-2 if abs(ord) == 1 else -1)
        norm = (_c.max if ord > 0 else _c.min)(sizes, axes=-1)
    else:
        raise ValueError(f"ord is 'fro', 'nuc', or plus or minus 1, 2 or inf, not {ord!r}")
    return norm[..., None, None] if keepdims else norm
