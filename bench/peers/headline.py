"""The headline workloads, and those that any zoo model makes."""

import re
from dataclasses import dataclass
from typing import Any

import timm
import torch
import torch.nn.functional as F
import torchvision

from peers.common import NCHW, NHWC, Builder, Call, Place, Wrap, frozen_call

# An 8-bit workload is compared with bf16.
DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "int8": torch.bfloat16, "fp8": torch.bfloat16}

TORCHVISION_NAMES = {"vit-b16": "vit_b_16", "mobilenetv3": "mobilenet_v3_large"}
MODEL_WORKLOAD = re.compile(
    r"(cpu-)?(?P<model>.+?)(?P<train>-train)?-b(?P<batch>\d+)(-(?P<dtype>tf32|bf16|f16|int8|fp8))?"
)


def create_model(name: str) -> Any:
    """torchvision's other models train with stochastic depth, which timm's and Borax's do not."""
    if name in TORCHVISION_NAMES or name.startswith(("vgg", "resnet")):
        return torchvision.models.get_model(TORCHVISION_NAMES.get(name, name))
    return timm.create_model(name)


@dataclass(frozen=True)
class Headline(Place):
    layout: Any = NHWC  # of models

    def inference(self, model: str, batch: int, dtype: Any) -> Builder:
        def build(wrap: Wrap) -> Call:
            net = wrap(create_model(model).eval().to(self.device, dtype, memory_format=self.layout))
            x = self.normal(batch, 3, 224, 224, dtype=dtype, layout=self.layout)
            return frozen_call(net, x)

        return build

    def training(self, model: str, batch: int) -> Builder:
        """One whole step of SGD with momentum; on a GPU, in bf16 with f32 weights."""

        def build(wrap: Wrap) -> Call:
            net = create_model(model).to(self.device, memory_format=self.layout)
            sgd = torch.optim.SGD(net.parameters(), lr=0.01, momentum=0.9, fused=True)
            x = self.normal(batch, 3, 224, 224, layout=self.layout)
            y = torch.randint(1000, (batch,), device=self.device)
            loss = wrap(lambda: F.cross_entropy(net(x), y))

            def call() -> None:
                sgd.zero_grad(set_to_none=True)
                with torch.autocast(self.device, torch.bfloat16, self.device == "cuda", cache_enabled=False):
                    value = loss()
                value.backward()
                sgd.step()

            return call

        return build

    def upsample(self, layout: Any, backward: bool) -> Builder:
        def build(wrap: Wrap) -> Call:
            small = [self.sized(32 if self.device == "cuda" else 8, 2), 64, 128, 128]
            if backward:
                g = self.normal(*small[:2], 256, 256, layout=layout)
                op = wrap(lambda g: torch.ops.aten.upsample_bilinear2d_backward(g, [256, 256], small, True))
                return lambda: op(g)
            x = self.normal(*small, layout=layout)
            op = wrap(lambda x: F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True))
            return lambda: op(x)

        return build

    def conv(self, asymmetric: bool) -> Builder:
        def build(wrap: Wrap) -> Call:
            x = self.normal(self.sized(64, 2), 64, 112, 112, dtype=torch.bfloat16, layout=NHWC)
            w = self.normal(128, 64, 3, 3, dtype=torch.bfloat16, layout=NHWC)
            if asymmetric:
                op = wrap(lambda x: F.conv2d(F.pad(x, (0, 1, 0, 1)), w, stride=2))
            else:
                op = wrap(lambda x: F.conv2d(x, w, stride=2, padding=1))
            return lambda: op(x)

        return build

    def mapslices(self, wrap: Wrap) -> Call:
        def per_slice(s: Any) -> Any:
            centred = s - s.mean()
            return torch.tanh(centred * torch.rsqrt((centred * centred).mean() + 1e-5))

        x = self.normal(self.sized(4096, 2), 64, 64)
        op = wrap(torch.func.grad(lambda x: torch.vmap(per_slice)(x).sum()))
        return lambda: op(x)

    def housing(self, wrap: Wrap) -> Call:
        x, y = self.normal(506, 13), self.normal(506, 1)
        w, b = 0.1 * self.normal(13, 1), torch.zeros(1, device=self.device)

        def loss(w: Any, b: Any) -> Any:
            return ((y - (x @ w + b)) ** 2).mean()

        # The functional form is what compiles whole; plain autograd is the quicker one eagerly.
        functional = torch.func.grad(loss, argnums=(0, 1))
        is_eager = self.device == "cpu"
        w.requires_grad_(is_eager)
        b.requires_grad_(is_eager)

        def step() -> None:
            dw, db = torch.autograd.grad(loss(w, b), (w, b)) if is_eager else functional(w, b)
            with torch.no_grad():
                w.sub_(0.1 * dw)
                b.sub_(0.1 * db)

        return wrap(step)

    def find(self, name: str) -> Builder:
        if match := MODEL_WORKLOAD.fullmatch(name):
            model, batch = match["model"], self.sized(int(match["batch"]), 2)
            if match["train"]:
                return self.training(model, batch)
            return self.inference(model, batch, DTYPES.get(match["dtype"], torch.float32))
        if "upsample" in name:
            return self.upsample(NCHW if "nchw" in name else NHWC, "bwd" in name)
        if name.startswith("conv-"):
            return self.conv(name == "conv-asym")
        return {"mapslices-grad": self.mapslices, "housing-step": self.housing}[name.removeprefix("cpu-")]
