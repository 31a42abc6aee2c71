"""usage: seeds.py BUILD. Writes BUILD/corpus/FORMAT/ and BUILD/dict/FORMAT.dict for BUILD/borax-fuzz."""

import gzip
import io
import json
import os
import pickle
import re
import struct
import subprocess
import sys
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

ROOT = Path(__file__).parents[2]
ONNX_CASES = Path(os.environ.get("BORAX_ONNX_TESTS", "/usr/share/libonnx-testdata/data"))
LARGEST_SEED = 6000


def fixtures(*patterns: str) -> Iterator[bytes]:
    for pattern in patterns:
        yield from (path.read_bytes() for path in sorted((ROOT / "tests/data").glob(pattern)))


def safetensors() -> Iterator[bytes]:
    yield from fixtures("weights/*.safetensors", "tables/*.npz")
    for dtype, size in ("F32", 4), ("U64", 8), ("U32", 4), ("BOOL", 1):
        tensors = {
            "a": {"dtype": dtype, "shape": [2, 1], "data_offsets": [0, 2 * size]},
            "b": [dtype, [0, 3], [0, 0]],
        }
        header = json.dumps(tensors).encode()
        yield struct.pack("<Q", len(header)) + header + bytes(range(2 * size))


class Anything(dict[Any, Any]):
    """Stands for every class and function that a checkpoint names."""

    def __init__(self, *_: Any) -> None:
        super().__init__()

    def __setstate__(self, _: Any) -> None:
        pass


class StorageLister(pickle.Unpickler):
    def __init__(self, data: bytes) -> None:
        super().__init__(io.BytesIO(data))
        self.lengths: dict[str, int] = {}

    def find_class(self, module: str, name: str) -> Any:
        return Anything

    def persistent_load(self, identity: Any) -> None:
        self.lengths[identity[2]] = identity[4]


def older_form(archive: bytes) -> bytes:
    """The same pickle with no offsets around it, so that a mutation may change its length."""
    files = zipfile.ZipFile(io.BytesIO(archive))
    records = {name.split("/", 1)[1]: files.read(name) for name in files.namelist()}
    lister = StorageLister(records["data.pkl"])
    lister.load()
    start = b"".join(pickle.dumps(value, 2) for value in (0x1950A86A20F9469CFC6C, 1001, None))
    storages = (struct.pack("<q", length) + records[f"data/{key}"] for key, length in lister.lengths.items())
    return start + records["data.pkl"] + pickle.dumps(list(lister.lengths), 2) + b"".join(storages)


def zip64_form(pickled: bytes) -> bytes:
    output = io.BytesIO()
    with mock.patch("zipfile.ZIP64_LIMIT", 0), zipfile.ZipFile(output, "w") as archive:
        for name, data in ("m/data.pkl", pickled), ("m/data/0", bytes(8)):
            archive.writestr(zipfile.ZipInfo(name), data)
    return output.getvalue()


def checkpoints() -> Iterator[bytes]:
    """The fixtures, a subclass of Tensor, and a tensor as PyTorch 0.1 saved it."""
    yield from fixtures("weights/*.pt", "weights/*.pth")
    view = b"((U\7storagectorch\nFloatStorage\nU\x010NK\2tQK\0(K\2K\1K\1K\1K\1t(K\1K\1K\1K\1K\1tt"
    rebuild = b"ctorch._tensor\n_rebuild_from_type_v2\n(ctorch._utils\n_rebuild_tensor_v2\nN"
    yield zip64_form(rebuild + view + b"NtR.")
    yield zip64_form(b"ctorch\nFloatTensor\n)R" + view + b"b.")


def torch() -> Iterator[bytes]:
    for data in checkpoints():
        yield data
        if data.startswith(b"PK"):
            yield older_form(data)
            # A checksum of zero is not verified.
            yield re.sub(rb"(?s)(PK\x01\x02.{12}).{4}", lambda match: match[1] + bytes(4), data)


def npy() -> Iterator[bytes]:
    yield from fixtures("tables/*.npy", "tables/*.npz")
    for index, descr in enumerate(["<f4", ">f8", "<f2", "<f16", ">u8", "<u4", "|b1", "<c8"]):
        header = repr({"descr": descr, "fortran_order": index % 2 == 0, "shape": (2, 1, 2)}).encode()
        length = struct.pack("<H" if index % 3 == 0 else "<I", len(header))
        yield b"\x93NUMPY" + bytes([1 + index % 3, 0]) + length + header + bytes(64)


