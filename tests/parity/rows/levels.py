"""Quantised levels, and products of them."""

import torch
import torch.nn.functional as F

from parity.draw import WIDE, Call, Constant, Draw, Row


def levels(draw: Draw, shape: list[int], dtype: torch.dtype) -> torch.Tensor:
    limits = torch.iinfo(dtype)
    return draw.integers(shape, limits.min, limits.max).to(dtype)


def factor(draw: Draw, shape: list[int], zero_shape: list[int]) -> tuple[torch.Tensor, torch.Tensor | None]:
    dtype = draw.choice((torch.uint8, torch.int8))
    return levels(draw, shape, dtype), draw.maybe(levels(draw, draw.choice(([], zero_shape)), dtype))


def centred(values: torch.Tensor, zero: torch.Tensor | None) -> torch.Tensor:
    return values.double() - (0 if zero is None else zero.double())


def scales(draw: Draw, shape: list[int]) -> torch.Tensor:
    """Powers of two, by which every dtype divides alike."""
    return (2.0 ** draw.integers(draw.broadcastable(shape), -7, -3)).to(draw.dtype)


def floats(draw: Draw) -> Call:
    shape, dtype = draw.shape(), draw.choice((torch.uint8, torch.int8))
    zero = draw.maybe(levels(draw, draw.broadcastable(shape), dtype))
    return Call(Constant(draw.normal(shape)), Constant(scales(draw, shape)), zero, dtype)


def quantize(
    x: torch.Tensor, scale: torch.Tensor, zero: torch.Tensor | None, dtype: torch.dtype
) -> torch.Tensor:
    rounded = torch.round(x / scale) + (0 if zero is None else zero)
    return rounded.clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max).to(dtype)


def quantized(draw: Draw) -> Call:
    shape = draw.shape()
    values, zero = factor(draw, shape, draw.broadcastable(shape))
    return Call(values, scales(draw, shape), zero)


def dequantize(values: torch.Tensor, scale: torch.Tensor, zero: torch.Tensor | None) -> torch.Tensor:
    return centred(values, zero).to(scale.dtype) * scale


def matrices(draw: Draw) -> Call:
    batch, (m, k, n) = draw.shape(highest_rank=2), draw.several(3, 1, 70)
    return Call(*factor(draw, [*batch, m, k], [m, 1]), *factor(draw, [*draw.choice(([], batch)), k, n], [n]))


def matmul(
    a: torch.Tensor, a_zero: torch.Tensor | None, b: torch.Tensor, b_zero: torch.Tensor | None
) -> torch.Tensor:
    return (centred(a, a_zero) @ centred(b, b_zero)).int()


def images(draw: Draw) -> Call:
    groups, (channels, filters) = draw.choice((1, 1, 2, 8)), draw.several(2, 1, draw.choice((1, 20)))
    x = factor(draw, [draw.randint(1, 3), groups * channels, *draw.several(2, 3, 9)], [])
    weight = factor(draw, [groups * filters, channels, *draw.several(2, 1, 3)], [groups * filters])
    return Call(*x, *weight, stride=draw.several(2, 1, 2), pad=draw.several(2, 0, 2), groups=groups)


def conv(
    x: torch.Tensor,
    x_zero: torch.Tensor | None,
    weight: torch.Tensor,
    weight_zero: torch.Tensor | None,
    *,
    stride: list[int],
    pad: list[int],
    groups: int,
) -> torch.Tensor:
    by_filter = None if weight_zero is None else weight_zero.reshape(-1, 1, 1, 1)
    return F.conv2d(centred(x, x_zero), centred(weight, by_filter), None, stride, pad, groups=groups).int()


ROWS = {
    "quantize": Row(quantize, floats, WIDE),
    "dequantize": Row(dequantize, quantized),
    "matmul_integer": Row(matmul, matrices, WIDE),
    "conv_integer": Row(conv, images, WIDE),
}
