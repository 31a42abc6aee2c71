"""Files, preprocessing, DLPack and the hub's cache, against the libraries that define them."""

import ctypes
import itertools
import tempfile
import zipfile
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import huggingface_hub
import numpy as np
import safetensors.torch
import timm
import torch
from PIL import Image, ImageOps

from parity.abi import Library
from parity.runner import ROOT, Outcome, judge, matching

# Each check gives, for every case, its name and whether it matched.
Cases = Iterator[tuple[str, bool]]

DTYPES = {
    "f64": torch.float64,
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "i64": torch.int64,
    "i32": torch.int32,
    "i8": torch.int8,
    "u8": torch.uint8,
    "bool": torch.bool,
}
PHOTO = ROOT / "assets" / "chelsea.png"
REPOSITORY = "timm/resnet18.a1_in1k"

CAPSULE = b"dltensor_versioned"
TAKEN_CAPSULE = b"used_dltensor_versioned"
python = ctypes.PyDLL(None)
python.PyCapsule_New.restype = ctypes.py_object
python.PyCapsule_GetPointer.restype = ctypes.c_void_p


class Borax:
    def __init__(self, options: Namespace, folder: Path) -> None:
        self.library = Library.open(options.build)
        self.call = self.library.call
        self.devices: list[str] = options.device
        self.folder = folder

    def checked(self, pointer: Any) -> Any:
        if not pointer or self.call("last_status"):
            raise RuntimeError(self.call("last_error"))
        return pointer

    def to_torch(self, x: int) -> Any:
        shape = self.call("shape_of", self.checked(x))
        dtype = DTYPES[self.call("dtype_name", self.call("dtype_of", x))]
        result = torch.empty(shape.dims[: shape.rank], dtype=dtype)
        self.call("to_host", x, result.data_ptr(), result.nbytes)
        return result

    def share(self, array: Any, **options: Any) -> Any:
        """A Borax tensor on the memory of NumPy's or PyTorch's."""
        capsule = ctypes.py_object(array.__dlpack__(max_version=(1, 0)))
        managed = python.PyCapsule_GetPointer(capsule, CAPSULE)
        python.PyCapsule_SetName(capsule, TAKEN_CAPSULE)
        return self.checked(self.call("from_dlpack", managed, **options))

    def weights(self, path: Path) -> dict[str, Any]:
        held = self.checked(self.call("read_weights", str(path)))
        names = [self.call("dict_name", held, i) for i in range(self.call("dict_count", held))]
        tensors = {name: self.to_torch(self.call("dict_get", held, name)) for name in names}
        self.call("dict_free", held)
        return tensors


def same(ours: dict[str, Any], theirs: dict[str, Any]) -> bool:
    return ours.keys() == theirs.keys() and all(
        ours[name].dtype == theirs[name].dtype and torch.equal(ours[name], theirs[name]) for name in theirs
    )


def assorted_tensors() -> dict[str, Any]:
    shapes = [(), (5,), (0, 3), (2, 3, 4, 5)]
    return {
        f"{name}.{len(shape)}": (100 * torch.rand(shape)).to(dtype)
        for (name, dtype), shape in itertools.product(DTYPES.items(), shapes)
    }


def check_safetensors(borax: Borax) -> Cases:
    theirs, ours = borax.folder / "theirs.safetensors", borax.folder / "ours.safetensors"
    for name, tensors in {
        "assorted": assorted_tensors(),
        "none": {},
        "names": {'é"\n/': torch.ones(1)},
    }.items():
        safetensors.torch.save_file(tensors, theirs, {"format": "pt"})
        yield f"read {name}", same(borax.weights(theirs), tensors)
        held = borax.call("read_weights", str(theirs))
        borax.call("write_safetensors", str(ours), held)
        borax.call("dict_free", held)
        yield f"write {name}", same(safetensors.torch.load_file(ours), tensors)


