"""Borax's ONNX exports against ONNX Runtime: each row of the op harness, and `borax export` on the zoo."""

import os
import subprocess
import tempfile
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import safetensors.torch
import torch
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

from parity import references
from parity.abi import Library
from parity.models import CommandError, borax
from parity.onnx import TOLERANCE, difference, open_session, run
from parity.runner import Outcome, judge, matching
from parity.zoo import all_names

# By the dtype that a case's name gives. A file has f32 in place of bf16, and so rounds less than Borax did.
CASE_TOLERANCES = {"f16": 1e-2, "bf16": 4e-2}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help="'cases'; a zoo name or a pattern, for random weights; or a model folder, for its own. "
        "By default, the cases and a model of each design",
    )
    parser.add_argument("--size", type=int, default=96, help="largest side of an input (default: 96)")
    parser.add_argument("--opset", default="20", help="of the models (default: 20)")


def names(options: Namespace) -> list[str]:
    zoo = ["cases", *all_names(Library.open(options.build))]
    chosen: list[str] = []
    for given in options.names or ["cases", *references.DESIGNS]:
        pattern, colon, size = given.partition(":")
        is_stored = "/" in given or "." in given
        chosen += [given] if is_stored else [name + colon + size for name in matching(pattern, zoo)]
    return chosen


# ---- The files that borax-tests exports ----


def arrays(folder: Path, pattern: str) -> list[Any]:
    return [np.load(path) for path in sorted(folder.glob(pattern))]


def agrees(found: Any, expected: Any, tolerance: float) -> bool:
    if found.shape != expected.shape or found.dtype != expected.dtype:
        return False
    if expected.dtype.kind != "f":
        return bool((found == expected).all())
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    return np.allclose(found, expected, rtol=0, atol=tolerance * float(largest), equal_nan=True)


def check_case(folder: Path, options: Namespace) -> str:
    """The verdict. ONNX Runtime has no kernel for many nodes in dtypes other than f32."""
    dtype = folder.name.split("-")[-2] if folder.name.count("-") > 1 else "f32"
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    try:
        session = open_session(folder / "model.onnx", options)
        ports = [port.name for port in session.get_inputs()]
        for first in sorted(folder.glob("*-output0.npy")):
            call = first.name.split("-")[0]
            found = session.run(None, dict(zip(ports, arrays(folder, f"{call}-input*"), strict=True)))
            pairs = zip(found, arrays(folder, f"{call}-output*"), strict=True)
            if not all(agrees(a, b, CASE_TOLERANCES.get(dtype, TOLERANCE)) for a, b in pairs):
                return f"call {call} differs"
    except runtime.NotImplemented:
        if dtype == "f32":
            raise
        return f"have no kernel in {dtype}"
    return "match"


def check_cases(folder: Path, options: Namespace) -> Iterator[Outcome]:
    command = [options.build / "borax-tests", "--device", "cpu", "ops/", "onnx/export", "!ops/coverage"]
    environment = {**os.environ, "BORAX_EXPORT_CASES": str(folder)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    yield judge(done.returncode == 0, "cases in Borax", done.stdout.strip())
    counts: Counter[str] = Counter()
    for case in sorted(folder.iterdir()):
        try:
            verdict = check_case(case, options)
        except Exception as error:
            verdict = str(error).strip()[:300]
        if verdict.startswith(("match", "have no kernel")):
            counts[verdict] += 1
        else:
            yield Outcome("FAILED", f"cases {case.name}", verdict)
    summary = ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())
    yield judge(counts["match"] > 0, "cases in ONNX Runtime", summary)


# ---- Models ----


def random_source(name: str, folder: Path, options: Namespace) -> tuple[list[str], list[str]]:
    """MODEL with its weights, and the options that give its size."""
    architecture, _, size = name.partition(":")
    model = references.create(architecture)
    shape = references.input_shape(model, int(size or options.size))
    references.randomise(model)
    references.calibrate(model, torch.randn(4, *shape))
    safetensors.torch.save_file(model.state_dict(), folder / "weights.safetensors")
    weights = ["--weights", str(folder / "weights.safetensors")]
    return [architecture, *weights], ["--size", f"{shape[1]}x{shape[2]}"]


def perturbed(model: onnx.ModelProto, path: Path) -> Path:
    """The model with its middle matrix or filter changed by a fifth."""
    weights = [each for each in model.graph.initializer if sum(size > 1 for size in each.dims) > 1]
    chosen = [each for each in weights if "weight" in each.name][len(weights) // 3]
    values = onnx.numpy_helper.to_array(chosen)
    changed = values * np.random.default_rng(0).normal(1, 0.2, values.shape)
    chosen.CopyFrom(onnx.numpy_helper.from_array(changed.astype(values.dtype), chosen.name))
    onnx.save(model, path)
    return path


def check_model(name: str, folder: Path, options: Namespace) -> Iterator[Outcome]:
    is_stored = "/" in name or "." in name
    source, size = ([name], []) if is_stored else random_source(name, folder, options)
    path = folder / "model.onnx"
    borax(options, "cpu", "export", source[0], path, *source[1:], *size, "--opset", options.opset)
    onnx.checker.check_model(path, full_check=True)
    session = open_session(path, options)
    [port] = session.get_inputs()
    generator = np.random.default_rng(options.seed)
    for batch in (1, 3):
        inputs = {port.name: generator.standard_normal((batch, *port.shape[1:]), np.float32)}
        expected = run(Path(source[0]), inputs, folder, options.device[0], options, *source[1:], "--eager")
        error = difference(session.run(None, inputs), expected)
        yield judge(error <= TOLERANCE, f"{name} batch {batch}", f"ONNX Runtime is off by {error:.1e}")

    error = difference(run(path, inputs, folder, options.device[0], options), expected)
    yield judge(error <= TOLERANCE, f"{name} imported", f"Borax is off by {error:.1e}")
    model = onnx.load(path)
    nodes = Counter(node.op_type for node in model.graph.node if node.op_type != "Constant")
    other = open_session(perturbed(model, folder / "perturbed.onnx"), options)
    moved = difference(other.run(None, inputs), expected)
    listed = ", ".join(f"{count} {op}" for op, count in nodes.most_common())
    yield judge(moved > 2 * TOLERANCE, f"{name} sensitivity", f"one layer moves it by {moved:.1e}; {listed}")


def check(name: str, options: Namespace) -> Iterator[Outcome]:
    torch.manual_seed(options.seed)
    with tempfile.TemporaryDirectory(prefix="borax-parity-") as folder:
        try:
            if name == "cases":
                yield from check_cases(Path(folder), options)
            else:
                yield from check_model(name, Path(folder), options)
        except references.UnavailableError as reason:
            yield Outcome("skipped", name, str(reason))
        except CommandError as error:
            yield Outcome("FAILED", name, str(error))
