"""Whole models: the borax program against timm, whose f64 results count as the truth."""

import json
import shutil
import subprocess
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
import timm
import torch
from PIL import Image

from parity import references
from parity.abi import Library
from parity.runner import ROOT, Outcome, judge, matching
from parity.zoo import all_names

PUBLISHED = [
    "resnet18.a1_in1k",
    "resnet50.a1_in1k",
    "vgg19.tv_in1k",
    "efficientnet_b0.ra_in1k",
    "mobilenetv3_small_100.lamb_in1k",
]
PHOTO = ROOT / "assets" / "chelsea.png"

# Relative L2 errors. In f32, relus that flip move PyTorch's own input gradient by up to 1e-2.
LOGITS_TOLERANCE = {"f32": 1e-4, "f64": 1e-8}
GRADIENT_TOLERANCE = {"f32": 3e-2, "f64": 1e-8}
PROBABILITY_TOLERANCE = 2e-3

# Without a gradient a model takes other paths, with folded norms and packed weights.
MODES = [
    f"{precision}-{engine}{gradient}"
    for precision, gradient in (("f32", ""), ("f32", "-grad"), ("f64", "-grad"))
    for engine in ("eager", "compiled")
]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help="a zoo name or a pattern, such as 'vgg*', for random weights; NAME.TAG for published ones. "
        "NAME:SIZE overrides --size. By default, five published checkpoints and a model of each design",
    )
    parser.add_argument("--weights", type=Path, help="holds NAME.TAG/{config.json,model.safetensors}")
    parser.add_argument("--mode", action="append", choices=MODES, help="by default, all of them")
    parser.add_argument("--batch", type=int, default=2, help="(default: 2)")
    parser.add_argument("--size", type=int, default=224, help="largest side of an input (default: 224)")
    parser.add_argument(
        "--reference-device",
        default="cpu",
        help="where PyTorch runs (default: cpu). On a GPU its hardswish and hardsigmoid hold 1/6 as an f32, "
        "so models that use them fail in f64",
    )


def names(options: Namespace) -> list[str]:
    zoo = all_names(Library.open(options.build))
    chosen: list[str] = []
    for given in options.names or PUBLISHED + references.DESIGNS:
        pattern, colon, size = given.partition(":")
        chosen += [given] if "." in given else [name + colon + size for name in matching(pattern, zoo)]
    return chosen


def relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    if actual.shape != expected.shape:
        return float("inf")
    return float((actual.double().cpu() - expected.cpu()).norm() / expected.norm())


class CommandError(Exception):
    pass


