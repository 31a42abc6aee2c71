"""Writes the low-level bindings of each language from the public headers: python3 -m scripts.bindings"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from . import headers, julia, python

# The generated files that are kept in the repository.
EMITTERS: dict[str, Callable[[headers.Api], str]] = {
    "julia/src/LibBorax.jl": julia.emit,
    "python/borax/_c.pyi": python.emit_stub,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python3 -m scripts.bindings", description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file is stale")
    parser.add_argument(
        "--python-table", type=Path, metavar="FILE", help="write only this, for a wheel's build"
    )
    arguments = parser.parse_args()
    api = headers.read()
    if arguments.python_table:
        arguments.python_table.write_text(python.emit_table(api))
        return 0
    status = 0
    for name, emit in EMITTERS.items():
        path: Path = headers.ROOT / name
        text = emit(api)
        if path.exists() and path.read_text() == text:
            continue
        if arguments.check:
            print(f"{name} is stale: run {parser.prog}", file=sys.stderr)
            status = 1
        else:
            path.write_text(text)
    return status


sys.exit(main())
