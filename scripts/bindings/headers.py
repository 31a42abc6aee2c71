"""Reads the public headers. include/borax/bindings.h states the rules of ownership that this applies."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Type:
    """`const char *const *` has the name "char", two pointers, and is const at both ends."""

    name: str
    pointers: int = 0
    is_const: bool = False  # what the innermost pointer leads to
    is_input: bool = False  # what the outermost pointer leads to is const
    length: int | None = None  # of an array member


@dataclass(frozen=True)
class Variable:
    """A parameter or a member."""

    name: str
    type: Type
    doc: str = ""
    is_taken: bool = False


@dataclass(frozen=True)
class Function:
    """A function, or the type of a callback."""

    name: str
    result: Type
    parameters: tuple[Variable, ...]
    doc: str = ""
    header: str = ""
    is_result_owned: bool = False


@dataclass
class Api:
    """Each dictionary keeps the headers' order, in which a name comes before its uses."""

    constants: dict[str, int] = field(default_factory=dict)
    enums: dict[str, dict[str, int]] = field(default_factory=dict)
    aliases: dict[str, Type] = field(default_factory=dict)
    handles: list[str] = field(default_factory=list)  # opaque structs
    structs: dict[str, tuple[Variable, ...]] = field(default_factory=dict)
    callbacks: dict[str, Function] = field(default_factory=dict)  # a member's own type is "STRUCT_MEMBER"
    functions: dict[str, Function] = field(default_factory=dict)


COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
CALLBACK = re.compile(r"(.*?)\(\*(\w+)\)\s*\((.*)\)", re.DOTALL)
DECLARATOR = re.compile(r"((?:\*\s*(?:const\b\s*)?)*)(\w+)(?:\[(\w+)\])?")
LIMITS = {"INT32_MIN": -(2**31), "INT64_MAX": 2**63 - 1}


def prose(comment: str) -> str:
    inner = re.sub(r"^/\*+<?|\*/$", "", comment)
    return re.sub(r"^ *\* ?", "", inner, flags=re.MULTILINE).strip()


def statements(text: str) -> Iterator[tuple[str, str, str]]:
    """Each statement at the top level: the comment that describes it, its code, and the comment after it."""
    depth, start, above = 0, 0, ""
    for token in re.finditer(r"/\*.*?\*/|\n\n|[{}]|;(?: +(/\*.*?\*/))?", text, re.DOTALL):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if depth == 0 and token[0].startswith(";"):
            yield above, text[start : token.start()].strip(), prose(token[1] or "")
            start = token.end()
        elif not text[start : token.start()].strip():
            above, start = prose(token[0]) if token[0].startswith("/**") else "", token.end()


def variables(api: Api, code: str, doc: str = "") -> Iterator[Variable]:
    """Those of a declaration such as `const char *name, *family`."""
    base = re.fullmatch(r"\s*(const\s+)?(?:struct\s+)?(\w+)(.*)", code, re.DOTALL)
    for declarator in base[3].split(",") if base else [code]:
        if not base or not (parts := DECLARATOR.fullmatch(declarator.strip())):
            raise ValueError(f"cannot read the declaration {code!r}")
        stars, name, length = parts.groups()
        pointers, is_const = stars.count("*"), bool(base[1])
        is_input = is_const if pointers < 2 else "const" in stars
        count = None if length is None else int(api.constants.get(length, length))
        yield Variable(name, Type(base[2], pointers, is_const, is_input, count), doc)


def function(
    api: Api, head: str, parameters: str, doc: str = "", header: str = "", marks: str = ""
) -> Function:
    (named,) = variables(api, head)
    given = [] if parameters.strip() == "void" else [next(variables(api, p)) for p in parameters.split(",")]
    taken = set(re.findall(r"@takes (\w+)", marks))
    if re.search(r"@(?!takes \w|borrowed\b)", marks) or taken - {p.name for p in given}:
        raise ValueError(f"{named.name} has a mark that does not fit it: {marks}")
    taken |= {p.name for p in given if p.type.name == "bx_modules" or re.search("(?<!_on)_free$", named.name)}
    result = named.type
    is_owned = result.pointers > 0 and not result.is_const and result.name != "void"
    is_owned &= "@borrowed" not in marks and not named.name.endswith(("_keep", "_hoist"))
    marked = tuple(Variable(p.name, p.type, is_taken=p.name in taken) for p in given)
    return Function(named.name, result, marked, doc, header, is_owned)


def members(api: Api, struct: str, body: str) -> Iterator[Variable]:
    for above, code, after in statements(body):
        if callback := CALLBACK.fullmatch(code):
            name = f"{struct}_{callback[2]}"
            api.callbacks[name] = function(api, f"{callback[1]} {name}", callback[3])
            yield Variable(callback[2], Type(name), after or above)
        else:
            yield from variables(api, code, after or above)


def read_statement(api: Api, header: str, doc: str, code: str, marks: str) -> None:
    bare = COMMENT.sub("", code)
    if found := re.fullmatch(r"BX_API\s+([^(]*)\((.*)\)", bare, re.DOTALL):
        declared = function(api, found[1], found[2], doc, header, marks)
        api.functions[declared.name] = declared
    elif found := re.fullmatch(r"(?:typedef )?enum (?:\w+ )?\{(.*)\} ?(\w*)", bare, re.DOTALL):
        values = {name: int(value) for name, value in re.findall(r"(\w+) =\s+(-?\d+)", found[1])}
        if len(values) != len(re.findall(r"\bBX_\w+", found[1])):
            raise ValueError(f"{header}: each enumerator of {found[2]} needs a number")
        (api.enums.setdefault(found[2], {}) if found[2] else api.constants).update(values)
    elif found := re.fullmatch(r"typedef struct (\w+) \{(.*)\} \1", code, re.DOTALL):
        api.structs[found[1]] = tuple(members(api, found[1], found[2]))
    elif found := re.fullmatch(r"typedef struct (\w+) \1", bare):
        api.handles.append(found[1])
    elif found := CALLBACK.fullmatch(bare.removeprefix("typedef ")):
        api.callbacks[found[2]] = function(api, f"{found[1]} {found[2]}", found[3], doc, header)
    elif bare.startswith("typedef "):
        api.aliases |= {alias.name: alias.type for alias in variables(api, bare.removeprefix("typedef "))}
    else:
        raise ValueError(f"{header}: cannot read {code!r}")


def read_header(api: Api, path: Path, seen: set[Path]) -> None:
    seen.add(path)
    text = path.read_text()
    for name in re.findall(r"^#include <borax/(\w+\.h)>", text, re.MULTILINE):
        if path.with_name(name) not in seen:
            read_header(api, path.with_name(name), seen)
    for name, value in re.findall(r"^#define (BX_\w+) \(?(-?\d+|INT\d+_M\w+)U?\)?$", text, re.MULTILINE):
        api.constants[name] = int(LIMITS.get(value, value))
    text = re.sub(r"^(?:#(?:.*\\\n)*|//|BX_(?:BEGIN|END)_DECLS).*", "", text, flags=re.MULTILINE)
    for doc, code, marks in statements(text):
        read_statement(api, path.name, doc, code, marks)


def read() -> Api:
    api = Api()
    read_header(api, ROOT / "include" / "borax" / "borax.h", set())
    return api
