"""Elementwise ops and activations."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F

from parity.draw import EVERY, FLOATS, NUMBERS, Call, Draw, Row, Scalar


def unary(draw: Draw) -> Call:
    return Call(draw.tensor(draw.shape(empty=True)))


def within(low: float, high: float) -> Callable[[Draw], Call]:
    return lambda draw: Call(draw.between(draw.shape(empty=True), low, high))


def with_numbers(*choices: tuple[float | None, ...]) -> Callable[[Draw], Call]:
    return lambda draw: Call(draw.tensor(draw.shape(empty=True)), *(draw.choice(each) for each in choices))


def with_specials(draw: Draw) -> Call:
    x = draw.tensor(draw.shape())
    for special in (math.nan, math.inf, -math.inf) * x.is_floating_point():
        x[draw.mask(x.shape, 0.2)] = special
    return Call(x)


def operand(draw: Draw, shape: list[int], make: Callable[[list[int]], torch.Tensor]) -> torch.Tensor | Scalar:
    """A tensor that broadcasts to the shape, or a C number."""
    if draw.dtype == torch.bool or draw.coin(0.8):
        return make(draw.broadcastable(shape))
    return Scalar(draw.choice((-1.5, 0.5, 2.0, 3)) if draw.dtype.is_floating_point else draw.randint(1, 5))


def binary(draw: Draw) -> Call:
    shape = draw.shape(empty=True)
    operands = [draw.tensor(draw.broadcastable(shape)), operand(draw, shape, draw.tensor)]
    if draw.dtype.is_floating_point and draw.coin(0.1):
        operands[1] = draw.integers(shape, -3, 3)
    return Call(*draw.sample(operands, 2))


def quotient(draw: Draw) -> Call:
    shape = draw.shape(empty=True)
    return Call(draw.tensor(draw.broadcastable(shape)), operand(draw, shape, draw.nonzero))


def power(draw: Draw) -> Call:
    shape = draw.shape(empty=True)
    if not draw.dtype.is_floating_point:
        return Call(draw.tensor(shape), draw.integers(draw.broadcastable(shape), 0, 2).to(draw.dtype))
    if draw.coin(0.3):
        return Call(draw.tensor(shape), Scalar(draw.choice((0, 1, 2, 3.0))))
    return Call(draw.between(shape, 0.25, 3), operand(draw, shape, draw.normal))


def bounded(draw: Draw) -> Call:
    shape = draw.shape(empty=True)
    x = draw.tensor(shape)
    # No float lies on a bound, where PyTorch's gradient differs from release to release.
    x = torch.where(x == x.round(), x + 0.25, x) if x.is_floating_point() else x
    low = (-draw.integers(draw.broadcastable(shape), 0, 3) * draw.dtype.is_signed).to(draw.dtype)
    high = draw.integers(draw.broadcastable(shape), 1, 4).to(draw.dtype)
    return Call(x, *draw.choice(((low, high), (low, None), (None, high), (Scalar(1), Scalar(3)))))


def selection(draw: Draw) -> Call:
    shape = draw.shape(empty=True)
    operands = draw.sample([draw.tensor(draw.broadcastable(shape)), operand(draw, shape, draw.tensor)], 2)
    return Call(draw.mask(draw.broadcastable(shape)), *operands)


def slopes(draw: Draw) -> Call:
    """Few elements: in half precision each term of a slope's gradient is rounded, in PyTorch as here."""
    shape = draw.several(draw.randint(2, 4), 1, 3)
    return Call(draw.tensor(shape), draw.normal([draw.choice((1, shape[1]))]))


def halves(draw: Draw) -> Call:
    shape = draw.shape(1)
    axis = draw.axis(len(shape))
    shape[axis] *= 2
    return Call(draw.tensor(shape), axis)


def along_axis(draw: Draw) -> Call:
    shape = draw.shape(1)
    return Call(draw.tensor(shape), draw.axis(len(shape)))


REALS = (*FLOATS, torch.int32)

