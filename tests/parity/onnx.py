"""`borax run` on ONNX files: PyTorch's exports against ONNX Runtime, and the onnx package's own cases."""

import shutil
import tempfile
import warnings
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import onnx
import onnxruntime
import torch
from onnx.backend.test.case import node

from parity import detectors, exported, onnx_edges, onnx_quantised
from parity.models import CommandError, borax
from parity.runner import Outcome, judge, matching

# The largest difference, as a share of the largest value.
TOLERANCE = 1e-4
QUANTISED_TOLERANCE = 0.04  # one level of a softmax over ten classes is 0.03
FEWEST_BOXES = 5

PIPER = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
KOKORO = ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
# "Hello world", in that voice's numbers.
PHONEMES = (20, 59, 24, 120, 27, 100, 3, 35, 120, 62, 122, 24, 17)

REFUSALS = ("does not support", "is not supported", "disagree")
# Their draws are NumPy's.
RANDOM = ("bernoulli", "training_dropout")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help="MODEL.EXPORTER, 'piper', 'kokoro', 'cases', 'edges', or a pattern; by default, all",
    )
    parser.add_argument(
        "--keep", type=Path, help="a folder to keep the exported models in, and reuse them from"
    )


def names(options: Namespace) -> list[str]:
    known = [f"{model}.{exporter}" for model in exported.MODELS for exporter in exported.EXPORTERS]
    known += [f"{model}.script{opset}" for model in detectors.MODELS for opset in (11, 17)]
    known += ["piper", "kokoro", "cases", "edges"]
    known += [f"{model}.{way}" for model in onnx_quantised.MODELS for way in onnx_quantised.WAYS]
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


def open_session(path: Path, options: Namespace) -> onnxruntime.InferenceSession:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = options.threads, 3
    return onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])


def check_export(name: str, folder: Path, options: Namespace) -> Iterator[Outcome]:
    model, exporter = name.split(".")
    path = (options.keep or folder) / f"{name}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        exported.export(model, exporter, path)
    session = open_session(path, options)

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


def check_against_runtime(
    name: str, path: Path, inputs: dict[str, Any], folder: Path, options: Namespace
) -> Iterator[Outcome]:
    """For models whose outputs' shapes follow from their values, and which so run eagerly."""
    expected = open_session(path, options).run(None, inputs)
    for device in options.device:
        try:
            found = run(path, inputs, folder, device, options, "--eager")
            error = difference(found, expected)
            passed = error <= TOLERANCE and expected[0].size > 4 * FEWEST_BOXES
            detail = f"{[each.shape for each in found]} for {expected[0].shape}, off by {error:.1e}"
        except CommandError as failure:
            passed, detail = False, str(failure)
        yield judge(passed, f"{name}@{device}", detail)


def check_detector(name: str, folder: Path, options: Namespace) -> Iterator[Outcome]:
    model, opset = name.split(".script")
    path = (options.keep or folder) / f"{name}.onnx"
    images = [detectors.image().numpy() for _ in range(2)]
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        detectors.export(model, int(opset), path)
    for image in images:
        yield from check_against_runtime(name, path, {"image": image}, folder, options)


def check_quantised(name: str, folder: Path, options: Namespace) -> Iterator[Outcome]:
    model, way = name.split(".")
    with warnings.catch_warnings(action="ignore"):
        path, inputs = onnx_quantised.write(model, way, folder)
    expected = open_session(path, options).run(None, inputs)
    for device in options.device:
        try:
            results = [run(path, inputs, folder, device, options, *flags) for flags in ([], ["--eager"])]
            errors = [difference(found, expected) for found in results]
            passed, detail = (
                max(errors) <= QUANTISED_TOLERANCE,
                "off by {:.1e}, and {:.1e} eager".format(*errors),
            )
        except CommandError as failure:
            passed, detail = False, str(failure)
        yield judge(passed, f"{name}@{device}", detail)


def check_piper(folder: Path, options: Namespace) -> Iterator[Outcome]:
    """Without noise, the voice is ONNX Runtime's. With it, it has about the same length and loudness."""
    try:
        path = Path(huggingface_hub.hf_hub_download(*PIPER))
    except OSError as error:
        yield Outcome("skipped", "piper", f"it could not be downloaded: {error}")
        return
    ids = np.array([[1, *(each for phoneme in PHONEMES for each in (0, phoneme)), 0, 2]])
    inputs = {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.array([0, 1, 0], np.float32)}
    yield from check_against_runtime("piper without noise", path, inputs, folder, options)
    inputs["scales"] = np.array([0.667, 1, 0.8], np.float32)
    [expected] = open_session(path, options).run(None, inputs)
    for device in options.device:
        [found] = run(path, inputs, folder, device, options, "--eager")
        ratios = found.size / expected.size, found.std() / expected.std()
        detail = "{:.2f} of the length and {:.2f} of the loudness".format(*ratios)
        yield judge(all(0.5 < ratio < 2 for ratio in ratios), f"piper@{device}", detail)


def check_kokoro(folder: Path, options: Namespace) -> Iterator[Outcome]:
    """It takes the phases of bins that hold only rounding errors, so a copy without them agrees better."""
    try:
        path = Path(huggingface_hub.hf_hub_download(*KOKORO))
    except OSError as error:
        yield Outcome("skipped", "kokoro", f"it could not be downloaded: {error}")
        return
    inputs = {
        "input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 0]]),
        "style": np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32),
        "speed": np.ones(1, np.float32),
    }
    model = onnx.load(path)
    [join] = (each for each in model.graph.node if "/decoder/decoder/generator/Sqrt_output_0" in each.input)
    join.input[1] = join.input[0]  # the magnitudes again, in place of the phases
    onnx.save(model, folder / "phaseless.onnx")
    for name, file, tolerance in (
        ("kokoro without phases", folder / "phaseless.onnx", 0.02),
        ("kokoro", path, 1),
    ):
        [expected] = open_session(file, options).run(None, inputs)
        for device in options.device:
            [found] = run(file, inputs, folder, device, options, "--eager")
            distance = (
                np.linalg.norm(found - expected) / np.linalg.norm(expected)
                if found.shape == expected.shape
                else np.inf
            )
            yield judge(
                bool(distance < tolerance),
                f"{name}@{device}",
                f"{found.size} samples for {expected.size}, off by {distance:.1e}",
            )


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
    is_random = any(word in case.name for word in RANDOM) and "zero_ratio" not in case.name
    if is_random or any(array is None for array in given + expected):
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
        elif name == "kokoro":
            yield from check_kokoro(Path(folder), options)
        elif name == "piper":
            yield from check_piper(Path(folder), options)
        elif name.split(".", maxsplit=1)[0] in onnx_quantised.MODELS:
            yield from check_quantised(name, Path(folder), options)
        elif name.split(".", maxsplit=1)[0] in detectors.MODELS:
            yield from check_detector(name, Path(folder), options)
        else:
            yield from check_export(name, Path(folder), options)
