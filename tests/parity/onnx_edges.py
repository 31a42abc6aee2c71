"""Single ONNX nodes at the edges of their types: NaN, infinities, large integers, nothing, and old opsets."""

import ctypes
import functools
import itertools
import warnings
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator

from parity.abi import Library
from parity.runner import Outcome, judge

DTYPES = {
    "float64": "BX_F64",
    "float32": "BX_F32",
    "float16": "BX_F16",
    "int64": "BX_I64",
    "int32": "BX_I32",
    "int8": "BX_I8",
    "uint8": "BX_U8",
    "bool": "BX_BOOL",
}
FLOATS = ("float64", "float32", "float16")
TOLERANCE = {"float64": 1e-6, "float32": 2e-5, "float16": 4e-3}
PAST_DOUBLES = 2**53 + 1
LATEST = 22

UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid
HardSwish IsInf IsNaN LeakyRelu Log Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus
Softsign Sqrt Tan Tanh ThresholdedRelu Clip NonZero Dropout"""
BINARY = "Add Sub Mul Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mean Sum PRelu"
REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
ALONG_ROWS = "ArgMax ArgMin Softmax LogSoftmax Hardmax LpNormalization"

# Where both oracles overflow, round through a float or drop a NaN, only ordinary values are compared.
# tests/onnx/edges.c has the exact answers.
INEXACT_ORACLES = {
    "AveragePool": FLOATS,
    "LogSoftmax": ("float64",),
    "MaxPool": FLOATS,
    "Pow": ("int64",),
    "ReduceMean": ("int64",),
    "ReduceSumSquare": ("int32",),
    "Resize": FLOATS,
    "Shrink": ("int64",),
}


@dataclass
class Case:
    operator: str
    inputs: list[Any]
    attributes: dict[str, Any] = field(default_factory=dict)
    opset: int = LATEST
    outputs: int = 1

    def __str__(self) -> str:
        types = ", ".join(f"{x.dtype}{list(x.shape)}" for x in self.inputs)
        return f"{self.operator}-{self.opset}({types}) {self.attributes or ''}"

    def model(self, stores_inputs: bool) -> onnx.ModelProto:
        make = onnx.helper
        given = {f"x{i}": x for i, x in enumerate(self.inputs)}
        results = [f"y{i}" for i in range(self.outputs)]
        nodes = [make.make_node(self.operator, list(given), results, **self.attributes)]
        ports = []
        for name, x in given.items():
            if stores_inputs:
                nodes.insert(0, make.make_node("Constant", [], [name], value=onnx.numpy_helper.from_array(x)))
            else:
                ports.append(
                    make.make_tensor_value_info(name, make.np_dtype_to_tensor_dtype(x.dtype), x.shape)
                )
        graph = make.make_graph(nodes, "case", ports, [onnx.ValueInfoProto(name=name) for name in results])
        return make.make_model(graph, ir_version=10, opset_imports=[make.make_opsetid("", self.opset)])


def edges(dtype: str) -> Any:
    if dtype == "bool":
        return np.array([False, True])
    if dtype in FLOATS:
        most = float(np.finfo(dtype).max)
        ordinary = [0, -0.0, 1, -1, 0.5, -2.5, 3, 100, -100, 300]
        return np.array([*ordinary, most, -most, np.inf, -np.inf, np.nan], dtype)
    limits = np.iinfo(dtype)
    wanted = [0, 1, -1, 2, 3, -7, 100, 2**24 + 1, PAST_DOUBLES, -PAST_DOUBLES, limits.max, limits.min + 1]
    return np.array([each for each in wanted if limits.min <= each <= limits.max], dtype)


def pairs(first: Any, second: Any) -> list[Any]:
    return [np.repeat(first, len(second)), np.tile(second, len(first))]


def sizes(*values: int) -> Any:
    return np.array(values, np.int64)


def elementwise_cases(dtype: str) -> Iterator[Case]:
    x = edges(dtype)
    for name, opset in itertools.product(UNARY.split(), (6, 10, LATEST)):
        yield Case(name, [x], opset=opset)
    for name in BINARY.split():
        yield Case(name, pairs(x, x[x != 0] if name == "Div" and dtype not in FLOATS else x))
    for fmod in (0, 1):
        yield Case("Mod", pairs(x, x if dtype in FLOATS else x[x != 0]), {"fmod": fmod})
    for other in DTYPES:
        # A float that an integer cannot hold has no defined cast.
        fits = x[(x >= 0) & (x <= 100)] if dtype in FLOATS and "int" in other else x
        yield Case("Cast", [fits], {"to": onnx.helper.np_dtype_to_tensor_dtype(np.dtype(other))})
        if dtype in FLOATS and other != "bool":
            odd = np.array([2049, 2**24 + 1, PAST_DOUBLES]).astype(other)
            yield Case("Pow", pairs(x, np.concatenate([edges(other), odd])))
    for other in ("int64", "int32", "float32"):
        yield Case("Pow", [sizes(3, -3, 7, 1, -1, 2).astype(dtype), np.array([19, 19, 0, -3, -3, -1], other)])
    for bound in ("min", "max"):
        yield Case("Clip", [x], {bound: 2.0}, opset=6)
    for low, high in ((x[1], x[-1]), (x[-1], x[1]), (x[-2], x[0])):
        yield Case("Clip", [x, np.array(low), np.array(high)])
    yield Case("Celu", [x], {"alpha": -2.0})
    yield Case("Shrink", [x], {"bias": 1.0, "lambd": 1.5})
    yield Case("Where", [np.arange(len(x)) % 2 == 0, x, x[::-1].copy()])


def reduction_cases(dtype: str) -> Iterator[Case]:
    x = edges(dtype)
    rows, nothing = np.stack(pairs(x, x), 1), np.zeros((2, 0, 3), dtype)
    for name in REDUCTIONS.split():
        if "Log" in name and dtype not in FLOATS:
            continue
        yield Case(f"Reduce{name}", [rows, sizes(1)])
        yield Case(f"Reduce{name}", [x], {"noop_with_empty_axes": 1})
        for axes in (sizes(1), sizes(2), sizes()):
            yield Case(f"Reduce{name}", [nothing, axes])
        yield Case(f"Reduce{name}", [nothing], {"axes": [1]}, opset=11)
    for name in ALONG_ROWS.split():
        yield Case(name, [rows], {"axis": 1})
        yield Case(name, [nothing], {"axis": 2})
    yield Case("CumSum", [rows, np.array(1)])
    yield Case("TopK", [x[x == x], sizes(2)], outputs=2)
    for name in ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"):
        yield Case(name, [rows[None, :, :, None]], opset=21)
    for name in ("AveragePool", "MaxPool", "LpPool"):
        yield Case(name, [rows[None, :, :, None]], {"kernel_shape": [2, 1]}, opset=21)
    yield Case("MatMul", [np.zeros((2, 0), dtype), np.zeros((0, 3), dtype)])
    yield Case("MatMul", [x[:, None], np.ones((1, 1), dtype)])
    yield Case("Gemm", [x[:, None], np.ones((1, 1), dtype), np.ones(1, dtype)], {"alpha": -1.0, "beta": 2.0})
    yield Case("Einsum", [x, np.ones_like(x)], {"equation": "i,i->i"})


def moving_cases(dtype: str) -> Iterator[Case]:
    x = edges(dtype)
    for value in x:
        one = np.array([value])
        yield Case("Pad", [x, sizes(1, 2), one[0, ...]])
        yield Case("ConstantOfShape", [sizes(2)], {"value": onnx.numpy_helper.from_array(one)})
        yield Case("OneHot", [sizes(0, 1), np.array(2), np.array([x[0], value])])
        yield Case("Expand", [one, sizes(3)])
        yield Case("Gather", [np.array([x[0], value]), np.array(1)])
    for mode in ("none", "add", "mul", "max", "min"):
        base, updates = pairs(x, x)
        yield Case("ScatterElements", [base, np.arange(len(base)), updates], {"reduction": mode})
    yield Case("Trilu", [np.tile(x, (3, 1))])
    for mode, scale in itertools.product(("nearest", "linear"), (1, 2, 1.5)):
        image = np.repeat(x, 2).reshape(1, -1, 1, 2)
        scales = np.array([1, 1, 1, scale], np.float32)
        yield Case("Resize", [image, np.zeros(0, np.float32), scales], {"mode": mode})
    if dtype == "int64":
        most = np.iinfo(dtype).max
        for bounds in (
            (PAST_DOUBLES, PAST_DOUBLES + 3, 1),
            (0, most, 2**61 + 1),
            (most, -most, -(2**62) - 1),
        ):
            yield Case("Range", [np.array(each) for each in bounds])
    for tenths in range(1, 12):
        if dtype in FLOATS:
            yield Case("Range", [np.array(each, dtype) for each in (0, tenths / 10, 0.1)])


def quantisation_cases() -> Iterator[Case]:
    x, scale = edges("float32"), np.array(0.5, np.float32)
    for zero in (np.array(3, np.uint8), np.array(-3, np.int8)):
        yield Case("QuantizeLinear", [x[x == x], scale, zero])
        yield Case("DequantizeLinear", [edges(str(zero.dtype)), scale, zero])
    yield Case("DequantizeLinear", [edges("int32"), scale])
    for values in ([], [0, 0], [1, 2], [-1, -2]):
        yield Case("DynamicQuantizeLinear", [np.array(values, np.float32)], outputs=3)
    half = np.array([1000, 1001, 333, 777], np.float16)
    yield Case("QuantizeLinear", [half, np.array(7.3, np.float16), np.array(1, np.uint8)])


def ordinary(x: Any) -> Any:
    return np.where(np.abs(x.astype(float)) < 1000, x, 1).astype(x.dtype)


def cases() -> Iterator[Case]:
    for dtype in DTYPES:
        for case in itertools.chain(elementwise_cases(dtype), reduction_cases(dtype), moving_cases(dtype)):
            inexact = INEXACT_ORACLES.get(case.operator, ())
            case.inputs = [ordinary(x) if str(x.dtype) in inexact else x for x in case.inputs]
            yield case
    yield from quantisation_cases()


def oracles(case: Case) -> Iterator[list[Any]]:
    """ONNX Runtime's answer, then ONNX's own evaluator's. Nothing if ONNX Runtime cannot run the node."""
    model, given = case.model(stores_inputs=False), {f"x{i}": x for i, x in enumerate(case.inputs)}
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level, settings.intra_op_num_threads = 4, 1
    try:
        yield onnxruntime.InferenceSession(model.SerializeToString(), settings).run(None, given)
        with warnings.catch_warnings(action="ignore"):
            yield list(ReferenceEvaluator(model).run(None, given))
    except Exception:
        return