def idx() -> Iterator[bytes]:
    for code, size in (8, 1), (9, 1), (11, 2), (12, 4), (13, 4), (14, 8):
        plain = struct.pack(">4B2I", 0, 0, code, 2, 2, 3) + bytes(6 * size)
        yield plain
        # Stored blocks leave the header open to mutation, and it is parsed before the checksum is reached.
        yield gzip.compress(plain, 0, mtime=0)
        yield gzip.compress(plain[:7], mtime=0) + gzip.compress(plain[7:], mtime=0)


def csv() -> Iterator[bytes]:
    yield from fixtures("tables/*.csv")
    yield "x\ty\n1\t\u22122\n".encode("utf-16")
    yield b"sep=|\r\n|a|'=b|\r\n|1'234.5|NA|\r\n"
    yield b"# x y\n1e3  -inf\n0.5 nan\n"
    yield b'title\n\n"a\nb",c\n"1,234.5",$5\n'
    yield b"x\n1,5\n2,25\n"
    yield b",x,kind\n0,1.5,b\n1,NA,a\n2,9007199254740992,b\n"
    yield b"name,2023,2024\nND,<0.1,5 mg\na,1,2\n"


def exif() -> Iterator[bytes]:
    yield from fixtures("images/*.exif", "images/turned*.png")
    yield (
        b"II*\0"
        + struct.pack("<IH", 8, 2)
        + struct.pack("<HHII", 0x100, 3, 1, 9)
        + struct.pack("<HHII", 0x112, 4, 1, 8)
    )


def image() -> Iterator[bytes]:
    return fixtures(*(f"images/*.{kind}" for kind in ("jpg", "png", "webp", "gif", "tif", "bmp", "p?m")))


def read_varint(stream: io.BytesIO) -> int:
    byte = stream.read(1)[0]
    return byte if byte < 0x80 else byte - 0x80 + (read_varint(stream) << 7)


def varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def with_initialisers(model: bytes, tensors: list[bytes]) -> bytes:
    """Appends to the graph, which is field 7, in which initialisers are field 5."""
    stream = io.BytesIO(model)
    while True:
        key = read_varint(stream)
        start, value = stream.tell(), read_varint(stream)
        field = stream.read(value if key & 7 == 2 else 0)
        if key >> 3 == 7:
            graph = field + b"".join(b"\x2a" + varint(len(tensor)) + tensor for tensor in tensors)
            return model[:start] + varint(len(graph)) + graph + stream.read()


def onnx() -> Iterator[bytes]:
    """ONNX's own cases give shapes and settings as inputs, which become constants here."""
    # That one expands to the limit for functions, as would each mutation of it, slowly.
    yield from (model for model in fixtures("onnx/*.onnx") if b"doubling" not in model)
    for case in sorted(ONNX_CASES.glob("node/*")):
        inputs = [path.read_bytes() for path in sorted(case.glob("test_data_set_0/input_*.pb"))]
        yield with_initialisers((case / "model.onnx").read_bytes(), inputs[1:] or inputs)
    yield from (path.read_bytes() for path in sorted(ONNX_CASES.glob("pytorch-*/*/model.onnx")))


def transformers() -> Iterator[bytes]:
    head = {"architectures": ["ForImageClassification"], "id2label": {"0": "a"}, "problem_type": "regression"}
    tokens = {"hidden_size": 384, "num_attention_heads": 6, "image_size": [32, 32], "layer_norm_eps": 1e-6}
    stages = {"depths": [2, 2, 2, 2], "hidden_sizes": [64], "num_channels": 1, "hidden_act": "relu"}
    for name, settings in ("vit", tokens | head), ("dinov2", tokens), ("resnet", stages), ("convnext", head):
        yield json.dumps({"model_type": name, **settings}).encode()
    quirks = {"layer_norm_eps": 1e-12, "image_size": 32, "head_pools_patches": True}
    yield json.dumps({"architecture": "vit_tiny_patch16_224", "transformers": quirks}).encode()
    yield from fixtures("boxes/*/config.json")


