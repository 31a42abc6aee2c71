#!/usr/bin/env python3
"""Times ONNX files on the CPU in f32, bf16 and int8, beside OpenVINO and ONNX Runtime.

Each side runs the same file, in turn. int8 files come from ONNX Runtime's quantiser: static, with QDQ pairs,
for convolutional models, and dynamic for transformers. A ratio is the faster peer's time over Borax's.
"""

import argparse
import importlib.util
import json
import math
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

BUILD = Path(__file__).resolve().parent.parent / "build"
PRECISIONS = ["f32", "bf16", "int8"]
MODELS = [
    "resnet50-b1",
    "resnet18-b8",
    "efficientnet_b0-b1",
    "mobilenetv2_100-b1",
    "vit_small_patch16_224-b1",
    "minilm-b1",
]
TOKENS = 128

Timer = Callable[[], float]  # gives milliseconds


# ---- Files ----


def is_transformer(name: str) -> bool:
    return name.startswith(("vit", "deit", "swin", "minilm"))


def build_model(name: str) -> tuple[Any, Any]:
    """With random weights, and batch norms that have seen the input, so that activations keep their size."""
    import timm
    import torch

    family, batch = name.rsplit("-b", 1)
    torch.manual_seed(0)
    if family == "minilm":
        from transformers import BertConfig, BertModel

        shape = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12}

        class Encoder(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.bert = BertModel(BertConfig(**shape, intermediate_size=1536), add_pooling_layer=False)

            def forward(self, tokens: Any) -> Any:
                return self.bert(input_ids=tokens).last_hidden_state

        return Encoder().eval(), torch.randint(30000, (int(batch), TOKENS))
    model = timm.create_model(family)
    size = model.default_cfg["input_size"]
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(module.weight, 0.2, 0.6)
            module.momentum = 1.0
        if isinstance(getattr(module, "bias", None), torch.Tensor):
            torch.nn.init.uniform_(module.bias, -0.2, 0.4)
    with torch.no_grad():
        model.train()(torch.randn(4, *size))
    return model.eval(), torch.randn(int(batch), *size)


def write_files(name: str, folder: Path) -> None:
    import torch
    from onnxruntime import quantization

    model, x = build_model(name)
    floats, levels = folder / f"{name}.onnx", folder / f"{name}-int8.onnx"
    folder.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(model, (x,), floats, input_names=["input"], opset_version=17, dynamo=False)
    if is_transformer(name):
        quantization.quantize_dynamic(floats, levels, op_types_to_quantize=["MatMul"])
    else:
        batches = iter([{"input": x.numpy()}])

        class Reader(quantization.CalibrationDataReader):
            def get_next(self) -> dict[str, Any] | None:
                return next(batches, None)

        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(floats, levels, Reader(), per_channel=True, activation_type=unsigned)
    np.save(folder / f"{name}.npy", x.numpy())


# ---- Sides ----


def median_ms(call: Callable[[], Any], seconds: float) -> float:
    for _ in range(3):
        call()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def time_borax(args: argparse.Namespace, file: Path, inputs: Path, precision: str, threads: int) -> float:
    command = [args.bench, "--device", "cpu", "--seconds", str(args.seconds), "--threads", str(threads)]
    command += ["--precision", "bf16"] if precision == "bf16" else []
    done = subprocess.run([*command, "--input", inputs, file], check=False, stdout=subprocess.PIPE)
    return json.loads(done.stdout)["ms"] if done.returncode == 0 else math.nan


def onnx_runtime(file: Path, x: Any, threads: int) -> Callable[[], Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    return partial(session.run, None, {"input": x})


def openvino(file: Path, x: Any, threads: int, precision: str) -> Callable[[], Any]:
    import openvino

    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
    # Beside int8 layers it chooses for itself, which is bf16 where the processor has it.
    settings |= {} if precision == "int8" else {"INFERENCE_PRECISION_HINT": precision}
    request = openvino.Core().compile_model(file, "CPU", settings).create_infer_request()
    return partial(request.infer, [x], share_inputs=True, share_outputs=True)


def timers_for(args: argparse.Namespace, name: str, precision: str, threads: int) -> dict[str, Timer]:
    file = args.folder / (f"{name}-int8.onnx" if precision == "int8" else f"{name}.onnx")
    inputs = args.folder / f"{name}.npy"
    x = np.load(inputs)
    calls = {"ONNX Runtime": onnx_runtime(file, x, threads)}  # in f32 for bf16, which it lacks on x86
    if importlib.util.find_spec("openvino"):
        calls["OpenVINO"] = openvino(file, x, threads, precision)
    timers: dict[str, Timer] = {"borax": partial(time_borax, args, file, inputs, precision, threads)}
    return timers | {who: partial(median_ms, call, args.seconds) for who, call in calls.items()}


def compare(timers: dict[str, Timer], rounds: int) -> tuple[float, dict[str, float]]:
    """The median ratio of the rounds, and each side's median time."""
    times: dict[str, list[float]] = {who: [] for who in timers}
    for _ in range(rounds):
        for who, measure in timers.items():
            time.sleep(0.1)  # for the last one's threads to stop spinning
            times[who].append(measure())
    ratios = [min(peers) / own for own, *peers in zip(*times.values(), strict=True)]
    return statistics.median(ratios), {who: statistics.median(found) for who, found in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", default=MODELS, help="TIMM_NAME-bBATCH or minilm-bBATCH; six by default")
    add("--precision", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    add("--threads", nargs="+", type=int, default=[2])
    add("--bench", type=Path, default=BUILD / "borax-bench", help="the borax-bench to time")
    add("--folder", type=Path, default=BUILD / "onnx", help="where the files are kept")
    add("--export", action="store_true", help="only write the files")
    add("--seconds", type=float, default=0.5, help="of timing, for each figure")
    add("--rounds", type=int, default=5, help="of interleaving")
    args = parser.parse_args()
    has_failed = False
    for name in args.models:
        if not (args.folder / f"{name}.npy").exists():
            write_files(name, args.folder)
        for precision in [] if args.export else args.precision:
            for threads in args.threads:
                ratio, times = compare(timers_for(args, name, precision, threads), args.rounds)
                figures = ", ".join(f"{who} {ms:.4g}" for who, ms in times.items())
                print(
                    f"{name:28}{precision:6}{threads:2} threads  ratio {ratio:5.2f}  |  {figures}", flush=True
                )
                has_failed |= math.isnan(ratio)
    raise SystemExit(has_failed)


if __name__ == "__main__":
    main()