ROWS = {
    "add": Row(torch.add, binary, NUMBERS),
    "sub": Row(torch.sub, binary, NUMBERS),
    "mul": Row(torch.mul, binary, EVERY),
    "div": Row(torch.div, quotient, NUMBERS),
    "floor_div": Row(lambda a, b: torch.div(a, b, rounding_mode="floor"), quotient, NUMBERS),
    "mod": Row(torch.remainder, quotient, NUMBERS),
    "fmod": Row(torch.fmod, quotient, NUMBERS),
    "pow": Row(torch.pow, power, NUMBERS),
    "atan2": Row(torch.atan2, quotient, REALS),
    "maximum": Row(torch.maximum, binary, EVERY),
    "minimum": Row(torch.minimum, binary, EVERY),
    "clamp": Row(torch.clamp, bounded, NUMBERS),
    "where": Row(torch.where, selection, EVERY),
    "add_scalar": Row(torch.add, with_numbers((0.1, -2.0)), REALS),
    "mul_scalar": Row(torch.mul, with_numbers((0.1, -2.0)), REALS),
    "neg": Row(torch.neg, unary, NUMBERS),
    "abs": Row(torch.abs, unary, NUMBERS),
    "sign": Row(torch.sign, unary, NUMBERS),
    "square": Row(torch.square, unary, NUMBERS),
    "reciprocal": Row(torch.reciprocal, lambda draw: Call(draw.nonzero(draw.shape())), REALS),
    "floor": Row(torch.floor, unary, NUMBERS),
    "ceil": Row(torch.ceil, unary, NUMBERS),
    "round": Row(torch.round, unary, NUMBERS),
    "trunc": Row(torch.trunc, unary, NUMBERS),
    "sqrt": Row(torch.sqrt, within(0.05, 20)),
    "rsqrt": Row(torch.rsqrt, within(0.05, 20)),
    "exp": Row(torch.exp, within(-8, 4)),
    "expm1": Row(torch.expm1, within(-8, 4)),
    "log": Row(torch.log, within(0.05, 20)),
    "log1p": Row(torch.log1p, within(-0.9, 20)),
    "erf": Row(torch.erf, unary, REALS),
    "sin": Row(torch.sin, unary, REALS),
    "cos": Row(torch.cos, unary, REALS),
    "tan": Row(torch.tan, within(-1.4, 1.4)),
    "asin": Row(torch.asin, within(-0.95, 0.95)),
    "acos": Row(torch.acos, within(-0.95, 0.95)),
    "atan": Row(torch.atan, unary, REALS),
    "sinh": Row(torch.sinh, within(-4, 4)),
    "cosh": Row(torch.cosh, within(-4, 4)),
    "tanh": Row(torch.tanh, unary, REALS),
    "asinh": Row(torch.asinh, unary, REALS),
    "acosh": Row(torch.acosh, within(1.1, 20)),
    "atanh": Row(torch.atanh, within(-0.95, 0.95)),
    "equal": Row(torch.eq, binary, EVERY),
    "not_equal": Row(torch.ne, binary, EVERY),
    "less": Row(torch.lt, binary, EVERY),
    "less_equal": Row(torch.le, binary, EVERY),
    "greater": Row(torch.gt, binary, EVERY),
    "greater_equal": Row(torch.ge, binary, EVERY),
    "isnan": Row(torch.isnan, with_specials, EVERY),
    "isinf": Row(torch.isinf, with_specials, EVERY),
    "isfinite": Row(torch.isfinite, with_specials, EVERY),
    "logical_and": Row(torch.logical_and, binary, EVERY),
    "logical_or": Row(torch.logical_or, binary, EVERY),
    "logical_xor": Row(torch.logical_xor, binary, EVERY),
    "logical_not": Row(torch.logical_not, unary, EVERY),
    "relu": Row(F.relu, unary, NUMBERS),
    "relu6": Row(F.relu6, unary),
    "leaky_relu": Row(F.leaky_relu, with_numbers((0.01, 0.3, 2.0))),
    "prelu": Row(F.prelu, slopes),
    "rrelu": Row(lambda x, _, low, high: F.rrelu(x, low, high), with_numbers((None,), (0.125,), (1 / 3,))),
    "trelu": Row(lambda x, threshold: F.threshold(x, threshold, 0), with_numbers((1.0, -0.5))),
    "elu": Row(F.elu, with_numbers((1.0, 0.3))),
    # F.celu's gradient holds 1 / alpha as an f32.
    "celu": Row(F.celu, with_numbers((1.0, 0.25))),
    "selu": Row(F.selu, unary),
    "gelu": Row(F.gelu, unary),
    "gelu_tanh": Row(lambda x: F.gelu(x, approximate="tanh"), unary),
    "silu": Row(F.silu, unary),
    "hardswish": Row(F.hardswish, unary),
    "mish": Row(F.mish, unary),
    "lisht": Row(lambda x: x * x.tanh(), unary, REALS),
    "sigmoid": Row(torch.sigmoid, unary, REALS),
    # F.hardsigmoid's gradient holds 1/6 as an f32, even for f64.
    "hardsigmoid": Row(lambda x: F.relu6(x + 3) / 6, unary),
    "logsigmoid": Row(F.logsigmoid, unary),
    "hardtanh": Row(F.hardtanh, with_numbers((-1.0, -2.5), (1.0, 0.5))),
    "softplus": Row(F.softplus, unary),
    "softsign": Row(F.softsign, unary),
    "logcosh": Row(lambda x: x.cosh().log(), unary),
    "tanhshrink": Row(F.tanhshrink, unary),
    "softshrink": Row(F.softshrink, with_numbers((0.5, 1.25))),
    "glu": Row(F.glu, halves),
    "softmax": Row(torch.softmax, along_axis),
    "log_softmax": Row(torch.log_softmax, along_axis),
}
