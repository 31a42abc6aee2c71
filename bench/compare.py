#!/usr/bin/env python3
"""Runs borax-bench beside its peers, and prints each ratio: the fastest peer's time over Borax's.

On a GPU the peers are PyTorch eager, and torch.compile replayed as a CUDA graph. On the CPU they are PyTorch
eager in both layouts, torch.compile and ONNX Runtime, interleaved with Borax because CPU times drift.
"""

import argparse
import ctypes
import gc
import io
import json
import math
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import peers
import torch

BENCH = Path(__file__).resolve().parent.parent / "build" / "borax-bench"
BATCHES = 9
FAILED = {"ms": math.nan}
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def median_ms(call: peers.Call, wait: peers.Call, seconds: float) -> float:
    def batch(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        wait()
        return (time.perf_counter() - start) / calls

    batch(3)
    calls = max(1, int(seconds / BATCHES / batch(3)))
    return 1e3 * statistics.median(batch(calls) for _ in range(BATCHES))


def run_borax(args: argparse.Namespace, names: list[str], *options: str) -> dict[str, Any]:
    """By workload. One that fails, or whose result is wrong, says so on stderr and is left out."""
    command = [str(BENCH), "--device", args.device, "--seconds", str(args.seconds), *options, *names]
    if args.threads:
        command += ["--threads", str(args.threads)]
    output = subprocess.run(command, check=False, stdout=subprocess.PIPE, text=True).stdout
    rows = [json.loads(line) for line in output.splitlines()]
    return {row["workload"]: row for row in rows if row["correct"]}


def unchanged(f: Any) -> Any:
    return f


# ---- GPU ----


def as_graph(call: peers.Call) -> peers.Call:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            call()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return graph.replay


def time_on_gpu(name: str, wrap: peers.Wrap, seconds: float) -> dict[str, float]:
    torch._dynamo.reset()
    gc.collect()
    torch.cuda.empty_cache()
    held = torch.cuda.memory_allocated()
    start = time.perf_counter()
    call = peers.Workloads("cuda").find(name)(wrap)
    call()
    torch.cuda.synchronize()
    first_call_s = time.perf_counter() - start
    call()
    torch.cuda.reset_peak_memory_stats()
    call()
    peak_mib = (torch.cuda.max_memory_allocated() - held) / 2**20
    ms = median_ms(call if wrap is unchanged else as_graph(call), torch.cuda.synchronize, seconds)
    return {"ms": ms, "peak_mib": peak_mib, "first_call_s": first_call_s}


def compare_on_gpu(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True
    eager = run_borax(args, args.workloads, "--eager")
    compiled = {} if args.eager else run_borax(args, args.workloads)
    for name in args.workloads:
        wraps: dict[str, peers.Wrap] = {"torch eager": unchanged}
        if not args.eager:
            wraps["torch.compile"] = torch.compile
        # It would take many minutes on a whole network.
        if not args.eager and name.startswith(("mapslices", "upsample-fwd")):
            wraps["max-autotune"] = lambda f: torch.compile(f, mode="max-autotune-no-cudagraphs")
        results = {peer: time_on_gpu(name, wrap, args.seconds) for peer, wrap in wraps.items()}
        yield {
            "borax eager": eager.get(name, FAILED),
            **({} if args.eager else {"borax": compiled.get(name, FAILED)}),
            **results,
        }


# ---- CPU ----


def onnx_runtime_call(name: str) -> peers.Call | None:
    import onnxruntime

    match = peers.MODEL_WORKLOAD.fullmatch(name)
    if not match or match["train"]:
        return None
    x, model = torch.randn(int(match["batch"]), 3, 224, 224), io.BytesIO()
    torch.onnx.export(peers.create_model(match["model"]).eval(), (x,), model, input_names=["x"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(model.getvalue(), options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, {"x": x.numpy()})


def cpu_timers(args: argparse.Namespace, name: str) -> dict[str, Callable[[], float]]:
    def timer(call: peers.Call) -> Callable[[], float]:
        call()
        return lambda: median_ms(call, lambda: None, args.seconds)

    torch._dynamo.reset()
    build = peers.Workloads("cpu").find(name)
    timers = {
        "borax eager": lambda: run_borax(args, [name], "--eager").get(name, FAILED)["ms"],
        "torch eager": timer(build(unchanged)),
    }
    if peers.MODEL_WORKLOAD.fullmatch(name):
        timers["torch eager NCHW"] = timer(peers.Workloads("cpu", peers.NCHW).find(name)(unchanged))
    if not args.eager and "housing" not in name:
        timers["borax"] = lambda: run_borax(args, [name]).get(name, FAILED)["ms"]
        if not args.no_torch_compile:
            timers["torch.compile"] = timer(build(torch.compile))
        if call := onnx_runtime_call(name):
            timers["onnx runtime"] = timer(call)
    return timers


def compare_on_cpu(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    # PyTorch has no CPU cache of its own, and is much slower if malloc gives freed memory back.
    libc = ctypes.CDLL(None)
    libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
    libc.mallopt(M_MMAP_MAX, 0)
    if args.threads:
        torch.set_num_threads(args.threads)
    args.threads = torch.get_num_threads()
    for name in args.workloads:
        timers = cpu_timers(args, name)
        times: dict[str, list[float]] = {who: [] for who in timers}
        for _ in range(args.rounds):
            for who, measure in timers.items():
                time.sleep(0.2)  # for the last one's threads to stop spinning
                times[who].append(measure())
        yield {who: {"ms": statistics.median(values)} for who, values in times.items()}


# ---- Both ----


def summarise(name: str, results: dict[str, Any]) -> str:
    ms = {who: result["ms"] for who, result in results.items()}
    best = min(value for who, value in ms.items() if not who.startswith("borax"))
    eager = min(value for who, value in ms.items() if who.startswith("torch eager"))
    ratios = f"ratio {best / ms.get('borax', ms['borax eager']):5.2f}  eager {eager / ms['borax eager']:5.2f}"
    return f"{name:34}{ratios}  |  " + ", ".join(f"{who} {value:.4g}" for who, value in ms.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help="as for borax-bench; by default, all of the device's")
    parser.add_argument("--device", choices=["cpu", "cuda"], required=True)
    parser.add_argument("--eager", action="store_true", help="compare eager with eager only")
    parser.add_argument("--no-torch-compile", action="store_true", help="on the CPU, leave that peer out")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--seconds", type=float, default=1, help="of timing, for each figure")
    parser.add_argument("--rounds", type=int, default=3, help="of interleaving, on the CPU")
    parser.add_argument("--json", type=Path, help="write every figure there too")
    args = parser.parse_args()
    if not args.workloads:
        names = subprocess.run([BENCH, "--list"], check=True, capture_output=True, text=True).stdout.split()
        args.workloads = [name for name in names if name.startswith("cpu-") == (args.device == "cpu")]

    print(f"PyTorch {torch.__version__}; times in ms", flush=True)
    table = {}
    for name, results in zip(
        args.workloads, (compare_on_cpu if args.device == "cpu" else compare_on_gpu)(args), strict=True
    ):
        table[name] = results
        print(summarise(name, results), flush=True)
        if args.json:
            args.json.write_text(json.dumps(table, indent=1))
    if any(math.isnan(result["ms"]) for results in table.values() for result in results.values()):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
