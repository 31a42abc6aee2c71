"""Writes the fixtures in this folder with each format's own library.

Needs PyTorch, safetensors, Pillow and pillow-heif. The tests under tests/io know the values by formula.
"""

import argparse
import gzip
import io
import json
import os
import pickle
import struct
import zipfile
import zlib
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import pillow_heif
import torch
from PIL import Image, PngImagePlugin
from safetensors.torch import save_file

HERE = Path(__file__).parent
DTYPES = {
    "f64": torch.float64,
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "i64": torch.int64,
    "i32": torch.int32,
    "i16": torch.int16,
    "i8": torch.int8,
    "u8": torch.uint8,
    "u16": torch.uint16,
    "bool": torch.bool,
}


def ramp(*shape: int) -> Any:
    return torch.arange(int(np.prod(shape)), dtype=torch.float32).reshape(shape)


def every_dtype() -> dict[str, Any]:
    tensors = {name: ramp(2, 3).to(dtype) for name, dtype in DTYPES.items()}
    return tensors | {"scalar": torch.tensor(7), "empty": ramp(0, 3)}


class MakesFolder:
    def __reduce__(self) -> tuple[Any, ...]:
        return os.mkdir, ("made-by-a-pickle",)


def python2_state_dict() -> bytes:
    """As PyTorch 0.3 wrote under Python 2: byte strings, pairs for a dictionary, a view of a storage."""

    def text(value: str) -> bytes:
        return b"U" + bytes([len(value)]) + value.encode()

    def tensor(view: bytes, sizes: bytes, strides: bytes) -> bytes:
        storage = b"(" + text("storage") + b"ctorch\nFloatStorage\n" + text("9") + text("cpu") + b"K\6"
        return b"ctorch._utils\n_rebuild_tensor\n(" + storage + view + b"tQK\0" + sizes + strides + b"tR"

    whole = tensor(b"N", b"\x8a\1\2\x8a\1\3\x86", b"\x8a\1\3\x8a\1\1\x86")
    part = tensor(text("10") + b"K\4K\2\x87", b"K\2\x85", b"K\1\x85")
    parameter = b"ctorch.nn.parameter\nParameter\n)R(" + part + b"NN\x88\x89tb"
    pairs = b"](](" + text("fc.weight") + whole + b"e](" + text("fc.bias") + parameter + b"ee"
    start = [0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}]
    return (
        b"".join(pickle.dumps(value, 2) for value in start)
        + (b"\x80\2ccollections\nOrderedDict\n" + pairs + b"\x85R.")
        + pickle.dumps(["9"], 2)
        + struct.pack("<q6f", 6, *range(6))
    )


def write_weights(folder: Path) -> None:
    save_file(every_dtype(), folder / "dtypes.safetensors", {"format": "pt"})
    torch.save(every_dtype(), folder / "dtypes.pt")
    older = {name: tensor for name, tensor in every_dtype().items() if name != "u16"}
    torch.save(older, folder / "dtypes_older.pth", _use_new_zipfile_serialization=False)

    base = ramp(2, 3)
    views = OrderedDict(
        base=torch.nn.Parameter(base), turned=base.t(), column=base[:, 1], repeated=base[1].expand(2, 3)
    )
    torch.save(views, folder / "views.pt", pickle_protocol=5)

    layer = torch.nn.Linear(3, 2)
    layer.load_state_dict({"weight": base, "bias": ramp(2)})
    checkpoint = {
        "epoch": 12,
        "arch": "linear",
        "loss": 0.1,
        "args": argparse.Namespace(rate=np.float32(0.5)),
        "state_dict_ema": {"weight": base + 1},
        "state_dict": torch.nn.DataParallel(layer).state_dict(),
        "optimizer": {"state": {0: {"step": torch.tensor(3.0)}}, "param_groups": [{"params": [0, 1]}]},
    }
    torch.save(checkpoint, folder / "checkpoint.pt")
    torch.save(layer, folder / "whole_model.pt")
    torch.save({"weight": base, "trap": MakesFolder()}, folder / "calls_mkdir.pt")
    torch.save({"a": base.to_sparse(), "b": base.cfloat()}, folder / "unsupported.pt")

    old = python2_state_dict()
    assert torch.load(io.BytesIO(old), weights_only=False)["fc.bias"].tolist() == [4, 5]
    (folder / "python2.pth").write_bytes(old)


