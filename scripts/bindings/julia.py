"""Writes Borax.jl's low-level module, LibBorax."""

from collections.abc import Iterator

from .headers import Api, Function, Type, Variable

PRIMITIVES = {
    "void": "Cvoid",
    "FILE": "Cvoid",
    "bool": "Bool",
    "char": "Cchar",
    "int": "Cint",
    "unsigned": "Cuint",
    "size_t": "Csize_t",
    "float": "Cfloat",
    "double": "Cdouble",
    **{f"int{bits}_t": f"Int{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}_t": f"UInt{bits}" for bits in (8, 16, 32, 64)},
}
KEYWORDS = {"begin", "end", "function", "global", "local", "module", "quote"}

PREAMBLE = """\
# Generated from include/borax by `python3 -m scripts.bindings`. Do not edit.

"The C API as it is. Other threads may collect garbage while a call runs."
module LibBorax

libborax::String = ""

"A struct that starts with its own size."
abstract type Sized end

"Whether the caller must release the function's result."
gives_ownership(@nospecialize(f)) = f in OWNERS
"""

EXPORTS = """
for name in names(@__MODULE__; all = true)
    startswith(lowercase(string(name)), "bx_") && @eval export $name
end

end
"""


def spelling(api: Api, of: Type) -> str:
    name = "Ptr{Cvoid}" if of.name in api.callbacks else PRIMITIVES.get(of.name, of.name)
    name = "Ptr{" * of.pointers + name + "}" * of.pointers
    return name if of.length is None else f"NTuple{{{of.length},{name}}}"


def identifier(variable: Variable) -> str:
    return variable.name + "_" * (variable.name in KEYWORDS)


def enum(name: str, values: dict[str, int]) -> Iterator[str]:
    # A status has a type of its own, so that a call can be checked by its result's type.
    if name == "bx_status":
        yield f"@enum {name}::Cint " + " ".join(f"{key}={value}" for key, value in values.items())
    else:
        yield f"const {name} = Cint"
        yield from (f"const {key} = {name}({value})" for key, value in values.items())


def struct(api: Api, name: str, members: tuple[Variable, ...]) -> str:
    fields = "; ".join(f"{identifier(member)}::{spelling(api, member.type)}" for member in members)
    return f"struct {name}{' <: Sized' if members[0].name == 'size' else ''}; {fields} end"


def wrapper(api: Api, function: Function) -> str:
    def typed(parameter: Variable) -> str:
        is_text = parameter.type.name == "char" and parameter.type.pointers == 1 and parameter.type.is_const
        return f"{identifier(parameter)}::{'Cstring' if is_text else spelling(api, parameter.type)}"

    names = ", ".join(map(identifier, function.parameters))
    call = f"libborax.{function.name}({', '.join(map(typed, function.parameters))})"
    return f"{function.name}({names}) = @ccall gc_safe=true {call}::{spelling(api, function.result)}"


def releases(api: Api) -> Iterator[str]:
    for function in api.functions.values():
        if function.name.endswith("_free") and len(function.parameters) == 1:
            yield f"release(pointer::{spelling(api, function.parameters[0].type)}) = {function.name}(pointer)"


def emit(api: Api) -> str:
    owners = "".join(f"    {name},\n" for name, function in api.functions.items() if function.is_result_owned)
    sections = [
        [f"const {name} = {value}" for name, value in api.constants.items()],
        [line for name, values in api.enums.items() for line in enum(name, values)],
        [f"const {name} = {spelling(api, meaning)}" for name, meaning in api.aliases.items()],
        [f"abstract type {name} end" for name in api.handles],
        [struct(api, name, members) for name, members in api.structs.items()],
        [wrapper(api, function) for function in api.functions.values()],
        list(releases(api)),
        [f"const OWNERS = IdSet{{Any}}(Any[\n{owners}])"],
    ]
    return PREAMBLE + "".join("\n" + "\n".join(lines) + "\n" for lines in sections) + EXPORTS
