"""Special functions, bits, order statistics, searches, and offsets that tensors hold."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from parity.draw import NUMBERS, WIDE, Call, Constant, Draw, Results, Row, Scalar

INTEGERS = (torch.int64, torch.int32, torch.int8, torch.uint8)
BETWEEN = {
    f"BX_BETWEEN_{name.upper()}": name for name in ("linear", "lower", "higher", "nearest", "midpoint")
}


def over(low: float, high: float) -> Callable[[Draw], Call]:
    return lambda draw: Call(draw.between(draw.shape(), low, high))


def flawed(draw: Draw) -> Call:
    x = draw.normal(draw.shape())
    for flaw in (math.nan, math.inf, -math.inf):
        x = x.masked_fill(draw.mask(x.shape, 0.2), flaw)
    return Call(x, nan=2.0, positive=5.0, negative=-6.0)


def bits(draw: Draw) -> Call:
    shape = draw.shape()
    return Call(draw.tensor(shape), draw.tensor(draw.broadcastable(shape)))


def shifts(draw: Draw) -> Call:
    shape = draw.shape()
    return Call(draw.tensor(shape), draw.integers(shape, 0, 7).to(draw.dtype))


def along(results: int = 0) -> Callable[[Draw], Call]:
    def arguments(draw: Draw) -> Call:
        shape = draw.shape(1)
        return Call(draw.tensor(shape), draw.axis(len(shape)), *(Results() for _ in range(results)))

    return arguments


def reduced(draw: Draw) -> Call:
    shape = draw.shape(1)
    return Call(draw.normal(shape), axes=[draw.axis(len(shape))], keep_axes=draw.coin())


def shared_out(draw: Draw) -> Call:
    call = reduced(draw)
    shares = Constant(draw.between([3], 0, 1)) if draw.coin() else Scalar(draw.random())
    return Call(*call.arguments, shares, between=draw.choice(list(BETWEEN)), **call.options)


def quantile(x: torch.Tensor, shares: Any, axes: list[int], keep_axes: bool, between: str) -> torch.Tensor:
    return torch.quantile(x, shares, axes[0], keep_axes, interpolation=BETWEEN[between])


def point_sets(draw: Draw) -> Call:
    batch, features = draw.shape(0, 2), draw.randint(1, 9)
    a, b = (draw.normal([*batch, draw.randint(1, 6), features]) for _ in range(2))
    return Call(a, b, order=draw.choice((1.0, 2.0, 3.0, math.inf)))


def searched(draw: Draw) -> Call:
    batch = draw.shape(0, 2)
    lines = draw.tensor([*(batch if draw.coin() else []), draw.randint(1, 30)]).sort().values
    return Call(lines, draw.tensor([*batch, 5]), after_equals=draw.coin())


def repeating(draw: Draw) -> Call:
    shape = draw.shape(1, 3)
    return Call(
        draw.integers(shape, 0, 2).to(draw.dtype),
        *(Results() for _ in range(4)),
        slices=draw.coin(),
        axis=draw.axis(len(shape)),
    )


def unique(x: torch.Tensor, *_: Results, slices: bool, axis: int) -> list[torch.Tensor]:
    values, inverse, counts = torch.unique(
        x, return_inverse=True, return_counts=True, dim=axis if slices else None
    )
    first = torch.tensor([inverse.flatten().tolist().index(each) for each in range(len(counts))])
    return [values, first, inverse, counts]


def for_each_slice(make: Callable[[Draw, list[int]], torch.Tensor]) -> Callable[[Draw], Call]:
    def arguments(draw: Draw) -> Call:
        x, axis = along()(draw).arguments
        return Call(x, make(draw, [x.shape[axis]]), axis)

    return arguments


def binned(draw: Draw) -> Call:
    count = draw.randint(1, 40)
    return Call(draw.integers([count], 0, 9), bins=draw.maybe(12), weights=draw.maybe(draw.normal([count])))


def bincount(indices: torch.Tensor, bins: int = 0, weights: torch.Tensor | None = None) -> torch.Tensor:
    """PyTorch's has no gradient."""
    counts = torch.bincount(indices, minlength=bins)
    return counts if weights is None else weights.new_zeros(counts.shape).index_add(0, indices, weights)


def tupled(draw: Draw) -> Call:
    shape, batch = draw.shape(1), draw.shape(1, 2)
    indices = [draw.integers(batch, -size, size - 1) for size in shape[: draw.randint(1, len(shape))]]
    return Call(draw.tensor(shape), torch.stack(indices, -1))


def tupled_updates(draw: Draw) -> Call:
    x, tuples = tupled(draw).arguments
    return Call(x, tuples, draw.tensor(x[tuples.unbind(-1)].shape), mode="BX_SCATTER_ADD")


def runs(draw: Draw) -> Call:
    x = draw.tensor(draw.shape(2))
    length = draw.randint(1, x.shape[-1])
    return Call(x, draw.integers([len(x)], 0, x.shape[-1] - length), -1, length)


def slice_at(x: torch.Tensor, offsets: torch.Tensor, axis: int, length: int) -> torch.Tensor:
    return torch.stack(
        [each.narrow(axis, start, length) for each, start in zip(x, offsets.tolist(), strict=True)]
    )


def updated_runs(draw: Draw) -> Call:
    x, offsets, axis, length = runs(draw).arguments
    return Call(x, draw.tensor([*x.shape[:-1], length]), offsets, axis)


