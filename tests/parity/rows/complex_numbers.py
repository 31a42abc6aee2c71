"""Complex numbers. A name with a slash is a second row for an op."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from parity.draw import WIDE, Call, Draw, Row, Scalar


def unary(draw: Draw) -> Call:
    return Call(draw.complex(draw.shape(empty=True)))


def away_from_zero(draw: Draw, shape: list[int]) -> torch.Tensor:
    return torch.polar(draw.between(shape, 0.5, 1.2), draw.between(shape, -3, 3))


def on_a_ring(draw: Draw) -> Call:
    return Call(away_from_zero(draw, draw.shape(empty=True)))


def binary(draw: Draw) -> Call:
    shape = draw.shape(empty=True)
    other = draw.broadcastable(shape)
    second = draw.choice((away_from_zero(draw, other), draw.between(other, 0.5, 2), Scalar(1.5)))
    return Call(*draw.sample([away_from_zero(draw, shape), second], 2))


def parts(draw: Draw) -> Call:
    shape = draw.shape(empty=True)
    return Call(draw.between(shape, 0.1, 2), draw.normal(draw.broadcastable(shape)))


def reduced(draw: Draw) -> Call:
    shape = draw.several(draw.randint(1, 3), 2, 7)
    return Call(away_from_zero(draw, shape), axes=[draw.axis(len(shape))], keep_axes=draw.coin())


def reduction(function: Callable[..., torch.Tensor]) -> Row:
    def reference(z: torch.Tensor, axes: list[int], keep_axes: bool) -> torch.Tensor:
        return function(z, dim=axes[0], keepdim=keep_axes)

    return Row(reference, reduced, WIDE)


def factors(draw: Draw) -> Call:
    rows, inner, columns = draw.several(3, 1, 20)
    return Call(draw.complex([*draw.shape(0, 1), rows, inner]), draw.complex([inner, columns]))


def signals(draw: Draw) -> Call:
    return Call(draw.complex([2, 3, draw.randint(3, 20)]), draw.complex([4, 3, 3]), draw.complex([4]))


def broadcasting(function: Callable[..., torch.Tensor]) -> Callable[..., Any]:
    return lambda *given: function(*torch.broadcast_tensors(*given))


ENTIRE = "neg square exp sin cos sinh cosh"
OFF_POLES = "abs sqrt rsqrt reciprocal log tan tanh"

ROWS = {
    "complex": Row(broadcasting(torch.complex), parts, WIDE),
    "polar": Row(broadcasting(torch.polar), parts, WIDE),
    **{name: Row(getattr(torch, name), on_a_ring, WIDE) for name in ("real", "imag", "conj", "angle")},
    **{f"{name}/complex": Row(getattr(torch, name), unary, WIDE) for name in ENTIRE.split()},
    **{f"{name}/complex": Row(getattr(torch, name), on_a_ring, WIDE) for name in OFF_POLES.split()},
    **{
        f"{name}/complex": Row(getattr(torch, name), binary, WIDE)
        for name in ("add", "sub", "mul", "div", "pow")
    },
    **{f"{name}/complex": reduction(getattr(torch, name)) for name in ("sum", "mean", "prod", "var", "std")},
    "sign/complex": Row(torch.sgn, on_a_ring, WIDE),
    "vector_norm/complex": reduction(torch.linalg.vector_norm),
    "cumsum/complex": Row(torch.cumsum, lambda draw: Call(draw.complex(draw.shape(1)), -1), WIDE),
    "matmul/complex": Row(torch.matmul, factors, WIDE),
    "conv/complex": Row(F.conv1d, signals, WIDE),
}
