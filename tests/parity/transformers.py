"""Models in the layout of transformers, from photo to output: published ones, and each design at random."""

import ctypes
import json
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from parity import references
from parity.abi import Library
from parity.models import CommandError, borax, relative_error, write_photos
from parity.runner import Outcome, judge, matching

TOLERANCE = 1e-4

PUBLISHED = ["microsoft/resnet-50", "google/vit-base-patch16-224", "facebook/dinov2-small"]

SMALL = {"hidden_size": 384, "num_attention_heads": 6}
# Each has its class's name, its settings, and a published model whose image processor it is saved with.
DESIGNS: dict[str, tuple[str, dict[str, Any], str]] = {
    "resnet18": (
        "ResNetForImageClassification",
        {"depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic", "num_labels": 5},
        PUBLISHED[0],
    ),
    "convnext": ("ConvNextForImageClassification", {"num_labels": 7}, PUBLISHED[0]),
    "vit_without_head": ("ViTModel", {**SMALL, "intermediate_size": 1536, "patch_size": 32}, PUBLISHED[1]),
    "dinov2_with_head": (
        "Dinov2ForImageClassification",
        {**SMALL, "image_size": 98, "num_labels": 3},
        PUBLISHED[2],
    ),
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="OWNER/NAME or a design; by default, all")


def names(options: Namespace) -> list[str]:
    given = options.names or [*PUBLISHED, *DESIGNS]
    return [name for each in given for name in ([each] if "/" in each else matching(each, DESIGNS))]


def processor_of(source: str) -> Any:
    """Pillow's, whose resizing Borax's is. The default one, on torchvision, rounds a few pixels otherwise."""
    return transformers.AutoImageProcessor.from_pretrained(source, backend="pil")


def save_design(name: str, folder: Path) -> None:
    """In shards, as large models are."""
    class_name, settings, like = DESIGNS[name]
    model_class = getattr(transformers, class_name)
    model = model_class(model_class.config_class(**settings)).eval().requires_grad_(False)
    references.randomise(model)
    references.calibrate(model, torch.randn(2, 3, 224, 224))
    model.save_pretrained(folder, max_shard_size="20MB")
    processor_of(like).save_pretrained(folder)


def prepared_by_borax(source: str, photos: list[Path], options: Namespace) -> Any:
    bx = Library.open(options.build)
    scope, model = bx.call("scope_begin"), bx.call("model_new", source, uninitialized=True)
    settings = bx.struct("bx_preprocess_opts")
    bx.call("config_preprocess", bx.call("model_config", model), settings)
    images = np.empty((len(photos), 3, settings.height, settings.width), np.float32)
    for image, photo in zip(images, photos, strict=True):
        prepared = bx.call("read_preprocessed", str(photo), settings)
        bx.call("to_host", prepared, ctypes.c_void_p(image.ctypes.data), image.nbytes)
    bx.call("module_free", model)
    if bx.call("scope_end", scope):
        raise CommandError(bx.call("last_error"))
    return images


def output_of(model: Any, images: torch.Tensor) -> torch.Tensor:
    result = model(images)
    return result.logits if "logits" in result else result.last_hidden_state[:, 0]


def compare_classify(model: Any, expected: torch.Tensor, printed: str) -> tuple[bool, str]:
    worst, has_labels = 0.0, True
    for line, probabilities in zip(printed.splitlines(), expected.softmax(1), strict=True):
        for entry in json.loads(line)["top"]:
            worst = max(worst, abs(entry["probability"] - float(probabilities[entry["index"]])))
            has_labels &= entry["label"] == model.config.id2label[entry["index"]]
    return worst <= TOLERANCE and has_labels, f"off by {worst:.1e}" + (
        "" if has_labels else ", with other labels"
    )


def check_in(folder: Path, name: str, options: Namespace) -> Iterator[Outcome]:
    source = name if "/" in name else str(folder / name)
    if name in DESIGNS:
        save_design(name, Path(source))
    [class_name] = transformers.AutoConfig.from_pretrained(source).architectures
    model = getattr(transformers, class_name).from_pretrained(source).eval().requires_grad_(False)
    photos = write_photos(folder)
    opened = [Image.open(photo).convert("RGB") for photo in photos]
    expected = output_of(model, processor_of(source)(opened, return_tensors="pt").pixel_values)
    runs = {"from photos": (prepared_by_borax(source, photos, options), expected)}
    if "Dinov2" in class_name:
        wide = torch.randn(1, 3, 112, 308)
        runs["at another size"] = wide.numpy(), output_of(model, wide)

    for device in options.device:
        for what, (images, wanted) in runs.items():
            np.save(folder / "x.npy", images)
            borax(options, device, "run", source, "--input", folder / "x.npy", "--out", folder / "out")
            error = relative_error(torch.from_numpy(np.load(folder / "out" / "output0.npy")), wanted)
            yield judge(error <= TOLERANCE, f"{name} {what}@{device}", f"off by {error:.1e}")
        if "Classification" in class_name:
            printed = borax(options, device, "classify", "--json", "--model", source, *photos)
            passed, detail = compare_classify(model, expected, printed)
            yield judge(passed, f"{name} classify@{device}", detail)


def check(name: str, options: Namespace) -> Iterator[Outcome]:
    torch.manual_seed(options.seed)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory(prefix="borax-parity-") as folder:
        try:
            yield from check_in(Path(folder), name, options)
        except CommandError as error:
            yield Outcome("FAILED", name, str(error))
        except OSError as error:
            yield Outcome("skipped", name, f"it does not download: {str(error).splitlines()[0]}")