def run_in_borax(bx: Library, case: Case, device: Any, stores_inputs: bool) -> list[Any] | str:
    """The outputs, or the error. Stored inputs are folded on the host, which is another path."""
    scope, data = bx.call("scope_begin"), case.model(stores_inputs).SerializeToString()
    model = bx.call("onnx_decode", data, len(data), device=device)
    inputs = [
        bx.call("from_host", x.tobytes(), list(x.shape), dtype=DTYPES[str(x.dtype)], device=device)
        for x in ([] if stores_inputs else case.inputs)
    ]
    handles, outputs = (ctypes.c_void_p * case.outputs)(), []
    bx.call("forward_many", model, inputs, handles, case.outputs)
    for handle in handles:
        shape, code = bx.call("shape_of", handle), bx.call("dtype_of", handle)
        [dtype] = [name for name, constant in DTYPES.items() if bx.headers.constants[constant] == code]
        outputs.append(np.empty(shape.dims[: shape.rank], dtype))
        bx.call("to_host", handle, outputs[-1].ctypes.data, outputs[-1].nbytes)
    bx.call("module_free", model)
    return str(bx.call("last_error")) if bx.call("scope_end", scope) else outputs


def agreement(found: Any, wanted: Any) -> Any:
    if found.shape != wanted.shape or found.dtype != wanted.dtype:
        return np.zeros(found.shape, bool) if found.size else np.array(False)
    if found.dtype.kind != "f":
        return found == wanted
    slack = TOLERANCE[str(found.dtype)]
    return np.isclose(found.astype(float), wanted.astype(float), slack, slack / 10, equal_nan=True)


