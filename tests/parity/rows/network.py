"""Padding, resampling, norms, attention and CTC."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from parity.draw import EVERY, WIDE, Call, Draw, Row, State
from parity.rows.windows import image, pad_ends

PAD_MODES = {
    "BX_PAD_CONSTANT": "constant",
    "BX_PAD_EDGE": "replicate",
    "BX_PAD_REFLECT": "reflect",
    "BX_PAD_CIRCULAR": "circular",
}
OUTSIDE = {"BX_OUTSIDE_ZEROS": "zeros", "BX_OUTSIDE_BORDER": "border", "BX_OUTSIDE_REFLECTION": "reflection"}


def padded(draw: Draw) -> Call:
    x, mode = image(draw), draw.choice(list(PAD_MODES))
    if mode == "BX_PAD_CONSTANT":
        low, high = ([draw.randint(-((size - 1) // 2), 3) for size in x.shape[1:]] for _ in range(2))
        return Call(x, low, high, mode=mode, value=draw.maybe(1.5))
    low, high = ([draw.randrange(size) for size in x.shape[2:]] for _ in range(2))
    return Call(x, low, high, mode=mode)


def pad(x: torch.Tensor, low: list[int], high: list[int], mode: str, value: float | None = None) -> Any:
    return pad_ends(x, low, high, mode=PAD_MODES[mode], value=value)


def resized(draw: Draw) -> Call:
    mode = draw.choice(
        (
            "BX_INTERPOLATION_NEAREST",
            "BX_INTERPOLATION_NEAREST_CENTER",
            "BX_INTERPOLATION_LINEAR",
            "BX_INTERPOLATION_LINEAR",
            "BX_INTERPOLATION_CUBIC",
        )
    )
    x = image(draw, 2 if mode == "BX_INTERPOLATION_CUBIC" else None)
    rank, filters = x.dim() - 2, mode in ("BX_INTERPOLATION_LINEAR", "BX_INTERPOLATION_CUBIC")
    scale = [
        draw.choice([each for each in (0.5, 0.75, 1, 1.5, 2, 3) if size * each >= 1]) for size in x.shape[2:]
    ]
    extent: dict[str, Any] = {"scale": scale} if draw.coin() else {"to": draw.several(rank, 1, 14)}
    corners, antialias = filters and draw.coin(), filters and rank == 2 and draw.coin()
    return Call(x, mode=mode, align_corners=corners, antialias=antialias, **extent)


def resize(
    x: torch.Tensor, mode: str, align_corners: bool, antialias: bool, to: Any = None, scale: Any = None
) -> torch.Tensor:
    if mode.startswith("BX_INTERPOLATION_NEAREST"):
        return F.interpolate(
            x, to, scale, "nearest" if mode == "BX_INTERPOLATION_NEAREST" else "nearest-exact"
        )
    name = "bicubic" if mode == "BX_INTERPOLATION_CUBIC" else ("linear", "bilinear", "trilinear")[x.dim() - 3]
    return F.interpolate(x, to, scale, name, align_corners, antialias=antialias)


def shuffled(draw: Draw) -> Call:
    factor, (batch, channels, *sizes) = draw.randint(1, 3), draw.several(4, 1, 3)
    return Call(draw.tensor([batch, channels * factor**2, *sizes]), factor)


def unshuffled(draw: Draw) -> Call:
    x, factor = shuffled(draw).arguments
    return Call(F.pixel_shuffle(x, factor), factor)


def sampled(draw: Draw) -> Call:
    mode = draw.choice(
        (
            "BX_INTERPOLATION_NEAREST",
            "BX_INTERPOLATION_LINEAR",
            "BX_INTERPOLATION_LINEAR",
            "BX_INTERPOLATION_CUBIC",
        )
    )
    rank = 2 if mode == "BX_INTERPOLATION_CUBIC" else draw.randint(2, 3)
    x = image(draw, rank)
    grid = draw.between([x.shape[0], *draw.several(rank, 1, 4), rank], -1.6, 1.6)
    return Call(x, grid, mode=mode, outside=draw.choice(list(OUTSIDE)), align_corners=draw.coin())


def grid_sample(x: torch.Tensor, grid: torch.Tensor, mode: str, outside: str, align_corners: bool) -> Any:
    name = {
        "BX_INTERPOLATION_NEAREST": "nearest",
        "BX_INTERPOLATION_LINEAR": "bilinear",
        "BX_INTERPOLATION_CUBIC": "bicubic",
    }[mode]
    return F.grid_sample(x, grid, name, OUTSIDE[outside], align_corners)


def activations(draw: Draw, channels: int, lowest_rank: int = 0) -> torch.Tensor:
    """[N, C, ...] with a mean away from zero, and enough values for a variance that is not tiny."""
    sizes = draw.several(draw.randint(lowest_rank, 3), 4, 7)
    return draw.normal([draw.randint(1, 3) if sizes else 6, channels, *sizes], 2) + 1


def affine(draw: Draw, shape: list[int]) -> list[torch.Tensor | None]:
    return [draw.maybe(draw.normal(shape)) for _ in range(2)]


def with_statistics(lowest_rank: int) -> Callable[[Draw], Call]:
    def make(draw: Draw) -> Call:
        channels = draw.choice((1, 3, 18))
        running = [State(draw.normal([channels])), State(draw.between([channels], 0.5, 2))]
        return Call(
            activations(draw, channels, lowest_rank),
            *affine(draw, [channels]),
            *(running if draw.coin(0.7) else [None, None]),
            training=draw.coin(),
            momentum=draw.choice((None, 0, 0.4)),
            epsilon=draw.maybe(0.1),
        )

    return make


def tracking(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    def reference(
        x: torch.Tensor, *given: Any, training: bool, momentum: float = 0.1, epsilon: float = 1e-5
    ) -> torch.Tensor:
        weight, bias, mean, variance = given
        return function(x, mean, variance, weight, bias, training or mean is None, momentum, epsilon)

    return reference


def grouped(draw: Draw) -> Call:
    groups, each = draw.several(2, 1, 4)
    x = activations(draw, groups * each, 1)
    return Call(x, *affine(draw, [groups * each]), groups, epsilon=draw.maybe(0.1))


def group_norm(x: torch.Tensor, weight: Any, bias: Any, groups: int, epsilon: float = 1e-5) -> torch.Tensor:
    # With a bias alone, PyTorch's backward pass fails.
    return F.group_norm(
        x, groups, torch.ones_like(x[0].flatten(1)[:, 0]) if weight is None else weight, bias, epsilon
    )


def layered(parameters: int) -> Callable[[Draw], Call]:
    def make(draw: Draw) -> Call:
        x = activations(draw, draw.choice((4, 33)))
        axes = sorted(draw.sample(range(1, x.dim()), draw.randint(1, x.dim() - 1)))
        return Call(
            x,
            *affine(draw, [x.shape[axis] for axis in axes])[:parameters],
            axes=axes,
            epsilon=draw.maybe(0.1),
        )

    return make


def trailing(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    def reference(x: torch.Tensor, *parameters: Any, axes: list[int], epsilon: float = 1e-5) -> torch.Tensor:
        last = list(range(-len(axes), 0))
        sizes = [x.shape[axis] for axis in axes]
        return function(x.movedim(axes, last), sizes, *parameters, epsilon).movedim(last, axes)

    return reference


def attended(draw: Draw) -> Call:
    batch = draw.several(draw.randint(0, 2), 1, 3)
    queries, keys = draw.choices((1, 3, 8, 70), k=2)
    features, values = draw.choices((3, 8, 16, 64), k=2)
    shared = draw.broadcastable(batch)
    scores = [*batch, queries, keys]
    return Call(
        draw.normal([*batch, queries, features]),
        draw.normal([*shared, keys, features]),
        draw.normal([*shared, keys, values]),
        mask=draw.mask(draw.broadcastable(scores), 0.8) if draw.coin(0.3) else None,
        bias=draw.normal(draw.broadcastable(scores)) if draw.coin(0.3) else None,
        causal=draw.coin(0.3),
        scale=draw.maybe(0.2),
    )


def attention(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, causal: bool, **options: Any
) -> torch.Tensor:
    """PyTorch takes one of a mask, a bias and the causal rule, so they are added up."""
    bias = torch.zeros(*query.shape[:-1], key.shape[-2], dtype=query.dtype) + options.get("bias", 0)
    visible = torch.ones(bias.shape, dtype=torch.bool)
    visible = (visible.tril() if causal else visible) & options.get("mask", True)
    key, value = (each.expand(*query.shape[:-2], *each.shape[-2:]) for each in (key, value))
    bias = bias.masked_fill(~visible, -math.inf)
    return F.scaled_dot_product_attention(query, key, value, bias, scale=options.get("scale"))


def weighed(draw: Draw) -> Call:
    call = attended(draw)
    return Call(*call.arguments[:2], **call.options)


def attention_weights(query: torch.Tensor, key: torch.Tensor, **options: Any) -> torch.Tensor:
    return attention(query, key, torch.eye(key.shape[-2], dtype=key.dtype), **options)


def spelt(draw: Draw) -> Call:
    steps, batch, classes, longest = draw.randint(1, 30), *draw.several(3, 2, 6)
    blank = draw.choice((0, -1))
    return Call(
        draw.normal([steps, batch, classes], 2),
        draw.integers([batch, longest], 0, classes - 2) + (blank == 0),
        input_lengths=draw.maybe(draw.integers([batch], 1, steps)),
        target_lengths=draw.maybe(draw.integers([batch], 0, longest)),
        blank=blank,
        zero_infinity=True,  # otherwise PyTorch's gradient for an impossible target is NaN
    )


def ctc(scores: torch.Tensor, targets: torch.Tensor, blank: int, zero_infinity: bool, **lengths: Any) -> Any:
    steps, batch, classes = scores.shape
    inputs = lengths.get("input_lengths", torch.full([batch], steps))
    outputs = lengths.get("target_lengths", torch.full([batch], targets.shape[1]))
    return F.ctc_loss(scores.log_softmax(2), targets, inputs, outputs, blank % classes, "none", zero_infinity)


ROWS = {
    "pad": Row(pad, padded),
    "resize": Row(resize, resized),
    "pixel_shuffle": Row(F.pixel_shuffle, shuffled, EVERY),
    "pixel_unshuffle": Row(F.pixel_unshuffle, unshuffled, EVERY),
    "grid_sample": Row(grid_sample, sampled, WIDE),
    "batch_norm": Row(tracking(F.batch_norm), with_statistics(0)),
    "instance_norm": Row(tracking(F.instance_norm), with_statistics(1)),
    "group_norm": Row(group_norm, grouped),
    "layer_norm": Row(trailing(F.layer_norm), layered(2)),
    "rms_norm": Row(trailing(F.rms_norm), layered(1)),
    "attention": Row(attention, attended),
    "attention_weights": Row(attention_weights, weighed),
    "ctc": Row(ctc, spelt, WIDE),
}
