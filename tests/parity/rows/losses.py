"""Losses."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
import torchvision

from parity.draw import Call, Constant, Draw, Row

REDUCTIONS = {"BX_LOSS_MEAN": "mean", "BX_LOSS_SUM": "sum", "BX_LOSS_NONE": "none"}


def loss_call(draw: Draw, *arguments: Any, **options: Any) -> Call:
    return Call(*arguments, reduction=draw.choice(list(REDUCTIONS)), **options)


def reduced(each: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """Weighs and reduces a function that takes PyTorch's reduction="none"."""

    def reference(*arguments: Any, reduction: str, weight: Any = 1, **options: Any) -> torch.Tensor:
        losses = each(*arguments, reduction="none", **options) * weight
        return {"mean": losses.mean(), "sum": losses.sum(), "none": losses}[REDUCTIONS[reduction]]

    return reference


def weights(draw: Draw, shape: list[int]) -> torch.Tensor | None:
    return draw.maybe(draw.between(draw.broadcastable(shape), 0.2, 2))


def regression(draw: Draw, *more: float) -> Call:
    shape = draw.shape(highest_rank=3)
    return loss_call(draw, draw.tensor(shape), draw.tensor(shape), *more, weight=weights(draw, shape))


def huber(prediction: torch.Tensor, target: torch.Tensor, delta: float, reduction: str) -> torch.Tensor:
    return F.huber_loss(prediction, target, reduction, delta)


def counts(draw: Draw) -> Call:
    shape = draw.shape(highest_rank=3)
    return loss_call(draw, draw.between(shape, 0.2, 3), draw.between(shape, 0, 4), rates=draw.coin())


def poisson(prediction: torch.Tensor, target: torch.Tensor, rates: bool, reduction: str) -> torch.Tensor:
    return F.poisson_nll_loss(prediction, target, log_input=not rates, reduction=reduction)


def distribution(draw: Draw, shape: list[int]) -> torch.Tensor:
    return draw.normal(shape).double().softmax(min(1, len(shape) - 1)).to(draw.dtype)


def classified(draw: Draw) -> Call:
    shape = draw.several(draw.randint(1, 4), 2, 6)
    axis = min(1, len(shape) - 1)
    weight = draw.maybe(Constant(draw.between([shape[axis]], 0.2, 2)))
    if draw.coin(0.3):
        return loss_call(
            draw, draw.tensor(shape), distribution(draw, shape), weight=weight, smoothing=draw.maybe(0.1)
        )
    target = draw.integers(shape[:axis] + shape[axis + 1 :], 0, shape[axis] - 1)
    # One target always counts, since the mean of none is NaN in PyTorch.
    ignored = draw.maybe((int(target.flatten()[0]) + 1) % shape[axis])
    form: dict[str, Any] = draw.choice(({}, {"smoothing": 0.1}, {"scores": "BX_SCORES_LOG_PROBABILITIES"}))
    return loss_call(draw, draw.tensor(shape), target, weight=weight, ignore_index=ignored, **form)


def cross_entropy(
    *given: torch.Tensor, reduction: str, scores: str | None = None, smoothing: float = 0, **options: Any
) -> torch.Tensor:
    if scores:
        return F.nll_loss(*given, reduction=REDUCTIONS[reduction], **options)
    return F.cross_entropy(*given, reduction=REDUCTIONS[reduction], label_smoothing=smoothing, **options)


def diverging(draw: Draw) -> Call:
    shape = draw.several(2, 1, 6)
    return loss_call(draw, draw.tensor(shape), distribution(draw, shape))


def kl(logits: torch.Tensor, target: torch.Tensor, reduction: str) -> torch.Tensor:
    return F.kl_div(logits.log_softmax(1), target, reduction=reduction).sum(1)


def two_classes(draw: Draw) -> Call:
    shape = draw.shape(highest_rank=3)
    target, weight = draw.between(shape, 0, 1), weights(draw, shape)
    if draw.coin():
        return loss_call(
            draw, draw.between(shape, 0.05, 0.95), target, weight=weight, scores="BX_SCORES_PROBABILITIES"
        )
    positive = draw.maybe(Constant(draw.between(shape[-1:], 0.5, 3)))
    return loss_call(draw, draw.tensor(shape), target, weight=weight, positive_weight=positive)


def binary_cross_entropy(
    *given: torch.Tensor, reduction: str, scores: str | None = None, positive_weight: Any = None
) -> torch.Tensor:
    if scores:
        return F.binary_cross_entropy(*given, reduction=reduction)
    return F.binary_cross_entropy_with_logits(*given, reduction=reduction, pos_weight=positive_weight)


def labelled(draw: Draw, negative: int, *more: float) -> Call:
    shape = draw.shape(highest_rank=3)
    target = torch.where(draw.mask(shape), 1, negative).to(draw.dtype)
    # A hinge's kink is left out: PyTorch's margin losses differ among themselves there.
    prediction = draw.normal(shape, 2)
    return loss_call(draw, torch.where(prediction.abs() == 1, 0, prediction), Constant(target), *more)


def binary_focal(logits: torch.Tensor, target: torch.Tensor, gamma: float, reduction: str) -> torch.Tensor:
    return torchvision.ops.sigmoid_focal_loss(logits, target, -1, gamma, reduction)


def hinge(prediction: torch.Tensor, target: torch.Tensor, reduction: str) -> torch.Tensor:
    return F.margin_ranking_loss(prediction, torch.zeros_like(prediction), target, 1, reduction=reduction)


ROWS = {
    "mae_loss": Row(reduced(F.l1_loss), regression),
    "mse_loss": Row(reduced(F.mse_loss), regression),
    "huber_loss": Row(reduced(huber), lambda draw: regression(draw, draw.choice((1, 2.5)))),
    "poisson_loss": Row(reduced(poisson), counts),
    "cross_entropy": Row(cross_entropy, classified),
    "kl_loss": Row(reduced(kl), diverging),
    "binary_cross_entropy": Row(reduced(binary_cross_entropy), two_classes),
    "binary_focal_loss": Row(reduced(binary_focal), lambda draw: labelled(draw, 0, draw.choice((1, 2, 3.5)))),
    "hinge_loss": Row(reduced(hinge), lambda draw: labelled(draw, -1)),
    "squared_hinge_loss": Row(
        reduced(lambda x, target, reduction: hinge(x, target, reduction) ** 2),
        lambda draw: labelled(draw, -1),
    ),
}
