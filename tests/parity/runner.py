"""Runs a suite's checks in worker processes, so that a crash in one is reported and the rest still run."""

import fnmatch
import multiprocessing
import sys
import traceback
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Literal, Protocol

import torch

from parity.abi import Library

ROOT = Path(__file__).resolve().parents[2]


@dataclass
class Outcome:
    verdict: Literal["ok", "FAILED", "skipped"]
    name: str
    detail: str


def judge(passed: bool, name: str, detail: str) -> Outcome:
    return Outcome("ok" if passed else "FAILED", name, detail)


class Suite(Protocol):
    def add_arguments(self, parser: ArgumentParser) -> None: ...

    def names(self, options: Namespace) -> list[str]:
        """What to check. Workers are forked afterwards, so this starts neither threads nor CUDA."""

    def check(self, name: str, options: Namespace) -> Iterator[Outcome]: ...


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    found = fnmatch.filter(names, pattern)
    if not found:
        sys.exit(f"nothing is named '{pattern}'")
    return found


def devices_present(build: Path) -> list[str]:
    library = Library.open(build)
    has_gpu = library.call("device_count", library.headers.constants["BX_DEVICE_CUDA"]) > 0
    return ["cpu", "cuda"] if has_gpu else ["cpu"]


def open_device(build: Path, name: str) -> str | None:
    library = Library.open(build)
    device = library.struct("bx_device")
    if library.call("device_parse", name, device) or library.call("device_check", device):
        return str(library.call("last_error"))
    return None


def device_fault(build: Path, name: str) -> str | None:
    """Why a device cannot be used, if it cannot. A child asks, since no fork can use its parent's GPU."""
    with multiprocessing.get_context("fork").Pool(1) as child:
        return child.apply(open_device, (build, name))


def work(suite: Suite, options: Namespace, parent: Connection) -> None:
    """Answers each name with its outcomes, and then None."""
    torch.set_num_threads(options.threads)
    options.device = options.device or devices_present(options.build)
    while name := parent.recv():
        try:
            for outcome in suite.check(name, options):
                parent.send(outcome)
        except Exception:
            parent.send(Outcome("FAILED", name, traceback.format_exc()))
        parent.send(None)


def run_in_workers(suite: Suite, options: Namespace) -> Iterator[Outcome]:
    waiting = suite.names(options)
    busy: dict[Connection, tuple[BaseProcess, str]] = {}

    def assign(connection: Connection, worker: BaseProcess) -> None:
        name = waiting.pop(0) if waiting else None
        connection.send(name)
        if name:
            busy[connection] = worker, name
        else:
            worker.join()

    while waiting or busy:
        while waiting and len(busy) < options.jobs:
            ours, theirs = multiprocessing.Pipe()
            # Forking saves each worker the seconds that importing PyTorch takes.
            context = multiprocessing.get_context("fork")
            started = context.Process(target=work, args=(suite, options, theirs), daemon=True)
            started.start()
            theirs.close()
            assign(ours, started)
        ready = wait(busy)
        for connection in [each for each in busy if each in ready]:
            worker, name = busy[connection]
            try:
                outcome = connection.recv()
            except (EOFError, ConnectionError):
                del busy[connection]
                worker.join()
                yield Outcome("FAILED", name, f"the process died with status {worker.exitcode}")
                continue
            if outcome:
                yield outcome
            else:
                del busy[connection]
                assign(connection, worker)
