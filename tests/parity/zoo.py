"""Every name in the zoo against its reference's description of itself. Neither side allocates a weight."""

import ctypes
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import timm
import torch

from parity import references
from parity.abi import Library
from parity.runner import Outcome, judge, matching


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="a zoo name or a pattern; by default, all")


def all_names(library: Library) -> list[str]:
    found: list[str] = []
    while name := library.call("model_name", len(found)):
        found.append(name)
    return found


def names(options: Namespace) -> list[str]:
    zoo = all_names(Library.open(options.build))
    return [name for pattern in options.names or ["*"] for name in matching(pattern, zoo)]


def variables(library: Library, model: int, role: str) -> dict[str, tuple[int, ...]]:
    listed = library.call("module_variables", model, role)
    paths = ctypes.cast(library.call("module_paths", model, role), ctypes.POINTER(ctypes.c_char_p))
    tensors = ctypes.cast(listed.items, ctypes.POINTER(ctypes.c_void_p))
    shapes = [library.call("shape_of", tensors[i]) for i in range(listed.count)]
    return {paths[i].decode(): tuple(shape.dims[: shape.rank]) for i, shape in enumerate(shapes)}


def compare(name: str, subject: str, actual: dict[str, Any], expected: dict[str, Any]) -> Outcome:
    faults = [
        f"{key} is {actual.get(key)}, not {expected.get(key)}"
        for key in actual | expected
        if actual.get(key) != expected.get(key)
    ]
    return judge(not faults, f"{name} {subject}", "; ".join(faults[:4]) or f"all {len(expected)} agree")


def own_description(library: Library, name: str, model: int) -> dict[str, Any]:
    info, preprocess = library.struct("bx_model_info"), library.struct("bx_preprocess_opts")
    library.call("model_describe", name, info)
    library.call("config_preprocess", library.call("model_config", model), preprocess)
    return {
        "tag": info.tag and info.tag.decode(),
        "classes": info.classes,
        "input_size": (preprocess.channels, preprocess.height, preprocess.width),
        **{key: getattr(preprocess, key) for key in ("interpolation", "crop_mode", "crop_pct")},
        **{key: tuple(getattr(preprocess, key)) for key in ("mean", "std")},
    }


def timm_description(library: Library, name: str) -> dict[str, Any]:
    config = timm.get_pretrained_cfg(name)
    return {
        "tag": config.tag if config.hf_hub_id else None,
        "classes": config.num_classes,
        "interpolation": library.headers.constants[f"BX_FILTER_{config.interpolation.upper()}"],
        "crop_mode": library.headers.constants[f"BX_CROP_{config.crop_mode.upper()}"],
        **{key: getattr(config, key) for key in ("input_size", "crop_pct", "mean", "std")},
    }


def check_tags(library: Library, name: str) -> Outcome:
    """Each tag's preprocessing, which the zoo knows without a config.json."""
    actual, expected = {}, {}
    for tagged in timm.list_pretrained(f"{name}.*"):
        model = library.call("model_new", tagged, uninitialized=True)
        own, theirs = own_description(library, name, model), timm_description(library, tagged)
        library.call("module_free", model)
        for key in theirs.keys() - {"tag", "classes"}:
            actual[f"{tagged} {key}"], expected[f"{tagged} {key}"] = own[key], theirs[key]
    return compare(name, "tags", actual, expected)


def check_saved_config(library: Library, name: str, reference: torch.nn.Module) -> Outcome:
    with tempfile.TemporaryDirectory(prefix="borax-parity-") as folder:
        timm.models._hub.save_config_for_hf(reference, Path(folder) / "config.json")
        model = library.call("model_new", folder, uninitialized=True)
    error = library.call("last_error") if library.call("module_check", model) else ""
    library.call("module_free", model)
    return judge(not error, f"{name} config.json", error or "what timm saves is understood")


def check(name: str, options: Namespace) -> Iterator[Outcome]:
    try:
        with torch.device("meta"):
            reference = references.create(name)
    except references.UnavailableError as reason:
        yield Outcome("skipped", name, str(reason))
        return
    library = Library.open(options.build)
    model = library.call("model_new", name, uninitialized=True)
    actual = variables(library, model, "BX_ROLE_PARAMETER") | variables(library, model, "BX_ROLE_BUFFER")
    expected = {key: tuple(value.shape) for key, value in reference.state_dict().items()}
    yield compare(name, "names and shapes", actual, expected)
    if timm.is_model(name):
        yield compare(
            name, "defaults", own_description(library, name, model), timm_description(library, name)
        )
        yield check_tags(library, name)
        yield check_saved_config(library, name, reference)
    library.call("module_free", model)
