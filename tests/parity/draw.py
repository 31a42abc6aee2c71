"""What a row is made of, and the random arguments that rows draw."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

FLOATS = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
INTEGERS = (torch.int64, torch.int32, torch.int8, torch.uint8)
NUMBERS = FLOATS + INTEGERS
EVERY = (*NUMBERS, torch.bool)
# For ops whose result jumps, or loses its digits, when an intermediate value is rounded to half precision.
WIDE = (torch.float64, torch.float32)


class Call:
    """The C function's arguments, in order, and the members of its options."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self.arguments = list(arguments)
        self.options = {name: value for name, value in options.items() if value is not None}


@dataclass
class Scalar:
    """A bx_scalar or a bx_integer."""

    value: float | int


@dataclass
class State:
    """A variable, whose value after the call is compared too."""

    initial: torch.Tensor


@dataclass
class Constant:
    """A float tensor for which PyTorch has no gradient."""

    tensor: torch.Tensor


@dataclass
class Results:
    """An array that the call fills with tensors."""

    count: int = 1


class Draw(random.Random):
    dtype = torch.float64

    def __init__(self, seed: str) -> None:
        super().__init__(seed)
        self.generator = torch.Generator().manual_seed(self.getrandbits(62))

    def coin(self, probability: float = 0.5) -> bool:
        return self.random() < probability

    def maybe(self, value: Any) -> Any:
        return value if self.coin() else None

    def several(self, count: int, low: int, high: int) -> list[int]:
        return [self.randint(low, high) for _ in range(count)]

    def shape(self, lowest_rank: int = 0, highest_rank: int = 4, empty: bool = False) -> list[int]:
        """Small sizes, with now and then one that spans several vectors and blocks, or none."""
        sizes = self.choices((1, 2, 3, 4, 5, 7), k=self.randint(lowest_rank, highest_rank))
        if sizes and self.coin(0.3):
            sizes[self.randrange(len(sizes))] = self.choice((16, 33, 130, 1030 if len(sizes) < 3 else 64))
        if sizes and empty and self.coin(0.05):
            sizes[self.randrange(len(sizes))] = 0
        return sizes

    def broadcastable(self, shape: Sequence[int]) -> list[int]:
        if self.coin():
            return list(shape)
        return [1 if self.coin(0.3) else size for size in shape[self.randint(0, len(shape)) :]]

    def axis(self, rank: int) -> int:
        return self.randrange(-rank, rank)

    def axes(self, rank: int, count: int | None = None) -> list[int]:
        chosen = self.sample(range(rank), self.randint(1, rank) if count is None else count)
        return [axis - rank * self.coin() for axis in chosen]

    def integers(self, shape: Sequence[int], low: int, high: int) -> torch.Tensor:
        return torch.randint(low, high + 1, tuple(shape), generator=self.generator)

    def mask(self, shape: Sequence[int], probability: float = 0.5) -> torch.Tensor:
        return torch.rand(tuple(shape), generator=self.generator) < probability

    def normal(self, shape: Sequence[int], deviation: float = 1) -> torch.Tensor:
        values = torch.randn(tuple(shape), generator=self.generator, dtype=torch.float64)
        return (values * deviation).to(self.dtype)

    def complex(self, shape: Sequence[int]) -> torch.Tensor:
        """The dtype under test is one of WIDE."""
        return torch.complex(self.normal(shape), self.normal(shape))

    def like(self, tensor: torch.Tensor) -> torch.Tensor:
        return (self.complex if tensor.is_complex() else self.normal)(tensor.shape).to(tensor.dtype)

    def between(self, shape: Sequence[int], low: float, high: float) -> torch.Tensor:
        values = torch.rand(tuple(shape), generator=self.generator, dtype=torch.float64)
        return (values * (high - low) + low).to(self.dtype)

    def tensor(self, shape: Sequence[int]) -> torch.Tensor:
        """Of the dtype under test. Some hold halves only, which gives ties and lands on kinks."""
        if self.dtype == torch.bool:
            return self.mask(shape)
        if not self.dtype.is_floating_point:
            return self.integers(shape, -9 * self.dtype.is_signed, 9).to(self.dtype)
        return (
            (self.integers(shape, -13, 13) / 2).to(self.dtype) if self.coin(0.25) else self.normal(shape, 2)
        )

    def nonzero(self, shape: Sequence[int]) -> torch.Tensor:
        values = self.tensor(shape)
        return torch.where(values.abs() < 0.25, 1, values)


@dataclass
class Row:
    """`reference` takes the drawn call as the C function does, with floats in f64, and answers in PyTorch."""

    reference: Callable[..., Any]
    draw: Callable[[Draw], Call]
    dtypes: Sequence[torch.dtype] = FLOATS
