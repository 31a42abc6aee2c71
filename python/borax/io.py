"""Arrays in files."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from . import _c
from ._array import Array
from ._creation import asarray

__all__ = ["load", "read_image", "read_npy", "save", "write_image", "write_npy"]

read_image = _c.read_image
write_image = _c.write_image
read_npy = _c.read_npy
write_npy = _c.write_npy


def _to_dict(arrays: Mapping[str, Any], metadata: Mapping[str, str] | None = None) -> _c.Handle:
    named = _c.dict_new()
    for name, x in arrays.items():
        _c.dict_set(named, name, asarray(x))
    for key, text in (metadata or {}).items():
        _c.dict_set_metadata(named, key, text)
    return named


def _from_dict(named: _c.Handle) -> dict[str, Array]:
    names = (_c.dict_name(named, i) for i in range(_c.dict_count(named)))
    return {name: _c.dict_get(named, name) for name in names}


def load(path: str | PathLike[str]) -> dict[str, Array]:
    """The arrays of a safetensors, .npz or PyTorch file. Nothing in the file is executed."""
    return _from_dict(_c.read_weights(path))


def save(
    path: str | PathLike[str], arrays: Mapping[str, Any], metadata: Mapping[str, str] | None = None
) -> None:
    """Writes a safetensors file, which appears whole or not at all."""
    _c.write_safetensors(path, _to_dict(arrays, metadata))
