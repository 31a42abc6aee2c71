"""`borax run` on ONNX files: PyTorch's exports against ONNX Runtime, and the onnx package's own cases."""

import shutil
import tempfile
import warnings
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnx.backend.test.case import node

from parity import exported, onnx_edges
from parity.models import CommandError, borax
from parity.runner import Outcome, judge, matching

# The largest difference, as a share of the largest value.
TOLERANCE = 1e-4

REFUSALS = ("does not support", "is not supported", "disagree")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help="MODEL.EXPORTER, 'cases', 'edges', or a pattern such as 'bert.*'; by default, all",
    )
    parser.add_argument(
        "--keep", type=Path, help="a folder to keep the exported models in, and reuse them from"
    )


def names(options: Namespace) -> list[str]:
    known = [f"{model}.{exporter}" for model in exported.MODELS for exporter in exported.EXPORTERS]
    known += ["cases", "edges"]
    return [name for pattern in options.names or ["*"] for name in matching(pattern, known)]


def run(
    model: Path, inputs: dict[str, Any], folder: Path, device: str, options: Namespace, *flags: str
) -> list[Any]:
    out, arguments = folder / "out", []
    shutil.rmtree(out, ignore_errors=True)
    for index, (name, array) in enumerate(inputs.items()):
        np.save(folder / f"{index}.npy", array)
        arguments += ["--input", f"{name}={folder / f'{index}.npy'}"]
    written = borax(options, device, "run", model, *arguments, "--out", out, *flags).splitlines()
    return [np.load(out / f"output{index}.npy") for index in range(len(written))]


def difference(found: list[Any], expected: list[Any]) -> float:
    if [each.shape for each in found] != [each.shape for each in expected]:
        return float("inf")
    return float(
        np.max([np.abs(a - b).max() / np.abs(b).max() for a, b in zip(found, expected, strict=True)])
    )


def check_export(name: str, folder: Path, options: Namespace) -> Iterator[Outcome]:
    model, exporter = name.split(".")
    path = (options.keep or folder) / f"{name}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        exported.export(model, exporter, path)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])

    # Neither batch is the one that it was exported with.
    for batch, engine, flags in ((1, "eager", ["--eager"]), (3, "compiled", [])):
        inputs, others = (
            {key: x.numpy() for key, x in exported.MODELS[model].inputs(batch).items()} for _ in range(2)
        )
        expected = session.run(None, inputs)
        spread = difference(session.run(None, others), expected)
        for device in options.device:
            try:
                error = difference(run(path, inputs, folder, device, options, *flags), expected)
                passed = error <= TOLERANCE < spread / 100
                detail = f"off by {error:.1e}, where other inputs move it by {spread:.1e}"
            except CommandError as failure:
                passed, detail = False, str(failure)
            yield judge(passed, f"{name} {engine}@{device}", detail)


def as_array(value: Any) -> Any:
    """None for what an npy file cannot hold."""
    if isinstance(value, onnx.TensorProto):
        value = onnx.numpy_helper.to_array(value)
    is_plain = (
        isinstance(value, np.ndarray | np.generic)
        and value.dtype.kind in "biuf"
        and value.dtype.isbuiltin == 1
    )
    return np.asarray(value) if is_plain else None


def judge_case(case: Any, folder: Path, device: str, options: Namespace) -> str:
    given, expected = ([as_array(value) for value in values] for values in case.data_sets[0])
    if any(array is None for array in given + expected):
        return "left out"
    onnx.save(case.model, folder / "case.onnx")
    inputs = {port.name: array for port, array in zip(case.model.graph.input, given, strict=False)}
    # Sums in another order differ by a few roundings of their terms. Some cases allow no absolute error,
    # which cannot hold where their own graph rounds a sum to 1 and then takes its Log.
    may_round = case.atol > 0 or any(each.op_type == "Log" for each in case.model.graph.node)
    try:
        found = run(folder / "case.onnx", inputs, folder, device, options)
        for actual, wanted in zip(found, expected, strict=True):
            rounding = 4 * float(np.finfo(wanted.dtype).eps) if wanted.dtype.kind == "f" and may_round else 0
            np.testing.assert_allclose(actual, wanted, case.rtol, max(case.atol, rounding), strict=True)
    except (CommandError, AssertionError) as error:
        is_refusal = str(error).startswith("status 1") and any(words in str(error) for words in REFUSALS)
        return "refused" if is_refusal else f"{case.name} is wrong: {' '.join(str(error).split())[:300]}"
    return "passed"


def check_cases(folder: Path, options: Namespace) -> Iterator[Outcome]:
    with warnings.catch_warnings(action="ignore"):
        cases = node.collect_testcases()
    for device in options.device:
        verdicts = Counter(judge_case(case, folder, device, options) for case in cases)
        summary = ", ".join(
            f"{verdicts.pop(verdict, 0)} {verdict}" for verdict in ("passed", "refused", "left out")
        )
        yield judge(
            not verdicts, f"cases@{device}", "\n".join([f"onnx {onnx.__version__}: {summary}", *verdicts])
        )


def check(name: str, options: Namespace) -> Iterator[Outcome]:
    torch.manual_seed(options.seed)
    with tempfile.TemporaryDirectory(prefix="borax-parity-") as folder:
        if name == "cases":
            yield from check_cases(Path(folder), options)
        elif name == "edges":
            yield from onnx_edges.check(options)
        else:
            yield from check_export(name, Path(folder), options)