def coco() -> Iterator[bytes]:
    images = [{"id": 1, "file_name": "a.png", "height": 8, "width": "9"}, {"id": "b", "file_name": "b.png"}]
    categories = [
        {"id": 0, "name": "all", "supercategory": "none"},
        {"id": 7, "name": 3, "supercategory": "all"},
    ]
    for shape in (
        {"bbox": [1, 2.5, "3", 4], "area": 9},
        {"segmentation": [[1, 2, 3, 4, 5, 1]], "iscrowd": 1},
    ):
        annotations = [{"image_id": 1, "category_id": 7, **shape}]
        yield json.dumps(
            {"info": {}, "annotations": annotations, "images": images, "categories": categories}
        ).encode()


def voc() -> Iterator[bytes]:
    box = "<bndbox><xmin>1</xmin><ymin>2.5</ymin><xmax>3</xmax><ymax>4</ymax></bndbox>"
    thing = f"<object><name>caf&#233;</name><difficult>1</difficult>{box}<part>{box}</part></object>"
    text = f"<annotation><filename>a.png</filename><size><width>9</width></size>{thing}</annotation>"
    yield text.encode()
    yield f'<?xml version="1.0"?><!DOCTYPE annotation>{text}'.encode("utf-16")


def yolo() -> Iterator[bytes]:
    yield b"path: ../set\ntrain: [a, b]\nval: &v images/val\ntest: *v\nnames:\n  1: dog\n  0: cat\n"
    yield b"train: ../train/images\nnc: 2\nnames: ['a', \"b\"]\nkpt_shape: [17, 3]\n"


def yolo_labels() -> Iterator[bytes]:
    yield b"0 0.5 0.5 0.25 1e-1\r\n\n# note\n2.0\t0.1 0.1 0.9 0.1 0.5 0.8\n1 .5 .5 1 1 0.97"


def image_table() -> Iterator[bytes]:
    yield b"file,kind,part\na.png,dog,train\nb.png,cat,val\nc.png,dog,train\n"
    yield b'Title\n\n,file,tags\n0,a.png,"cat, dog"\n1,b.png,cat\n2,c.png,dog\n'
    yield b"mass;file;length\n1,5;a.png;-2\n3;b.png;4\n"
    yield b"a.png\t1\t0\nb.png\t1\t1\n"


def label_map() -> Iterator[bytes]:
    yield b"# label:color_rgb:parts:actions\r\nbackground:0,0,0::\r\nrust:200, 0, 0::\n"


def shards() -> Iterator[bytes]:
    yield json.dumps({"metadata": {"total_size": 8}, "weight_map": {"a": "1.bin", "b": "2.bin"}}).encode()


def keys() -> Iterator[bytes]:
    parts = [f"vit.encoder.layer.0.attention.attention.{name}.bias" for name in ("query", "key", "value")]
    layers = ["conv1.weight", "conv1.bias", "conv2._orig_mod.bias", "fc1.parametrizations.weight.original0"]
    wrapped = [prefix + name for prefix in ("module.model.", "ema.") for name in layers]
    for names in parts, layers, wrapped, ["resnet.encoder.stages.0.layers.1.layer.2.convolution.weight"]:
        yield from ("\n".join(names).encode() + b"\n" * padding for padding in range(3))


def config() -> Iterator[bytes]:
    yield from fixtures("tables/*.json")
    settings = {
        "input_size": [3, 32, 32],
        "crop_mode": "border",
        "crop_pct": 0.9,
        "mean": [0.5],
        "std": [1, 2, 3],
    }
    labels = {"num_classes": 2, "label_names": {"0": "a", "1": "b"}, "label_descriptions": {"a": "c"}}
    arguments = {"img_size": [32, 32], "in_chans": 1, "drop_rate": 0.1, "drop_path_rate": 0.1}
    for name in "lenet", "vgg11", "resnet18", "convnext_tiny", "vit_tiny_patch16_224", "mixer_s32_224":
        fixed = {**settings, "fixed_input_size": True}
        yield json.dumps({"architecture": name, "model_args": arguments, "pretrained_cfg": fixed}).encode()
    older = {"borax_format": 1, "architecture": "lenet", "interpolation": "lanczos", **labels, **settings}
    yield json.dumps(older).encode()
    yield json.dumps(older).encode("utf-16")


def processor() -> Iterator[bytes]:
    shared = {"image_mean": [0.5, 0.4, 0.3], "image_std": 0.5, "id2label": {"0": "a"}, "resample": 3}
    for own in (
        {"size": 224, "do_rescale": True, "rescale_factor": 0.004},
        {"size": 224, "feature_extractor_type": "ConvNextFeatureExtractor", "crop_pct": 0.875},
        {"size": {"shortest_edge": 256}, "do_center_crop": True, "crop_size": {"height": 224, "width": 224}},
    ):
        yield json.dumps(shared | own).encode()


