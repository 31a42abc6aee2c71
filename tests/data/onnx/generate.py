"""Writes the small ONNX models in this folder, and ONNX Runtime's results for those that run."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import safetensors.numpy

FOLDER = Path(__file__).parent
RANDOM = np.random.default_rng(0)

# As PyTorch exports it: the flattening is shape arithmetic, and a repeated weight is an Identity.
CLASSIFIER = """
<ir_version: 8, opset_import: ["": 17], producer_name: "generate.py">
classifier (float[batch, 3, 8, 8] images) => (float[batch, 3] logits)
<float[4] scales = {1, 1, 2, 2}, float half = {0.5}, int64[1] rest = {-1}> {
    [conv] a = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (images, "conv.weight")
    variance = Identity ("norm.running_var")
    [norm] b = BatchNormalization (a, "norm.weight", "norm.bias", "norm.running_mean", variance)
    c = Relu (b)
    d = Resize <mode = "linear"> (c, "", scales)
    e = AveragePool <kernel_shape = [4, 4], strides = [4, 4]> (d)
    sizes = Shape (e)
    first = Constant <value_ints = [0]> ()
    batch = Gather (sizes, first)
    flat_shape = Concat <axis = 0> (batch, rest)
    f = Reshape (e, flat_shape)
    g = Mul (f, half)
    [head] logits = Gemm <transB = 1> (g, "head.weight", "head.bias")
}"""
CLASSIFIER_WEIGHTS = {
    "conv.weight": (2, 3, 3, 3),
    "norm.weight": (2,),
    "norm.bias": (2,),
    "norm.running_mean": (2,),
    "norm.running_var": (2,),
    "head.weight": (3, 8),
    "head.bias": (3,),
}

# The loop's count and the branch follow from a shape. Both bodies read values from around them.
CONTROL = """
<ir_version: 8, opset_import: ["": 17]>
control (float[steps, 2] x) => (float[2] total, float[steps, 2] sums, float[steps, 2] chosen)
<int64 zero = {0}, int64 two = {2}, float[2] start = {0, 0}, float[2] gain = {2, 3}> {
    sizes = Shape (x)
    steps = Gather (sizes, zero)
    scaled = Mul (x, gain)
    total, sums = Loop (steps, "", start) <body = body (int64 i, bool going, float[2] before)
                                                    => (bool still, float[2] after, float[2] slice) {
        still = Identity (going)
        row = Gather (scaled, i)
        after = Add (before, row)
        slice = Identity (after)
    }>
    long = Greater (steps, two)
    chosen = If (long) <then_branch = yes () => (float[steps, 2] a) { a = Neg (scaled) },
                        else_branch = no () => (float[steps, 2] b) { b = Identity (scaled) }>
}"""

# What ONNX's own cases leave out: ragged sequences, both directions, and indices that cover part of the data.
SEQUENCES = """
<ir_version: 8, opset_import: ["": 17]>
sequences (float[3, 2, 2] x) => (float[3, 2, 2, 2] y, float[2, 2, 2] h, float[2, 2, 2] c, float[3, 2, 2, 2] g,
                                 float[3, 2, 2] scattered)
