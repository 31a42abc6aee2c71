"""The zoo, and models from files."""

import itertools
from os import PathLike
from typing import Any

from . import _c
from ._dtypes import DType
from .nn._module import Module, Native

__all__ = ["create", "load", "names", "save"]


def names() -> list[str]:
    """The zoo's architectures, under timm's names."""
    return list(itertools.takewhile(bool, map(_c.model_name, itertools.count())))


def create(
    name: str, *, classes: int | None = None, device: str = "cpu", seed: int = 0, **options: Any
) -> Module:
    """An untrained model. Other options are those of bx_model_opts."""
    return Native(_c.model_new(name, classes=classes, device=device, seed=seed, **options))


def load(
    source: str | PathLike[str], *, device: str = "cpu", dtype: DType | None = None, **options: Any
) -> Module:
    """A trained model: a zoo name, a repository on the hub, a model's or a run's folder, or an .onnx file."""
    return Native(_c.model_open(source, device=device, dtype=dtype, **options))


def save(model: Module, folder: str | PathLike[str]) -> None:
    """Writes a zoo model's weights and config.json, which Borax and timm both load."""
    _c.model_save(model._handle, folder)
