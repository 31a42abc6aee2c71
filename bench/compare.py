#!/usr/bin/env python3
"""Runs borax-bench beside its peers, and prints each ratio: the fastest peer's time over Borax's.

On a GPU the peers are PyTorch eager and torch.compile, each replayed as a CUDA graph. On the CPU they are
PyTorch eager in both layouts, torch.compile and ONNX Runtime, interleaved with Borax because CPU times drift.
With --against, the only peer is another build of borax-bench, and PyTorch only exports ONNX files.
deployed.py compares int8 and bf16 on the CPU, with OpenVINO too.
"""

import argparse
import importlib.metadata
import json
import math
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from multiprocessing.managers import SyncManager
from pathlib import Path
from typing import Any

BUILD = Path(__file__).resolve().parent.parent / "build"
FAILED = {"ms": math.nan}
SPAWN = multiprocessing.get_context("spawn")
ALWAYS_AUTOTUNED = ("mapslices", "upsample-fwd")  # whole networks take many minutes

Figures = dict[str, Any]  # of one side on one workload
Results = dict[str, Figures]  # by side


def attempt(what: str, action: Callable[[], Any], otherwise: Any = None) -> Any:
    try:
        return action()
    except Exception as error:
        print(f"{what} failed: {error!r:.300}", file=sys.stderr, flush=True)
        return otherwise


# ---- Borax ----


def run_borax(args: argparse.Namespace, program: Path, names: list[str], eager: bool) -> dict[str, Figures]:
    """By workload. One that fails, or whose result is wrong, says so on stderr and is left out."""
    command = [str(program), "--device", args.device, "--seconds", str(args.seconds), *names]
    command += ["--threads", str(args.threads)] if args.threads else []
    command += ["--eager"] if eager else []
    command += ["--small"] if args.small else []
    if any(name.startswith("onnx-") for name in names):
        command += ["--onnx-folder", str(args.onnx_folder)]
    output = subprocess.run(command, check=False, stdout=subprocess.PIPE, text=True).stdout
    rows = [json.loads(line) for line in output.splitlines()]
    return {row["workload"]: row for row in rows if row["correct"]}


def listed_by(program: Path) -> list[str]:
    return subprocess.run([program, "--list"], check=True, capture_output=True, text=True).stdout.split()


def median_figures(rounds: list[Figures]) -> Figures:
    if any(math.isnan(figures["ms"]) for figures in rounds):
        return FAILED
    return {**rounds[0], "ms": statistics.median(figures["ms"] for figures in rounds)}


def compare_builds(args: argparse.Namespace) -> Iterator[Results]:
    unknown = set(listed_by(args.bench)) - set(listed_by(args.against))
    for name in unknown.intersection(args.workloads):
        print(f"{args.against} has no workload named {name}", file=sys.stderr)
    known = [name for name in args.workloads if name not in unknown]
    ours, theirs = [], []
    for _ in range(args.rounds):
        ours.append(run_borax(args, args.bench, args.workloads, args.eager))
        theirs.append(run_borax(args, args.against, known, args.eager) if known else {})
    for name in args.workloads:
        yield {
            who: median_figures([found.get(name, FAILED) for found in rounds])
            for who, rounds in {"borax": ours, "other build": theirs}.items()
        }


# ---- Peers ----


def export_missing(args: argparse.Namespace) -> bool:
    """Writes the files of the onnx-* workloads. True if all went well."""
    suffix = "-small.onnx" if args.small else ".onnx"
    onnx_names = [name for name in args.workloads if name.startswith("onnx-")]
    missing = [name for name in onnx_names if not (args.onnx_folder / f"{name}{suffix}").exists()]
    if not missing:
        return True
    from peers import exported

    with ProcessPoolExecutor(args.jobs, SPAWN) as pool:
        futures = {name: pool.submit(exported.export, name, args.small, args.onnx_folder) for name in missing}
        outcomes = [attempt(f"exporting {name}", future.result, FAILED) for name, future in futures.items()]
    return FAILED not in outcomes


