"""The everyday workloads: training steps, single ops, and the models that Borax reads from ONNX files."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from peers import exported, networks
from peers.common import NHWC, Call, Place, Wrap, frozen_call


def training(at: Place, wrap: Wrap, make: Callable[[Place], networks.Trainee], mixed: bool = True) -> Call:
    net, loss = make(at)
    adamw = torch.optim.AdamW(net.parameters(), lr=1e-4, fused=True, capturable=at.device == "cuda")
    loss = wrap(loss)

    def call() -> None:
        adamw.zero_grad(set_to_none=True)
        with torch.autocast(at.device, torch.bfloat16, mixed, cache_enabled=False):
            value = loss()
        value.backward()
        adamw.step()

    return call


def attention(at: Place, wrap: Wrap, backward: bool) -> Call:
    shape = at.sized(4, 1), at.sized(16, 2), at.sized(4096, 48), 128
    q, k, v = (at.normal(*shape, dtype=torch.bfloat16).requires_grad_(backward) for _ in range(3))
    op = wrap(lambda: F.scaled_dot_product_attention(q, k, v, is_causal=True))
    if not backward:
        return op
    upstream = at.normal(*shape, dtype=torch.bfloat16)
    return lambda: torch.autograd.grad(op(), (q, k, v), upstream)


def along_one_row(at: Place, wrap: Wrap, op: Callable[[Any], Any]) -> Call:
    x = at.normal(at.sized(1 << 24, 5000))
    return wrap(lambda: op(x))


def top_k(at: Place, wrap: Wrap) -> Call:
    x = at.normal(at.sized(256, 2), 50257)
    return wrap(lambda: x.topk(50))


def warp(at: Place, wrap: Wrap) -> Call:
    batch, side = at.sized(16, 2), at.sized(128, 16)
    x = at.normal(batch, 32, side, side).requires_grad_()
    grid = (2 * torch.rand(batch, side, side, 2, device=at.device) - 1).requires_grad_()
    loss = wrap(lambda: F.grid_sample(x, grid, align_corners=False).square().sum())
    return lambda: torch.autograd.grad(loss(), (x, grid))


def before_export(at: Place, wrap: Wrap, name: str) -> Call:
    net, x = exported.model_and_input(name, at)
    x = x.to(at.device, torch.bfloat16, memory_format=NHWC) if x.is_floating_point() else x.to(at.device)
    return frozen_call(wrap(net.to(at.device, torch.bfloat16, memory_format=NHWC)), x)


WORKLOADS: dict[str, Callable[[Place, Wrap], Call]] = {
    "attention-fwd": partial(attention, backward=False),
    "attention-train": partial(attention, backward=True),
    "gpt2-train": partial(training, make=networks.gpt2),
    "bert-train": partial(training, make=networks.bert),
    "lstm-train": partial(training, make=networks.lstm),
    "graph-train": partial(training, make=networks.graph, mixed=False),
    "warp-grad": warp,
    "argsort": partial(along_one_row, op=lambda x: x.argsort(stable=True)),
    "top-k": top_k,
    "cumsum": partial(along_one_row, op=lambda x: x.cumsum(0)),
    **{name: partial(before_export, name=name) for name in exported.NAMES},
    "diffusion-train": partial(training, make=networks.diffusion),
    "autoencoder-train": partial(training, make=networks.autoencoder),
    "mlp-train": partial(training, make=networks.mlp, mixed=False),
    "volume-train": partial(training, make=networks.volume),
    "unet-train": partial(training, make=networks.unet),
}
