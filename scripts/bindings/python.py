"""The Python extension's table of functions, which python/src/core.h describes, and its stub."""

import json
import keyword
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from .headers import Api, Function, Type, Variable

# Memory and errors are the extension's business, and the rest of these it has by hand.
LEFT_OUT = re.compile(
    r"bx_(scope_.*|(\w+_)?(keep|hoist|free)|last_.*|clear_error|raise|context_(enter|leave)|dist_.*|cuda_.*|op_.*"
    r"|borrow|export|module_(new|paths|config|function|fail)|predict_batch|.*dlpack.*|set_stream)"
)
EXCLUSIVE = {"bx_optimizer", "bx_loader", "bx_tape", "bx_image_stream", "bx_plateau"}
RESULT_LISTS = {"outputs", "output_tangents", "grads", "fields", "parts"}
OPTIONAL_TENSORS = re.compile(r"bias|weight|low|high|generator|running_\w+|\w*zero\w*")
CALLBACKS = {
    "bx_function": ("FUNCTION", "tuple[Callable[[list[Array]], list[Array]], int]"),
    "bx_progress_callback": ("PROGRESS", "Callable[[dict[str, Any]], object]"),
}
# Each has its kind, and its annotations as an argument and as a result.
VALUES = {
    "bool": ("BOOL", "bool", "bool"),
    "double": ("FLOAT", "float", "float"),
    **dict.fromkeys(("int", "int64_t"), ("SIGNED", "int", "int")),
    **dict.fromkeys(("unsigned", "size_t", "uint64_t"), ("UNSIGNED", "int", "int")),
    "bx_dtype": ("DTYPE", "DType", "DType"),
    "bx_device": ("DEVICE", "str", "Device"),
    "bx_shape": ("SHAPE", "int | Sequence[int]", "tuple[int, ...]"),
    "bx_axes": ("AXES", "int | Sequence[int]", "None"),
    "bx_optional": ("OPTIONAL", "float", "float | None"),
    "bx_list": ("TENSORS", "Sequence[Operand | None]", "list[Array]"),
}


class UnsupportedError(Exception):
    """A type that Python has no form for. The function or the member that has it is left out."""


@dataclass(frozen=True)
class Form:
    """How a value crosses: the name of its py_type, and its annotations as an argument and as a result."""

    symbol: str
    given: str = ""
    returned: str = ""
    kind: str = ""


@dataclass(frozen=True)
class Bound:
    """A parameter or a member, with the count or the context after it if that goes with it."""

    variable: Variable
    form: Form
    partner: Variable | None = None

    @property
    def name(self) -> str:
        return self.variable.name + "_" * keyword.iskeyword(self.variable.name)


def short(name: str) -> str:
    return name.removeprefix("bx_")


def spell(c: Type) -> str:
    stars = "*const *" if c.pointers == 2 and c.is_input else "*" * c.pointers
    return f"{'const ' * c.is_const}{c.name} {stars}".strip()


