"""The reference implementation of each model in the zoo, with published or with random weights."""

import itertools
import math
from pathlib import Path
from typing import Any

import huggingface_hub
import safetensors.torch
import timm
import torch
import torchvision

# Models that timm lacks, with torchvision's arguments for them.
TORCHVISION: dict[str, dict[str, Any]] = {
    "alexnet": {},
    "googlenet": {"aux_logits": False, "init_weights": False},
    "squeezenet1_1": {},
}

# The smallest model of each design. TensorFlow pads unevenly at every stride for 64, and at none for 65.
DESIGNS = [
    *("vgg11_bn", "resnet18", "seresnext50_32x4d", "res2next50", "densenet121"),
    *("googlenet", "inception_v3", "inception_v4", "inception_resnet_v2", "legacy_xception"),
    *("mobilenetv1_100", "mobilenetv2_050", "mobilenetv3_small_100", "mobilenetv3_large_100"),
    *("mnasnet_100", "semnasnet_100", "efficientnet_b0", "efficientnetv2_s"),
    *(
        f"tf_{name}:{size}"
        for name in ("mobilenetv3_small_100", "efficientnet_b0", "efficientnetv2_s")
        for size in (64, 65)
    ),
    *("convnext_tiny", "convmixer_768_32:56", "vit_tiny_patch16_224", "vit_small_patch32_224"),
    "vit_small_patch14_dinov2",
    *("mixer_s32_224", "resmlp_12_224", "gmlp_ti16_224", "alexnet", "squeezenet1_1", "unet_resnet18"),
]

# Keeps a batch norm from magnifying the rounding errors of a channel that hardly varies.
VARIANCE_FLOOR = 0.5


class UnavailableError(Exception):
    """There is nothing to compare with."""


def convolutions(*widths: int) -> torch.nn.Module:
    layers = torch.nn.Sequential()
    for number, (before, after) in enumerate(itertools.pairwise(widths), 1):
        layers.add_module(f"conv{number}", torch.nn.Conv2d(before, after, 3, padding=1, bias=False))
        layers.add_module(f"bn{number}", torch.nn.BatchNorm2d(after))
        layers.add_module(f"act{number}", torch.nn.ReLU())
    return layers


class UNet(torch.nn.Module):
    """The U-Net of docs/models.md, on the feature maps that timm gives for a backbone."""

    def __init__(self, backbone: str, classes: int = 2, width: int = 16) -> None:
        super().__init__()
        self.encoder = timm.create_model(backbone, features_only=True)
        self.detail = convolutions(3, width)
        self.decoder = torch.nn.ModuleList()
        widths: list[int] = [width, *self.encoder.feature_info.channels()]
        *skips, channels = widths
        for level, skip in reversed(list(enumerate(skips))):
            self.decoder.append(convolutions(channels + skip, width << level, width << level))
            channels = width << level
        self.head = torch.nn.Conv2d(width, classes, 1)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        maps: list[torch.Tensor] = [self.detail(images), *self.encoder(images)]
        *skips, x = maps
        for level, skip in zip(self.decoder, reversed(skips), strict=True):
            x = level(
                torch.cat([torch.nn.functional.interpolate(x, skip.shape[2:], mode="bilinear"), skip], 1)
            )
        return self.head(x)


class Hardsigmoid(torch.nn.Module):
    """PyTorch's own has a slope of 1/6 rounded to f32, which puts f64 gradients off by 3e-8."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.relu6(x + 3) / 6


def create(name: str) -> torch.nn.Module:
    model = architecture(name)
    for path, module in list(model.named_modules()):
        if isinstance(module, torch.nn.Hardsigmoid):
            model.set_submodule(path, Hardsigmoid())
    return model.eval()


def architecture(name: str) -> torch.nn.Module:
    if name.startswith("unet_"):
        return UNet(name.removeprefix("unet_"))
    if name in TORCHVISION:
        return torchvision.models.get_model(name, **TORCHVISION[name])
    if not timm.is_model(name):
        raise UnavailableError("neither timm nor torchvision has this model")
    return timm.create_model(name)


def input_shape(model: torch.nn.Module, largest: int) -> tuple[int, ...]:
    """The model's own channels, height and width; at most `largest` if it takes other sizes."""
    config = getattr(model, "pretrained_cfg", {})
    channels, *sizes = config.get("input_size", (3, 224, 224))
    fixed = config.get("fixed_input_size", False)
    return channels, *(size if fixed else min(size, largest) for size in sizes)


def published(name: str, folder: Path | None) -> torch.nn.Module:
    model = create(name)
    if folder:
        path = folder / name / "model.safetensors"
        if not path.exists():
            raise UnavailableError(f"there is no {path}")
    else:
        try:
            path = Path(huggingface_hub.hf_hub_download(f"timm/{name}", "model.safetensors"))
        except OSError as error:
            raise UnavailableError(f"its weights do not download: {str(error).splitlines()[0]}") from error
    model.load_state_dict(safetensors.torch.load_file(path))
    return model


def batch_norms(model: torch.nn.Module) -> list[torch.nn.Module]:
    return [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]


@torch.no_grad()
def randomise(model: torch.nn.Module) -> None:
    """Leaves no parameter at zero or one, where a fault in the code that uses it would not show."""
    # With half of its relus off, a deep, normalised network amplifies rounding errors a thousandfold.
    shift = 0.8 if batch_norms(model) else 0
    for name, parameter in model.named_parameters():
        if name.endswith(("bias", "beta")):
            parameter.normal_(shift, 0.2)
        elif parameter.squeeze().dim() <= 1:
            # A scale that starts near zero ends a residual branch. It stays small, likewise.
            damped = parameter.abs().max() < 0.01
            parameter.uniform_(0.5, 1.5).mul_(0.25 if damped else 1)
        else:
            gain = 2 if parameter.dim() == 4 else 1
            parameter.normal_(0, math.sqrt(gain / parameter.shape[1:].numel()))
            if parameter.shape[0] == 1:
                parameter.normal_(0, 0.5)  # a table of positions


@torch.no_grad()
def calibrate(model: torch.nn.Module, images: torch.Tensor) -> None:
    """Gives batch norms the statistics of these images, so that activations neither vanish nor overflow."""
    norms = batch_norms(model)
    for norm in norms:
        norm.momentum = 1.0
        norm.training = True
        norm.eps += VARIANCE_FLOOR
    if norms:
        model(images)
    for norm in norms:
        norm.eps = round(norm.eps - VARIANCE_FLOOR, 12)
        norm.running_var += VARIANCE_FLOOR
    model.eval()
