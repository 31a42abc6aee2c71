"""The command line behind scripts/parity."""

import argparse
import importlib
import os
import sys
from collections import Counter
from pathlib import Path

from parity.runner import ROOT, Suite, device_fault, run_in_workers

# Each is a module of this package that has the functions of runner.Suite.
SUITES = {
    "ops": "every op that PyTorch has: values and gradients, on random shapes and options",
    "zoo": "every model's parameter names, shapes, default tag and preprocessing against timm's",
    "models": "`borax run` and `borax classify` against timm and torchvision",
    "transformers": "models in the layout of transformers against that library, from photo to output",
    "detection": "DETR and RT-DETR against transformers, from photo to boxes, and AP against pycocotools",
    "training": "optimisers, schedules, and ten steps of five models in f64",
    "recipes": "`borax train` and the loader against the same work in PyTorch: accuracy and time",
    "onnx": "models exported from PyTorch against ONNX Runtime, and the onnx package's operator cases",
    "export": "Borax's ONNX exports in ONNX Runtime: every op, and a model of each design",
    "files": "files, preprocessing, DLPack and the hub's cache against the libraries that define them",
}
# These take long, and want an idle machine.
ON_REQUEST = {"recipes"}


def parse(name: str, suite: Suite, arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog=f"scripts/parity {name}", description=SUITES[name])
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the build folder")
    parser.add_argument("--device", action="append", help="cpu or cuda[:N]; by default, each that is present")
    parser.add_argument("--jobs", type=int, default=1, help="processes, which share the cores (default: 1)")
    parser.add_argument("--seed", type=int, default=0, help="of everything random (default: 0)")
    suite.add_arguments(parser)
    options = parser.parse_intermixed_args(arguments)
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    if not (options.build / "libborax.so").exists():
        parser.error(f"{options.build} holds no libborax.so: run scripts/build")
    for device in options.device or []:
        if fault := device_fault(options.build, device):
            sys.exit(f"{parser.prog}: --device {device}: {fault}")
    options.threads = max(1, len(os.sched_getaffinity(0)) // options.jobs)
    return options


def main(arguments: list[str]) -> int:
    if arguments == ["list"]:
        print("\n".join(f"{name:14}{description}" for name, description in SUITES.items()))
        return 0
    chosen = [name for name in SUITES if name not in ON_REQUEST]
    if arguments and not arguments[0].startswith("-"):
        chosen, arguments = arguments[:1], arguments[1:]
        if chosen[0] not in SUITES:
            print(f"there is no suite '{chosen[0]}'; choose from: {', '.join(SUITES)}", file=sys.stderr)
            return 2
    # Spinning threads of one library would starve the other's.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    counts: Counter[str] = Counter()
    for name in chosen:
        suite: Suite = importlib.import_module(f"parity.{name}")
        for outcome in run_in_workers(suite, parse(name, suite, arguments)):
            counts[outcome.verdict] += 1
            print(f"{outcome.verdict:8}{name}/{outcome.name}: {outcome.detail}", flush=True)
    print(f"{counts['ok']} passed, {counts['FAILED']} failed, {counts['skipped']} skipped")
    return 1 if counts["FAILED"] or not counts["ok"] else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
