"""Single ops at any size, as in bench/workloads/single_ops.c, which says what the sizes stand for."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from peers.common import NCHW, NHWC, Call, Place, Wrap

DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "i64": torch.int64}


@dataclass(frozen=True)
class Case:
    """What a name such as softmax-grad:4096x1001:bf16 asks for."""

    at: Place
    sizes: list[int]
    dtype: Any
    layout: Any

    def floats(self, *shape: int) -> Any:
        layout = self.layout if len(shape) == 4 else NCHW
        return self.at.normal(*shape, dtype=self.dtype, layout=layout)

    def whole(self, copies: int = 1, vectors: int = 0) -> list[Any]:
        shapes = [self.sizes] * copies + [self.sizes[1:2]] * vectors
        return [self.floats(*shape) for shape in shapes]

    def labelled(self) -> list[Any]:
        return [*self.whole(), self.at.integers(self.sizes[1], self.sizes[0], *self.sizes[2:])]

    def spelt(self) -> list[Any]:
        frames, batch, classes, labels = self.sizes
        return [self.floats(frames, batch, classes), 1 + self.at.integers(classes - 1, batch, labels)]

    def table(self, updated: bool = True) -> list[Any]:
        count, width, rows = self.sizes
        updates = [self.floats(count, width)] if updated else []
        return [self.floats(rows, width), self.at.integers(rows, count), *updates]

    def lines(self) -> list[Any]:
        rows, count, length = self.sizes
        return [self.floats(rows, length), self.at.integers(length, rows, count), self.floats(rows, count)]

    def gridded(self) -> list[Any]:
        grid = torch.rand(self.sizes[0], *self.sizes[2:], 2, device=self.at.device)
        return [*self.whole(), (2 * grid - 1).to(self.dtype)]

    def keys(self) -> list[Any]:
        return [self.at.integers(1 << 62, *self.sizes)] if self.dtype == torch.int64 else self.whole()

    def recurrent(self, kind: Any, layers: int = 1) -> list[Any]:
        units = self.sizes[2]
        return [kind(units, units, layers, device=self.at.device, dtype=self.dtype), *self.whole()]

    def grouped(self) -> list[Any]:
        *shape, width = self.sizes
        layer = nn.Conv2d(shape[1], shape[1], 3, padding=1, groups=shape[1] // width, bias=False)
        x = self.at.normal(*shape, dtype=self.dtype, layout=NHWC)
        return [layer.to(self.at.device, self.dtype, memory_format=NHWC), x]


def ctc(scores: Any, targets: Any) -> Any:
    batch, labels = targets.shape
    return F.ctc_loss(scores.log_softmax(2), targets, [len(scores)] * batch, [labels] * batch, 0, "none")


def with_vectors(count: int) -> Callable[[Case], list[Any]]:
    return lambda case: case.whole(vectors=count)


OPS: dict[str, tuple[Callable[[Case], list[Any]], Callable[..., Any]]] = {
    "softmax": (Case.whole, lambda x: x.softmax(1)),
    "log-softmax": (Case.whole, lambda x: x.log_softmax(1)),
    "cross-entropy": (Case.labelled, F.cross_entropy),
    "one-hot": (lambda case: [case.at.integers(case.sizes[1], case.sizes[0]), case.sizes[1]], F.one_hot),
    "argmax": (Case.whole, lambda x: x.argmax(1)),
    "ctc": (Case.spelt, ctc),
    "layer-norm": (with_vectors(2), lambda x, w, b: F.layer_norm(x, w.shape, w, b)),
    "rms-norm": (with_vectors(1), lambda x, w: F.rms_norm(x, w.shape, w, 1e-5)),
    "instance-norm": (with_vectors(2), lambda x, w, b: F.instance_norm(x, weight=w, bias=b)),
    "group-norm": (with_vectors(2), lambda x, w, b: F.group_norm(x, 32, w, b)),
    "mean-pool": (Case.whole, lambda x: F.avg_pool2d(x, 3, 1, 1)),
    "halving-pool": (Case.whole, lambda x: F.avg_pool2d(x, 2)),
    "adaptive-pool": (Case.whole, lambda x: F.adaptive_avg_pool2d(x, 7)),
    "global-pool": (Case.whole, lambda x: F.adaptive_avg_pool2d(x, 1)),
    "max-pool": (Case.whole, lambda x: F.max_pool2d(x, 3, 2, 1)),
    "nearest": (Case.whole, lambda x: F.interpolate(x, scale_factor=2)),
    "bicubic": (Case.whole, lambda x: F.interpolate(x, scale_factor=2, mode="bicubic")),
    "warp": (Case.gridded, lambda x, grid: F.grid_sample(x, grid, align_corners=False)),
    "pixel-shuffle": (Case.whole, lambda x: F.pixel_shuffle(x, 2)),
    "zero-pad": (Case.whole, lambda x: F.pad(x, [1] * 4)),
    "reflect-pad": (Case.whole, lambda x: F.pad(x, [3] * 4, "reflect")),
    "transpose": (Case.whole, lambda x: x.transpose(1, 2).contiguous()),
    "concat": (lambda case: case.whole(3), lambda *parts: torch.cat(parts, 1)),
    "masked-fill": (lambda case: [*case.whole(), case.whole()[0] < 0], lambda x, m: x.masked_fill(m, -1)),
    "sum": (Case.whole, lambda x: x.sum(1)),
    "variance": (Case.whole, lambda x: x.var(1)),
    "einsum": (lambda case: case.whole(3), lambda *parts: torch.einsum("bqhd,bkhd,bkhe->bqhe", *parts)),
    "embedding": (lambda case: case.table(updated=False), lambda table, at: F.embedding(at, table)),
    "index-add": (Case.table, lambda base, at, updates: base.index_add(0, at, updates)),
    "index-max": (Case.table, lambda base, at, updates: base.index_reduce(0, at, updates, "amax")),
    "scatter-add": (Case.lines, lambda base, at, updates: base.scatter_add(1, at, updates)),
    "argsort": (Case.keys, lambda x: x.argsort(dim=1, stable=True)),
    "top-k": (Case.keys, lambda x: x.topk(10).indices),
    "cumsum": (Case.whole, lambda x: x.cumsum(1)),
    "lstm": (lambda case: case.recurrent(nn.LSTM), lambda layer, x: layer(x)[0]),
    "stacked-lstm": (lambda case: case.recurrent(nn.LSTM, 2), lambda layer, x: layer(x)[0]),
    "gru": (lambda case: case.recurrent(nn.GRU), lambda layer, x: layer(x)[0]),
    "grouped-conv": (Case.grouped, lambda layer, x: layer(x)),
}


def clipped_adamw(case: Case, wrap: Wrap) -> Call:
    count, side = case.sizes
    parameters = [nn.Parameter(case.floats(1 if i % 2 else side, side)) for i in range(count)]
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    adamw = torch.optim.AdamW(parameters, lr=1e-2, fused=True, capturable=case.at.device == "cuda")
    clip = wrap(lambda: nn.utils.clip_grad_norm_(parameters, 1))
    return lambda: (clip(), adamw.step())


def build(name: str, at: Place, wrap: Wrap) -> Call:
    op_name, sizes, *options = name.split(":")
    dtype = next((DTYPES[option] for option in options if option in DTYPES), torch.float32)
    case = Case(at, [int(size) for size in sizes.split("x")], dtype, NHWC if "nhwc" in options else NCHW)
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = "tf32" in options
    if op_name == "clipped-adamw":
        return clipped_adamw(case, wrap)
    make_inputs, op = OPS[op_name.removesuffix("-grad")]
    inputs = make_inputs(case)
    forward = wrap(lambda: op(*inputs))
    if not op_name.endswith("-grad"):
        return torch.no_grad()(forward)
    sources = [x.requires_grad_() for x in inputs if torch.is_tensor(x) and x.is_floating_point()]
    sources += [p for layer in inputs if isinstance(layer, nn.Module) for p in layer.parameters()]
    upstream = case.floats(*op(*inputs).shape) if op(*inputs).dim() else case.floats(1)[0]
    return lambda: torch.autograd.grad(forward(), sources, upstream)