def fault_in(found: list[Any] | str, answers: list[list[Any]]) -> str | None:
    """Each element must be an oracle's: ONNX Runtime loses some NaNs and large integers itself."""
    if isinstance(found, str):
        return found
    for index, output in enumerate(found):
        wanted = [np.asarray(answer[index]) for answer in answers]
        agrees = functools.reduce(np.logical_or, [agreement(output, each) for each in wanted])
        if not agrees.all():
            if output.shape != wanted[0].shape or output.dtype != wanted[0].dtype:
                return f"{output.dtype}{list(output.shape)}, not {wanted[0].dtype}{list(wanted[0].shape)}"
            return f"at {np.flatnonzero(~agrees)[:6]}: {output[~agrees][:6]}, not {wanted[0][~agrees][:6]}"
    return None


def check(options: Namespace) -> Iterator[Outcome]:
    bx = Library.open(options.build)
    with np.errstate(all="ignore"):
        answered = [(case, answers) for case in cases() if (answers := list(oracles(case)))]
        for name in options.device:
            device = bx.struct("bx_device", kind=f"BX_DEVICE_{name.upper()}")
            faults = [
                f"{case}: {fault}"
                for (case, answers), stores_inputs in itertools.product(answered, (False, True))
                if (fault := fault_in(run_in_borax(bx, case, device, stores_inputs), answers))
            ]
            yield judge(not faults, f"edges@{name}", "\n".join([f"{len(answered)} nodes", *faults]))