# Each format's seeds, the sources whose strings make its dictionary, and any other words.
FORMATS: dict[str, tuple[Callable[[], Iterator[bytes]] | None, str, list[bytes]]] = {
    "safetensors": (safetensors, "formats/safetensors.c formats/weights.c", []),
    "torch": (
        torch,
        "formats/pickle.c formats/torch_file.c formats/state_dict.c formats/zip.c",
        [b"\xff" * 4, b"\1\0\x18\0"],
    ),
    "npy": (npy, "formats/npy.c", [b"9223372036854775807", b"1,1,1,1,"]),
    "idx": (idx, "formats/idx.c", [b"\xff" * 4, b"\x7f\xff\xff\xff"]),
    "csv": (csv, "formats/csv/*.c formats/input.c", [b"0" * 100, b'""', b"#REF!"]),
    "exif": (exif, "image/orientation.c", [b"\1\x12", b"\x12\1"]),
    "image": (
        image,
        "image/image.c image/png_text.c",
        [b"\xff\xda", b"\xff\xe1", b"\xff\xd9", b"eXIf", b"EXIF"],
    ),
    "onnx": (onnx, "onnx/tensors.c onnx/operators/*.c", []),
    "config": (config, "hub/config_parse.c models/load.c models/*net.c models/vit.c", []),
    "processor": (processor, "hub/config_transformers.c", []),
    "transformers": (transformers, "models/transformers*.c models/*detr.c", []),
    "shards": (shards, "formats/shards.c", [b"../"]),
    "keys": (keys, "models/transformers.c nn/keys.c models/lenet.c", []),
    "split": (None, "data/split_file.c", [b"\\ud800", b"\\ufffd"]),
    "coco": (coco, "data/boxes/parse_coco.c", []),
    "voc": (voc, "data/boxes/parse_voc.c", [b"<![CDATA[", b"<!DOCTYPE a [", b"&amp;"]),
    "yolo": (yolo, "data/boxes/parse_yolo.c", [b"&a ", b"*a", b"- "]),
    "yolo_labels": (yolo_labels, "data/boxes/parse_yolo.c", [b"1e18", b"-"]),
    "image_table": (image_table, "data/table_*.c data/image_table.c", [b"a.png", b"train", b"val"]),
    "label_map": (label_map, "data/mask_colours.c", [b"255", b"256"]),
    "checkpoint": (None, "train/checkpoint.c train/optimizer_st*.c train/recipe.c train/run_[ds]*.c", []),
}


def words(patterns: str) -> Iterator[bytes]:
    """Short strings, and the words of longer ones that are only lists of names."""
    for path in (path for pattern in patterns.split() for path in (ROOT / "src").glob(pattern)):
        source = re.sub(r"(?s)#include.*?\n|/\*.*?\*/|'\"'", "", path.read_text())
        for literal in re.findall(r'"((?:[^"\\\n]|\\.)+)"', source):
            text = literal.encode().decode("unicode_escape").encode("latin-1", "ignore")
            if b"%" not in text and (b" " not in text or "onnx" in patterns):
                yield from text.split(b" ")


def write(build: Path) -> None:
    (build / "dict").mkdir(exist_ok=True)
    for name, (seeds, sources, others) in FORMATS.items():
        folder = build / "corpus" / name
        folder.mkdir(parents=True, exist_ok=True)
        for index, seed in enumerate(seeds() if seeds else []):
            if len(seed) <= LARGEST_SEED:
                (folder / str(index)).write_bytes(seed)
        if not seeds:
            made = folder / "0"
            subprocess.run([build / "borax-fuzz", f"--format={name}", f"--write-seed={made}"], check=True)
        if name == "split":
            (folder / "1").write_text('{"folder": "images", "fingerprint": "0", "held_out": ["a/1.png"]}')
        entries = sorted(word for word in {*words(sources), *others} if 0 < len(word) <= 64)
        lines = ('"' + "".join(f"\\x{byte:02x}" for byte in word) + '"\n' for word in entries)
        (build / "dict" / f"{name}.dict").write_text("".join(lines))


if __name__ == "__main__":
    write(Path(sys.argv[1]).resolve())
