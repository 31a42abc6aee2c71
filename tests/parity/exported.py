"""The models of the onnx suite, with random weights, and their export from PyTorch."""

import contextlib
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import timm
import torch
import torchvision

from parity import references

VOCABULARY, POSITIONS = 100, 32


class BertLayer(torch.nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.mix = (torch.nn.Linear(width, width) for _ in range(4))
        self.mlp = torch.nn.Sequential(
            torch.nn.Linear(width, 4 * width), torch.nn.GELU(), torch.nn.Linear(4 * width, width)
        )
        self.first_norm, self.second_norm = (torch.nn.LayerNorm(width, eps=1e-12) for _ in range(2))

    def forward(self, x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        batch, steps, width = x.shape
        parts = (
            layer(x).view(batch, steps, self.heads, width // self.heads).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        attended = torch.nn.functional.scaled_dot_product_attention(*parts, attn_mask=mask)
        x = self.first_norm(x + self.mix(attended.transpose(1, 2).reshape(batch, steps, width)))
        return self.second_norm(x + self.mlp(x))


class Bert(torch.nn.Module):
    """Gives each token's features, and the pooled ones."""

    def __init__(self, width: int = 64, heads: int = 4, depth: int = 2) -> None:
        super().__init__()
        self.words, self.positions, self.segments = (
            torch.nn.Embedding(count, width) for count in (VOCABULARY, POSITIONS, 2)
        )
        self.norm = torch.nn.LayerNorm(width, eps=1e-12)
        self.layers = torch.nn.ModuleList(BertLayer(width, heads) for _ in range(depth))
        self.pooler = torch.nn.Linear(width, width)

    def forward(
        self, ids: torch.Tensor, mask: torch.Tensor, segments: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        x = self.norm(self.words(ids) + self.positions(torch.arange(ids.shape[1])) + self.segments(segments))
        for layer in self.layers:
            x = layer(x, mask[:, None, None, :].expand(-1, 1, ids.shape[1], -1).bool())
        return x, self.pooler(x[:, 0]).tanh()


class Segmenter(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = torchvision.models.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.model(images)["out"]


def images(batch: int) -> dict[str, torch.Tensor]:
    return {"images": torch.randn(batch, 3, 64, 64)}


def sentences(batch: int) -> dict[str, torch.Tensor]:
    """Their length changes with the batch, and all but the first are padded."""
    steps = 8 + batch
    return {
        "ids": torch.randint(VOCABULARY, (batch, steps)),
        "mask": (torch.arange(steps) < steps - 2 * torch.arange(batch)[:, None]).long(),
        "segments": torch.randint(2, (batch, steps)),
    }


@dataclass
class Recipe:
    create: Callable[[], torch.nn.Module]
    inputs: Callable[[int], dict[str, torch.Tensor]] = images
    varying: tuple[str, ...] = ("batch",)


MODELS = {
    "resnet50": Recipe(lambda: timm.create_model("resnet50")),
    "efficientnet": Recipe(lambda: timm.create_model("efficientnet_b0")),
    "vit": Recipe(lambda: timm.create_model("vit_tiny_patch16_224", img_size=64)),
    "swin": Recipe(lambda: timm.create_model("swin_tiny_patch4_window7_224", img_size=64, window_size=4)),
    "deeplab": Recipe(Segmenter),
    "bert": Recipe(Bert, sentences, ("batch", "steps")),
}

# PyTorch's two exporters, by whether they use torch.export, and an opset. The newer one writes external data.
EXPORTERS = {"script14": (False, 14), "script17": (False, 17), "dynamo18": (True, 18), "dynamo23": (True, 23)}


def export(name: str, exporter: str, path: Path) -> None:
    recipe = MODELS[name]
    model, inputs = recipe.create().eval().requires_grad_(False), recipe.inputs(4)
    references.randomise(model)
    references.calibrate(model, next(iter(inputs.values())))
    uses_dynamo, opset = EXPORTERS[exporter]
    axes = dict(enumerate(recipe.varying))
    varying = (
        {"dynamic_shapes": [axes] * len(inputs)}
        if uses_dynamo
        else {"dynamic_axes": dict.fromkeys(inputs, axes)}
    )
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        torch.onnx.export(
            model,
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            opset_version=opset,
            dynamo=uses_dynamo,
            **varying,
        )
