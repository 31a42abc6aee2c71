"""`borax train` and the loader beside the same work in PyTorch, one after the other on this machine."""

import ctypes
import gzip
import json
import math
import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, transforms

from parity.abi import Library
from parity.models import PHOTO, borax
from parity.runner import Outcome, judge, matching
from parity.training import Session

LEAST_FASHION_ACCURACY = 0.89
BICUBIC = transforms.InterpolationMode.BICUBIC

Batches = Iterable[tuple[torch.Tensor, torch.Tensor]]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(CHECKS)}")
    parser.add_argument(
        "--idx", type=Path, default=Path("/usr/share/datasets/fashion-mnist"), help="Fashion-MNIST"
    )
    parser.add_argument("--photos", type=Path, help="class folders; by default made from Fashion-MNIST")
    parser.add_argument("--weights", type=Path, help="holds resnet18.a1_in1k/{config.json,model.safetensors}")
    parser.add_argument("--epochs", type=int, default=5, help="(default: 5)")


def names(options: Namespace) -> list[str]:
    return [name for pattern in options.names or ["*"] for name in matching(pattern, CHECKS)]


def read_idx(folder: Path, part: str) -> tuple[torch.Tensor, torch.Tensor]:
    def read(name: str, header: int) -> torch.Tensor:
        data = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(data), dtype=torch.uint8, offset=header)

    return read("images-idx3", 16).view(-1, 28, 28), read("labels-idx1", 8).long()


# ---- Borax's recipe, in PyTorch ----


def saved_recipe(run: Path) -> dict[str, float]:
    state = safetensors.torch.load_file(run / "checkpoint.safetensors")
    return {
        key.removeprefix("recipe."): float(each)
        for key, each in state.items()
        if key.startswith("recipe.") and not each.dim()
    }


def fit(
    model: nn.Module, recipe: dict[str, float], steps: int, batches: Callable[[], Batches], test: Batches
) -> float:
    """Scores after every epoch, as Borax does, and gives the last accuracy."""
    device = next(model.parameters()).device
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in model.named_parameters():
        lr = recipe["lr"] * (recipe["head_factor"] if name.startswith("fc.") else 1)
        groups.setdefault((lr, recipe["weight_decay"] * (parameter.dim() > 1)), []).append(parameter)
    optimizer = torch.optim.AdamW(
        [{"params": each, "weight_decay": decay} for (_, decay), each in groups.items()], fused=True
    )
    epochs = int(recipe["epochs"])
    peaks = [lr for lr, _ in groups]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, peaks, epochs * steps, cycle_momentum=False)
    accuracy = math.nan
    for _ in range(epochs):
        model.train()
        for x, labels in batches():
            with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
                loss = F.cross_entropy(model(x.to(device)), labels.to(device))
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            schedule.step()
        accuracy = score(model, test)
    return accuracy


@torch.no_grad()
def score(model: nn.Module, test: Batches) -> float:
    device = next(model.eval().parameters()).device
    return float(
        torch.cat([model(x.to(device)).argmax(1).cpu() == labels for x, labels in test]).double().mean()
    )


def train(options: Namespace, device: str, run: Path, *arguments: str | Path) -> tuple[float, float]:
    """The last validation accuracy, and the seconds that the whole process took."""
    start = time.perf_counter()
    common = ("--out", run, "--epochs", str(options.epochs), "--seed", str(options.seed), "--json")
    lines = borax(options, device, "train", *common, "--equal-weights", "--keep-last", *arguments)
    return json.loads(lines.splitlines()[-1])["val_top1"], time.perf_counter() - start


# ---- The checks ----


