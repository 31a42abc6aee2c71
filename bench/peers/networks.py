"""The networks of the everyday training steps. Each function gives one, and the call that makes its loss."""

from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from peers.common import NHWC, Call, Place

Trainee = tuple[Any, Call]
HEAD_FEATURES = 64


class Block(nn.Module):
    """GPT-2's transformer block if it is causal, and otherwise BERT's."""

    def __init__(self, features: int, causal: bool, drop: float) -> None:
        super().__init__()
        self.causal, self.drop = causal, drop
        self.qkv, self.out = nn.Linear(features, 3 * features), nn.Linear(features, features)
        self.up, self.down = nn.Linear(features, 4 * features), nn.Linear(4 * features, features)
        self.a, self.b = nn.LayerNorm(features), nn.LayerNorm(features)

    def attend(self, x: Any, mask: Any) -> Any:
        q, k, v = self.qkv(x).unflatten(-1, (3, -1, HEAD_FEATURES)).permute(2, 0, 3, 1, 4)
        heads = F.scaled_dot_product_attention(q, k, v, mask, self.drop, self.causal)
        return self.out(heads.transpose(1, 2).flatten(2))

    def forward(self, x: Any, mask: Any = None) -> Any:
        if self.causal:
            x = x + self.attend(self.a(x), None)
            return x + self.down(F.gelu(self.up(self.b(x)), approximate="tanh"))
        x = self.a(x + F.dropout(self.attend(x, mask), self.drop))
        return self.b(x + F.dropout(self.down(F.dropout(F.gelu(self.up(x)), self.drop)), self.drop))


def gpt2(at: Place) -> Trainee:
    words, features = at.sized(50304, 96), at.sized(768, 128)
    batch, time = at.sized(16, 2), at.sized(1024, 16)
    blocks = (Block(features, causal=True, drop=0.0) for _ in range(at.sized(12, 2)))
    head = nn.LayerNorm(features), nn.Linear(features, words, bias=False)
    net = nn.Sequential(nn.Embedding(words, features), *blocks, *head).to(at.device)
    x, y = at.integers(words, batch, time), at.integers(words, batch * time)
    return net, lambda: F.cross_entropy(net(x).flatten(0, 1), y)


def bert(at: Place) -> Trainee:
    words, features, batch = at.sized(30522, 96), at.sized(768, 128), at.sized(32, 4)
    embed, head = nn.Embedding(words, features), nn.Linear(features, 2)
    blocks = [Block(features, causal=False, drop=0.1) for _ in range(at.sized(12, 2))]
    x, y = at.integers(words, batch, at.sized(384, 12)), at.integers(2, batch)

    def loss() -> Any:
        h, mask = embed(x), (x % 8 != 0)[:, None, None]
        for block in blocks:
            h = block(h, mask)
        return F.cross_entropy(head(h[:, 0]), y)

    return nn.ModuleList([embed, *blocks, head]).to(at.device), loss


def lstm(at: Place) -> Trainee:
    letters, features, time, batch = 256, at.sized(512, 32), at.sized(128, 6), at.sized(64, 4)
    layers = nn.Embedding(letters, features), nn.LSTM(features, features, 2), nn.Linear(features, letters)
    net = nn.ModuleList(layers).to(at.device)
    x, y = at.integers(letters, time, batch), at.integers(letters, time * batch)
    return net, lambda: F.cross_entropy(net[2](net[1](net[0](x))[0]).flatten(0, 1), y)


def conv_twice(before: int, after: int) -> Any:
    def once(channels: int) -> list[Any]:
        return [nn.Conv2d(channels, after, 3, padding=1, bias=False), nn.BatchNorm2d(after), nn.ReLU()]

    return nn.Sequential(*once(before), *once(after))


