"""Ops on boxes, against torchvision's."""

import torch
from torchvision import ops

from parity.draw import WIDE, Call, Constant, Draw, Row
from parity.rows.losses import loss_call, reduced, weights


def boxes(draw: Draw, count: int) -> torch.Tensor:
    corners = draw.between([count, 2], -3, 9)
    return torch.cat([corners, corners + draw.between([count, 2], 0.5, 8)], 1)


def scored(draw: Draw) -> Call:
    count = draw.choice((0, 1, 5, 40, 700))
    groups, limit = draw.maybe(draw.integers([count], 0, 2)), draw.maybe(draw.randint(1, 9))
    scores = torch.randperm(count, generator=draw.generator).to(draw.dtype)
    return Call(Constant(boxes(draw, count)), Constant(scores), draw.random(), groups=groups, limit=limit)


def nms(
    given: torch.Tensor,
    scores: torch.Tensor,
    threshold: float,
    groups: torch.Tensor | None = None,
    limit: int | None = None,
) -> torch.Tensor:
    if groups is not None:
        given = given + 100 * groups[:, None]
    return ops.nms(given, scores, threshold)[:limit]


def regions(draw: Draw) -> Call:
    x, count = draw.normal([*draw.several(2, 1, 3), *draw.several(2, 1, 9)]), draw.randint(1, 5)
    return Call(
        x,
        Constant(boxes(draw, count)),
        draw.integers([count], 0, len(x) - 1),
        draw.several(2, 1, 4),
        scale=draw.maybe(draw.choice((0.25, 0.5, 2))),
        samples=draw.maybe(draw.randint(1, 3)),
        aligned=draw.coin(),
    )


def roi_align(
    x: torch.Tensor,
    given: torch.Tensor,
    images: torch.Tensor,
    size: list[int],
    *,
    scale: float = 1,
    samples: int = -1,
    aligned: bool,
) -> torch.Tensor:
    return ops.roi_align(x, torch.cat([images[:, None], given], 1), size, scale, samples, aligned)


def pairs(draw: Draw) -> Call:
    count = draw.randint(1, 9)
    return loss_call(draw, boxes(draw, count), boxes(draw, count), weight=weights(draw, [count]))


def iou_loss(prediction: torch.Tensor, target: torch.Tensor, **_: str) -> torch.Tensor:
    iou = ops.box_iou(prediction, target).diagonal()
    union = (ops.box_area(prediction) + ops.box_area(target)) / (1 + iou)
    return 1 - iou * union / (union + 1e-7)


ROWS = {
    "iou_loss": Row(reduced(iou_loss), pairs, WIDE),
    "giou_loss": Row(reduced(ops.generalized_box_iou_loss), pairs, WIDE),
    "diou_loss": Row(reduced(ops.distance_box_iou_loss), pairs, WIDE),
    "ciou_loss": Row(reduced(ops.complete_box_iou_loss), pairs, WIDE),
    "box_iou": Row(ops.box_iou, lambda draw: Call(*(boxes(draw, count) for count in draw.several(2, 1, 9)))),
    "nms": Row(nms, scored, WIDE),
    "roi_align": Row(roi_align, regions, WIDE),
}
