"""Dtypes and devices, and what the Array API asks about them."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import _c

if TYPE_CHECKING:
    from ._array import Array

__all__ = [
    "DType",
    "Device",
    "FloatInfo",
    "IntegerInfo",
    "astype",
    "best_device",
    "bfloat16",
    "can_cast",
    "complex64",
    "complex128",
    "devices",
    "finfo",
    "float8_e4m3",
    "float16",
    "float32",
    "float64",
    "iinfo",
    "int8",
    "int32",
    "int64",
    "isdtype",
    "result_type",
    "uint8",
]  # fmt: skip


class DType(enum.Enum):
    """In the order of bx_dtype. Each has its kind, its bits, and its code in the `struct` module."""

    FLOAT64 = "real floating", 64, "d"
    FLOAT32 = "real floating", 32, "f"
    FLOAT16 = "real floating", 16, "e"
    BFLOAT16 = "real floating", 16, ""
    INT64 = "signed integer", 64, "q"
    INT32 = "signed integer", 32, "i"
    INT8 = "signed integer", 8, "b"
    UINT8 = "unsigned integer", 8, "B"
    BOOL = "bool", 8, "?"
    COMPLEX64 = "complex floating", 64, "Zf"
    COMPLEX128 = "complex floating", 128, "Zd"
    FLOAT8_E4M3 = "real floating", 8, ""

    def __init__(self, kind: str, bits: int, code: str) -> None:
        self.kind, self.bits, self.code = kind, bits, code

    def __str__(self) -> str:
        return self.name.lower()

    def __repr__(self) -> str:
        return f"borax.{self}"


float64 = DType.FLOAT64
float32 = DType.FLOAT32
float16 = DType.FLOAT16
bfloat16 = DType.BFLOAT16
int64 = DType.INT64
int32 = DType.INT32
int8 = DType.INT8
uint8 = DType.UINT8
complex64 = DType.COMPLEX64
complex128 = DType.COMPLEX128
float8_e4m3 = DType.FLOAT8_E4M3


class Device(str):
    """The name of a device: "cpu", or "cuda:N". Any argument that takes one also takes "cuda" and "auto"."""

    __slots__ = ()


def best_device() -> Device:
    """The first GPU if it can be used, else the CPU."""
    return _c.device_best()


def devices() -> list[Device]:
    return [Device("cpu"), *(Device(f"cuda:{i}") for i in range(_c.device_count("cuda")))]


_KINDS = {kind: {kind} for kind in (dtype.kind for dtype in DType)}
_KINDS["integral"] = {"signed integer", "unsigned integer"}
_KINDS["numeric"] = {*_KINDS["integral"], "real floating", "complex floating"}


def isdtype(dtype: DType, kind: DType | str | tuple[DType | str, ...]) -> bool:
    if not isinstance(dtype, DType):
        raise TypeError(f"expected a dtype, not {dtype!r}")
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if isinstance(kind, DType):
        return dtype is kind
    if kind not in _KINDS:
        raise ValueError(f"{kind!r} is no kind of dtype; choose from: {', '.join(_KINDS)}")
    return dtype.kind in _KINDS[kind]


def _dtype_of(value: DType | Array) -> DType:
    if not isinstance(value, DType | _c.Tensor):
        raise TypeError(f"expected a dtype or an array, not {value!r}")
    return value if isinstance(value, DType) else value.dtype


def result_type(*arrays_and_dtypes: Array | DType | complex) -> DType:
    numbers = [x for x in arrays_and_dtypes if isinstance(x, int | float | complex)]
    typed = [_dtype_of(x) for x in arrays_and_dtypes if isinstance(x, DType | _c.Tensor)]
    if not typed or len(typed) + len(numbers) < len(arrays_and_dtypes):
        raise TypeError("result_type takes arrays and dtypes, at least one, and numbers")
    # The library is asked, so that the two cannot disagree.
    empty, never = _c.zeros(0, dtype=typed[0]), _c.zeros(0, dtype=DType.BOOL)
    for dtype in typed[1:]:
        empty = _c.where(never, empty, _c.zeros(0, dtype=dtype))
    for number in numbers:
        empty = empty * number
    return empty.dtype


def can_cast(from_: DType | Array, to: DType, /) -> bool:
    """Whether the standard promotes one to the other. It does not between bools, integers and floats."""
    source = _dtype_of(from_)
    families = ("bool", "integral", ("real floating", "complex floating"))
    return any(isdtype(source, f) and isdtype(to, f) for f in families) and result_type(source, to) is to


def astype(x: Array, dtype: DType, /, *, copy: bool = True, device: str | None = None) -> Array:
    if not copy and x.dtype is dtype and device in (None, x.device):
        return x
    return _c.cast(x if device is None else _c.to_device(x, device), dtype)


@dataclass(frozen=True)
class FloatInfo:
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


@dataclass(frozen=True)
class IntegerInfo:
    bits: int
    max: int
    min: int
    dtype: DType


_PARTS = {complex64: float32, complex128: float64}
_FRACTION_BITS = {float64: 52, float32: 23, float16: 10, bfloat16: 7}


def finfo(type: DType | Array, /) -> FloatInfo:
    dtype = _PARTS.get(_dtype_of(type), _dtype_of(type))
    if dtype not in _FRACTION_BITS:
        raise ValueError(f"finfo does not describe {dtype}")
    eps = 2.0 ** -_FRACTION_BITS[dtype]
    top_exponent = 2 ** (dtype.bits - _FRACTION_BITS[dtype] - 2) - 1
    largest = math.ldexp(2 - eps, top_exponent)
    return FloatInfo(dtype.bits, eps, largest, -largest, math.ldexp(1, 1 - top_exponent), dtype)


def iinfo(type: DType | Array, /) -> IntegerInfo:
    dtype = _dtype_of(type)
    if not isdtype(dtype, "integral"):
        raise ValueError(f"iinfo does not describe {dtype}")
    lowest = 0 if dtype is uint8 else -(2 ** (dtype.bits - 1))
    return IntegerInfo(dtype.bits, lowest + 2**dtype.bits - 1, lowest, dtype)


class _NamespaceInfo:
    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 8}

    def default_device(self) -> Device:
        return Device("cpu")

    def devices(self) -> list[Device]:
        return devices()

    def default_dtypes(self, *, device: str | None = None) -> dict[str, DType]:
        return {"real floating": float32, "complex floating": complex64, "integral": int64, "indexing": int64}

    def dtypes(
        self, *, device: str | None = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        standard = (dtype for dtype in DType if dtype not in (float16, bfloat16, float8_e4m3))
        return {str(dtype): dtype for dtype in standard if kind is None or isdtype(dtype, kind)}
