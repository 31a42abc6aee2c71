"""Times the peers. A figure is the median over batches of calls, each ending in a wait for the device."""

import ctypes
import gc
import io
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from peers import single
from peers.common import NCHW, Builder, Call, Place, Wrap

BATCHES = 9
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def find(name: str, at: Place) -> Builder:
    if ":" in name:
        return partial(single.build, name, at)
    # These take seconds to import.
    from peers import everyday, headline

    if name in everyday.WORKLOADS:
        return partial(everyday.WORKLOADS[name], at)
    return headline.Headline(at.device, at.small).find(name)


def median_ms(call: Call, wait: Call, seconds: float) -> float:
    def batch(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        wait()
        return (time.perf_counter() - start) / calls

    batch(3)
    calls = max(1, int(seconds / BATCHES / batch(3)))
    return 1e3 * statistics.median(batch(calls) for _ in range(BATCHES))


def unchanged(f: Any) -> Any:
    return f


def configure(device: str, threads: int | None) -> int:
    """Gives PyTorch its best settings, and returns its number of threads."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True
    if device == "cpu":
        # PyTorch has no CPU cache of its own, and is much slower if malloc gives freed memory back.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(M_MMAP_MAX, 0)
    if threads:
        torch.set_num_threads(threads)
    return torch.get_num_threads()


# ---- GPU ----


def as_graph(call: Call) -> Call:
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


def warmed_up(build: Builder, wrap: Wrap) -> Call:
    """Compiles, but leaves cuDNN to time its kernels at the next call, when the GPU is not shared."""
    torch._dynamo.reset()
    # This flag is part of the key under which PyTorch keeps cuDNN's choices.
    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False
    try:
        call = build(wrap)
        call()
    finally:
        torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = False, True
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return call


def allocated_bytes() -> int:
    gc.collect()
    return torch.cuda.memory_allocated()


def time_on_gpu(call: Call, held_by_others: int, as_one_graph: bool, seconds: float) -> dict[str, float]:
    for _ in range(2):
        call()
    torch.cuda.reset_peak_memory_stats()
    call()
    peak_mib = (torch.cuda.max_memory_allocated() - held_by_others) / 2**20
    ms = median_ms(as_graph(call) if as_one_graph else call, torch.cuda.synchronize, seconds)
    return {"ms": ms, "peak_mib": peak_mib}


# ---- CPU ----


def onnx_runtime_call(name: str, at: Place) -> Call | None:
    import onnxruntime

    from peers import headline

    match = headline.MODEL_WORKLOAD.fullmatch(name)
    if not match or match["train"]:
        return None
    x, model = torch.randn(at.sized(int(match["batch"]), 2), 3, 224, 224), io.BytesIO()
    net = headline.create_model(match["model"]).eval()
    torch.onnx.export(net, (x,), model, input_names=["x"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(model.getvalue(), options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, {"x": x.numpy()})


def cpu_timers(
    name: str, at: Place, seconds: float, eager: bool, torch_compile: bool
) -> dict[str, Callable[[], float]]:
    from peers import headline

    torch._dynamo.reset()
    calls = {"torch eager": find(name, at)(unchanged)}
    if headline.MODEL_WORKLOAD.fullmatch(name):
        calls["torch eager NCHW"] = headline.Headline(at.device, at.small, NCHW).find(name)(unchanged)
    if not eager and torch_compile:
        calls["torch.compile"] = find(name, at)(torch.compile)
    if not eager and (call := onnx_runtime_call(name, at)):
        calls["onnx runtime"] = call
    for call in calls.values():
        call()
    return {who: partial(median_ms, call, lambda: None, seconds) for who, call in calls.items()}
