"""Calls Borax through ctypes, and exchanges tensors with NumPy and PyTorch through DLPack.

python examples/from_python.py [build/libborax.so]
"""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

Pointer = ctypes.c_void_p
CAPSULE, USED_CAPSULE = b"dltensor_versioned", b"used_dltensor_versioned"
LEGACY_CAPSULE, USED_LEGACY_CAPSULE = b"dltensor", b"used_dltensor"
DLPACK_CPU, DLPACK_CUDA = 1, 2
CUDA_DEFAULT_STREAM = 1


class Device(ctypes.Structure):
    _fields_ = (("kind", ctypes.c_int), ("index", ctypes.c_int))


class List(ctypes.Structure):
    _fields_ = (("count", ctypes.c_size_t), ("items", ctypes.POINTER(Pointer)))


class DLPackOptions(ctypes.Structure):
    _fields_ = (("size", ctypes.c_size_t), ("stream", Pointer), ("share", ctypes.c_bool))


def declare(library: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Any:
    function = library[name]
    function.restype, function.argtypes = result, arguments
    return function


borax = ctypes.CDLL(sys.argv[1] if len(sys.argv) > 1 else "libborax.so.1")
last_error = declare(borax, "bx_last_error", ctypes.c_char_p)
scope_begin = declare(borax, "bx_scope_begin", ctypes.c_uint64)
scope_end = declare(borax, "bx_scope_end", ctypes.c_int, ctypes.c_uint64)
device_of = declare(borax, "bx_device_of", Device, Pointer)
from_dlpack = declare(borax, "bx_from_dlpack", Pointer, Pointer, ctypes.POINTER(DLPackOptions))
to_dlpack = declare(borax, "bx_to_dlpack", Pointer, Pointer, ctypes.POINTER(DLPackOptions))
to_dlpack_legacy = declare(borax, "bx_to_dlpack_legacy", Pointer, Pointer, ctypes.POINTER(DLPackOptions))
from_dlpack_legacy = declare(borax, "bx_from_dlpack_legacy", Pointer, Pointer, ctypes.POINTER(DLPackOptions))
matmul = declare(borax, "bx_matmul", Pointer, Pointer, Pointer)
tanh = declare(borax, "bx_tanh", Pointer, Pointer)
total = declare(borax, "bx_sum", Pointer, Pointer, Pointer)
record = declare(borax, "bx_record", Pointer, List)
backward = declare(borax, "bx_backward", Pointer, Pointer, Pointer)
grad = declare(borax, "bx_grad", Pointer, Pointer, Pointer)

python = ctypes.pythonapi
capsule_new = declare(python, "PyCapsule_New", ctypes.py_object, Pointer, ctypes.c_char_p, Pointer)
capsule_pointer = declare(python, "PyCapsule_GetPointer", Pointer, ctypes.py_object, ctypes.c_char_p)
capsule_rename = declare(python, "PyCapsule_SetName", ctypes.c_int, ctypes.py_object, ctypes.c_char_p)


@contextmanager
def scope() -> Iterator[None]:
    """Frees the tensors made inside it, and raises the first error."""
    handle = scope_begin()
    try:
        yield
    finally:
        if scope_end(handle):
            raise RuntimeError(last_error().decode())


def options(stream: int | None, share: bool = False) -> DLPackOptions:
    return DLPackOptions(ctypes.sizeof(DLPackOptions), stream, share)


def borrow(array: Any) -> int:
    """A Borax tensor on the array's own memory. Renaming the capsule says that Borax will release it."""
    stream = CUDA_DEFAULT_STREAM if array.__dlpack_device__()[0] == DLPACK_CUDA else None
    try:
        capsule = array.__dlpack__(max_version=(1, 0), stream=stream)
    except TypeError:  # The producer predates DLPack 1.0.
        capsule = array.__dlpack__(stream=stream)
        managed = capsule_pointer(capsule, LEGACY_CAPSULE)
        capsule_rename(capsule, USED_LEGACY_CAPSULE)
        return from_dlpack_legacy(managed, options(stream))
    managed = capsule_pointer(capsule, CAPSULE)
    capsule_rename(capsule, USED_CAPSULE)
    return from_dlpack(managed, options(stream))


class Export:
    """A Borax tensor as from_dlpack takes it. The array outlives the scope. Never write to a shared one."""

    def __init__(self, tensor: int, share: bool = False) -> None:
        self.tensor, self.share = tensor, share

    def __dlpack_device__(self) -> tuple[int, int]:
        device = device_of(self.tensor)
        return DLPACK_CUDA if device.kind else DLPACK_CPU, device.index

    def __dlpack__(self, stream: int | None = None, max_version: object = None, **_: object) -> Any:
        export = to_dlpack if max_version else to_dlpack_legacy
        managed = export(self.tensor, options(stream, self.share))
        if not managed:
            raise BufferError(last_error().decode())
        return capsule_new(managed, CAPSULE if max_version else LEGACY_CAPSULE, None)


def main() -> None:
    x = np.linspace(-1, 1, 6, dtype=np.float32).reshape(2, 3)
    with scope():
        product = np.from_dlpack(Export(matmul(borrow(x), borrow(x.T))))
        shared = np.shares_memory(x, np.from_dlpack(Export(borrow(x), share=True)))
    np.testing.assert_allclose(product, x @ x.T, rtol=1e-6)
    print(f"NumPy: the product matches, and a round trip {'shares' if shared else 'copies'} the memory")

    device = "cuda" if torch.cuda.is_available() else "cpu"
    inputs, weights = torch.randn(4, 3, device=device), torch.randn(3, 2, device=device)
    with scope():
        w = borrow(weights)
        tape = record(List(1, ctypes.pointer(Pointer(w))))
        loss = total(tanh(matmul(borrow(inputs), w)), None)
        gradient = torch.from_dlpack(Export(grad(backward(tape, loss), w)))
    torch.testing.assert_close(gradient, torch.func.grad(lambda v: (inputs @ v).tanh().sum())(weights))
    print(f"PyTorch: Borax's gradient matches, on {gradient.device}")


if __name__ == "__main__":
    main()