def update_at(x: torch.Tensor, update: torch.Tensor, offsets: torch.Tensor, axis: int) -> torch.Tensor:
    samples = zip(x, update, offsets.tolist(), strict=True)
    return torch.stack(
        [old.slice_scatter(new, axis, start, start + new.shape[axis]) for old, new, start in samples]
    )


def turning(draw: Draw) -> Call:
    shape = [*draw.several(3, 1, 4), 8]
    return Call(
        draw.normal(shape),
        base=500.0,
        features=draw.choice((4, 8)),
        interleaved=draw.coin(),
        offsets=draw.integers(shape[:1], 0, 100000),
    )


def rotary(
    x: torch.Tensor, base: float, features: int, interleaved: bool, offsets: torch.Tensor
) -> torch.Tensor:
    positions = offsets.view(-1, 1, 1, 1) + torch.arange(x.shape[2]).view(-1, 1)
    angles = positions * base ** -(torch.arange(0, features, 2, dtype=torch.float64) / features)
    axis = -1 if interleaved else -2
    pairs = x[..., :features].unflatten(-1, (-1, 2) if interleaved else (2, -1))
    turned = torch.complex(*pairs.unbind(axis)) * torch.exp(1j * angles)
    return torch.cat([torch.stack([turned.real, turned.imag], axis).flatten(-2), x[..., features:]], -1)


def cached(draw: Draw) -> Call:
    queries, keys, features = draw.choice((1, 3, 20)), draw.choice((5, 300)), draw.choice((5, 64))
    return Call(
        draw.normal([2, 3, queries, features]),
        *(draw.normal([2, 1, keys, features]) for _ in range(2)),
        causal=True,
        key_lengths=draw.integers([2], 1, keys),
        query_offsets=draw.integers([2], 0, keys),
    )


def attention(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, **options: Any) -> torch.Tensor:
    lengths, offsets = (options[name].view(-1, 1, 1, 1) for name in ("key_lengths", "query_offsets"))
    places = torch.arange(key.shape[-2])
    visible = (places < lengths) & (places <= offsets + torch.arange(query.shape[-2]).view(-1, 1))
    return F.scaled_dot_product_attention(query, key, value, visible)


ROWS = {
    "erfc": Row(torch.erfc, over(-3, 6)),
    "erfinv": Row(torch.erfinv, over(-0.99, 0.99)),
    "lgamma": Row(torch.lgamma, over(0.05, 30)),
    "lgamma/negative": Row(torch.lgamma, over(-2.9, -2.1), WIDE),
    "digamma": Row(torch.digamma, over(6, 30)),
    # Below 6, PyTorch's derivative has only nine digits.
    "digamma/small": Row(torch.digamma, over(0.05, 6), (torch.float32,)),
    "nan_to_num": Row(lambda x, nan, positive, negative: x.nan_to_num(nan, positive, negative), flawed),
    "bitwise_and": Row(torch.bitwise_and, bits, (*INTEGERS, torch.bool)),
    "bitwise_or": Row(torch.bitwise_or, bits, (*INTEGERS, torch.bool)),
    "bitwise_xor": Row(torch.bitwise_xor, bits, (*INTEGERS, torch.bool)),
    "bitwise_not": Row(
        torch.bitwise_not, lambda draw: Call(draw.tensor(draw.shape())), (*INTEGERS, torch.bool)
    ),
    "shift_left": Row(torch.bitwise_left_shift, shifts, INTEGERS),
    "shift_right": Row(torch.bitwise_right_shift, shifts, INTEGERS),
    "cumprod": Row(torch.cumprod, along(), (*WIDE, torch.int32)),
    "cummax": Row(lambda x, axis, *_: list(x.cummax(axis)), along(2), NUMBERS),
    "cummin": Row(lambda x, axis, *_: list(x.cummin(axis)), along(2), NUMBERS),
    "median": Row(lambda x, axes, keep_axes: x.median(axes[0], keep_axes).values, reduced, WIDE),
    "quantile": Row(quantile, shared_out, WIDE),
    "cdist": Row(lambda a, b, order: torch.cdist(a, b, p=order), point_sets, WIDE),
    "search_sorted": Row(
        lambda lines, values, after_equals: torch.searchsorted(lines, values, right=after_equals),
        searched,
        NUMBERS,
    ),
    "unique": Row(unique, repeating, INTEGERS),
    "nonzero": Row(torch.nonzero, lambda draw: Call(draw.tensor(draw.shape())), NUMBERS),
    "take_where": Row(
        lambda x, mask, axis: x.movedim(axis, 0)[mask].movedim(0, axis), for_each_slice(Draw.mask), NUMBERS
    ),
    "repeat_interleave": Row(
        torch.repeat_interleave, for_each_slice(lambda draw, shape: draw.integers(shape, 0, 3)), NUMBERS
    ),
    "bincount": Row(bincount, binned, WIDE),
    "gather_nd": Row(lambda x, tuples: x[tuples.unbind(-1)], tupled, NUMBERS),
    "scatter_nd": Row(
        lambda x, tuples, updates, **_: x.index_put(tuples.unbind(-1), updates, True), tupled_updates, WIDE
    ),
    "slice_at": Row(slice_at, runs, NUMBERS),
    "update_at": Row(update_at, updated_runs, NUMBERS),
    "rotary": Row(rotary, turning),
    "attention/cached": Row(attention, cached),
}