def unet(at: Place) -> Trainee:
    batch, side, classes = at.sized(16, 2), at.sized(256, 32), 21
    widths = [at.sized(64, 8) << level for level in range(4)]
    down = [conv_twice(before, after) for before, after in pairwise([3, *widths])]
    up = [conv_twice(wide + narrow, narrow) for wide, narrow in pairwise(widths[::-1])]
    head = nn.Conv2d(widths[0], classes, 1)
    x, y = at.normal(batch, 3, side, side, layout=NHWC), at.integers(classes, batch, side, side)

    def loss() -> Any:
        skips = [down[0](x)]
        for layer in down[1:]:
            skips.append(layer(F.max_pool2d(skips[-1], 2)))
        h = skips.pop()
        for layer in up:
            h = layer(torch.cat([F.interpolate(h, scale_factor=2, mode="bilinear"), skips.pop()], 1))
        return F.cross_entropy(head(h), y)

    return nn.ModuleList([*down, *up, head]).to(at.device, memory_format=NHWC), loss


class Skip(nn.Sequential):
    def forward(self, x: Any) -> Any:
        return x + super().forward(x)


def by_squared_error(at: Place, layers: list[Any], side: int) -> Trainee:
    net = nn.Sequential(*layers).to(at.device, memory_format=NHWC)
    x, y = (at.normal(at.sized(128, 4), 3, side, side, layout=NHWC) for _ in range(2))
    return net, lambda: F.mse_loss(net(x), y)


def diffusion(at: Place) -> Trainee:
    width = at.sized(128, 16)

    def conv(before: int = width, after: int = width) -> Any:
        return nn.Conv2d(before, after, 3, padding=1)

    def norm() -> Any:
        return nn.GroupNorm(width // 4, width)

    count = at.sized(8, 2)
    blocks = [
        Skip(norm(), nn.SiLU(), conv(), norm(), nn.SiLU(), nn.Dropout(0.1), conv()) for _ in range(count)
    ]
    return by_squared_error(at, [conv(before=3), *blocks, conv(after=3)], at.sized(32, 8))


def autoencoder(at: Place) -> Trainee:
    widths = [3, *(at.sized(64, 8) << level for level in range(4))]
    layers = []
    for before, after in pairwise(widths):
        layers += [nn.Conv2d(before, after, 4, stride=2, padding=1), nn.BatchNorm2d(after), nn.LeakyReLU(0.2)]
    for before, after in pairwise(widths[::-1]):
        layers += [nn.ConvTranspose2d(before, after, 4, stride=2, padding=1)]
        layers += [nn.Tanh()] if after == widths[0] else [nn.BatchNorm2d(after), nn.ReLU()]
    return by_squared_error(at, layers, at.sized(64, 32))


def volume(at: Place) -> Trainee:
    width, sides, classes = at.sized(32, 8), [at.sized(96, 8)] * 3, 3
    layers = []
    for before in (1, width, width, width):
        layers += [nn.Conv3d(before, width, 3, padding=1), nn.InstanceNorm3d(width, affine=True)]
        layers += [nn.LeakyReLU(0.2)]
    layout = torch.channels_last_3d
    net = nn.Sequential(*layers, nn.Conv3d(width, classes, 1)).to(at.device, memory_format=layout)
    x, y = at.normal(2, 1, *sides, layout=layout), at.integers(classes, 2, *sides)
    return net, lambda: F.cross_entropy(net(x), y)


def graph(at: Place) -> Trainee:
    nodes, edges = at.sized(169343, 211), at.sized(1166243, 1453)
    net = nn.ModuleList([nn.Linear(128, 128), nn.Linear(128, 128), nn.Linear(128, 40)]).to(at.device)
    x, y = at.normal(nodes, 128), at.integers(40, nodes)
    sources, targets = at.integers(nodes, 2, edges)

    def loss() -> Any:
        h = x
        for i in range(2):
            h = net[i](h)
            h = F.relu(h.index_add(0, targets, h.index_select(0, sources)) * 0.1)
        return F.cross_entropy(net[2](h), y)

    return net, loss


def mlp(at: Place) -> Trainee:
    layers = nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10)
    net, batch = nn.Sequential(*layers).to(at.device), at.sized(128, 32)
    x, y = at.normal(batch, 784), at.integers(10, batch)
    return net, lambda: F.cross_entropy(net(x), y)
