"""Elementwise functions. Most are the library's own, under the standard's names."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from . import _c
from ._creation import asarray
from ._dtypes import finfo, float32, float64, isdtype, result_type

if TYPE_CHECKING:
    from ._array import Array, Operand

__all__ = [
    "abs",
    "acos",
    "acosh",
    "add",
    "angle",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "ceil",
    "clip",
    "conj",
    "copysign",
    "cos",
    "cosh",
    "digamma",
    "divide",
    "equal",
    "erf",
    "erfc",
    "erfinv",
    "exp",
    "expm1",
    "floor",
    "floor_divide",
    "greater",
    "greater_equal",
    "hypot",
    "imag",
    "isfinite",
    "isinf",
    "isnan",
    "less",
    "less_equal",
    "lgamma",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "multiply",
    "nan_to_num",
    "negative",
    "nextafter",
    "not_equal",
    "positive",
    "pow",
    "real",
    "reciprocal",
    "remainder",
    "round",
    "rsqrt",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "stop_gradient",
    "subtract",
    "tan",
    "tanh",
    "trunc",
    "where",
]  # fmt: skip

abs = _c.abs
acos = _c.acos
acosh = _c.acosh
add = _c.add
angle = _c.angle
asin = _c.asin
asinh = _c.asinh
atan = _c.atan
atan2 = _c.atan2
atanh = _c.atanh
bitwise_and = _c.bitwise_and
bitwise_invert = _c.bitwise_not
bitwise_left_shift = _c.shift_left
bitwise_or = _c.bitwise_or
bitwise_right_shift = _c.shift_right
bitwise_xor = _c.bitwise_xor
ceil = _c.ceil
conj = _c.conj
cos = _c.cos
cosh = _c.cosh
digamma = _c.digamma
divide = _c.div
equal = _c.equal
erf = _c.erf
erfc = _c.erfc
erfinv = _c.erfinv
exp = _c.exp
expm1 = _c.expm1
floor = _c.floor
floor_divide = _c.floor_div
greater = _c.greater
greater_equal = _c.greater_equal
imag = _c.imag
isfinite = _c.isfinite
isinf = _c.isinf
isnan = _c.isnan
less = _c.less
less_equal = _c.less_equal
lgamma = _c.lgamma
log = _c.log
log1p = _c.log1p
logical_and = _c.logical_and
logical_not = _c.logical_not
logical_or = _c.logical_or
logical_xor = _c.logical_xor
maximum = _c.maximum
minimum = _c.minimum
multiply = _c.mul
nan_to_num = _c.nan_to_num
negative = _c.neg
not_equal = _c.not_equal
pow = _c.pow
real = _c.real
reciprocal = _c.reciprocal
remainder = _c.mod
round = _c.round
rsqrt = _c.rsqrt
sign = _c.sign
sin = _c.sin
sinh = _c.sinh
sqrt = _c.sqrt
square = _c.square
stop_gradient = _c.stop_gradient
subtract = _c.sub
tan = _c.tan
tanh = _c.tanh
trunc = _c.trunc
where = _c.where


def _floats(x1: Operand, x2: Operand) -> tuple[Array, Array]:
    arrays = [x for x in (x1, x2) if isinstance(x, _c.Tensor)] or [asarray(x1)]
    dtype, device = result_type(*arrays, 1.0), arrays[0].device
    return asarray(x1, dtype=dtype, device=device), asarray(x2, dtype=dtype, device=device)


def positive(x: Array, /) -> Array:
    return _c.snapshot(x)


def log2(x: Array, /) -> Array:
    return log(x) / math.log(2)


def log10(x: Array, /) -> Array:
    return log(x) / math.log(10)


def clip(x: Array, /, min: Operand | None = None, max: Operand | None = None) -> Array:
    return positive(x) if min is None and max is None else _c.cast(_c.clamp(x, min, max), x.dtype)


def signbit(x: Array, /) -> Array:
    """False for every NaN."""
    return (x < 0) | ((x == 0) & (reciprocal(x) < 0))


def copysign(x1: Operand, x2: Operand, /) -> Array:
    size, signed = _floats(x1, x2)
    return where(signbit(signed), -abs(size), abs(size))


def hypot(x1: Operand, x2: Operand, /) -> Array:
    a, b = _floats(x1, x2)
    return _c.cast(abs(_c.complex(a, b)), a.dtype)


def logaddexp(x1: Operand, x2: Operand, /) -> Array:
    a, b = _floats(x1, x2)
    # Equal infinities have no difference.
    gap = where(isinf(a) & (a == b), 0.0, a - b)
    return maximum(a, b) + log1p(exp(-abs(gap)))


def nextafter(x1: Operand, x2: Operand, /) -> Array:
    a, b = _floats(x1, x2)
    if not isdtype(a.dtype, (float32, float64)):
        raise TypeError(f"nextafter takes float32 and float64, not {a.dtype}")
    info = finfo(a)
    tiniest = info.smallest_normal * info.eps
    # This is just over half the gap to either neighbour, so the sum rounds to that neighbour. Very small
    # numbers are scaled up first, since the step itself would be rounded.
    scale = _c.cast(where(abs(a) < 1, _c.cast(a == a, a.dtype) / info.eps**2, 1.0), a.dtype)
    size = maximum(abs(a * scale) * (info.eps / 2 * (1 + info.eps)), scale * tiniest)
    stepped = where(isinf(a), sign(a) * info.max, where(b > a, a * scale + size, a * scale - size) / scale)
    return where(isnan(a) | isnan(b), math.nan, where(a == b, b, stepped))
