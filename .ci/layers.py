"""Checks that each folder includes only the folders that it is built on."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# Each folder of src/ may include those before it.
ORDER = "base core backend ops transform compile formats image hub nn dist data models onnx predict train"
PUBLIC_ONLY = ("include", "cli", "examples", "bench")
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]')


def objection(source: Path, header: Path) -> str | None:
    """Why `source` may not include `header`, if it may not. Both are relative to the root."""
    user, used = source.parts, header.parts
    if used[0] == "include":
        return None
    if user[0] in PUBLIC_ONLY:
        return None if used[0] == user[0] else f"{user[0]}/ uses the public headers only"
    if used[0] != "src":
        return f"the library does not use {used[0]}/"
    order = ORDER.split()
    for folder in (user[1], used[1]):
        if folder not in order:
            return f"src/{folder} has no place in the order in .ci/layers.py"
    if order.index(used[1]) > order.index(user[1]):
        return f"src/{used[1]} is built on src/{user[1]}"
    if user[1] == used[1] == "backend" and len(used) > 3 and user[2] != used[2]:
        return "one backend does not use another"
    return None


def violations(source: Path) -> Iterator[str]:
    for number, line in enumerate(source.read_text().splitlines(), 1):
        if not (match := INCLUDE.match(line)):
            continue
        candidates = (folder / match[1] for folder in (source.parent, ROOT / "src", ROOT / "tests", ROOT))
        header = next((path.resolve() for path in candidates if path.is_file()), None)
        if header and header.is_relative_to(ROOT):
            relative = source.relative_to(ROOT)
            if reason := objection(relative, header.relative_to(ROOT)):
                yield f"{relative}:{number}: includes {match[1]}, but {reason}"


def main() -> int:
    paths = sorted(path for folder in ("src", *PUBLIC_ONLY) for path in (ROOT / folder).rglob("*"))
    found = [line for path in paths if path.suffix in (".c", ".h", ".cu") for line in violations(path)]
    for line in found:
        print(line)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
