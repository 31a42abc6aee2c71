"""usage: reference.py OUTPUT.html

Writes the API reference: every declaration in the public headers with its comment, indexed and cross-linked.
"""

import html
import re
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

HEADERS = Path(__file__).resolve().parent.parent / "include" / "borax"
FIRST = ("base", "tensor", "device")

PLUMBING = re.compile(
    r"^// clang-format off$.*?^// clang-format on$"
    r"|^(?:#\s*(?:if|else|endif|include|define BORAX_\w+_H$|define BX_API\b)|BX_(?:BEGIN|END)_DECLS$)[^\n]*",
    re.MULTILINE | re.DOTALL,
)
COMMENT = re.compile(r"^(/\*.*?\*/)", re.MULTILINE | re.DOTALL)
DEFINITION = re.compile(
    r"^BX_API [^(]*?(\w+)\(|^#define (\w+)|^typedef [^({]*\(\*(\w+)\)|^(?:}|typedef [^({;]*) \*?(\w+);"
    r"|^    (BX_\w+)(?= =|,)",
    re.MULTILINE,
)
NAME = re.compile(r"\b(?:bx|BX)_\w+")
STYLE = """
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
body { margin: 0; display: grid; grid-template-columns: 11rem minmax(0, 62rem) }
nav { position: sticky; top: 0; height: 100vh; overflow: auto; padding: 1rem; box-sizing: border-box }
nav a { display: block }
main { padding: 0 1.5rem 4rem }
h2 { border-bottom: 1px solid #8886; margin-top: 3rem }
pre { background: #8881; padding: .6rem .8rem; margin: .5rem 0; overflow: auto; font-size: .85rem }
section { margin: 1.5rem 0 }
section > :not(:first-child) { margin: .5rem 0 .5rem 1.5rem }
a { color: light-dark(#0b5cad, #7db7ff); text-decoration: none }
:target { background: #fc04 }
#index + p { columns: 17rem; font-family: monospace }
"""


@dataclass
class Entry:
    """Declarations and the comment above them. Either may be empty."""

    comment: str
    code: str


def comment_text(comment: str) -> str:
    inner = comment.removeprefix("/**").removeprefix("/*").removesuffix("*/")
    return re.sub(r"^ \* ?", "", inner, flags=re.MULTILINE).strip()


def entries(header: Path) -> Iterator[Entry]:
    """A comment describes what follows it, up to an empty line."""
    parts = COMMENT.split(PLUMBING.sub("", header.read_text()))
    for comment, rest in zip(["", *parts[1::2]], parts[::2], strict=True):
        described, *others = re.split(r"\n\n+(?=\S)", rest.rstrip())
        if comment or described.strip():
            yield Entry(comment_text(comment), described.strip())
        yield from (Entry("", code) for code in others)


def defined_in(code: str) -> list[str]:
    return ["".join(groups) for groups in DEFINITION.findall(code)]


def linked(text: str, known: set[str], defines: list[str] | None = None) -> str:
    """Escapes text and links its names. The first mention of one that it defines is that name's anchor."""
    pending = set(defines or ())

    def link(match: re.Match[str]) -> str:
        name = match[0]
        if name in pending:
            pending.remove(name)
            return f'<b id="{name}">{name}</b>'
        return f'<a href="#{name}">{name}</a>' if name in known else name

    return NAME.sub(link, html.escape(text, quote=False))


def prose(comment: str, known: set[str]) -> Iterator[str]:
    for paragraph in filter(None, comment.split("\n\n")):
        if paragraph.startswith("  "):
            yield f"<pre>{linked(textwrap.dedent(paragraph), known)}</pre>"
        else:
            text = re.sub(r"`([^`]+)`", r"<code>\1</code>", linked(paragraph, known))
            yield "<p>" + text.replace("\n- ", "<br>• ") + "</p>"


def render(entry: Entry, known: set[str]) -> str:
    if heading := re.fullmatch(r"---- (.*) ----", entry.comment):
        return f"<h3>{linked(heading[1], known)}</h3>" + render(Entry("", entry.code), known)
    code = entry.code.replace("BX_API ", "")
    # Continued lines were aligned under a parenthesis that has just moved left.
    code = re.sub(r"(?<=,\n) {7}(?= {8})", "", code) if "BX_API" in entry.code else code
    declarations = [f"<pre>{linked(code, known, defined_in(entry.code))}</pre>"] if code else []
    body = "".join([*declarations, *prose(entry.comment, known)])
    return f"<section>{body}</section>" if code else body


def page() -> str:
    others = sorted(path.stem for path in HEADERS.glob("*.h") if path.stem not in (*FIRST, "borax"))
    topics = {topic: list(entries(HEADERS / f"{topic}.h")) for topic in (*FIRST, *others)}
    known = {name for topic in topics.values() for entry in topic for name in defined_in(entry.code)}
    lines = [
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>Borax API reference</title>',
        f"<style>{STYLE}</style><nav>",
        *(f'<a href="#{topic}.h">{topic}.h</a>' for topic in topics),
        '<a href="#index">Index</a></nav><main><h1>Borax API reference</h1>',
        "<p><code>#include &lt;borax/borax.h&gt;</code> declares everything here.</p>",
    ]
    for topic, content in topics.items():
        lines += [f'<h2 id="{topic}.h">{topic}.h</h2>', *(render(entry, known) for entry in content)]
    index = "<br>".join(linked(name, known) for name in sorted(known, key=str.lower))
    return "\n".join([*lines, f'<h2 id="index">Index</h2><p>{index}</p></main></html>\n'])


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    Path(sys.argv[1]).write_text(page(), encoding="utf-8")
