"""DETR and RT-DETR against transformers, from photo to boxes, and `borax eval` against pycocotools."""

import contextlib
import io
import json
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
import transformers
from PIL import Image, ImageDraw
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from parity import references
from parity.models import CommandError, borax, write_photos
from parity.runner import Outcome, judge, matching

PUBLISHED = "facebook/detr-resnet-50"
SCORE_TOLERANCE = 1e-4
PIXEL_TOLERANCE = 0.05
MOST_COMPARED = 60

SMALL_DETR = {
    "d_model": 32,
    "encoder_layers": 2,
    "decoder_layers": 3,
    "num_queries": 20,
    "encoder_ffn_dim": 48,
}
BASIC = {"layer_type": "basic", "depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512]}
NARROW = {"depths": [1, 2, 1, 1], "hidden_sizes": [16, 32, 48, 64], "embedding_size": 8}
SMALL_RT_DETR = {
    "encoder_hidden_dim": 48,
    "d_model": 32,
    "decoder_in_channels": [48] * 3,
    "decoder_layers": 2,
}


def rt_detr(backbone: dict[str, Any], **settings: Any) -> dict[str, Any]:
    config = transformers.RTDetrResNetConfig(**backbone, out_indices=[2, 3, 4])
    return {"backbone_config": config, "encoder_in_channels": config.hidden_sizes[1:], **settings}


DESIGNS: dict[str, tuple[str, dict[str, Any]]] = {
    "detr_on_their_resnet": (
        "Detr",
        {**SMALL_DETR, "backbone_config": transformers.ResNetConfig(**BASIC), "auxiliary_loss": True},
    ),
    "rtdetr_v2_r18vd": ("RTDetrV2", rt_detr(BASIC, hidden_expansion=0.5, decoder_layers=3)),
    "rtdetr_v2_r50vd": ("RTDetrV2", {}),
    "rtdetr_v2_small": ("RTDetrV2", rt_detr(NARROW, **SMALL_RT_DETR, decoder_n_points=3, num_queries=50)),
    "rtdetr_v1_small": (
        "RTDetr",
        rt_detr({**NARROW, "layer_type": "basic", "embedding_size": 16}, **SMALL_RT_DETR),
    ),
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="OWNER/NAME, a design or `ap`; by default, all"
    )


def names(options: Namespace) -> list[str]:
    given = options.names or [PUBLISHED, "*"]
    return [name for each in given for name in ([each] if "/" in each else matching(each, [*DESIGNS, "ap"]))]


# ---- Models ----


def calibrate_frozen_norms(model: torch.nn.Module, images: torch.Tensor) -> None:
    def measure(norm: Any, inputs: tuple[torch.Tensor]) -> None:
        norm.running_mean.copy_(inputs[0].mean((0, 2, 3)))
        norm.running_var.copy_(inputs[0].var((0, 2, 3)) + references.VARIANCE_FLOOR)
        norm.weight.uniform_(0.5, 1.5)
        norm.bias.normal_(0.8, 0.2)

    norms = [each for each in model.modules() if "BatchNorm" in type(each).__name__]
    hooks = [norm.register_forward_pre_hook(measure) for norm in norms]
    model(images)
    for hook in hooks:
        hook.remove()


def save_design(name: str, folder: Path, photo: Path) -> None:
    family, settings = DESIGNS[name]
    model_class = getattr(transformers, f"{family}ForObjectDetection")
    model = model_class(model_class.config_class(**settings, num_labels=7)).eval().requires_grad_(False)
    if family == "Detr":
        processor = transformers.DetrImageProcessorPil(size={"shortest_edge": 160, "longest_edge": 220})
    else:
        processor = transformers.RTDetrImageProcessorPil(size={"height": 192, "width": 256})
    for path, parameter in model.named_parameters():
        if parameter.dim() == 1:
            parameter.normal_(1 if path.endswith("weight") else 0, 0.1)
        else:
            parameter.normal_(0, (1 if "query_position" in path else parameter[0].numel()) ** -0.5)
    calibrate_frozen_norms(
        model, processor(Image.open(photo).convert("RGB"), return_tensors="pt").pixel_values
    )
    model.save_pretrained(folder)
    processor.save_pretrained(folder)


def boxes_of(model: Any, processor: Any, photo: Path, threshold: float) -> torch.Tensor:
    """Rows of a box, its score and its class, the surest first."""
    image = Image.open(photo).convert("RGB")
    outputs = model(processor(image, return_tensors="pt").pixel_values)
    [found] = processor.post_process_object_detection(outputs, threshold, [(image.height, image.width)])
    rows = torch.cat([found["boxes"], found["scores"][:, None], found["labels"][:, None]], 1)
    return rows[found["scores"].argsort(descending=True)]


def compare_boxes(expected: torch.Tensor, boxes: list[dict[str, Any]]) -> tuple[bool, str]:
    """Each of the surest boxes against the nearest of its class, since close scores may change places."""
    if len(boxes) != len(expected):
        return False, f"{len(boxes)} boxes, not {len(expected)}"
    actual = torch.tensor([[*box["box"], box["score"], box["index"]] for box in boxes])
    apart = (expected[:MOST_COMPARED, None] - actual).abs()
    costs = apart[..., :4].amax(2) / PIXEL_TOLERANCE + apart[..., 4] / SCORE_TOLERANCE + 1e9 * apart[..., 5]
    nearest = apart[torch.arange(len(apart)), costs.argmin(1)]
    pixels, score = float(nearest[:, :4].max()), float(nearest[:, 4].max())
    passed = pixels <= PIXEL_TOLERANCE and score <= SCORE_TOLERANCE and not nearest[:, 5].any()
    return passed, f"{len(boxes)} boxes, off by {pixels:.1e} pixels and {score:.1e} in score"


def check_export(folder: Path, source: str, name: str, options: Namespace) -> Iterator[Outcome]:
    """ONNX Runtime against Borax. Each column is sorted, since close candidates may change places."""
    path = folder / "model.onnx"
    borax(options, "cpu", "export", source, path)
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    [port] = session.get_inputs()
    for batch in (1, 3):
        images = torch.rand(batch, *port.shape[1:]).numpy()
        np.save(folder / "x.npy", images)
        borax(options, "cpu", "run", source, "--input", folder / "x.npy", "--out", folder / "out")
        ours = [np.load(folder / "out" / f"output{i}.npy") for i in range(2)]
        pairs = zip(session.run(None, {port.name: images}), ours, strict=True)
        error = max(float(np.abs(np.sort(a, 1) - np.sort(b, 1)).max()) for a, b in pairs)
        yield judge(error <= SCORE_TOLERANCE, f"{name} as ONNX, batch {batch}", f"off by {error:.1e}")


def check_model(folder: Path, name: str, options: Namespace) -> Iterator[Outcome]:
    photos = write_photos(folder)
    source, threshold = (name, 0.01) if "/" in name else (str(folder / name), 0.0)
    if name in DESIGNS:
        save_design(name, Path(source), photos[0])
    model = transformers.AutoModelForObjectDetection.from_pretrained(source).eval().requires_grad_(False)
    processor = transformers.AutoImageProcessor.from_pretrained(source, backend="pil")
    expected = [boxes_of(model, processor, photo, threshold) for photo in photos]
    next(each for path, each in model.named_parameters() if "decoder.layers.0.encoder_attn.v" in path).mul_(
        1.5
    )
    perturbed = boxes_of(model, processor, photos[0], threshold)
    for device in options.device:
        printed = borax(
            options, device, "detect", "--json", "--model", source, "--threshold", str(threshold), *photos
        )
        found = [json.loads(line)["boxes"] for line in printed.splitlines()]
        for photo, wanted, boxes in zip(photos, expected, found, strict=True):
            passed, detail = compare_boxes(wanted, boxes)
            has_labels = all(box["label"] == model.config.id2label[box["index"]] for box in boxes)
            yield judge(passed and has_labels, f"{name} {photo.name}@{device}", detail)
        still_passes, detail = compare_boxes(perturbed, found[0])
        yield judge(not still_passes, f"{name} differs once perturbed@{device}", detail)
    yield from check_export(folder, source, name, options)


# ---- Average precision ----

METRICS = {"ap": 0, "ap50": 1, "ap75": 2, "ap_small": 3, "ap_medium": 4, "ap_large": 5, "ar": 8}


def coco_metrics(truth: Path, found: list[dict[str, Any]]) -> dict[str, float]:
    with contextlib.redirect_stdout(io.StringIO()):
        objects = COCO(truth)
        scorer = COCOeval(objects, objects.loadRes(found), "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return {name: float(scorer.stats[index]) for name, index in METRICS.items()}


def write_shapes(folder: Path, count: int, random: np.random.Generator) -> Path:
    """Rectangles and ellipses of every size, a few of them marked as crowds."""
    folder.mkdir(parents=True)
    images = []
    annotations: list[dict[str, Any]] = []
    for image_id in range(count):
        image = Image.fromarray(random.integers(0, 80, (160, 224, 3), np.uint8))
        pen = ImageDraw.Draw(image)
        for side in sorted(random.integers(12, 130, random.integers(0, 5)).tolist(), reverse=True):
            x, y, kind = (int(random.integers(most)) for most in (224 - side, 160 - side, 2))
            colour = tuple(random.integers(90, 256, 3).tolist())
            (pen.ellipse if kind else pen.rectangle)((x, y, x + side, y + side), colour)
            place = {"id": len(annotations) + 1, "image_id": image_id, "category_id": kind}
            sizes = {"bbox": [x, y, side, side], "area": side * side * (0.785 if kind else 1)}
            annotations.append({**place, **sizes, "iscrowd": int(random.random() < 0.05)})
        image.save(folder / f"{image_id:03}.png")
        images.append({"id": image_id, "file_name": f"{image_id:03}.png"})
    categories = [{"id": 0, "name": "rectangle"}, {"id": 1, "name": "ellipse"}]
    path = folder / "boxes.json"
    path.write_text(
        json.dumps({"info": {}, "images": images, "annotations": annotations, "categories": categories})
    )
    return path


def check_ap(folder: Path, options: Namespace) -> Iterator[Outcome]:
    random = np.random.default_rng(options.seed)
    write_shapes(folder / "set" / "train", 64, random)
    truth = write_shapes(folder / "set" / "val", 40, random)
    for device in options.device:
        run = folder / device
        recipe = ["--model", "mobilenetv3_small_100", "--size", "96x128", "--epochs", "8"]
        borax(options, device, "train", "--data", folder / "set", "--out", run, *recipe)
        scores = json.loads(borax(options, device, "eval", "--json", "--model", run, "--data", truth))
        printed = borax(
            options, device, "detect", "--json", "--model", run, "--threshold", "0.001", truth.parent
        )
        found = [
            {
                "image_id": image_id,
                "category_id": each["index"],
                "score": each["score"],
                "bbox": [x, y, right - x, bottom - y],
            }
            for image_id, line in enumerate(printed.splitlines())
            for each in json.loads(line)["boxes"]
            for x, y, right, bottom in [each["box"]]
        ]
        yield from check_export(folder, str(run), "fcos", options)
        for name, wanted in coco_metrics(truth, found).items():
            passed = wanted > 0 and abs(scores[name] - wanted) <= SCORE_TOLERANCE
            yield judge(passed, f"{name}@{device}", f"{scores[name]:.6f}, and pycocotools gives {wanted:.6f}")


def check(name: str, options: Namespace) -> Iterator[Outcome]:
    torch.manual_seed(options.seed)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory(prefix="borax-parity-") as folder:
        try:
            yield from (
                check_ap(Path(folder), options) if name == "ap" else check_model(Path(folder), name, options)
            )
        except CommandError as error:
            yield Outcome("FAILED", name, str(error))
        except OSError as error:
            yield Outcome("skipped", name, f"it does not download: {str(error).splitlines()[0]}")
