"""torchvision's detectors, small and with random weights that give boxes, and their export to ONNX."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torchvision.models import detection

from parity import references

HEIGHT, WIDTH = 96, 128
UNTRAINED = {"weights": None, "weights_backbone": None, "num_classes": 5, "detections_per_img": 30}
SMALL = {**UNTRAINED, "min_size": HEIGHT, "max_size": WIDTH}

MODELS: dict[str, Callable[[], torch.nn.Module]] = {
    "ssdlite": lambda: detection.ssdlite320_mobilenet_v3_large(**UNTRAINED, score_thresh=0.3),
    "retinanet": lambda: detection.retinanet_resnet50_fpn(**SMALL, score_thresh=0.6),
    "fasterrcnn": lambda: detection.fasterrcnn_resnet50_fpn(
        **{name.replace("detections", "box_detections"): value for name, value in SMALL.items()},
        rpn_post_nms_top_n_test=100,
    ),
}


def image() -> torch.Tensor:
    coarse = torch.rand(1, 3, HEIGHT // 8, WIDTH // 8)
    return torch.nn.functional.interpolate(coarse, (HEIGHT, WIDTH), mode="bilinear")[0]


def calibrate(model: torch.nn.Module) -> None:
    """Scales each layer until its outputs spread by 1, or by less where they move boxes."""

    def rescale(layer: torch.nn.Module, output: torch.Tensor, spread: float) -> torch.Tensor | None:
        if layer in scaled:
            return None
        scaled.add(layer)
        factor = spread / output.std()
        for parameter in layer.parameters():
            parameter.mul_(factor)
        return output * factor

    def hook_for(name: str) -> Callable[..., Any]:
        spread = 0.3 if "bbox" in name or "regression" in name else 1
        return lambda layer, _, output: rescale(layer, output, spread)

    scaled: set[torch.nn.Module] = set()
    hooks = [
        layer.register_forward_hook(hook_for(name))
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear)
    ]
    model([image(), image()])
    for hook in hooks:
        hook.remove()


def export(name: str, opset: int, path: Path) -> None:
    model = MODELS[name]().eval().requires_grad_(False)
    references.randomise(model)
    calibrate(model)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, ([image()],), path, input_names=["image"], opset_version=opset, dynamo=False)
