"""Ops over sliding windows. Padding that PyTorch cannot express is applied explicitly."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F

from parity.draw import Call, Draw, Row

SAME = ("BX_SAME_UPPER", "BX_SAME_LOWER", "BX_SAME_FLUX")


def spatial(name: str, x: torch.Tensor) -> Any:
    return getattr(F, f"{name}{x.dim() - 2}d")


def pad_ends(x: torch.Tensor, low: Sequence[int], high: Sequence[int], **how: Any) -> torch.Tensor:
    return F.pad(x, [amount for pair in zip(low[::-1], high[::-1], strict=True) for amount in pair], **how)


def spans(window: Sequence[int], dilation: Sequence[int]) -> list[int]:
    return [(size - 1) * step + 1 for size, step in zip(window, dilation, strict=True)]


@dataclass
class Geometry:
    """The options that every such op has."""

    stride: list[int]
    dilation: list[int]
    pad: list[int]
    pad_lo: list[int] | None = None
    pad_hi: list[int] | None = None
    same: str | None = None

    def is_symmetric(self) -> bool:
        return not self.same and not self.pad_lo

    def ends(self, sizes: Sequence[int], window: Sequence[int]) -> tuple[list[int], list[int]]:
        low, high = [], []
        for axis, (size, span) in enumerate(zip(sizes, spans(window, self.dilation), strict=True)):
            stride, before, after = self.stride[axis], self.pad[axis], self.pad[axis]
            if self.same:
                covered = (math.ceil(size / stride) - 1) * stride + span
                total = span - 1 if self.same == "BX_SAME_FLUX" else max(covered - size, 0)
                before = (total + (self.same != "BX_SAME_UPPER")) // 2
                after = total - before
            elif self.pad_lo and self.pad_hi:
                before, after = before + self.pad_lo[axis], after + self.pad_hi[axis]
            low.append(before)
            high.append(after)
        return low, high

    def padded(self, x: torch.Tensor, window: Sequence[int], value: float = 0) -> torch.Tensor:
        return pad_ends(x, *self.ends(x.shape[2:], window), value=value)


def draw_window(
    draw: Draw, rank: int, paddings: Sequence[str], dilated: bool = True, pooling: bool = False
) -> tuple[list[int], list[int], dict[str, Any]]:
    """Input sizes, a window that fits, and a Geometry's members. A pool pads half a window at most."""
    window = draw.several(rank, 1, 4 if rank < 3 else 3)
    dilation = draw.several(rank, 1, 2 if dilated and draw.coin() else 1)
    sizes = [span + draw.randint(0, 9 - 2 * rank) for span in spans(window, dilation)]
    options: dict[str, Any] = {"stride": draw.several(rank, 1, 3), "dilation": dilation, "pad": [0] * rank}
    for name in draw.choice(paddings).split():
        amounts = [draw.randint(0, size // 2 if pooling else size + 1) for size in window]
        options[name] = draw.choice(SAME) if name == "same" else amounts
    return sizes, window, options


def draw_channels(draw: Draw) -> tuple[int, int, int]:
    """Groups, and the inputs and outputs of each: plain, grouped or depthwise."""
    plain = 1, draw.choice((1, 3, 8, 17)), draw.choice((1, 3, 8, 17))
    return draw.choice((plain, plain, (2, 2, 3), (draw.choice((3, 16)), 1, draw.randint(1, 2))))


def convolved(draw: Draw) -> Call:
    sizes, window, options = draw_window(draw, draw.randint(1, 3), ("pad", "pad pad_lo pad_hi", "same"))
    groups, inputs, outputs = draw_channels(draw)
    x = draw.normal([draw.randint(1, 3), groups * inputs, *sizes])
    weight, bias = draw.normal([groups * outputs, inputs, *window]), draw.normal([groups * outputs])
    return Call(x, weight, draw.maybe(bias), groups=groups, flip=draw.coin(0.2), **options)


def flipped(weight: torch.Tensor, flip: bool) -> torch.Tensor:
    return weight.flip(list(range(2, weight.dim()))) if flip else weight


def conv(x: torch.Tensor, weight: torch.Tensor, bias: Any, groups: int, flip: bool, **options: Any) -> Any:
    shape = Geometry(**options)
    padded = shape.padded(x, weight.shape[2:])
    return spatial("conv", x)(padded, flipped(weight, flip), bias, shape.stride, 0, shape.dilation, groups)


def transposed(draw: Draw) -> Call:
    sizes, window, options = draw_window(draw, draw.randint(1, 3), ("pad", "pad_lo pad_hi"), pooling=True)
    groups, inputs, outputs = draw_channels(draw)
    x = draw.normal([draw.randint(1, 3), groups * inputs, *sizes])
    weight, bias = draw.normal([groups * inputs, outputs, *window]), draw.normal([groups * outputs])
    extra = [draw.randrange(max(pair)) for pair in zip(options["stride"], options["dilation"], strict=True)]
    return Call(x, weight, draw.maybe(bias), groups=groups, flip=draw.coin(0.2), output_pad=extra, **options)


def conv_transpose(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: Any,
    groups: int,
    flip: bool,
    output_pad: list[int],
    **options: Any,
) -> torch.Tensor:
    shape = Geometry(**options)
    whole = spatial("conv_transpose", x)(
        x, flipped(weight, flip), bias, shape.stride, 0, output_pad, groups, shape.dilation
    )
    low, high = shape.ends(x.shape[2:], weight.shape[2:])
    return pad_ends(whole, [-amount for amount in low], [-amount for amount in high])


def draw_pool(draw: Draw, paddings: Sequence[str], dilated: bool, **more: Any) -> Call:
    sizes, window, options = draw_window(draw, draw.randint(1, 3), paddings, dilated, pooling=True)
    x = draw.tensor([draw.randint(1, 2), draw.choice((1, 3, 18)), *sizes])
    return Call(x, window, ceil_mode=Geometry(**options).is_symmetric() and draw.coin(), **options, **more)


POOL_PADDINGS = ("pad", "pad", "pad_lo pad_hi", "same")


def max_pool_and_indices(x: torch.Tensor, window: list[int], ceil_mode: bool, **options: Any) -> Any:
    shape = Geometry(**options)
    padded = x if shape.is_symmetric() else shape.padded(x, window, -math.inf)
    return spatial("max_pool", x)(padded, window, shape.stride, shape.pad, shape.dilation, ceil_mode, True)


def mean_pool(
    x: torch.Tensor, window: list[int], ceil_mode: bool, exclude_padding: bool, **options: Any
) -> Any:
    shape, pool = Geometry(**options), spatial("avg_pool", x)
    if shape.is_symmetric():
        return pool(x, window, shape.stride, shape.pad, ceil_mode, not exclude_padding)
    inside, means = (
        pool(shape.padded(each, window), window, shape.stride) for each in (torch.ones_like(x), x)
    )
    return means / inside if exclude_padding else means


def powered(draw: Draw) -> Call:
    call = draw_pool(draw, [""], dilated=False)
    x, window = call.arguments
    return Call(
        draw.between(x.shape, 0.1, 2), window, draw.choice((1, 2, 3.5)), stride=call.options["stride"]
    )


def lp_pool(x: torch.Tensor, window: list[int], p: float, stride: list[int]) -> torch.Tensor:
    return (
        F.lp_pool1d(x, p, *window, *stride) if x.dim() == 3 else spatial("lp_pool", x)(x, p, window, stride)
    )


def unpooled(draw: Draw) -> Call:
    window = draw.several(draw.randint(1, 3), 1, 3)
    x = draw.normal([2, 3, *(size * draw.randint(1, 3) for size in window)])
    values, indices = spatial("max_pool", x)(x.double(), window, return_indices=True)
    return Call(values.to(draw.dtype), indices, list(x.shape[2:]))


def max_unpool(x: torch.Tensor, indices: torch.Tensor, size: list[int]) -> torch.Tensor:
    window = [whole // pooled for whole, pooled in zip(size, x.shape[2:], strict=True)]
    return spatial("max_unpool", x)(x, indices, window)


def image(draw: Draw, rank: int | None = None) -> torch.Tensor:
    sizes = draw.several(rank or draw.randint(1, 3), 1, 9)
    return draw.tensor([draw.randint(1, 2), draw.choice((1, 3, 18)), *sizes])


def adapted(draw: Draw) -> Call:
    x = image(draw)
    return Call(x, draw.several(x.dim() - 2, 1, 7))


def unfolded(draw: Draw) -> Call:
    sizes, window, options = draw_window(draw, 2, ("pad", "pad_lo pad_hi"))
    return Call(draw.tensor([*draw.several(2, 1, 3), *sizes]), window, **options)


def unfold(x: torch.Tensor, window: list[int], **options: Any) -> torch.Tensor:
    shape = Geometry(**options)
    return F.unfold(shape.padded(x, window), window, shape.dilation, 0, shape.stride)


def folded(draw: Draw) -> Call:
    sizes, window, options = draw_window(draw, 2, ["pad"])
    columns = unfold(torch.zeros(*draw.several(2, 1, 3), *sizes), window, **options)
    return Call(draw.tensor(columns.shape), sizes, window, **options)


def fold(columns: torch.Tensor, size: list[int], window: list[int], **options: Any) -> torch.Tensor:
    shape = Geometry(**options)
    return F.fold(columns, size, window, shape.dilation, shape.pad, shape.stride)


ROWS = {
    "conv": Row(conv, convolved),
    "conv_transpose": Row(conv_transpose, transposed),
    "max_pool": Row(
        lambda *given, **options: max_pool_and_indices(*given, **options)[0],
        lambda draw: draw_pool(draw, POOL_PADDINGS, dilated=True),
    ),
    "max_pool_indices": Row(
        lambda *given, **options: max_pool_and_indices(*given, **options)[1],
        lambda draw: draw_pool(draw, ["pad"], dilated=True),
    ),
    "max_unpool": Row(max_unpool, unpooled),
    "mean_pool": Row(
        mean_pool, lambda draw: draw_pool(draw, POOL_PADDINGS, dilated=False, exclude_padding=draw.coin())
    ),
    "lp_pool": Row(lp_pool, powered),
    "adaptive_max_pool": Row(lambda x, size: spatial("adaptive_max_pool", x)(x, size), adapted),
    "adaptive_mean_pool": Row(lambda x, size: spatial("adaptive_avg_pool", x)(x, size), adapted),
    "global_max_pool": Row(lambda x: spatial("adaptive_max_pool", x)(x, 1), lambda draw: Call(image(draw))),
    "global_mean_pool": Row(lambda x: spatial("adaptive_avg_pool", x)(x, 1), lambda draw: Call(image(draw))),
    "unfold": Row(unfold, unfolded),
    "fold": Row(fold, folded),
}
