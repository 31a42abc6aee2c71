"""Random arrays. One seed gives the same draws on every device, eager or compiled."""

import itertools

from . import _c
from ._array import Array
from ._axes import Shape
from ._dtypes import DType

__all__ = ["Generator", "seed_layers"]

_layer_seeds = itertools.count()
_LAYERS_PER_SEED = 2**32


def seed_layers(seed: int) -> None:
    """Decides the starting values and the dropout of the layers that are made from here on."""
    global _layer_seeds  # noqa: PLW0603
    _layer_seeds = itertools.count(seed * _LAYERS_PER_SEED)


def _next_layer_seed() -> int:
    return next(_layer_seeds) % 2**64


class Generator:
    """Draws on one device. Its state is a variable, so a compiled function draws anew each call."""

    def __init__(self, seed: int = 0, device: str = "cpu") -> None:
        self.state = _c.generator(seed, device)

    def uniform(
        self, shape: Shape = (), low: float = 0, high: float = 1, *, dtype: DType | None = None
    ) -> Array:
        return _c.uniform(self.state, shape, low, high, dtype=dtype)

    def normal(
        self, shape: Shape = (), mean: float = 0, std: float = 1, *, dtype: DType | None = None
    ) -> Array:
        return _c.normal(self.state, shape, mean, std, dtype=dtype)

    def integers(self, shape: Shape, low: int, high: int, *, dtype: DType | None = None) -> Array:
        """From `low` up to but not including `high`."""
        return _c.random_integers(self.state, shape, low, high, dtype=dtype)

    def bernoulli(self, shape: Shape, probability: float = 0.5) -> Array:
        return _c.bernoulli(self.state, shape, probability)

    def permutation(self, count: int) -> Array:
        return _c.permutation(self.state, count)

    def multinomial(self, weights: Array, count: int = 1, *, replace: bool = True) -> Array:
        """Classes drawn in proportion to the weights along the last axis."""
        return _c.multinomial(self.state, weights, count, without_replacement=not replace)
