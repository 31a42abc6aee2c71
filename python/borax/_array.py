"""The array. Its operators and its shape, dtype and device are in the extension, for speed."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, TypeAlias

from . import _c, _host, _indexing, _statistics
from ._axes import Axes, Shape
from ._creation import _CUDA_DEFAULT_STREAM, _DLPACK_CPU, _DLPACK_CUDA, _as_operand, asarray
from ._dtypes import Device, DType, float32, isdtype
from ._errors import _BY_STATUS, DTypeError, ShapeError, TransformError

__all__ = ["Array", "variable"]

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")


def in_place(op: Callable[[Array, Operand], Array]) -> Callable[[Array, Operand], Array]:
    def update(self: Array, other: Operand, /) -> Array:
        result = op(self, other)
        if result.shape != self.shape:
            raise ShapeError(f"an update in place cannot change the shape {self.shape} to {result.shape}")
        if result.dtype is not self.dtype:
            if result.dtype.kind != self.dtype.kind:
                raise DTypeError(f"an update in place cannot change {self.dtype} to {result.dtype}")
            result = _c.cast(result, self.dtype)
        self._become(result)
        return self

    return update


class Array(_c.Tensor):
    """An array of the Array API standard. Make one with `asarray`, `zeros` and their kin.

    An update in place, such as `x += 1` or `x[0] = 1`, gives this object new values. It never reaches another
    array, be that a slice of this one or what this one is a slice of.
    """

    __slots__ = ()
    __module__ = "borax"
    __array_priority__ = 100  # NumPy's operators defer to ours

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version not in (None, *API_VERSIONS):
            raise ValueError(f"Borax has the Array API's versions {', '.join(API_VERSIONS)}")
        return sys.modules["borax"]

    # ---- Elements ----

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[i] for i in range(len(self)))

    __getitem__ = _indexing.read

    def __setitem__(self, key: Any, value: Operand, /) -> None:
        self._become(_indexing.written(self, key, value))

    def _become(self, result: Array) -> None:
        if self.is_variable:
            _c.assign(self, result)
        else:
            self._swap(result)

    def __pos__(self) -> Array:
        return _c.snapshot(self)

    __iadd__ = in_place(_c.add)
    __isub__ = in_place(_c.sub)
    __imul__ = in_place(_c.mul)
    __itruediv__ = in_place(_c.div)
    __ifloordiv__ = in_place(_c.floor_div)
    __imod__ = in_place(_c.mod)
    __ipow__ = in_place(_c.pow)
    __imatmul__ = in_place(_c.matmul)
    __iand__ = in_place(_c.bitwise_and)
    __ior__ = in_place(_c.bitwise_or)
    __ixor__ = in_place(_c.bitwise_xor)
    __ilshift__ = in_place(_c.shift_left)
    __irshift__ = in_place(_c.shift_right)

    # ---- Other forms ----

    @property
    def T(self) -> Array:
        if self.ndim != 2:
            raise ShapeError(f"T is for matrices, not the shape {self.shape}: use mT or permute_dims")
        return self.mT

    @property
    def mT(self) -> Array:
        return _c.transpose(self, -2, -1)

    def reshape(self, shape: Shape, /, *more: int) -> Array:
        return _c.reshape(self, (shape, *more) if more else shape)  # type: ignore[arg-type]

    def astype(self, dtype: DType, /) -> Array:
        return _c.cast(self, dtype)

    def to_device(self, device: str, /, *, stream: None = None) -> Array:
        if stream is not None:
            raise ValueError("to_device takes no stream: each thread and task has its own")
        return _c.to_device(self, device)

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> Array:
        return _statistics.sum(self, axis=axis, keepdims=keepdims)

    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> Array:
        return _statistics.mean(self, axis=axis, keepdims=keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Array:
        return _statistics.max(self, axis=axis, keepdims=keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Array:
        return _statistics.min(self, axis=axis, keepdims=keepdims)

    def argmax(self, axis: Axes = None, *, keepdims: bool = False) -> Array:
        return _statistics.argmax(self, axis=axis, keepdims=keepdims)

    def argmin(self, axis: Axes = None, *, keepdims: bool = False) -> Array:
        return _statistics.argmin(self, axis=axis, keepdims=keepdims)

    def any(self, axis: Axes = None, *, keepdims: bool = False) -> Array:
        return _statistics.any(self, axis=axis, keepdims=keepdims)

    def all(self, axis: Axes = None, *, keepdims: bool = False) -> Array:
        return _statistics.all(self, axis=axis, keepdims=keepdims)

    # ---- Reading. These wait for a GPU, and `vmap` and `compile` refuse them. ----

    def item(self) -> Any:
        if self.size != 1:
            raise ShapeError(
                f"an array of shape {self.shape} is not one number: reduce it, as `any` or `sum` do"
            )
        return _c.item(self) if self.dtype.kind == "real floating" else _host.to_numbers(self)[0]

    def tolist(self) -> Any:
        return _host.to_nested(self)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self.ndim or not isdtype(self.dtype, "integral"):
            raise TypeError(f"a {self.dtype} array of shape {self.shape} is not an index")
        return int(self)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __repr__(self) -> str:
        about = f"dtype={self.dtype}" + ("" if self.device == "cpu" else f", device='{self.device}'")
        try:
            _, *rows = _c.string_text(_c.print_to_string(self)).splitlines()
        except TransformError:
            return f"Array(traced, shape={self.shape}, {about})"
        values = "\n      ".join(rows).replace("true", "True").replace("false", "False")
        return f"Array({values}, {'' if self.size else f'shape={self.shape}, '}{about})"

    # ---- Other libraries ----

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        numpy = sys.modules.get("numpy") or __import__("numpy")
        if copy is False:
            raise ValueError("NumPy gets a copy of an array; to share it, use from_dlpack(x, copy=False)")
        x = self if self.dtype.code else _c.cast(self, float32)
        return numpy.asarray(numpy.frombuffer(_host.to_bytes(x), str(x.dtype)).reshape(x.shape), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (
            (_DLPACK_CPU, 0) if self.device == "cpu" else (_DLPACK_CUDA, int(self.device.partition(":")[2]))
        )

    def __dlpack__(
        self,
        /,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """A copy, unless `copy` is False: then the array's own memory, which the consumer must not write."""
        x = self
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            if copy is False or dl_device[0] not in (_DLPACK_CPU, _DLPACK_CUDA):
                raise BufferError(f"cannot export from {self.device} to DLPack's device {dl_device}")
            x = self.to_device("cpu" if dl_device[0] == _DLPACK_CPU else f"cuda:{dl_device[1]}")
        # -1 asks for no ordering, as 0 does of the library.
        consumer = _CUDA_DEFAULT_STREAM if stream is None else 0 if stream == -1 else stream
        return _c.to_dlpack(x, consumer, max_version is not None and max_version[0] >= 1, copy is False)

    def __copy__(self) -> Array:
        return _c.variable(self) if self.is_variable else +self

    def __deepcopy__(self, memo: object) -> Array:
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (_host.to_bytes(self), self.shape, self.dtype, str(self.device), self.is_variable)


Operand: TypeAlias = "Array | complex"


def restore(data: bytearray, shape: tuple[int, ...], dtype: DType, device: str, is_variable: bool) -> Array:
    x = _host.from_bytes(data, shape, dtype, device)
    return _c.variable(x) if is_variable else x


def variable(initial: Any) -> Array:
    """An array whose updates in place are seen by compiled functions, modules and optimisers that hold it."""
    return _c.variable(asarray(initial))


_c.configure(Array, (None, *DType), Device, _BY_STATUS, _as_operand)