class Table:
    """Collects the definitions of the types that it is asked for."""

    def __init__(self, api: Api) -> None:
        self.api = api
        self.lines: list[str] = []
        self.symbols: dict[str, str] = {}

    def define(self, declaration: str, value: str) -> str:
        if value not in self.symbols:
            self.symbols[value] = f"data_{len(self.symbols)}"
            self.lines.append(f"static {declaration.format(self.symbols[value])} = {value};")
        return self.symbols[value]

    def form(self, kind: str, given: str = "", returned: str = "", **members: object) -> Form:
        value = "".join(
            f", .{name} = {str(member).replace('True', 'true')}" for name, member in members.items() if member
        )
        return Form(self.define("const py_type {}", f"{{.kind = KIND_{kind}{value}}}"), given, returned, kind)

    def members(self, rows: list[str]) -> str:
        return self.define("const py_member {}[]", "{" + "".join(f"{{{row}}}, " for row in rows) + "{0}}")

    def handle(self, name: str, is_owned: bool) -> Form:
        helpers = {}
        for verb, result in (("free", "void"), ("keep", "void *"), ("share", "void *")):
            if f"{name}_{verb}" in self.api.functions:
                helpers[verb] = f"{verb}_{short(name)}"
                body = "return " * (verb != "free") + f"{name}_{verb}(self);"
                line = f"static {result} {helpers[verb]}(void *self) {{ {body} }}"
                self.lines += [line] * (line not in self.lines)
        if "free" not in helpers:
            raise UnsupportedError(name)
        flags = {"is_owned": is_owned, "is_exclusive": name in EXCLUSIVE}
        return self.form(
            "HANDLE",
            "Handle | None",
            "Handle",
            name=f'"{short(name)}"',
            size="sizeof(void *)",
            **flags,
            **helpers,
        )

    def enum(self, name: str) -> Form:
        values = self.api.enums[name]
        first = next(iter(values))
        ends = (i + 1 for i, letter in enumerate(first) if letter == "_")
        prefix = max(end for end in ends if all(other.startswith(first[:end]) for other in values))
        words = {enumerator[prefix:].lower(): enumerator for enumerator in values}
        members = self.members([f'.name = "{word}", .value = {value}' for word, value in words.items()])
        return self.form(
            "ENUM", "str", "str", name=f'"{short(name)}"', size=f"sizeof({name})", members=members
        )

    def struct(self, name: str) -> Form:
        rows = [
            f'.name = "{bound.name}", .type = &{bound.form.symbol}, '
            f".offset = offsetof({name}, {bound.variable.name})"
            for bound in self.fields(name)
        ]
        title = '"' + short(name).replace("_opts", " options") + '"'
        is_sized = self.api.structs[name][0].name == "size"
        return self.form(
            "STRUCT",
            "",
            "dict[str, Any]",
            name=title,
            size=f"sizeof({name})",
            members=self.members(rows),
            is_sized=is_sized,
        )

    def fields(self, name: str) -> list[Bound]:
        members = self.api.structs[name]
        return list(self.bind(members[members[0].name == "size" :], is_struct=True))

    def value(self, c: Type, is_owned: bool = False) -> Form:
        size = f"sizeof({spell(c)})"
        if c.length and (c.name, c.pointers) == ("char", 0):
            return self.form("CHARACTERS")
        if c.length:
            item = self.value(replace(c, length=None))
            return self.form("ARRAY", f"Sequence[{item.given}]", element=f"&{item.symbol}", length=c.length)
        if c.pointers == 0:
            if c.name in ("void", "bx_status"):
                return self.form("NOTHING", returned="None")
            if c.name in VALUES:
                return self.form(*VALUES[c.name], size=size)
            if c.name in self.api.enums:
                return self.enum(c.name)
            if c.name in self.api.structs and c.name != "bx_modules":
                return self.struct(c.name)
        elif c.pointers == 1:
            if c.name == "bx_tensor":
                return self.form("TENSOR", "Operand", "Array", size=size, is_owned=is_owned)
            if c.name in self.api.handles:
                return self.handle(c.name, is_owned)
            if c.name == "char" and c.is_const:
                return self.form("STRING", "str | PathLike[str] | None", "str", size=size)
            if c.name in self.api.structs and c.is_const and c.name not in VALUES:
                return self.form(
                    "POINTER", "dict[str, Any] | None", "Any", element=f"&{self.struct(c.name).symbol}"
                )
        raise UnsupportedError(spell(c))

    def bind_one(self, variable: Variable, after: Variable | None, is_struct: bool) -> Bound:
        c = variable.type
        is_counted = bool(
            after and re.fullmatch(r"(\w+_)?count|bytes|size", after.name) and not after.type.pointers
        )
        count = after if is_counted else None
        if c.name in CALLBACKS and after and after.name == "context":
            return Bound(variable, self.form(*CALLBACKS[c.name]), after)
        if (c.name, c.pointers) == ("void", 1) and f"bx_{variable.name}" in self.api.handles:
            return Bound(variable, self.handle(f"bx_{variable.name}", is_owned=False))
        if (c.name, c.pointers) == ("void", 1) and variable.name == "data":
            return Bound(variable, self.form("BYTES" if c.is_const else "WRITABLE_BYTES", "Any"), count)
        if (
            c.pointers == 2
            or (c.pointers == 1 and c.name in VALUES)
            or (c.pointers and not c.is_const and c.name not in self.api.handles)
        ):
            item = self.value(replace(c, pointers=c.pointers - 1), is_owned=not c.is_input)
            element = f"&{item.symbol}"
            if c.is_input:
                kind = "COUNTED_SEQUENCE" if count else "SEQUENCE"
                return Bound(
                    variable, self.form(kind, f"Sequence[{item.given}] | None", element=element), count
                )
            if variable.name in RESULT_LISTS:
                return Bound(variable, self.form("RESULTS", "int", "list[Array]", element=element), count)
            # Among options, only `result` is known to point to a single struct.
            if item.kind == "NOTHING" or (is_struct and variable.name != "result"):
                raise UnsupportedError(variable.name)
            return Bound(variable, self.form("RESULT", "bool", item.returned, element=element))
        return Bound(variable, self.value(c, variable.is_taken))

    def bind(self, variables: Sequence[Variable], is_struct: bool = False) -> Iterator[Bound]:
        rest = list(variables)
        while rest:
            variable = rest.pop(0)
            try:
                bound = self.bind_one(variable, rest[0] if rest else None, is_struct)
            except UnsupportedError:
                if is_struct:
                    continue
                raise
            del rest[: bound.partner is not None]
            yield bound

    def functions(self) -> Iterator[tuple[Function, list[Bound], Form]]:
        for function in self.api.functions.values():
            if LEFT_OUT.fullmatch(function.name):
                continue
            try:
                bound = list(self.bind(function.parameters))
                result = self.value(function.result, function.is_result_owned)
            except UnsupportedError:
                continue
            yield function, bound, result