def check_checkpoints(borax: Borax) -> Cases:
    path = borax.folder / "saved.pt"
    model = timm.create_model("resnet10t").to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.rand(2, 3, 32, 32)).sum().backward()
    optimizer.step()
    state, assorted = model.state_dict(), assorted_tensors()
    extras = {"optimizer": optimizer.state_dict(), "best": np.float64(1), "seed": np.arange(3), "to": Path()}
    forms = {
        "assorted": (assorted, assorted),
        "state dict": (state, state),
        "parameters": (model.state_dict(keep_vars=True), state),
        "checkpoint": ({"model": state, "random": torch.get_rng_state(), **extras}, state),
        "own key": ({"generator": state, **extras}, state),
        "two models": ({"g": state, "d": state}, {f"{n}.{k}": v for n in "gd" for k, v in state.items()}),
    }
    for (name, (saved, expected)), zipped, protocol in itertools.product(
        forms.items(), (True, False), (2, 4)
    ):
        torch.save(saved, path, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
        yield f"{name}, zip {zipped}, protocol {protocol}", same(borax.weights(path), expected)
    torch.serialization.set_crc32_options(False)
    torch.save(assorted, path)
    torch.serialization.set_crc32_options(True)
    yield "no checksums", same(borax.weights(path), assorted)

    floats = {"w": torch.rand(5, 3)}
    torch.save(floats, path)
    with zipfile.ZipFile(path) as source:
        records = {name: source.read(name) for name in source.namelist()}
    records["saved/byteorder"] = b"big"
    records["saved/data/0"] = floats["w"].numpy().byteswap().tobytes()
    # With this limit every size and offset is written as in an archive over 4 GiB.
    with mock.patch("zipfile.ZIP64_LIMIT", 0), zipfile.ZipFile(path, "w") as target:
        for name, record in records.items():
            target.writestr(name, record)
    yield "big-endian, 64-bit zip", same(borax.weights(path), floats) and same(torch.load(path), floats)


def check_npy(borax: Borax) -> Cases:
    path = borax.folder / "x.npy"
    types = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "g"]
    shapes = [(), (4,), (0, 2), (2, 3, 4), (1,) * 8]
    for kind, end, shape, order, version in itertools.product(types, "<>", shapes, "CF", (1, 2, 3)):
        array = np.array(100 * torch.rand(shape).numpy()).astype(
            end + kind, order="C" if order == "C" else "F"
        )
        with path.open("wb") as file:
            np.lib.format.write_array(file, array, (version, 0))
        x = borax.call("read_npy", str(path))
        borax.call("write_npy", str(path), x)
        matches = np.array_equal(borax.to_torch(x).numpy(), array) and np.array_equal(np.load(path), array)
        yield f"{end}{kind} {shape} {order} version {version}", matches


