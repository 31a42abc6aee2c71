"""Data sets, and the loader that turns them into batches on the library's own threads."""

from collections.abc import Iterator, Sequence
from os import PathLike
from typing import Any

from . import _c
from ._array import Array
from ._creation import asarray

__all__ = ["Dataset", "Loader", "from_arrays", "open"]


class Dataset:
    """A fixed number of samples, each a tuple of arrays. Get one from `open` or `from_arrays`."""

    def __init__(self, handle: _c.Handle) -> None:
        self._handle = handle

    def __len__(self) -> int:
        return _c.dataset_count(self._handle)

    def __getitem__(self, index: int) -> tuple[Array, ...]:
        position = range(len(self))[index]
        return tuple(_c.dataset_get(self._handle, position, _c.dataset_field_count(self._handle)))

    @property
    def classes(self) -> list[str]:
        return [_c.dataset_class_name(self._handle, i) for i in range(_c.dataset_class_count(self._handle))]

    def subset(self, indices: Sequence[int]) -> "Dataset":
        return Dataset(_c.dataset_subset(self._handle, indices))

    def split(self, fraction: float, *, seed: int = 0) -> tuple["Dataset", "Dataset"]:
        """The samples to train on, and that fraction of them held out."""
        training, held_out = _c.dataset_split(self._handle, fraction, seed=seed)
        return Dataset(training), Dataset(held_out)


def open(path: str | PathLike[str], **options: Any) -> tuple[Dataset, Dataset]:
    """The training and held-out images of any layout that `borax train` reads."""
    training, held_out = _c.dataset_open(path, **options)
    return Dataset(training), Dataset(held_out)


def from_arrays(*fields: Any) -> Dataset:
    """Sample i is row i of each. An int64 vector as the second makes the set labelled."""
    return Dataset(_c.dataset_from_tensors([asarray(field) for field in fields]))


class Loader:
    """Batches. Iterating gives an epoch. `preprocess` and `augment` have the members of the C options."""

    def __init__(
        self,
        dataset: Dataset,
        batch: int = 32,
        *,
        shuffle: bool = False,
        drop_last: bool = False,
        seed: int = 0,
        device: str = "cpu",
        preprocess: dict[str, Any] | None = None,
        augment: dict[str, Any] | None = None,
    ) -> None:
        self._field_count = _c.dataset_field_count(dataset._handle)
        self._handle = _c.loader_new(
            dataset._handle,
            batch=batch,
            shuffle=shuffle,
            drop_last=drop_last,
            seed=seed,
            device=device,
            preprocess=preprocess,
            augment=augment,
        )

    def __len__(self) -> int:
        return _c.loader_batch_count(self._handle)

    def __iter__(self) -> Iterator[tuple[Array, ...]]:
        position = _c.loader_position(self._handle)
        if unfinished := -position % len(self):
            _c.loader_seek(self._handle, position + unfinished)
        return self.take(len(self))

    def take(self, count: int) -> Iterator[tuple[Array, ...]]:
        """The next batches, through as many epochs as they need."""
        for _ in range(count):
            yield tuple(_c.loader_next(self._handle, self._field_count))
