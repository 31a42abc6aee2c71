"""Linear algebra."""

from collections.abc import Callable

import torch
from torch import linalg

from parity.draw import EVERY, WIDE, Call, Draw, Results, Row


def batch(draw: Draw) -> list[int]:
    return draw.several(draw.randint(0, 2), 1, 3)


def order(draw: Draw) -> int:
    return draw.choice((1, 2, 3, 4, 7, 18, 40))


def with_spectrum(
    draw: Draw, sizes: list[int], rows: int, columns: int, symmetric: bool = False
) -> torch.Tensor:
    """Its singular values lie evenly from 0.75 to 1.5, so that every answer is well conditioned."""
    count = min(rows, columns)
    left, right = (linalg.qr(draw.normal([*sizes, each, count]).double()).Q for each in (rows, columns))
    made = (
        left * torch.linspace(0.75, 1.5, count, dtype=torch.float64) @ (left if symmetric else right).mT
    ).to(draw.dtype)
    return (made + made.mT) / 2 if symmetric else made


def square(draw: Draw) -> Call:
    size = order(draw)
    return Call(with_spectrum(draw, batch(draw), size, size))


def positive(draw: Draw, largest: int = 40) -> torch.Tensor:
    size = min(order(draw), largest)
    return with_spectrum(draw, batch(draw), size, size, symmetric=True)


def right_side(draw: Draw, a: torch.Tensor) -> torch.Tensor:
    """PyTorch would take a matrix with the shape of `a` less its last axis for a batch of vectors."""
    return draw.normal([*draw.broadcastable(a.shape[:-2]), a.shape[-2], draw.choice((5, 20, 41))])


def system(draw: Draw) -> Call:
    [a] = square(draw).arguments
    return Call(a, right_side(draw, a) if draw.coin(0.8) else draw.normal([a.shape[-1]]))


def triangular(draw: Draw) -> Call:
    a = positive(draw)
    return Call(a, right_side(draw, a), upper=draw.coin(), unit_diagonal=draw.coin())


def solve_triangular(a: torch.Tensor, b: torch.Tensor, upper: bool, unit_diagonal: bool) -> torch.Tensor:
    return linalg.solve_triangular(a, b, upper=upper, unitriangular=unit_diagonal)


def factored(draw: Draw) -> Call:
    a = positive(draw)
    return Call(a, right_side(draw, a))


def oblong(draw: Draw, largest: int = 40) -> torch.Tensor:
    return with_spectrum(draw, batch(draw), min(order(draw), largest), min(order(draw), largest))


def fit(draw: Draw) -> Call:
    a = oblong(draw)
    return Call(a, draw.normal([*a.shape[:-1], 5]))


def signs_of(vectors: torch.Tensor) -> torch.Tensor:
    """Borax's rule for columns."""
    sizes = vectors.detach().abs()
    leading = (sizes >= 0.9 * sizes.amax(-2, keepdim=True)).int().argmax(-2, keepdim=True)
    return vectors.detach().gather(-2, leading).sign()


def eigh(a: torch.Tensor, *_: Results) -> tuple[torch.Tensor, ...]:
    values, vectors = linalg.eigh(a)
    return values, vectors * signs_of(vectors)


def svd(a: torch.Tensor, *_: Results) -> tuple[torch.Tensor, ...]:
    u, values, vt = linalg.svd(a, full_matrices=False)
    signs = signs_of(u if a.shape[-2] < a.shape[-1] else vt.mT)
    return u * signs, values, vt * signs.mT


def giving(count: int, matrices: Callable[[Draw], torch.Tensor]) -> Callable[[Draw], Call]:
    return lambda draw: Call(matrices(draw), *(Results() for _ in range(count)))


def few_values(draw: Draw) -> int:
    """Vectors move by rounding over the gap between values, which f32 cannot afford where gaps are small."""
    return 40 if draw.dtype == torch.float64 else 3


ROWS = {
    "solve": Row(linalg.solve, system, WIDE),
    "inverse": Row(linalg.inv, square, WIDE),
    "solve_triangular": Row(solve_triangular, triangular, WIDE),
    "cholesky_solve": Row(lambda factor, b: torch.cholesky_solve(b, factor.tril()), factored, WIDE),
    "least_squares": Row(lambda a, b: linalg.lstsq(a, b, driver="gelsd").solution, fit, WIDE),
    "pseudo_inverse": Row(linalg.pinv, lambda draw: Call(oblong(draw)), WIDE),
    "det": Row(linalg.det, square, WIDE),
    "log_det": Row(lambda a, *_: linalg.slogdet(a), giving(2, lambda draw: square(draw).arguments[0]), WIDE),
    "cholesky": Row(linalg.cholesky, lambda draw: Call(positive(draw)), WIDE),
    "qr": Row(lambda a, *_: linalg.qr(a), giving(2, oblong), WIDE[:1]),
    "svd": Row(svd, giving(3, lambda draw: oblong(draw, few_values(draw))), WIDE),
    "eigh": Row(eigh, giving(2, lambda draw: positive(draw, few_values(draw))), WIDE),
    "diagonal": Row(
        lambda a, offset: a.diagonal(offset, -2, -1),
        lambda draw: Call(draw.tensor(draw.shape(2)), draw.randint(-3, 3)),
        EVERY,
    ),
    "diag": Row(
        torch.diag_embed, lambda draw: Call(draw.tensor(draw.several(2, 1, 9)), draw.randint(-3, 3)), EVERY
    ),
}