def fashion_mnist(options: Namespace, device: str, folder: Path) -> tuple[bool, str]:
    ours, our_seconds = train(options, device, folder, "--model", "lenet", "--data", options.idx)
    recipe = saved_recipe(folder)
    start, batch = time.perf_counter(), int(recipe["batch"])
    (images, labels), (test_images, test_labels) = (
        read_idx(options.idx, "train"),
        read_idx(options.idx, "t10k"),
    )
    x, test_x = ((each.unsqueeze(1) / 127.5 - 1).to(device) for each in (images, test_images))
    model = nn.Sequential(
        *(
            nn.Conv2d(1, 6, 5, padding=2),
            nn.MaxPool2d(2),
            nn.ReLU(),
            nn.Conv2d(6, 16, 5),
            nn.MaxPool2d(2),
            nn.ReLU(),
        ),
        *(nn.Flatten(), nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
    )
    model.to(device, memory_format=torch.channels_last)
    steps = len(x) // batch

    def batches() -> Batches:
        return ((x[chosen], labels[chosen]) for chosen in torch.randperm(len(x)).split(batch)[:steps])

    theirs = fit(
        model, recipe, steps, batches, list(zip(test_x.split(256), test_labels.split(256), strict=True))
    )
    seconds = time.perf_counter() - start
    passed = ours >= LEAST_FASHION_ACCURACY and (device != "cpu" or our_seconds < seconds)
    return passed, f"Borax {ours:.2%} in {our_seconds:.1f} s, PyTorch {theirs:.2%} in {seconds:.1f} s"


def export_photos(idx: Path, folder: Path) -> Path:
    images, labels = read_idx(idx, "t10k")
    for label, name in {2: "pullover", 3: "dress", 5: "sandal", 7: "sneaker", 9: "boot"}.items():
        (folder / name).mkdir(parents=True)
        for index, image in enumerate(images[labels == label][:40]):
            Image.fromarray(image.numpy()).resize((256, 256), Image.Resampling.BICUBIC).save(
                folder / name / f"{index}.jpg"
            )
    return folder


def divide_photos(photos: Path, folder: Path) -> Path:
    """Links every fifth photo into val/ and the rest into train/, so that both trainers get the same."""
    for index, (path, _) in enumerate(datasets.ImageFolder(photos).samples):
        link = folder / ("train" if index % 5 else "val") / Path(path).relative_to(photos)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(Path(path).resolve())
    return folder


def fine_tuning(options: Namespace, device: str, folder: Path) -> tuple[bool, str]:
    photos, run = options.photos or export_photos(options.idx, folder / "photos"), folder / "run"
    source = options.weights / "resnet18.a1_in1k" if options.weights else "resnet18.a1_in1k"
    photos = divide_photos(photos, folder / "divided")
    ours, our_seconds = train(
        options, device, run, "--model", source, "--data", photos, "--augment", "photos"
    )
    recipe = saved_recipe(run)

    # timm loads a folder's weights strictly.
    reloaded = timm.create_model(f"local-dir:{run}", pretrained=True).to(device)
    config: dict[str, Any] = timm.data.resolve_model_data_config(reloaded)
    crop = transforms.RandomResizedCrop(
        config["input_size"][1:], (recipe["augment.crop_area"], 1), interpolation=BICUBIC
    )
    finish = [transforms.ToTensor(), transforms.Normalize(config["mean"], config["std"])]
    augmented = datasets.ImageFolder(
        photos / "train", transforms.Compose([crop, transforms.RandomHorizontalFlip(), *finish])
    )
    held_out = datasets.ImageFolder(photos / "val", timm.data.create_transform(**config))
    loader = DataLoader(augmented, int(recipe["batch"]), shuffle=True, drop_last=True)
    test = list(DataLoader(held_out, 32))
    again = score(reloaded, test)

    start = time.perf_counter()
    name = f"local-dir:{source}" if options.weights else source
    model = timm.create_model(name, pretrained=True, num_classes=len(augmented.classes))
    theirs = fit(model.to(device), recipe, len(loader), lambda: loader, test)
    seconds = time.perf_counter() - start
    # The two runs draw different crops, so they may differ by two standard errors, and by one image.
    one = 1 / len(held_out)
    margin = 2 * math.sqrt(theirs * (1 - theirs) * one) + one
    return ours >= theirs - margin and abs(again - ours) <= one + 1e-9, (
        f"of {len(held_out)} held out: Borax {ours:.1%} in {our_seconds:.1f} s, "
        f"{again:.1%} when timm loads it; PyTorch {theirs:.1%} in {seconds:.1f} s"
    )


def rate(next_batch: Callable[[], None], wait: Callable[[], None], batch: int, count: int) -> float:
    """Images per second, once the batches that were prepared ahead are used up."""
    start = 0.0
    for index in range(count + count // 3):
        if index == count // 3:
            wait()
            start = time.perf_counter()
        next_batch()
    wait()
    return batch * count / (time.perf_counter() - start)


def loading(options: Namespace, device: str, folder: Path) -> tuple[bool, str]:
    """ImageNet's usual size and augmentation, with every image decoded each time."""
    workers, batch = options.threads, 64
    count = 12 * workers
    (folder / "cat").mkdir()
    pixels = np.asarray(Image.open(PHOTO).convert("RGB").resize((500, 375)))
    for index in range(batch):
        Image.fromarray(np.roll(pixels, 7 * index, 1)).save(folder / "cat" / f"{index}.jpg", quality=90)

    with ExitStack() as cleanup:
        bx = Session(Library.open(options.build), device, cleanup)
        images = bx.own(bx.call("dataset_from_folder", str(folder), cache_bytes=0), "dataset_free")
        preprocess = bx.library.struct("bx_preprocess_opts", interpolation="BX_FILTER_BILINEAR")
        augment = bx.library.struct("bx_augment_opts", crop_area=0.08, flip=0.5)
        settings = {"preprocess": ctypes.addressof(preprocess), "augment": ctypes.addressof(augment)}
        loader = bx.call(
            "loader_new", images, batch=batch, shuffle=True, device=bx.device, workers=workers, **settings
        )
        bx.own(loader, "loader_free")

        def next_batch() -> None:
            scope = bx.call("scope_begin")
            bx.call("loader_next", loader, (ctypes.c_void_p * 2)())
            if bx.call("scope_end", scope):
                raise RuntimeError(bx.call("last_error"))

        ours = rate(next_batch, lambda: bx.call("synchronize", bx.device), batch, count)

    steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), transforms.PILToTensor()]
    dataset = Subset(datasets.ImageFolder(folder, transforms.Compose(steps)), list(range(batch)) * 2 * count)
    # The suite's worker is a daemon, which multiprocessing forbids to have children.
    torch.multiprocessing.current_process().daemon = False
    stream = iter(DataLoader(dataset, batch, shuffle=True, num_workers=workers, pin_memory=device != "cpu"))

    def next_from_pytorch() -> None:
        next(stream)[0].to(device, non_blocking=True).float().sub_(127.5).div_(64)

    theirs = rate(
        next_from_pytorch, torch.cuda.synchronize if device != "cpu" else lambda: None, batch, count
    )
    return ours > theirs, f"with {workers} workers: Borax {ours:.0f} images/s, PyTorch {theirs:.0f}"


CHECKS = {"fashion-mnist": fashion_mnist, "fine-tuning": fine_tuning, "loading": loading}


def check(name: str, options: Namespace) -> Iterator[Outcome]:
    if name != "loading" and not options.idx.is_dir() and not (name == "fine-tuning" and options.photos):
        yield Outcome("skipped", name, f"there is no {options.idx}: install dataset-fashion-mnist")
        return
    for device in options.device:
        torch.manual_seed(options.seed)
        with tempfile.TemporaryDirectory() as folder:
            passed, detail = CHECKS[name](options, device, Path(folder))
        yield judge(passed, f"{name}@{device}", detail)
