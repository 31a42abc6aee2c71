"""Checks that each folder includes only the folders that it is built on, and that no kernel dispatches."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# Each folder may include those before it in its parent's list. Files beside those folders may include any.
ORDERS = {
    "src": "base core backend ops transform compile formats image hub nn dist data models onnx predict "
    "tasks train",
    "src/backend/cpu": "vector loop image index product vendor recurrent linalg fft",
    "src/backend/cuda": "runtime jit vendor loop image index product hopper attention recurrent linalg fft",
    "src/compile": "graph schedule runtime control",
}
PUBLIC_ONLY = ("include", "cli", "examples", "bench")
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]')
# These lead to a backend's table of kernels, which a kernel must not come back to.
DISPATCHERS = re.compile(
    r"\b(bxi_launch_kernel|bxi_array_(copy|fill|conform)|bxi_backend_of|bxi_cuda_dispatch)\("
)


def order_objection(source: Path, header: Path) -> str | None:
    for parent, names in ORDERS.items():
        if not (source.parent.is_relative_to(parent) and header.parent.is_relative_to(parent)):
            continue
        user, used = (path.parent.relative_to(parent).parts[:1] for path in (source, header))
        order = names.split()
        for folder in (*user, *used):
            if folder not in order:
                return f"{parent}/{folder} has no place in the order in .ci/layers.py"
        if user and used and order.index(used[0]) > order.index(user[0]):
            return f"{parent}/{used[0]} is built on {parent}/{user[0]}"
    return None


def objection(source: Path, header: Path) -> str | None:
    """Why `source` may not include `header`, if it may not. Both are relative to the root."""
    user, used = source.parts, header.parts
    if used[0] == "include":
        return None
    if user[0] in PUBLIC_ONLY:
        return None if used[0] == user[0] else f"{user[0]}/ uses the public headers only"
    if used[0] != "src":
        return f"the library does not use {used[0]}/"
    if user[1] == used[1] == "backend" and len(used) > 3 and user[2] != used[2]:
        return "one backend does not use another"
    return order_objection(source, header)


def is_kernel(source: Path) -> bool:
    """Whether a file lies in one of a backend's folders, below its dispatcher."""
    return source.is_relative_to("src/backend") and len(source.parts) > 4


def violations(source: Path) -> Iterator[str]:
    relative = source.relative_to(ROOT)
    for number, line in enumerate(source.read_text().splitlines(), 1):
        if is_kernel(relative) and (call := DISPATCHERS.search(line)):
            yield f"{relative}:{number}: calls {call[1]}, but a kernel does not go back through a dispatcher"
        if not (match := INCLUDE.match(line)):
            continue
        candidates = (folder / match[1] for folder in (source.parent, ROOT / "src", ROOT / "tests", ROOT))
        header = next((path.resolve() for path in candidates if path.is_file()), None)
        if (
            header
            and header.is_relative_to(ROOT)
            and (reason := objection(relative, header.relative_to(ROOT)))
        ):
            yield f"{relative}:{number}: includes {match[1]}, but {reason}"


def main() -> int:
    paths = sorted(path for folder in ("src", *PUBLIC_ONLY) for path in (ROOT / folder).rglob("*"))
    found = [line for path in paths if path.suffix in (".c", ".h", ".cu") for line in violations(path)]
    for line in found:
        print(line)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