def time_gpu_peers(args: argparse.Namespace, name: str, turn: AbstractContextManager[Any]) -> Results:
    """torch.compile gets ready before `turn`, within which nothing else uses the GPU."""
    import torch
    from peers import common, timing

    def build(wrap: common.Wrap) -> common.Call:
        return timing.find(name, common.Place(args.device, args.small))(wrap)

    def measure(peer: str, make: Callable[[], common.Call], held: int) -> Figures:
        def figures() -> Figures:
            return timing.time_on_gpu(make(), held, as_graph, args.seconds)

        return attempt(f"{peer} on {name}", figures, FAILED)

    # PyTorch's CTC copies the lengths from the host, which a CUDA graph cannot hold.
    as_graph = not args.eager and not name.startswith("ctc")
    timing.configure(args.device, args.threads)
    later: dict[str, common.Wrap] = {"torch eager" if args.eager else "torch graph": timing.unchanged}
    if args.max_autotune or (args.compiles and name.startswith(ALWAYS_AUTOTUNED)):
        later["max-autotune"] = partial(torch.compile, mode="max-autotune-no-cudagraphs")
    held = timing.allocated_bytes()
    warm_up = partial(timing.warmed_up, build, torch.compile)
    # In a list, so that measuring it lets go of its memory.
    ready = [attempt(f"compiling {name}", warm_up)] if args.compiles else []
    with turn:
        results = {}
        if ready:
            results["torch.compile"] = measure("torch.compile", ready.pop, held) if ready[0] else FAILED
        for peer, wrap in later.items():
            torch._dynamo.reset()
            results[peer] = measure(peer, partial(build, wrap), timing.allocated_bytes())
        torch.cuda.empty_cache()
    return results


class Turns(AbstractContextManager[None]):
    """Lets processes in one at a time, once all are waiting. None goes on until all have been."""

    def __init__(self, manager: SyncManager, count: int) -> None:
        self.everyone, self.lock = manager.Barrier(count), manager.Lock()

    def __enter__(self) -> None:
        self.everyone.wait()
        self.lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self.lock.release()
        self.everyone.wait()


def time_gpu_peers_together(args: argparse.Namespace, names: list[str]) -> list[Results]:
    if len(names) == 1:
        return [time_gpu_peers(args, names[0], nullcontext())]
    share = max(1, len(os.sched_getaffinity(0)) // len(names))
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(share))
    with SPAWN.Manager() as manager, ProcessPoolExecutor(len(names), SPAWN) as pool:
        turns = Turns(manager, len(names))
        futures = [pool.submit(time_gpu_peers, args, name, turns) for name in names]
        return [attempt("a peer's process", future.result, {"torch": FAILED}) for future in futures]


def compare_on_gpu(args: argparse.Namespace) -> Iterator[Results]:
    side = "borax eager" if args.eager else "borax"
    for first in range(0, len(args.workloads), args.jobs):
        names = args.workloads[first : first + args.jobs]
        peers = time_gpu_peers_together(args, names)
        ours = run_borax(args, args.bench, names, args.eager)
        for name, results in zip(names, peers, strict=True):
            yield {side: ours.get(name, FAILED), **results}


def compare_on_cpu(args: argparse.Namespace) -> Iterator[Results]:
    from peers import common, timing

    def time_borax(name: str, eager: bool) -> float:
        return run_borax(args, args.bench, [name], eager).get(name, FAILED)["ms"]

    args.threads = timing.configure(args.device, args.threads)
    at = common.Place(args.device, args.small)
    for name in args.workloads:
        eager = args.eager or "housing" in name
        timers: dict[str, Callable[[], float]] = {"borax eager": partial(time_borax, name, True)}
        if not eager:
            timers["borax"] = partial(time_borax, name, False)
        set_up = partial(timing.cpu_timers, name, at, args.seconds, eager, not args.no_torch_compile)
        timers |= attempt(f"setting up the peers of {name}", set_up, {"torch eager": lambda: math.nan})
        rounds: dict[str, list[Figures]] = {who: [] for who in timers}
        for _ in range(args.rounds):
            for who, measure in timers.items():
                time.sleep(0.2)  # for the last one's threads to stop spinning
                rounds[who].append({"ms": measure()})
        yield {who: median_figures(figures) for who, figures in rounds.items()}


# ---- The table ----


def best_peer(results: Results, prefix: str = "") -> Figures:
    """FAILED if any failed, since that one might have been the fastest."""
    peers = [figures for who, figures in results.items() if who.startswith(prefix) and "borax" not in who]
    return min(peers, key=lambda figures: -1 if math.isnan(figures["ms"]) else figures["ms"])