<int32[2] lengths = {3, 1}, int64[2, 1, 1] places = {2, -3}, float[2, 1, 1] updates = {5, 7}> {
    y, h, c = LSTM <direction = "bidirectional", hidden_size = 2, clip = 0.9> (x, w, r, b, lengths)
    g = GRU <direction = "bidirectional", hidden_size = 2, linear_before_reset = 1> (x, gw, gr, gb, lengths)
    scattered = ScatterElements <reduction = "add"> (x, places, updates)
}"""
SEQUENCE_WEIGHTS = {
    "w": (2, 8, 2),
    "r": (2, 8, 2),
    "b": (2, 16),
    "gw": (2, 6, 2),
    "gr": (2, 6, 2),
    "gb": (2, 12),
}

# Its activations take their alphas and betas from two lists, through both directions.
ACTIVATIONS = """
<ir_version: 8, opset_import: ["": 17]>
activations (float[3, 2, 2] x) => (float[3, 2, 2, 2] y, float[3, 2, 2, 2] g, float[3, 2, 2, 2] k) {
    y = LSTM <direction = "bidirectional", hidden_size = 2, activation_alpha = [0.3, 0.1, 1.5, 0.7],
              activation_beta = [0.4, 0.8],
              activations = ["HardSigmoid", "Tanh", "LeakyRelu", "Sigmoid", "ScaledTanh", "Elu"]> (x, w, r, b)
    g = GRU <direction = "bidirectional", hidden_size = 2, activation_alpha = [0.25, 0.5, 0.1],
             activation_beta = [0.6, 0.2],
             activations = ["HardSigmoid", "Affine", "Sigmoid", "ThresholdedRelu"]> (x, gw, gr, gb)
    k = LSTM <direction = "bidirectional", hidden_size = 2,
              activations = ["HardSigmoid", "Elu", "LeakyRelu", "sigmoid", "tanh", "tanh"]> (x, w, r, b)
}"""

# Sequences pass through a loop, a map and a function. A shape passes through one too.
LISTS = """
<ir_version: 8, opset_import: ["": 17, "local": 1]>
lists (float[5, 2] x) => (float[a, b] joined, float[c, d, e] stacked, float[2, 5] turned, int64 count)
<int64 two = {2}, int64 first = {0}, int64 last = {-1}, float[2] gain = {2, 3}, int64[2] sizes = {1, 1}> {
    parts = SplitToSequence (x, two)
    count = SequenceLength (parts)
    none = SequenceEmpty ()
    reversed = Loop (count, "", none) <body = body (int64 i, bool going, seq(float) before)
                                              => (bool still, seq(float) after) {
        still = Identity (going)
        part = SequenceAt (parts, i)
        after = SequenceInsert (before, part, first)
    }>
    scaled = SequenceMap (reversed, gain) <body = each (float[n, 2] p, float[2] by) => (float[n, 2] q) {
        q = Mul (p, by)
    }>
    shorter = SequenceErase (scaled)
    pair = SequenceConstruct (x, x)
    tail = SequenceAt (pair, last)
    longer = SequenceInsert (shorter, tail)
    joined = ConcatFromSequence <axis = 0> (longer)
    rows = SplitToSequence <keepdims = 1> (x)
    stacked = ConcatFromSequence <axis = -1, new_axis = 1> (rows)
    shape = Shape (x)
    sides = SplitToSequence (shape, sizes)
    swapped = local.Rotate (sides)
    new_shape = ConcatFromSequence <axis = 0> (swapped)
    turned = Reshape (x, new_shape)
}
<domain: "local", opset_import: ["": 17]>
Rotate (items) => (rotated) {
    zero = Constant <value_int = 0> ()
    head = SequenceAt (items, zero)
    rest = SequenceErase (items, zero)
    rotated = SequenceInsert (rest, head)
}"""

# Attributes are passed on, defaulted and left out. So is an input. One function has two overloads.
FUNCTIONS = """
<ir_version: 10, opset_import: ["": 17, "local": 1]>
functions (float[3, 2] x) => (float[3, 2] given, float[3, 2] usual, float[3, 2] other)
<float[2] shift = {0.5, -0.5}, float top = {0.25}> {
    given = local.Block <slope = 0.5, level = 2.0> (x, shift, top)
    usual = local.Block (x, shift)
    other = local.Leak:mirrored (x)
}
<domain: "local", opset_import: ["": 17, "local": 1]>
Block <level, slope: float = 0.3> (a, bias, high) => (b) {
    scale = Constant <value = float[2] {2, 3}> ()
    scaled = Mul (a, scale)
    moved = Add (scaled, bias)
    leaked = local.Leak <amount: float = @slope> (moved)
    bent = Elu <alpha: float = @level> (leaked)
    b = Clip (bent, "", high)
}
<domain: "local", opset_import: ["": 17]>
Leak <amount> (a) => (b) { b = LeakyRelu <alpha: float = @amount> (a) }
<domain: "local", overload: "mirrored", opset_import: ["": 17]>
Leak (a) => (b) { b = Neg (a) }"""

OTHERS = {
    "random": """
        <ir_version: 8, opset_import: ["": 17]>
        random (float[n] x) => (float[n] normal, float[n] twin, double[4000] uniform, float[n] coins,
                                int32[1, 4000] classes, float[n] dropped)
        <float[1, 4] weights = {0, -1000, 1.0986123, -1000}, float ratio = {0.75}, bool training = {1}> {
            normal = RandomNormalLike <mean = 2.0, scale = 3.0> (x)
            twin = RandomNormalLike <mean = 2.0, scale = 3.0> (x)
            uniform = RandomUniform <dtype = 11, low = -1.0, high = 5.0, seed = 7.0, shape = [4000]> ()
            coins = Bernoulli (x)
            classes = Multinomial <sample_size = 4000> (weights)
            dropped = Dropout (x, ratio, training)
        }""",
    "recursive": """
        <ir_version: 8, opset_import: ["": 17, "local": 1]>
        recursive (float[1] x) => (float[1] y) { y = local.Again (x) }
        <domain: "local", opset_import: ["local": 1]>
        Again (a) => (b) { b = local.Again (a) }""",
    "doubling": """
        <ir_version: 8, opset_import: ["": 17, "local": 1]>
        doubling (float[1] x) => (float[1] y) { y = local.F40 (x) }
        <domain: "local", opset_import: ["": 17]> F0 (a) => (b) { b = Neg (a) }"""
    + "".join(
        f'<domain: "local"> F{i + 1} (a) => (c) {{ b = local.F{i} (a) c = local.F{i} (b) }}'
        for i in range(40)
    ),
    "cycle": """
        <ir_version: 8, opset_import: ["": 17]>
        cycle (float[1] x) => (float[1] y) { y = Add (x, z) z = Neg (y) }""",
    "reshape": """
        <ir_version: 8, opset_import: ["": 17]>
        reshape (float[6] x, int64[2] shape) => (float[a, b] y) { [view] y = Reshape (x, shape) }""",
    "bytes": """
        <ir_version: 8, opset_import: ["": 13]>
        bytes (uint8[batch, 8, 8, 3] images) => (float[batch, 3] logits) <float step = {0.01}> {
            levels = Cast <to = 1> (images)
            means = ReduceMean <axes = [1, 2], keepdims = 0> (levels)
            logits = Mul (means, step)
        }""",
    "masks": """
        <ir_version: 8, opset_import: ["": 17]>
        masks (float[2] hidden) => (float[2] stored, float[2] written)
        <float lowest = {-3.4028234e38}, float[2] scores = {1, 2}> {
            a = Mul (hidden, lowest)
            stored = Add (a, scores)
            literal = Constant <value_float = -3.4028234e38> ()
            written = Mul (hidden, literal)
        }""",
    "literals": """
        <ir_version: 8, opset_import: ["": 17]>
        literals (float[2, 4] x) => (float[2, 4] y)
        <float root = {1.4142135}, float one = {1}, float half = {0.5}, float two = {2},
         float epsilon = {1e-5}> {
            scaled = Div (x, root)
            gate = Erf (scaled)
            raised = Add (gate, one)
            halved = Mul (half, raised)
            gelu = Mul (x, halved)
            squares = Pow (gelu, two)
            mean = ReduceMean <axes = [-1]> (squares)
            padded = Add (mean, epsilon)
            norm = Sqrt (padded)
            y = Div (gelu, norm)
        }""",
    "means": """
        <ir_version: 8, opset_import: ["": 13]>
        means (float[2, 8, 8, 3] images) => (float[2, 3] probabilities) {
            means = ReduceMean <axes = [1, 2], keepdims = 0> (images)
            probabilities = Softmax (means)
        }""",
    "loops": """
        <ir_version: 8, opset_import: ["": 17]>
        loops (float[3] x, float limit) => (float[3] y)
        <int64 many = {1000}, bool yes = {1}, float zero = {0}> {
            total, sums = Scan (zero, x) <num_scan_inputs = 1, scan_output_directions = [1],
                                          body = add (float a, float b) => (float c, float d) {
                c = Add (a, b)
                d = Identity (c)
            }>
            many_sums = Loop (many, yes, sums) <body = more (int64 i, bool on, float[3] e)
                                                        => (bool still, float[3] f) {
                still = Identity (on)
                f = Add (e, x)
            }>
            large = Loop ("", yes, total) <body = twice (int64 j, bool going, float g)
                                                  => (bool small, float h) {
                h = Add (g, g)
                small = Less (h, limit)
            }>
            exact = Equal (large, limit)
            y = If (exact) <then_branch = first () => (float[3] p) { p = Neg (many_sums) },
                            else_branch = second () => (float[3] q) { q = Add (many_sums, large) }>
        }""",
    "uneven": """
        <ir_version: 8, opset_import: ["": 17]>
        uneven (float[3] x, bool twice) => (float[n] y) {
            y = If (twice) <then_branch = long () => (float[6] a) { a = Concat <axis = 0> (x, x) },
                            else_branch = short () => (float[3] b) { b = Neg (x) }>
        }""",
    "unsupported": """
        <ir_version: 8, opset_import: ["": 17, "com.example": 1]>
        unsupported (float[2, 2] x, bool flag) => (string[2] text) {
            a = Dot (x)
            b = Dot (x)
            c = com.example.Blend (a, b)
            d = Relu <ceiling = 6.0> (c)
            e = If (flag) <then_branch = yes () => (float[2] f) { f = Uniform (d) },
                           else_branch = no () => (float[2] g) { g = Neg (d) }>
            text = Cast <to = 4> (e)
        }""",
}


def with_weights(text: str, shapes: dict[str, tuple[int, ...]]) -> onnx.ModelProto:
    model = onnx.parser.parse_model(text)
    for name, shape in shapes.items():
        values = RANDOM.uniform(0.5 if name.startswith("norm") else -1, 1, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return model


def run_and_save(models: dict[str, tuple[onnx.ModelProto, tuple[int, ...]]]) -> dict[str, Any]:
    results = {}
    for name, (model, shape) in models.items():
        onnx.save(model, FOLDER / f"{name}.onnx")
        x = results[f"{name}.input"] = RANDOM.uniform(-1, 1, shape).astype(np.float32)
        outputs = onnxruntime.InferenceSession(model.SerializeToString()).run(
            None, {model.graph.input[0].name: x}
        )
        results |= {f"{name}.{i}": output for i, output in enumerate(outputs)}
    return results


def main() -> None:
    runnable = {
        "classifier": (with_weights(CLASSIFIER, CLASSIFIER_WEIGHTS), (3, 3, 8, 8)),
        "control": (with_weights(CONTROL, {}), (3, 2)),
        "sequences": (with_weights(SEQUENCES, SEQUENCE_WEIGHTS), (3, 2, 2)),
    }
    results = run_and_save(runnable)
    results |= run_and_save(
        {
            "activations": (with_weights(ACTIVATIONS, SEQUENCE_WEIGHTS), (3, 2, 2)),
            "lists": (with_weights(LISTS, {}), (5, 2)),
            "functions": (with_weights(FUNCTIONS, {}), (3, 2)),
            "unsorted": (with_weights(CONTROL, {}), (3, 2)),
        }
    )
    unsorted = with_weights(CONTROL, {})
    for graph in (unsorted.graph.node[3].attribute[0].g, unsorted.graph):
        graph.node.reverse()
    onnx.save(unsorted, FOLDER / "unsorted.onnx")
    safetensors.numpy.save_file(results, FOLDER / "results.safetensors")

    for name, text in OTHERS.items():
        onnx.save(onnx.parser.parse_model(text), FOLDER / f"{name}.onnx")
    (FOLDER / "external.data").unlink(missing_ok=True)
    onnx.save(
        runnable["classifier"][0],
        FOLDER / "external.onnx",
        save_as_external_data=True,
        location="external.data",
        size_threshold=64,
    )


if __name__ == "__main__":
    main()