def has_options(parameters: list[Bound]) -> bool:
    return bool(parameters) and parameters[-1].name == "opts"


def signature(table: Table, parameters: list[Bound]) -> tuple[list[Bound], list[Bound]]:
    """The positional parameters, and the keywords."""
    given = [bound for bound in parameters if bound.form.kind != "RESULT"]
    if not has_options(parameters):
        return given, []
    names = {bound.name for bound in given}
    return given[:-1], [b for b in table.fields(given[-1].variable.type.name) if b.name not in names]


def docstring(function: Function, keywords: list[Bound]) -> str:
    options = [f"{b.name}: {' '.join(b.variable.doc.split())}" for b in keywords if b.variable.doc]
    text = "\n".join([function.doc, "", *options]).strip()
    return re.sub(r"\bbx_", "", text).replace("NULL", "None")


def c_arguments(parameters: list[Bound]) -> Iterator[str]:
    for i, bound in enumerate(parameters):
        c = spell(bound.variable.type)
        if bound.variable.type.name in CALLBACKS:
            yield f"({c})in[{i}].callback.function, in[{i}].callback.context"
        else:
            yield f"in[{i}].span.data, in[{i}].span.count" if bound.partner else f"*({c} *)&in[{i}]"


def emit_table(api: Api) -> str:
    table = Table(api)
    code, functions, methods = [], [], []
    for i, (function, parameters, result) in enumerate(table.functions()):
        name = short(function.name)
        store = "" if result.kind == "NOTHING" else f"*({spell(function.result)} *)out = "
        call = f"{store}{function.name}({', '.join(c_arguments(parameters))})"
        code += [
            f"static void call_{name}(py_argument *in, void *out) {{ (void)in, (void)out; {call}; }}",
            f"METHOD(method_{name}, {i})",
        ]
        members = table.members([f'.name = "{b.name}", .type = &{b.form.symbol}' for b in parameters])
        options = ", .has_options = true" * has_options(parameters)
        is_elementwise = function.header in ("elementwise.h", "special.h")
        options += ", .promotes = true" * (
            is_elementwise and all(b.form.kind == "TENSOR" for b in parameters)
        )
        functions.append(
            f'{{.name = "{name}", .call = call_{name}, .parameters = {members}, '
            f".result = &{result.symbol}{options}}},"
        )
        positional, keywords = signature(table, parameters)
        names = [
            "$module",
            *(b.name for b in positional),
            *["*"] * bool(keywords),
            *(f"{b.name}=None" for b in keywords),
        ]
        doc = json.dumps(f"{name}({', '.join(names)})\n--\n\n{docstring(function, keywords)}")
        methods.append(
            f'{{"{name}", (PyCFunction)(void (*)(void))method_{name}, METH_FASTCALL | METH_KEYWORDS, {doc}}},'
        )
    shared = {
        "py_module_type": table.handle("bx_module", True),
        "py_progress_type": table.struct("bx_progress"),
    }
    values = {symbol: value for value, symbol in table.symbols.items()}
    return "\n".join(
        [
            "/* Written by scripts/bindings. */",
            '#include "core.h"',
            '#pragma GCC diagnostic ignored "-Wunused-const-variable"',
            "#define METHOD(name, index) static PyObject *name(PyObject *self, PyObject *const *arguments, "
            "Py_ssize_t count, PyObject *names) { (void)self; "
            "return py_invoke(&py_functions[index], arguments, count, names); }",
            *table.lines,
            *(f"const py_type {name} = {values[form.symbol]};" for name, form in shared.items()),
            *code,
            "const py_function py_functions[] = {", *functions, "{0}};",
            "PyMethodDef py_methods[] = {", *methods, "{0}};\n",
        ]
    )  # fmt: skip