def own_figures(results: Results) -> Figures:
    return results.get("borax") or results["borax eager"]


def ratio_of(results: Results) -> float:
    return best_peer(results)["ms"] / own_figures(results)["ms"]


def summarise(name: str, results: Results) -> str:
    line = f"{name:44}ratio {ratio_of(results):5.2f}"
    if "borax" in results and "borax eager" in results:
        line += f"  eager {best_peer(results, 'torch eager')['ms'] / results['borax eager']['ms']:5.2f}"
    if best_peer(results).get("peak_mib") and "peak_mib" in own_figures(results):
        line += f"  memory {own_figures(results)['peak_mib'] / best_peer(results)['peak_mib']:4.2f}"
    return f"{line}  |  " + ", ".join(f"{who} {figures['ms']:.4g}" for who, figures in results.items())


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", help="as for borax-bench; by default, all of the device's")
    add("--survey", action="store_true", help="add the single ops that bench/survey.txt lists")
    add("--device", choices=["cpu", "cuda"], help="needed unless you only export")
    add("--bench", type=Path, default=BUILD / "borax-bench", help="the borax-bench to time")
    add("--against", type=Path, metavar="PROGRAM", help="compare with this borax-bench, and with no peer")
    add("--export", action="store_true", help="only write the files of the onnx-* workloads")
    add("--onnx-folder", type=Path, default=BUILD / "onnx", help="where those files are kept")
    add("--jobs", type=int, default=1, help="on a GPU, compile so many peers at once, then time each")
    add("--eager", action="store_true", help="compare eager with eager only")
    add("--no-torch-compile", action="store_true", help="leave that peer out")
    add("--max-autotune", action="store_true", help="on a GPU, add that mode of torch.compile")
    add("--small", action="store_true", help="shrink each workload, to try it out")
    add("--threads", type=int)
    add("--seconds", type=float, default=1, help="of timing, for each figure")
    add("--rounds", type=int, help="of interleaving: 3 on the CPU, and 1 for --against on a GPU")
    add("--json", type=Path, help="write every figure there too")
    args = parser.parse_args()
    if not args.device and not args.export:
        parser.error("--device is needed")
    args.compiles = not (args.eager or args.no_torch_compile)
    if args.rounds is None:
        args.rounds = 3 if args.device == "cpu" else 1
    if args.jobs < 1 or args.rounds < 1:
        parser.error("--jobs and --rounds must be at least 1")
    for program in filter(None, (args.bench, args.against)):
        if not program.is_file():
            parser.error(f"there is no program {program}")
    if any(name.lower().endswith(".onnx") for name in args.workloads):
        parser.error("time an ONNX file with borax-bench itself, which takes its inputs")
    if args.survey:
        args.workloads += Path(__file__).with_name("survey.txt").read_text().split()
    if not args.workloads:
        on_cpu = args.device == "cpu" and not args.export
        args.workloads = [name for name in listed_by(args.bench) if name.startswith("cpu-") == on_cpu]
    return args


def main() -> None:
    args = parse_arguments()
    if not args.export:
        # A device that cannot be used is reported before anything slow.
        probe = [args.bench, "--device", args.device, "--seconds", "1e-3", "--no-check", "cpu-housing-step"]
        if subprocess.run(probe, check=False, stdout=subprocess.DEVNULL).returncode:
            raise SystemExit(1)
    is_exported = export_missing(args)
    if args.export:
        raise SystemExit(0 if is_exported else 1)
    compare = compare_builds if args.against else compare_on_cpu if args.device == "cpu" else compare_on_gpu
    peer = args.against or f"PyTorch {importlib.metadata.version('torch')}"
    print(f"Beside {peer}; times in ms, and memory as Borax's peak over the peer's", flush=True)
    table = {}
    for name, results in zip(args.workloads, compare(args), strict=True):
        table[name] = results
        print(summarise(name, results), flush=True)
        if args.json:
            args.json.write_text(json.dumps(table, indent=1))
    ratios = [ratio_of(results) for results in table.values()]
    if any(math.isnan(figures["ms"]) for results in table.values() for figures in results.values()):
        raise SystemExit(1)
    print(f"{'geometric mean':44}ratio {statistics.geometric_mean(ratios):5.2f}")


if __name__ == "__main__":
    main()
