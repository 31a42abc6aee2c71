"""Each op against PyTorch, through the public ABI: values, dtypes and gradients."""

import ctypes
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from typing import Any

import torch

from parity.abi import Headers, Library
from parity.draw import Call, Constant, Draw, Results, Row, Scalar, State
from parity.rows import (
    arrays,
    boxes,
    complex_numbers,
    elementwise,
    everyday,
    levels,
    linalg,
    losses,
    network,
    signals,
    windows,
)
from parity.rows.exempt import EXEMPT
from parity.runner import Outcome, judge, matching

ROWS = {**elementwise.ROWS, **arrays.ROWS, **windows.ROWS, **network.ROWS, **losses.ROWS, **boxes.ROWS}
ROWS |= complex_numbers.ROWS | everyday.ROWS | levels.ROWS | linalg.ROWS | signals.ROWS

DTYPES = {
    torch.float64: "BX_F64",
    torch.float32: "BX_F32",
    torch.float16: "BX_F16",
    torch.bfloat16: "BX_BF16",
    torch.int64: "BX_I64",
    torch.int32: "BX_I32",
    torch.int8: "BX_I8",
    torch.uint8: "BX_U8",
    torch.bool: "BX_BOOL",
    torch.complex64: "BX_CF32",
    torch.complex128: "BX_CF64",
}
CREATING_OPTIONS = ("bx_tensor_opts*", "bx_window_opts*", "bx_mel_opts*")
# The largest error, as a share of the largest expected value or of 1. The truth is PyTorch's f64.
TOLERANCE = {torch.float64: 1e-10, torch.float32: 2e-5, torch.float16: 5e-3, torch.bfloat16: 4e-2}


class MismatchError(Exception):
    pass


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "names", nargs="*", metavar="OP", help="a name less bx_, or a pattern such as '*pool'"
    )
    parser.add_argument("--cases", type=int, default=40, help="for each op and device (default: 40)")
    parser.add_argument("--case", type=int, help="run this case only, and print its tensors if it fails")


def op_names(headers: Headers) -> set[str]:
    """Whatever gives tensors, in each header where most functions do."""
    by_header: dict[str, dict[str, bool]] = {}
    for name, function in headers.functions.items():
        gives = function.result == "bx_tensor*" or any(
            each.type == "bx_tensor**" for each in function.parameters
        )
        by_header.setdefault(function.header, {})[name.removeprefix("bx_")] = gives
    return {
        name
        for header, functions in by_header.items()
        if header == "tensor.h" or sum(functions.values()) > len(functions) / 2
        for name, gives in functions.items()
        if gives and header not in EXEMPT
    }


def names(options: Namespace) -> list[str]:
    known = sorted((op_names(Library.open(options.build).headers) | ROWS.keys()) - EXEMPT.keys())
    return [name for pattern in options.names or ["*"] for name in matching(pattern, known)]


def transformed(call: Call, convert: Callable[[Any], Any]) -> Call:
    def visit(value: Any) -> Any:
        return [visit(each) for each in value] if isinstance(value, list) else convert(value)

    return Call(*visit(call.arguments), **{name: visit(value) for name, value in call.options.items()})