STUB_START = """\
# Written by scripts/bindings from the C headers.
from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, final

from ._array import Array, Operand
from ._dtypes import Device, DType

@final
class Handle: ...

def configure(array: type, dtypes: Any, device: type, errors: Any, operand: Any, /) -> None: ...
def set_context_finder(finder: Callable[[], Handle | None] | None, /) -> None: ...
def is_in_call() -> bool: ...
def module_new(kind: str, forward: Callable[[list[Array]], Any], inputs: int, outputs: int, /) -> Handle: ...
def module_paths(module: Handle, roles: int, /) -> list[str]: ...
def to_dlpack(x: Array, stream: int, is_versioned: bool, shares: bool, /) -> Any: ...
def from_dlpack(capsule: Any, stream: int, /) -> Array: ...

class Tensor:
    def _swap(self, other: Tensor, /) -> None: ...
"""
QUERIES = {
    "shape": "tuple[int, ...]",
    "dtype": "DType",
    "device": "Device",
    "ndim": "int",
    "size": "int",
    "is_variable": "bool",
}
ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"


def tensor_stub() -> Iterator[str]:
    yield from (f"    @property\n    def {name}(self) -> {kind}: ..." for name, kind in QUERIES.items())
    yield from (f"    def __{name}__(self) -> Array: ..." for name in ("neg", "abs", "invert"))
    for name in (*(side + name for name in ARITHMETIC.split() for side in ("", "r")), "lt", "le", "gt", "ge"):
        yield f"    def __{name}__(self, other: Operand, /) -> Array: ..."
    for name in ("eq", "ne"):
        yield f"    def __{name}__(self, other: Operand, /) -> Array: ...  # type: ignore[override]"


def annotation(bound: Bound, is_optional: bool) -> str:
    is_optional |= bound.form.kind == "TENSOR" and bool(OPTIONAL_TENSORS.fullmatch(bound.name))
    lacks_none = not bound.form.given.endswith("None")
    return f"{bound.name}: {bound.form.given}{' | None' * (is_optional and lacks_none)}"


def emit_stub(api: Api) -> str:
    table = Table(api)
    lines = [*tensor_stub(), ""]
    for function, parameters, result in table.functions():
        positional, keywords = signature(table, parameters)
        declared = [annotation(bound, False) for bound in positional] + ["*"] * bool(keywords)
        declared += [f"{annotation(bound, True)} = None" for bound in keywords]
        results = [result.returned] * (result.kind != "NOTHING")
        results += [b.form.returned for b in parameters + keywords if b.form.kind in ("RESULT", "RESULTS")]
        returned = f"tuple[{', '.join(results)}]" if len(results) > 1 else "".join(results) or "None"
        lines.append(f"def {short(function.name)}({', '.join(declared)}) -> {returned}: ...")
    return STUB_START + "\n".join(lines) + "\n"