def interlaced_png(pixels: Any) -> bytes:
    """Pillow writes neither interlacing nor 16-bit colour."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    wide = (pixels.astype(np.uint16) * 257).astype(">u2")
    passes = [
        (0, 0, 8, 8),
        (0, 4, 8, 8),
        (4, 0, 8, 4),
        (0, 2, 4, 4),
        (2, 0, 4, 2),
        (0, 1, 2, 2),
        (1, 0, 2, 1),
    ]
    rows = b"".join(
        b"\0" + row.tobytes() for y, x, down, across in passes for row in wide[y::down, x::across]
    )
    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 16, 2, 0, 0, 1)
    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", header)
        + chunk(b"IDAT", zlib.compress(rows))
        + chunk(b"IEND", b"")
    )


def write_images(folder: Path) -> None:
    # 32 wide and 16 high, in quarters: red, green, and under them blue, white.
    quarters = np.array([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [255, 255, 255]]], np.uint8)
    pixels = quarters.repeat(8, 0).repeat(16, 1)
    image = Image.fromarray(pixels)
    translucent = image.copy()
    translucent.putalpha(100)
    turned = Image.Exif()
    turned[0x112] = 6

    image.save(folder / "baseline.jpg", quality=95)
    image.save(folder / "progressive.jpg", quality=95, progressive=True, subsampling=0)
    image.convert("CMYK").save(folder / "cmyk.jpg", quality=95)
    image.save(folder / "turned.jpg", quality=95, exif=turned)
    translucent.save(folder / "alpha.png")
    image.save(folder / "turned.png", exif=turned)
    (folder / "interlaced16.png").write_bytes(interlaced_png(pixels))
    image.save(folder / "lossy.webp", quality=95)
    translucent.save(folder / "alpha.webp", lossless=True)
    image.save(folder / "animated.webp", lossless=True, save_all=True, append_images=[image.rotate(180)])
    image.save(folder / "turned.webp", lossless=True, exif=turned)
    (folder / "turned.exif").write_bytes(turned.tobytes())
    pillow_heif.register_heif_opener()
    image.save(folder / "turned.heic", quality=90, exif=turned.tobytes())

    Image.new("L", (2, 1), 128).save(folder / "grey.jpg")
    Image.fromarray(np.array([[0x8080, 0xFFFF]], np.uint16)).save(folder / "grey16.png")
    palette = Image.frombytes("P", (2, 1), b"\0\1")
    palette.putpalette([255, 0, 0, 0, 0, 255])
    palette.save(folder / "palette1.png", bits=1, transparency=1)


def bitmap(bits: int, compression: int, table: bytes, data: bytes, height: int = 2) -> bytes:
    """Four pixels wide. Pillow writes no runs, no masks and no rows from the top."""
    colours = len(table) // 4 if bits <= 8 else 0
    header = struct.pack("<IiiHHI5I", 40, 4, height, 1, bits, compression, len(data), 0, 0, colours, 0)
    offset = 14 + len(header) + len(table)
    return b"BM" + struct.pack("<3I", offset + len(data), 0, offset) + header + table + data


def write_more_images(folder: Path) -> None:
    quarters = np.array([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [255, 255, 255]]], np.uint8)
    image = Image.fromarray(quarters.repeat(8, 0).repeat(16, 1))
    mask = Image.fromarray(np.array([[0, 1], [2, 3]], np.uint8).repeat(8, 0).repeat(16, 1))
    mask.putpalette(quarters.tobytes())
    for name in "colour.bmp", "colour.ppm", "lossy.avif":
        image.save(folder / name)
    image.save(folder / "lzw.tif", compression="tiff_lzw")
    image.convert("CMYK").save(folder / "cmyk.tif", compression="tiff_adobe_deflate")
    image.convert("YCbCr").save(folder / "lossy.tif", compression="jpeg", quality=95)
    mask.save(folder / "interlaced.gif", interlace=True, optimize=False)
    mask.save(folder / "palette.bmp")
    mask.save(folder / "palette.tif", compression="packbits")
    Image.fromarray(np.array([[0x8080, 0x0FFF]], ">u2")).save(folder / "grey16.tif")
    Image.fromarray(np.array([[0.25, 1]], np.float32)).save(folder / "floats.tif")
    (folder / "grey16.pgm").write_bytes(b"P5 2 1 65535\n\x80\x80\x0f\xff")
    (folder / "text.ppm").write_bytes(b"P3\n# four colours\n2 2\n7\n7 0 0  0 7 0\n0 0 7  7 7 7\n")

    palette = bytes.fromhex("0000ff00 00ff0000 ff000000 ffffff00")
    (folder / "runs8.bmp").write_bytes(
        bitmap(8, 1, palette, bytes.fromhex("0202 0203 0000 0004 00000101 0001"))
    )
    (folder / "runs4.bmp").write_bytes(
        bitmap(4, 2, palette, bytes.fromhex("0004 2233 0000 0002 0200 0211 0001"))
    )
    rows = struct.pack("<8H", *np.repeat([0xF800, 0x07E0, 0x001F, 0xFFFF], 2))
    (folder / "masks.bmp").write_bytes(bitmap(16, 3, struct.pack("<3I", 0xF800, 0x07E0, 0x001F), rows, -2))

    xmp, exif = '<rdf:Description tiff:Orientation="6"/>', Image.Exif()
    exif[0x112] = 6
    in_xmp, in_profile = PngImagePlugin.PngInfo(), PngImagePlugin.PngInfo()
    in_xmp.add_itxt("XML:com.adobe.xmp", "<tiff:Orientation>6</tiff:Orientation>", zip=True)
    in_profile.add_text("Raw profile type exif", f"\nexif\n  32\n{exif.tobytes().hex()}\n", zip=True)
    image.save(folder / "turned_xmp.png", pnginfo=in_xmp)
    image.save(folder / "turned_profile.png", pnginfo=in_profile)
    image.save(folder / "turned_xmp.jpg", quality=95, xmp=xmp.encode())
    image.save(folder / "turned_xmp.webp", lossless=True, xmp=xmp.encode())
    image.save(folder / "turned_xmp.tif", compression="tiff_lzw", tiffinfo={700: xmp.encode()})
    image.save(folder / "turned.tif", compression="tiff_lzw", exif=exif)
    image.save(folder / "turned.avif", exif=exif)


def write_tables(folder: Path) -> None:
    np.save(folder / "fortran.npy", np.asfortranarray(np.arange(6, dtype=">i2").reshape(2, 3)))
    idx = struct.pack(">4B2I3B", 0, 0, 8, 2, 1, 3, 7, 8, 9)
    (folder / "bytes.idx").write_bytes(idx)
    (folder / "bytes.idx.gz").write_bytes(gzip.compress(idx, mtime=0))
    (folder / "german.csv").write_text(
        'Titel\r\n\r\n"a ""b""";c\r\n1,5;-2e3\r\n3.000,25;nan\r\n', "utf-8-sig"
    )
    (folder / "classes.csv").write_text(",length,species\n0,5.1,virginica\n1,4.9,setosa\n2,6,setosa\n\n")
    settings = {"input_size": [3, 8, 8], "interpolation": "bilinear", "crop_pct": 0.9, "std": [1, 2, 3]}
    config = {
        "architecture": "m",
        "label_names": ["a"],
        "model_args": {"in_chans": 1},
        "pretrained_cfg": settings,
    }
    (folder / "config.json").write_text(json.dumps(config) + "\n")


def write_archives() -> None:
    np.savez(HERE / "tables/one.npz", np.array([1.5, -2]))
    arrays: dict[str, Any] = {"x": ramp(2, 3).numpy(), "conv/bias": np.array([7, 65535], np.uint16)}
    np.savez_compressed(HERE / "tables/several.npz", **arrays)
    with (
        zipfile.ZipFile(HERE / "weights/views.pt") as stored,
        zipfile.ZipFile(HERE / "weights/deflated.pt", "w", zipfile.ZIP_DEFLATED) as packed,
    ):
        packed.writestr("views/", b"")
        for name in sorted(stored.namelist()):
            packed.writestr(name, stored.read(name))


if __name__ == "__main__":
    for name, write in {"weights": write_weights, "images": write_images, "tables": write_tables}.items():
        (HERE / name).mkdir(exist_ok=True)
        write(HERE / name)
    write_archives()
    write_more_images(HERE / "images")