def has_gradient(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.cdouble() if tensor.is_complex() else tensor.double()


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def describe(call: Call) -> str:
    def brief(value: Any) -> Any:
        if isinstance(value, State | Constant):
            [value] = vars(value).values()
        return f"{DTYPES[value.dtype][3:].lower()}{list(value.shape)}" if torch.is_tensor(value) else value

    shown = transformed(call, brief)
    parts = [*map(str, shown.arguments), *(f"{name}={value}" for name, value in shown.options.items())]
    return ", ".join(parts).replace("'", "")


class ReferenceRun:
    def __init__(self, row: Row, call: Call, tested: torch.dtype) -> None:
        self.operand_dtype = torch.float64 if tested.is_floating_point else tested
        self.inputs: list[torch.Tensor] = []
        self.states: list[torch.Tensor] = []
        converted = transformed(call, self.convert)
        result = row.reference(*converted.arguments, **converted.options)
        self.outputs = [result] if torch.is_tensor(result) else list(result)

    def convert(self, value: Any) -> Any:
        match value:
            case Scalar(number):
                return torch.tensor(number, dtype=self.operand_dtype)
            case Constant(tensor):
                return tensor.double()
            case State(initial):
                self.states.append(initial.double().clone())
                return self.states[-1]
        if torch.is_tensor(value) and has_gradient(value):
            self.inputs.append(widened(value).clone().requires_grad_())
            return self.inputs[-1]
        return value

    def gradients(self, upstream: dict[int, torch.Tensor]) -> list[torch.Tensor]:
        total = sum((as_real(self.outputs[index]) * as_real(each)).sum() for index, each in upstream.items())
        return list(torch.autograd.grad(total, self.inputs, allow_unused=True, materialize_grads=True))


class BoraxRun:
    """Every handle here belongs to the scope that the caller opened."""

    def __init__(self, library: Library, device: Any, draw: Draw) -> None:
        self.bx, self.device, self.draw = library, device, draw
        self.inputs: list[int] = []
        self.states: list[int] = []
        self.results: list[Any] = []
        self.tape = None

    def upload(self, tensor: torch.Tensor) -> int:
        """Stored row-major, channels-last, or with its axes in any order."""
        axes = list(range(tensor.dim()))
        order = self.draw.choice(
            (axes, axes, axes[:1] + axes[2:] + axes[1:2], self.draw.sample(axes, len(axes)))
        )
        stored = tensor.permute(order).contiguous()
        handle = self.bx.call(
            "from_host", stored.data_ptr(), stored.shape, dtype=DTYPES[tensor.dtype], device=self.device
        )
        return (
            self.bx.call("permute", handle, [order.index(axis) for axis in axes]) if order != axes else handle
        )

    def download(self, handle: int) -> torch.Tensor:
        self.raise_errors()
        if not self.bx.call("device_equal", self.bx.call("device_of", handle), self.device):
            raise MismatchError("a result is on another device")
        shape, code = self.bx.call("shape_of", handle), self.bx.call("dtype_of", handle)
        dtype = next(dtype for dtype, name in DTYPES.items() if self.bx.headers.constants[name] == code)
        tensor = torch.empty(shape.dims[: shape.rank], dtype=dtype)
        self.bx.call("to_host", handle, tensor.data_ptr(), tensor.nbytes)
        self.raise_errors()
        return tensor

    def raise_errors(self) -> None:
        if self.bx.call("scope_status"):
            raise MismatchError(self.bx.call("last_error"))

    def convert(self, value: Any) -> Any:
        match value:
            case Scalar(number):
                return self.bx.call("scalar" if isinstance(number, float) else "integer", number)
            case Constant(tensor):
                return self.upload(tensor)
            case State(initial):
                self.states.append(self.bx.call("variable", self.upload(initial)))
                return self.states[-1]
            case Results(count):
                self.results.append((ctypes.c_void_p * count)())
                return self.results[-1]
            case torch.dtype():
                return DTYPES[value]
        if not torch.is_tensor(value):
            return value
        handle = self.upload(value)
        self.inputs += [handle] * has_gradient(value)
        return handle

    def forward(self, name: str, call: Call, record: bool) -> list[int]:
        converted = transformed(call, self.convert)
        if self.bx.headers.functions[f"bx_{name}"].parameters[-1].type in CREATING_OPTIONS:
            converted.options["device"] = self.device
        self.tape = self.bx.call("record", self.inputs) if record else None
        result = self.bx.call(name, *converted.arguments, **converted.options)
        return [handle for array in self.results for handle in array] if self.results else [result]

    def gradients(self, outputs: list[int], upstream: dict[int, torch.Tensor]) -> list[int]:
        self.bx.call("tape_stop", self.tape)
        seeds = [self.upload(each) for each in upstream.values()]
        grads = self.bx.call("pullback", self.tape, [outputs[index] for index in upstream], seeds)
        return [self.bx.call("grad", grads, each) for each in self.inputs]


def compare(what: str, actual: torch.Tensor, expected: torch.Tensor, tested: torch.dtype) -> None:
    """A reference in f64 stands for the dtype under test; any other must be matched as it is."""
    if actual.is_complex() and expected.is_complex():
        actual, expected = as_real(actual), as_real(expected)
    dtype = tested if expected.dtype == torch.float64 and tested.is_floating_point else expected.dtype
    if (actual.dtype, actual.shape) != (dtype, expected.shape):
        raise MismatchError(
            f"{what} is {actual.dtype} {list(actual.shape)}, not {dtype} {list(expected.shape)}"
        )
    wrong = actual != expected
    if dtype.is_floating_point:
        given, wanted = actual.double(), expected.detach().double()
        scale = max([1.0, *wanted[wanted.isfinite()].abs().tolist()])
        tolerance = max(TOLERANCE[dtype], TOLERANCE.get(tested, 0)) * scale
        wrong = ~torch.isclose(given, wanted, rtol=0, atol=tolerance, equal_nan=True)
        wrong &= actual != expected.to(dtype)  # both overflow
    if wrong.any():
        at = tuple(wrong.nonzero()[0].tolist())
        raise MismatchError(
            f"{what} is {actual[at].item()} at {list(at)}, not {expected[at].item()} "
            f"({int(wrong.sum())} of {wrong.numel()} differ)"
        )


def compare_call(name: str, call: Call, run: BoraxRun) -> None:
    draw = run.draw
    reference = ReferenceRun(ROWS[name], call, draw.dtype)
    differentiable = [index for index, output in enumerate(reference.outputs) if output.requires_grad]
    # Some ops take another path when no tape is recording.
    with_gradients = bool(differentiable) and draw.coin(0.8)
    outputs = run.forward(name.partition("/")[0], call, with_gradients)
    values = [run.download(handle) for handle in outputs + run.states]
    for index, pair in enumerate(zip(values, reference.outputs + reference.states, strict=True)):
        compare(f"result {index}", *pair, draw.dtype)
    if with_gradients:
        upstream = {index: draw.like(values[index]) for index in differentiable}
        pairs = zip(run.gradients(outputs, upstream), reference.gradients(upstream), strict=True)
        for index, (handle, expected) in enumerate(pairs):
            compare(f"gradient {index}", run.download(handle), expected, draw.dtype)


def run_case(name: str, case: int, device: Any, options: Namespace) -> str | None:
    """What went wrong, if anything did."""
    library, row = Library.open(options.build), ROWS[name]
    draw = Draw(f"{options.seed} {name} {case}")
    # Half of the cases go to the first dtype, whose tolerance is the sharpest.
    draw.dtype = row.dtypes[0 if case % 2 == 0 else (case // 2 + 1) % len(row.dtypes)]
    call = row.draw(draw)
    run = BoraxRun(library, device, draw)
    scope = library.call("scope_begin")
    try:
        compare_call(name, call, run)
    except MismatchError as mismatch:
        tensors = f"\n{call.arguments}\n{call.options}" if options.case is not None else ""
        return f"--case {case}: {name}({describe(call)}): {mismatch}{tensors}"
    finally:
        for variable in run.states:
            library.call("free", variable)
        library.call("scope_end", scope)
    return None


def check(name: str, options: Namespace) -> Iterator[Outcome]:
    if name not in ROWS:
        yield judge(False, name, "it has no row under tests/parity/rows, and no reason in exempt.py there")
        return
    library = Library.open(options.build)
    library.call("set_threads", options.threads)
    cases = range(options.cases) if options.case is None else [options.case]
    for device_name in options.device:
        device = library.struct("bx_device")
        if library.call("device_parse", device_name, device) or library.call("device_check", device):
            yield judge(False, f"{name}@{device_name}", library.call("last_error"))
            continue
        faults = [fault for case in cases if (fault := run_case(name, case, device, options))]
        summary = f"{len(cases) - len(faults)} of {len(cases)} cases match"
        yield judge(not faults, f"{name}@{device_name}", "\n    ".join([summary, *faults[:3]]))