def image_forms() -> Iterator[tuple[str, str, dict[str, Any]]]:
    for mode, subsampling, progressive in itertools.product(("RGB", "L", "CMYK"), (0, 1, 2), (False, True)):
        yield "JPEG", mode, {"subsampling": subsampling, "progressive": progressive}
    yield from (("JPEG", "RGB", extra) for extra in ({"keep_rgb": True}, {"restart_marker_rows": 1}))
    yield "MPO", "RGB", {"save_all": True, "append_images": [Image.new("RGB", (9, 9))]}
    yield from (("PNG", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA"))
    yield from (("PNG", "P", {"bits": bits, "transparency": 0}) for bits in (1, 2, 4))
    yield "PNG", "RGB", {"transparency": (0, 0, 0)}
    yield from ((kind, mode, {}) for kind in ("BMP", "GIF") for mode in ("1", "L", "P", "RGB", "RGBA"))
    yield from (("PPM", mode, {}) for mode in ("1", "L", "RGB"))
    for mode, packing in itertools.product(("1", "L", "LA", "P", "RGB", "RGBA", "CMYK"), ("raw", "tiff_lzw")):
        yield "TIFF", mode, {"compression": packing}
    for mode, lossless in itertools.product(("RGB", "RGBA"), (False, True)):
        yield "WEBP", mode, {"lossless": lossless}
    for kind in ("PNG", "WEBP"):
        yield kind, "RGB", {"save_all": True, "append_images": [Image.new("RGB", (113, 75))]}
    for kind, orientation in itertools.product(("JPEG", "PNG", "WEBP"), range(1, 9)):
        exif = Image.Exif()
        exif[0x112] = orientation
        yield kind, "RGB", {"exif": exif}


def check_images(borax: Borax) -> Cases:
    path, photo = borax.folder / "image", Image.open(PHOTO).resize((113, 75))
    for kind, mode, settings in image_forms():
        image = photo.quantize(2 ** settings.get("bits", 8)) if mode == "P" else photo.convert(mode)
        if mode.endswith("A"):
            image.putalpha(photo.convert("L"))
        image.save(path, kind, **settings)
        expected = np.array(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))
        decoded = borax.to_torch(borax.call("read_image", str(path))).numpy()
        yield f"{kind} {mode} {settings}", np.array_equal(decoded, expected)


def check_preprocessing(borax: Borax) -> Cases:
    """Through config.json, which timm writes and then reads again after Borax has rewritten it."""
    model, path = timm.create_model("test_resnet"), borax.folder / "config.json"
    filters, modes = ("bicubic", "bilinear", "nearest", "lanczos"), ("center", "squash", "border")
    for interpolation, mode, square, _ in itertools.product(filters, modes, (True, False), range(8)):
        height, width, rows, columns = (int(n) for n in torch.randint(8, 500, (4,)))
        settings = {
            "interpolation": interpolation,
            "crop_mode": mode,
            "crop_pct": (0.875, 0.95, 1, 1.15)[rows % 4],
        }
        model.pretrained_cfg |= settings | {"input_size": (3, height, height if square else width)}
        timm.models._hub.save_config_for_hf(model, path)
        config = borax.checked(borax.call("read_config", str(path)))
        opts = borax.library.struct("bx_preprocess_opts")
        borax.call("config_preprocess", config, opts)
        borax.call("write_config", str(path), config)
        borax.call("config_free", config)
        stored = timm.models._hub.load_model_config_from_path(borax.folder)[0]
        pixels = torch.randint(256, (rows, columns, 3), dtype=torch.uint8)
        transform = timm.data.create_transform(**timm.data.resolve_data_config(stored))
        ours = borax.to_torch(borax.call("preprocess", borax.share(pixels), opts))
        matches = torch.allclose(ours, transform(Image.fromarray(pixels.numpy())), rtol=0, atol=1e-6)
        yield f"{rows}x{columns} to {stored['input_size']} {settings}", matches


class Export:
    """A Borax tensor under Python's DLPack protocol."""

    def __init__(self, borax: Borax, x: int) -> None:
        self.borax, self.x = borax, x

    def __dlpack_device__(self) -> tuple[int, int]:
        device = self.borax.call("device_of", self.x)
        return device.kind + 1, device.index

    def __dlpack__(self, stream: int | None = None, **_: Any) -> Any:
        managed = self.borax.checked(self.borax.call("to_dlpack", self.x, stream=stream, share=True))
        return python.PyCapsule_New(ctypes.c_void_p(managed), CAPSULE, None)


def check_dlpack(borax: Borax) -> Cases:
    for device, (name, tensor) in itertools.product(borax.devices, assorted_tensors().items()):
        view = tensor.to(device).transpose(0, -1)
        x = borax.share(view, stream=1)
        again = torch.from_dlpack(Export(borax, x))
        shared = again.data_ptr() == view.data_ptr() or not view.numel()
        yield (
            f"{name}@{device}",
            shared and same({"a": borax.to_torch(x), "b": again}, {"a": view.cpu(), "b": view}),
        )
    array = np.arange(12.0).reshape(3, 4)[1:, ::2]
    again = np.from_dlpack(Export(borax, borax.share(array)))
    yield (
        "numpy",
        np.array_equal(again, array) and np.shares_memory(again, array) and not again.flags.writeable,
    )


def check_opencv(borax: Borax) -> Cases:
    """Half-pixel bilinear resizing is OpenCV's INTER_LINEAR on floats."""
    import cv2

    image = torch.rand(1, 3, 23, 17)
    pixels = image[0].permute(1, 2, 0).contiguous().numpy()
    for device, size in itertools.product(borax.devices, [(46, 51), (23, 40), (9, 5), (30, 11), (1, 1)]):
        ours = borax.call(
            "resize", borax.share(image.to(device), stream=1), to=size, mode="BX_INTERPOLATION_LINEAR"
        )
        theirs = cv2.resize(pixels, size[::-1], interpolation=cv2.INTER_LINEAR)
        difference = np.abs(borax.to_torch(ours)[0].permute(1, 2, 0).numpy() - theirs).max()
        yield f"{size}@{device}", bool(difference < 1e-5)


def check_hub(borax: Borax) -> Cases:
    """Each library uses a cache that the other has filled, and leaves its files as they were."""

    def ours(file: str, cache: str, offline: bool) -> Path:
        path = ctypes.create_string_buffer(4096)
        opts = borax.library.struct("bx_hub_opts", cache=cache, offline=offline, refresh=True)
        borax.call("hub_fetch", REPOSITORY, file, path, len(path), opts)
        return Path(borax.checked(path.value.decode()))

    def theirs(file: str, cache: str, offline: bool) -> Path:
        return Path(
            huggingface_hub.hf_hub_download(REPOSITORY, file, cache_dir=cache, local_files_only=offline)
        )

    for first, second in ((ours, theirs), (theirs, ours)):
        cache = str(borax.folder / first.__name__)
        for file in ("config.json", "model.safetensors"):
            path = first(file, cache, False)
            written = path.stat().st_mtime_ns
            found = {second(file, cache, offline) for offline in (True, False)}
            yield f"{file} from {first.__name__}", found == {path} and path.stat().st_mtime_ns == written
        yield f"the scan of {first.__name__}", not huggingface_hub.scan_cache_dir(cache).warnings
        yield f"weights from {first.__name__}", same(borax.weights(path), safetensors.torch.load_file(path))


CHECKS: dict[str, Callable[[Borax], Cases]] = {
    "safetensors": check_safetensors,
    "checkpoints": check_checkpoints,
    "npy": check_npy,
    "images": check_images,
    "preprocessing": check_preprocessing,
    "opencv": check_opencv,
    "dlpack": check_dlpack,
    "hub": check_hub,
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", help=f"of: {', '.join(CHECKS)}; all by default")


def names(options: Namespace) -> list[str]:
    return [name for pattern in options.names or ["*"] for name in matching(pattern, CHECKS)]


def check(name: str, options: Namespace) -> Iterator[Outcome]:
    torch.manual_seed(options.seed)
    with tempfile.TemporaryDirectory(prefix="borax-parity-") as folder:
        borax = Borax(options, Path(folder))
        borax.call("clear_error")
        scope = borax.call("scope_begin")
        cases = list(CHECKS[name](borax))
        borax.call("scope_end", scope)
    failed = [case for case, matched in cases if not matched]
    yield judge(
        not failed, name, "; ".join([f"{len(cases) - len(failed)} of {len(cases)} match", *failed[:8]])
    )
