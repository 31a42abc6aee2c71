"""Creation, reductions, rearrangement, indexing, sorting and products."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from parity.draw import EVERY, FLOATS, NUMBERS, Call, Draw, Results, Row
from parity.rows.elementwise import along_axis, unary

END = 2**63 - 1


def creation(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """Floats are made in f64, as all references are."""
    return lambda *sizes, dtype: function(*sizes, dtype=torch.float64 if dtype.is_floating_point else dtype)


def cast(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return x.detach().to(dtype)


def reduction(draw: Draw, make: Callable[[list[int]], torch.Tensor] | None = None, **options: Any) -> Call:
    shape = draw.shape(1)
    axes = draw.axes(len(shape)) if draw.coin(0.8) else None
    return Call((make or draw.tensor)(shape), axes=axes, keep_axes=draw.coin(), **options)


def factors(draw: Draw) -> Call:
    """Near one, so that a long product stays in range, with the odd zero."""
    return reduction(draw, lambda shape: draw.between(shape, 0.9, 1.1) * draw.mask(shape, 0.95))


def spread(draw: Draw) -> Call:
    call = reduction(draw, draw.normal)
    [x] = call.arguments
    count = math.prod(x.shape[axis] for axis in call.options.get("axes", range(x.dim())))
    return call if count > 1 and draw.coin() else Call(x, correction=draw.choice((0, 0.5)), **call.options)


def over(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """Adapts a function that reduces one axis, by merging the axes at the end."""

    def reference(x: torch.Tensor, keep_axes: bool, axes: list[int] | None = None, **options: Any) -> Any:
        reduced = sorted(axis % x.dim() for axis in axes or range(x.dim()))
        merged = x.movedim(reduced, list(range(-len(reduced), 0))).flatten(-len(reduced))
        result = function(merged, dim=-1, **options)
        kept = [1 if axis in reduced else size for axis, size in enumerate(x.shape)]
        return result.reshape(kept) if keep_axes else result

    return reference


def norm(x: torch.Tensor, dim: int, order: float = 2) -> torch.Tensor:
    return torch.linalg.vector_norm(x, order, dim)


def reshaped(draw: Draw) -> Call:
    shape = draw.shape(1)
    sizes = draw.sample(shape, len(shape))
    sizes[:2] = [draw.choice((-1, math.prod(sizes[:2])))]
    return Call(draw.tensor(shape), sizes + [1] * draw.coin())


def with_axes(choose: Callable[[Draw, int], list[Any]], lowest_rank: int = 1) -> Callable[[Draw], Call]:
    """A tensor, followed by arguments that depend on its rank."""

    def make(draw: Draw) -> Call:
        shape = draw.shape(lowest_rank, empty=True)
        return Call(draw.tensor(shape), *choose(draw, len(shape)))

    return make


def squeezable(draw: Draw) -> Call:
    shape = draw.shape(1)
    axis = draw.axis(len(shape))
    shape[axis] = 1
    return Call(draw.tensor(shape), axis)


def expandable(draw: Draw) -> Call:
    shape = draw.shape(empty=True)
    return Call(draw.tensor(draw.broadcastable(shape)), shape)


def positions(x: torch.Tensor, axis: int, *bounds: int) -> torch.Tensor:
    """Python's slice as indices, since PyTorch's takes no negative step."""
    chosen = slice(*(None if bound == END else bound for bound in bounds))
    return torch.tensor(range(x.shape[axis])[chosen], dtype=torch.int64)


def sliced(draw: Draw) -> Call:
    x, axis = along_axis(draw).arguments
    reach = x.shape[axis] + 2
    bounds = [END if draw.coin() else draw.randint(-reach, reach) for _ in range(2)]
    return Call(x, axis, *bounds, draw.choice((1, 1, 2, 3, -1, -2)))


def slice_updated(draw: Draw) -> Call:
    x, axis, *bounds = sliced(draw).arguments
    shape = x.index_select(axis, positions(x, axis, *bounds)).shape
    return Call(x, draw.tensor(draw.broadcastable(shape)), axis, *bounds)


def slice_update(x: torch.Tensor, update: torch.Tensor, axis: int, *bounds: int) -> torch.Tensor:
    indices = positions(x, axis, *bounds)
    return x.index_copy(axis, indices, update.expand_as(x.index_select(axis, indices)))


def selected(draw: Draw) -> Call:
    x, axis = along_axis(draw).arguments
    return Call(x, axis, draw.axis(x.shape[axis]))


def resized_along(shape: list[int], axis: int, size: int) -> list[int]:
    return [size if index == axis % len(shape) else old for index, old in enumerate(shape)]


def concatenated(draw: Draw) -> Call:
    shape = draw.shape(1)
    axis = draw.axis(len(shape))
    sizes = draw.several(draw.randint(1, 5), 0, 4)
    return Call([draw.tensor(resized_along(shape, axis, size)) for size in sizes], axis)


def stacked(draw: Draw) -> Call:
    shape = draw.shape(empty=True)
    return Call([draw.tensor(shape) for _ in range(draw.randint(1, 4))], draw.axis(len(shape) + 1))


def cut(draw: Draw) -> Call:
    shape, count, equal = draw.shape(1), draw.randint(1, 4), draw.coin()
    axis = draw.axis(len(shape))
    sizes = draw.several(1, 1, 3) * count if equal else draw.several(count, 0, 4)
    x = draw.tensor(resized_along(shape, axis, sum(sizes)))
    return Call(x, axis, None if equal else sizes, Results(count), count)


def split(x: torch.Tensor, axis: int, sizes: list[int] | None, _: Results, count: int) -> Any:
    return x.split(sizes, axis) if sizes else x.chunk(count, axis)


def indices_for(draw: Draw, shape: list[int], size: int) -> torch.Tensor:
    return draw.integers(shape, -size, size - 1).to(draw.choice((torch.int64, torch.int32)))


def taken(draw: Draw) -> Call:
    x, axis = along_axis(draw).arguments
    return Call(x, indices_for(draw, draw.several(draw.randint(0, 2), 1, 5), x.shape[axis]), axis)


def take(x: torch.Tensor, indices: torch.Tensor, axis: int) -> torch.Tensor:
    return x[(slice(None),) * (axis % x.dim()) + (indices.long(),)]


def gathered(draw: Draw) -> Call:
    x, axis = along_axis(draw).arguments
    shape = resized_along(list(x.shape), axis, draw.randint(1, 6))
    return Call(x, indices_for(draw, shape, x.shape[axis]), axis)


def scattered(draw: Draw) -> Call:
    base, indices, axis = gathered(draw).arguments
    mode = draw.choice(list(SCATTER_MODES))
    make = draw.normal if mode == "BX_SCATTER_MUL" and draw.dtype.is_floating_point else draw.tensor
    if mode == "BX_SCATTER_SET":
        # PyTorch leaves the winner among repeated indices open.
        indices = draw.integers(base.shape, 0, 99).argsort(axis).narrow(axis, 0, (base.shape[axis] + 1) // 2)
    updates = make(draw.broadcastable(indices.shape))
    return Call(base, indices, updates, axis, mode=mode, exclude_base=draw.coin())


SCATTER_MODES = {
    "BX_SCATTER_SET": None,
    "BX_SCATTER_ADD": "sum",
    "BX_SCATTER_MUL": "prod",
    "BX_SCATTER_MAX": "amax",
    "BX_SCATTER_MIN": "amin",
    "BX_SCATTER_MEAN": "mean",
}


def scatter(
    base: torch.Tensor, indices: torch.Tensor, updates: torch.Tensor, axis: int, mode: str, exclude_base: bool
) -> torch.Tensor:
    arguments = axis, indices.long() % base.shape[axis], updates.expand_as(indices)
    if not SCATTER_MODES[mode]:
        return base.scatter(*arguments)
    if exclude_base and base.is_floating_point() and mode in ("BX_SCATTER_MAX", "BX_SCATTER_MIN"):
        # PyTorch would give a share of the gradient to an excluded value that ties, and then drop it.
        base = base.scatter(*arguments[:2], torch.nan)
    return base.scatter_reduce(*arguments, SCATTER_MODES[mode], include_self=not exclude_base)


def scattered_slices(draw: Draw, mode: str) -> list[Any]:
    base, indices, axis = taken(draw).arguments
    if mode == "BX_SCATTER_SET":
        indices = draw.integers([base.shape[axis]], 0, 99).argsort()[: (base.shape[axis] + 1) // 2]
    make = draw.normal if mode == "BX_SCATTER_MUL" and draw.dtype.is_floating_point else draw.tensor
    return [base, indices, make(draw.broadcastable(take(base, indices, axis).shape)), axis]


def in_any_mode(draw: Draw) -> Call:
    mode = draw.choice(list(SCATTER_MODES))
    return Call(*scattered_slices(draw, mode), mode=mode, exclude_base=draw.coin())


def flat_slices(base: torch.Tensor, indices: torch.Tensor, updates: torch.Tensor, axis: int) -> torch.Tensor:
    """The updates as PyTorch takes them, with one axis for all the indices."""
    shape = resized_along(list(base.shape), axis, indices.numel())
    return updates.expand_as(take(base, indices, axis)).reshape(shape)


def index_add(base: torch.Tensor, indices: torch.Tensor, updates: torch.Tensor, axis: int) -> torch.Tensor:
    return base.index_add(
        axis, indices.flatten().long() % base.shape[axis], flat_slices(base, indices, updates, axis)
    )


def index_scatter(
    base: torch.Tensor, indices: torch.Tensor, updates: torch.Tensor, axis: int, mode: str, exclude_base: bool
) -> torch.Tensor:
    slices = flat_slices(base, indices, updates, axis)
    spread = indices.reshape(resized_along([1] * base.dim(), axis, -1)).expand_as(slices)
    return scatter(base, spread, slices, axis, mode, exclude_base)


def classes(draw: Draw) -> Call:
    count = draw.randint(1, 9)
    return Call(draw.integers(draw.shape(), 0, count - 1), count, dtype=draw.dtype)


def masked(draw: Draw) -> Call:
    shape = draw.shape()
    return Call(draw.tensor(draw.broadcastable(shape)), draw.mask(draw.broadcastable(shape)))


def embedded(draw: Draw) -> Call:
    count, features = draw.shape(2, 2)
    indices = draw.integers(draw.several(draw.randint(0, 3), 1, 4), 0, count - 1)
    return Call(draw.tensor([count, features]), indices, padding_index=draw.maybe(draw.axis(count)))


def ordered(draw: Draw) -> Call:
    return Call(*along_axis(draw).arguments, descending=draw.coin())


def sort(x: torch.Tensor, axis: int, descending: bool) -> Any:
    return x.sort(dim=axis, descending=descending, stable=True)


def ranked(draw: Draw) -> Call:
    x, axis = along_axis(draw).arguments
    return Call(x, axis, draw.randint(0, x.shape[axis]), Results(), Results(), smallest=draw.coin())


def top_k(x: torch.Tensor, axis: int, k: int, *_: Results, smallest: bool) -> Any:
    """By a stable sort, since torch.topk leaves the order of ties open."""
    return [each.narrow(axis, 0, k) for each in sort(x, axis, not smallest)]


def matrices(draw: Draw) -> Call:
    rows, inner, columns = draw.shape(3, 3, empty=True)
    batch = draw.several(draw.randint(0, 2), 1, 3)
    left = [inner] if draw.coin(0.15) else [*draw.broadcastable(batch), rows, inner]
    right = [inner] if draw.coin(0.15) else [*draw.broadcastable(batch), inner, columns]
    return Call(draw.tensor(left), draw.tensor(right))


def dense(draw: Draw) -> Call:
    *batch, inputs, outputs = draw.shape(2, 5)
    return Call(
        draw.tensor([*batch, inputs]), draw.tensor([outputs, inputs]), draw.maybe(draw.tensor([outputs]))
    )


def equation(draw: Draw) -> Call:
    sizes = dict(zip("ijkBn", draw.several(5, 1, 4), strict=True))
    batch = draw.several(draw.randint(1, 2), 1, 3) if draw.coin(0.3) else []
    terms = ["".join(draw.choices(list(sizes), k=draw.randint(0, 3))) for _ in range(draw.randint(1, 3))]
    used = sorted(set("".join(terms)))
    dots = "..." * bool(batch)
    result = draw.choice(("", "->" + dots + "".join(draw.sample(used, draw.randint(0, len(used))))))
    operands = [draw.normal(draw.broadcastable(batch) + [sizes[label] for label in term]) for term in terms]
    return Call(",".join(dots + term for term in terms) + result, operands)


ROWS = {
    "full": Row(creation(torch.full), lambda draw: Call(draw.shape(empty=True), 3, dtype=draw.dtype), EVERY),
    "zeros": Row(creation(torch.zeros), lambda draw: Call(draw.shape(empty=True), dtype=draw.dtype), EVERY),
    "ones": Row(creation(torch.ones), lambda draw: Call(draw.shape(empty=True), dtype=draw.dtype), EVERY),
    "arange": Row(
        creation(torch.arange),
        lambda draw: Call(
            *draw.choice(((0, 7, 1), (9, -3.5, -2), (0.1, 1, 0.1), (2, 2, 1))), dtype=draw.dtype
        ),
    ),
    "linspace": Row(creation(torch.linspace), lambda draw: Call(*draw.several(3, 0, 9), dtype=draw.dtype)),
    "eye": Row(creation(torch.eye), lambda draw: Call(*draw.several(2, 0, 6), dtype=draw.dtype), EVERY),
    "cast": Row(
        cast, lambda draw: Call(draw.tensor(draw.shape()), draw.choice((*EVERY[1:-2], torch.bool))), EVERY
    ),
    "to_layout": Row(lambda x, _: x, with_axes(lambda draw, _: [draw.randint(0, 1)], 0), EVERY),
    "stop_gradient": Row(torch.Tensor.detach, unary, EVERY),
    "sum": Row(over(torch.sum), reduction, EVERY),
    "prod": Row(over(torch.prod), factors),
    "max": Row(over(torch.amax), reduction, EVERY),
    "min": Row(over(torch.amin), reduction, EVERY),
    "argmax": Row(over(torch.argmax), reduction, NUMBERS),
    "argmin": Row(over(torch.argmin), reduction, NUMBERS),
    # For u8 alone, PyTorch's answer is not a bool.
    "any": Row(over(lambda x, dim: x.any(dim).bool()), reduction, EVERY),
    "all": Row(over(lambda x, dim: x.all(dim).bool()), reduction, EVERY),
    "mean": Row(over(torch.mean), reduction),
    "var": Row(over(torch.var), spread),
    "std": Row(over(torch.std), spread),
    "vector_norm": Row(
        over(norm),
        lambda draw: reduction(
            draw, draw.nonzero, order=draw.choice((None, 0, 1, 3, -1, math.inf, -math.inf))
        ),
    ),
    "logsumexp": Row(over(torch.logsumexp), reduction),
    "reshape": Row(torch.reshape, reshaped, EVERY),
    "flatten": Row(torch.flatten, with_axes(lambda draw, rank: sorted(draw.several(2, -rank, -1))), EVERY),
    "squeeze": Row(torch.squeeze, squeezable, EVERY),
    "unsqueeze": Row(torch.unsqueeze, with_axes(lambda draw, rank: [draw.axis(rank + 1)], 0), EVERY),
    "permute": Row(torch.permute, with_axes(lambda draw, rank: [draw.axes(rank, rank)]), EVERY),
    "transpose": Row(
        torch.transpose, with_axes(lambda draw, rank: [draw.axis(rank), draw.axis(rank)]), EVERY
    ),
    "move_axis": Row(torch.movedim, with_axes(lambda draw, rank: [draw.axis(rank), draw.axis(rank)]), EVERY),
    "broadcast": Row(torch.broadcast_to, expandable, EVERY),
    "slice": Row(lambda x, axis, *bounds: x.index_select(axis, positions(x, axis, *bounds)), sliced, EVERY),
    "slice_update": Row(slice_update, slice_updated, EVERY),
    "select": Row(torch.select, selected, EVERY),
    "flip": Row(torch.flip, with_axes(lambda draw, rank: [draw.axes(rank)]), EVERY),
    "roll": Row(
        lambda x, axis, shift: x.roll(shift, axis),
        with_axes(lambda draw, rank: [draw.axis(rank), draw.randint(-9, 9)]),
        EVERY,
    ),
    "tile": Row(torch.tile, with_axes(lambda draw, _: [draw.several(draw.randint(1, 4), 1, 3)], 0), EVERY),
    "concat": Row(torch.cat, concatenated, EVERY),
    "stack": Row(torch.stack, stacked, EVERY),
    "split": Row(split, cut, EVERY),
    "tril": Row(torch.tril, with_axes(lambda draw, _: [draw.randint(-4, 4)], 2), EVERY),
    "triu": Row(torch.triu, with_axes(lambda draw, _: [draw.randint(-4, 4)], 2), EVERY),
    "take": Row(take, taken, EVERY),
    "gather": Row(lambda x, indices, axis: x.gather(axis, indices.long() % x.shape[axis]), gathered, EVERY),
    "scatter": Row(scatter, scattered, (*FLOATS, torch.int64, torch.int32)),
    "index_scatter": Row(index_scatter, in_any_mode, (*FLOATS, torch.int64, torch.int32)),
    "index_add": Row(index_add, lambda draw: Call(*scattered_slices(draw, "BX_SCATTER_ADD")), NUMBERS),
    "one_hot": Row(creation(lambda *given, dtype: F.one_hot(*given).to(dtype)), classes, EVERY),
    "masked_select": Row(torch.masked_select, masked, EVERY),
    "embedding": Row(lambda table, at, padding_index=None: F.embedding(at, table, padding_index), embedded),
    "cumsum": Row(torch.cumsum, along_axis, EVERY),
    "sort": Row(lambda x, axis, descending: sort(x, axis, descending).values, ordered, NUMBERS),
    "argsort": Row(lambda x, axis, descending: sort(x, axis, descending).indices, ordered, NUMBERS),
    "top_k": Row(top_k, ranked, NUMBERS),
    "matmul": Row(torch.matmul, matrices, (*FLOATS, torch.int64, torch.int32)),
    "linear": Row(F.linear, dense),
    "einsum": Row(torch.einsum, equation),
}
