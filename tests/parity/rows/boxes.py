"""Ops on boxes, against torchvision's."""

import torch
from torchvision import ops

from parity.draw import WIDE, Call, Constant, Draw, Row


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


ROWS = {
    "box_iou": Row(ops.box_iou, lambda draw: Call(*(boxes(draw, count) for count in draw.several(2, 1, 9)))),
    "nms": Row(nms, scored, WIDE),
    "roi_align": Row(roi_align, regions, WIDE),
}