def borax(options: Namespace, device: str, *arguments: str | Path) -> str:
    command = [options.build / "borax", *arguments, "--device", device, "--threads", str(options.threads)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise CommandError(f"status {done.returncode}: {done.stderr.strip()}")
    return done.stdout


def probed_weights(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """The first, the middle and the last weight before the classifier."""
    weights = [(name, each) for name, each in model.named_parameters() if each.squeeze().dim() > 1][:-1]
    return dict(weights[index] for index in (0, len(weights) // 2, -1))


@dataclass
class Truth:
    logits: torch.Tensor
    gradients: dict[str, torch.Tensor]


def truth(model: torch.nn.Module, images: torch.Tensor, with_gradients: bool) -> Truth:
    model.double().requires_grad_(False)
    wanted = {"input": images.double(), **probed_weights(model)}
    for tensor in wanted.values():
        tensor.requires_grad_(with_gradients)
    logits = model(wanted["input"])
    gradients = torch.autograd.grad(logits.sum(), list(wanted.values())) if with_gradients else ()
    model.requires_grad_(False).float()
    return Truth(logits.detach(), dict(zip(wanted, gradients, strict=False)))


def check_sensitivity(name: str, model: torch.nn.Module, images: torch.Tensor, expected: Truth) -> Outcome:
    """A match means something only if f32 can reach it, and a small fault in one layer breaks it."""
    noise = relative_error(model(images), expected.logits)
    changes = []
    for weight in probed_weights(model).values():
        original = weight.clone()
        weight.mul_(1 + 0.2 * torch.randn_like(weight))
        changes.append(relative_error(model(images), expected.logits))
        weight.copy_(original)
    tolerance = LOGITS_TOLERANCE["f32"]
    detail = (
        f"PyTorch's f32 is off by {noise:.1e}; perturbing one layer moves it by {min(changes):.1e} or more"
    )
    return judge(noise < tolerance and min(changes) > 2 * tolerance, f"{name} sensitivity", detail)


def compare_run(
    source: list[str], mode: str, device: str, expected: Truth, folder: Path, options: Namespace
) -> tuple[bool, str]:
    precision, engine, *gradient = mode.split("-")
    out = folder / "out"
    shutil.rmtree(out, ignore_errors=True)
    arguments = ["--input", str(folder / f"{precision}.npy"), "--out", str(out), "--precision", precision]
    arguments += ["--eager"] * (engine == "eager")
    wanted = {"output0": ("logits", expected.logits, LOGITS_TOLERANCE[precision])}
    for name in {"f32": ["input"], "f64": list(expected.gradients)}[precision] if gradient else []:
        arguments += ["--grad", name]
        wanted[f"grad_{name}"] = f"d {name}", expected.gradients[name], GRADIENT_TOLERANCE[precision]
    borax(options, device, "run", *source, *arguments)
    passed, details = True, []
    for file, (label, value, tolerance) in wanted.items():
        error = relative_error(torch.from_numpy(np.load(out / f"{file}.npy")), value)
        passed &= error <= tolerance
        details.append(f"{label} {error:.1e}" + ("" if error <= tolerance else f" (over {tolerance:.0e})"))
    return passed, ", ".join(details)


def write_photos(folder: Path) -> list[Path]:
    """The bundled photo, and forms of it that take other paths through decoding and resizing."""
    photo = Image.open(PHOTO).convert("RGB")
    forms = {
        "large.jpg": photo.resize((1201, 799), Image.Resampling.LANCZOS),
        "tall.png": photo.crop((120, 0, 331, 300)),
        "small.jpg": photo.resize((150, 101)),
        "grey.png": photo.convert("L"),
    }
    for name, image in forms.items():
        image.save(folder / name)
    return [PHOTO, *(folder / name for name in forms)]


def preprocess(model: torch.nn.Module, photos: list[Path]) -> torch.Tensor:
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return torch.stack([transform(Image.open(path).convert("RGB")) for path in photos])


def compare_classify(
    source: list[str], expected: dict[Path, torch.Tensor], device: str, options: Namespace
) -> tuple[bool, str]:
    output = borax(options, device, "classify", "--json", "--top", "5", "--model", *source, *expected)
    answers = {Path(line["file"]): line["top"] for line in map(json.loads, output.splitlines())}
    worst = 0.0
    for photo, probabilities in expected.items():
        top = probabilities.topk(5)
        indices = [entry["index"] for entry in answers[photo]]
        if indices != top.indices.tolist():
            return False, f"the top five of {photo.name} are {indices}, not {top.indices.tolist()}"
        given = torch.tensor([entry["probability"] for entry in answers[photo]])
        worst = max(worst, float((given - top.values.cpu()).abs().max()))
    return worst <= PROBABILITY_TOLERANCE, f"the same top five for {len(expected)} photos, within {worst:.1e}"


def check_in(folder: Path, name: str, options: Namespace) -> Iterator[Outcome]:
    modes, probabilities = options.mode or MODES, {}
    if "." in name:
        model = references.published(name, options.weights).to(options.reference_device)
        source = [str(options.weights.resolve() / name) if options.weights else name]
        photos = write_photos(folder)
        images = preprocess(model, photos).to(options.reference_device)
        probabilities = dict(zip(photos, model(images).detach().softmax(1), strict=True))
    else:
        architecture, _, size = name.partition(":")
        model = references.create(architecture).to(options.reference_device)
        source = [architecture, "--weights", str(folder / "weights.safetensors")]
        shape = references.input_shape(model, int(size or options.size))
        images = torch.randn(options.batch + 2, *shape).to(options.reference_device)
        references.randomise(model)
        references.calibrate(model, images)
        safetensors.torch.save_file(
            {key: value.cpu() for key, value in model.state_dict().items()}, source[-1]
        )
    images = images[: options.batch]
    np.save(folder / "f32.npy", images.cpu().numpy())
    np.save(folder / "f64.npy", images.cpu().double().numpy())
    expected = truth(model, images, any(mode.endswith("grad") for mode in modes))
    yield check_sensitivity(name, model, images, expected)
    del model
    torch.cuda.empty_cache()

    for device in options.device:
        for mode in ["classify"] * bool(probabilities) + modes:
            try:
                if mode == "classify":
                    passed, detail = compare_classify(source, probabilities, device, options)
                else:
                    passed, detail = compare_run(source, mode, device, expected, folder, options)
            except CommandError as error:
                passed, detail = False, str(error)
            yield judge(passed, f"{name} {mode}@{device}", detail)


def check(name: str, options: Namespace) -> Iterator[Outcome]:
    torch.manual_seed(options.seed)
    torch.backends.cudnn.allow_tf32 = False
    with tempfile.TemporaryDirectory(prefix="borax-parity-") as folder:
        try:
            yield from check_in(Path(folder), name, options)
        except references.UnavailableError as reason:
            yield Outcome("skipped", name, str(reason))
