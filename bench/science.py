"""Factorisations and Fourier transforms beside PyTorch's, in one process and on the same memory.

    python3 bench/science.py --device cuda 'svd*' 'rfft*'

On a GPU, each call is followed by a wait. On the CPU both use one thread, and are timed by its CPU time. The
calls alternate, and each figure is the least of several rounds.
"""

import argparse
import ctypes
import fnmatch
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))
from parity.abi import Library  # noqa: E402

DTYPES = {torch.float32: "BX_F32", torch.float64: "BX_F64", torch.complex64: "BX_CF32"}


@dataclass
class Workload:
    peer: Callable[..., Any]
    shapes: list[list[int]]
    results: int = 0  # that the function gives through pointers
    axes: list[int] | None = None
    is_complex: bool = False


def workloads(on_gpu: bool) -> dict[str, Workload]:
    large = 2048 if on_gpu else 768
    matrices = [[4096, 4, 4], [256, 32, 32], [16, 128, 128], [large, large]]
    spectra = [[4096, 4, 4], [256, 32, 32], [4, 128, 128], [large // 2, large // 2]]
    lines = [[4096, 64], [512, 400], [256, 4096], [64, 1009], [1 << 20]]
    return {
        "cholesky": Workload(torch.linalg.cholesky, matrices),
        "solve": Workload(torch.linalg.solve, matrices),
        "inverse": Workload(torch.linalg.inv, matrices),
        "det": Workload(torch.linalg.det, matrices),
        "qr": Workload(torch.linalg.qr, [[256, 4, 4] if on_gpu else matrices[0], *matrices[1:]], results=2),
        "eigh": Workload(torch.linalg.eigh, spectra, results=2),
        "svd": Workload(lambda a: torch.linalg.svd(a, full_matrices=False), spectra, results=3),
        "fft": Workload(torch.fft.fft, lines, axes=[-1], is_complex=True),
        "rfft": Workload(torch.fft.rfft, lines, axes=[-1]),
        "fft/2": Workload(
            torch.fft.fft2, [[256, 32, 32], [8, 224, 224], [1024, 1024]], axes=[-2, -1], is_complex=True
        ),
        "rfft/3": Workload(
            lambda x: torch.fft.rfftn(x, dim=(-3, -2, -1)),
            [[16, 16, 16, 16], [128, 128, 128]],
            axes=[-3, -2, -1],
        ),
    }


def inputs_for(
    name: str, workload: Workload, shape: list[int], options: argparse.Namespace
) -> list[torch.Tensor]:
    dtype = torch.complex64 if workload.is_complex else getattr(torch, options.dtype)
    x = torch.randn(shape, dtype=dtype, device=options.device)
    if name in ("cholesky", "eigh"):
        x = x @ x.mT + torch.eye(shape[-1], device=options.device)
    return [x, x[..., :2].contiguous()] if name == "solve" else [x]


def bound(
    library: Library, name: str, workload: Workload, inputs: list[torch.Tensor], device: Any
) -> Callable[[], None]:
    """The call with its arguments converted ahead, which PyTorch's bindings do in C++."""
    given: list[Any] = [
        library.call("borrow", x.data_ptr(), x.shape, dtype=DTYPES[x.dtype], device=device) for x in inputs
    ]
    given += [(ctypes.c_void_p * 1)() for _ in range(workload.results)]
    given += [library.convert("bx_axes", workload.axes)] if workload.axes else []
    given += [None] * (len(library.headers.functions[f"bx_{name}"].parameters) - len(given))
    scope = library.call("scope_begin")
    library.call(name, *given)
    library.call("synchronize", device)
    if library.call("scope_end", scope):
        raise RuntimeError(library.call("last_error"))
    raw = library.library
    function = getattr(raw, f"bx_{name}")

    def call() -> None:
        scope = raw.bx_scope_begin()
        function(*given)
        raw.bx_synchronize(device)
        raw.bx_scope_end(scope)

    return call


def least_times(calls: list[Callable[[], Any]], clock: Callable[[], float], seconds: float) -> list[float]:
    least = [float("inf")] * len(calls)
    start, rounds = clock(), 0
    while rounds < 2 or clock() - start < seconds:
        rounds += 1
        for index, call in enumerate(calls):
            before = clock()
            call()
            least[index] = min(least[index], clock() - before)
    return least


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"])
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--dtype", default="float32", choices=("float32", "float64"))
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--seconds", type=float, default=0.1, help="for each row")
    options = parser.parse_args()
    on_gpu = options.device == "cuda"
    library = Library.open(options.build)
    device = library.struct("bx_device")
    library.call("device_parse", options.device, device)
    library.call("set_threads", 1)
    torch.set_num_threads(1)
    wait = torch.cuda.synchronize if on_gpu else lambda: None

    def compare(label: str, workload: Workload, shape: list[int]) -> None:
        name = label.partition("/")[0]
        inputs = inputs_for(name, workload, shape, options)
        wait()

        def peer() -> None:
            workload.peer(*inputs)
            wait()

        calls = [bound(library, name, workload, inputs, device), peer]
        ours, theirs = least_times(calls, time.perf_counter if on_gpu else time.thread_time, options.seconds)
        print(f"{label:9}{shape!s:20}{1e3 * ours:10.3f}{1e3 * theirs:10.3f}{theirs / ours:8.2f}", flush=True)

    print(f"{'':29}{'Borax ms':>10}{'PyTorch':>10}{'speed':>8}")
    for label, workload in workloads(on_gpu).items():
        for shape in workload.shapes if any(fnmatch.fnmatch(label, each) for each in options.names) else []:
            compare(label, workload, shape)


if __name__ == "__main__":
    main()
