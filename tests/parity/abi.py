"""libborax through ctypes, with every constant, struct and signature read from the public headers."""

import ctypes
import functools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

INCLUDE = Path(__file__).resolve().parents[2] / "include" / "borax"

C_TYPES: dict[str, Any] = {
    "void": None,
    "unsigned": ctypes.c_uint,
    **{name: getattr(ctypes, f"c_{name}") for name in ("bool", "char", "int", "float", "double", "size_t")},
    **{
        f"{sign}int{bits}_t": getattr(ctypes, f"c_{sign}int{bits}")
        for sign in ("", "u")
        for bits in (8, 16, 32, 64)
    },
}


@dataclass
class Declaration:
    """A parameter or a member. `type` has no qualifiers and no spaces, as in "bx_tensor*"."""

    type: str
    name: str
    length: str | None = None


@dataclass
class Function:
    header: str
    result: str
    parameters: list[Declaration]


def declarations(text: str) -> list[Declaration]:
    """Reads one declaration, which may name several things: "int64_t height, width"."""
    if callback := re.search(r"\(\*(\w+)\)", text):
        return [Declaration("void*", callback[1])]
    base, rest = re.sub(r"\b(const|struct)\b", "", text).replace("*", " *").split(maxsplit=1)
    found = re.findall(r"([*\s]*)(\w+)(?:\[(\w*)\])?", rest)
    return [Declaration(base + "*" * stars.count("*"), name, length or None) for stars, name, length in found]


class Headers:
    def __init__(self, folder: Path) -> None:
        self.constants: dict[str, int] = {}
        self.types = dict(C_TYPES)
        self.structs: dict[str, list[Declaration]] = {}
        self.functions: dict[str, Function] = {}
        for path in sorted(folder.glob("*.h")):
            self.read(path.name, re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.DOTALL))

    def read(self, header: str, text: str) -> None:
        for name, value in re.findall(r"^#define (\w+) (\d+)\s*$", text, re.MULTILINE):
            self.constants[name] = int(value)
        for body, name in re.findall(r"typedef enum \w*\s*\{(.*?)\}\s*(\w+);", text, re.DOTALL):
            self.types[name] = ctypes.c_int
            number = -1
            for member, given in re.findall(r"(\w+)\s*(?:=\s*(-?\w+))?[^,]*", body):
                number = self.number(given) if given else number + 1
                self.constants[member] = number
        for body, name in re.findall(r"typedef struct \w*\s*\{([^{}]*)\}\s*(\w+);", text):
            self.structs[name] = [each for line in body.split(";")[:-1] for each in declarations(line)]
        for base, name in re.findall(r"typedef (\w+_t) (\w+);", text):
            self.types[name] = self.types[base]
        for name in re.findall(r"typedef [^(;{]*\(\*(\w+)\)", text):
            self.types[name] = ctypes.c_void_p
        for start, listed in re.findall(r"^BX_API ([^(]*)\(([^;]*)\);", text, re.MULTILINE):
            [function] = declarations(start)
            each = [] if listed == "void" else re.split(r",(?![^(]*\))", listed)
            parameters = [declarations(parameter)[0] for parameter in each]
            self.functions[function.name] = Function(header, function.type, parameters)

    def number(self, text: str) -> int:
        return self.constants[text] if text in self.constants else int(text, 0)

    def ctype(self, name: str) -> Any:
        if name.endswith("*"):
            return ctypes.c_char_p if name == "char*" else ctypes.c_void_p
        if name not in self.types:
            fields = [
                (member.name, self.ctype(member.type) * self.number(member.length))
                if member.length
                else (member.name, self.ctype(member.type))
                for member in self.structs[name]
            ]
            self.types[name] = type(name, (ctypes.Structure,), {"_fields_": fields})
        return self.types[name]


class Library:
    """Calls functions by their names, less "bx_", turning Python's values into the declared types."""

    def __init__(self, path: Path) -> None:
        self.headers = Headers(INCLUDE)
        self.library = ctypes.CDLL(str(path))

    @staticmethod
    @functools.cache
    def open(build: Path) -> "Library":
        return Library(build.resolve() / "libborax.so")

    def struct(self, type_name: str, /, **members: Any) -> Any:
        """Sets `size` too, where the struct begins with it."""
        declared = {member.name: member for member in self.headers.structs[type_name]}
        value = self.headers.ctype(type_name)()
        if next(iter(declared)) == "size":
            value.size = ctypes.sizeof(value)
        for name, given in members.items():
            if declared[name].length:
                getattr(value, name)[: len(given)] = given
            else:
                setattr(value, name, self.convert(declared[name].type, given))
        return value

    def convert(self, type_name: str, value: Any) -> Any:
        if isinstance(value, ctypes.Structure) and type_name.endswith("*"):
            return ctypes.byref(value)
        if value is None or isinstance(value, ctypes.Structure | ctypes.Array):
            return value
        match type_name:
            case "bx_shape":
                return self.struct(type_name, rank=len(value), dims=value)
            case "bx_axes":
                return self.struct(type_name, count=len(value), at=value)
            case "bx_optional":
                return self.struct(type_name, is_set=True, value=value)
            case "bx_list":
                items = (ctypes.c_void_p * len(value))(*value)
                listed = self.struct(type_name, count=len(value), items=ctypes.addressof(items))
                listed.storage = items
                return listed
            case "int64_t*" if isinstance(value, list):
                return (ctypes.c_int64 * len(value))(*value)
            case "char*":
                return value.encode()
        return self.headers.constants[value] if isinstance(value, str) else value

    def call(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        """Keywords fill the options struct. An enumerator is given by its name."""
        declared = self.headers.functions[f"bx_{name}"]
        types = [parameter.type for parameter in declared.parameters]
        if len(arguments) == len(types) - 1 and types[-1].endswith("_opts*"):
            arguments += (self.struct(types[-1][:-1], **options) if options else None,)
        elif options:
            raise TypeError(f"bx_{name} takes no options")
        function = getattr(self.library, f"bx_{name}")
        function.restype = self.headers.ctype(declared.result)
        function.argtypes = [self.headers.ctype(each) for each in types]
        result = function(*(self.convert(*pair) for pair in zip(types, arguments, strict=True)))
        return result.decode() if isinstance(result, bytes) else result
