"""Small models, as ONNX Runtime's quantiser writes them in each of its ways."""

import logging
from pathlib import Path
from typing import Any

import torch
from onnxruntime import quantization
from torch import nn

WAYS = ("qdq-u8", "qdq-i8", "operators-u8", "operators-i8", "dynamic-u8", "dynamic-i8")


class Convolutional(nn.Module):
    """It has a layer for each operator that the quantiser knows."""

    shape = (4, 3, 20, 20)

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, 16, 3, padding=1)
        self.depthwise = nn.Conv2d(16, 16, 3, padding=1, groups=16)
        self.grouped = nn.Conv2d(16, 16, 3, padding=2, dilation=2, groups=2, bias=False)
        self.gate = nn.Conv2d(16, 16, 1)
        self.head = nn.Linear(32 * 25, 10)

    def forward(self, x: Any) -> Any:
        x = nn.functional.max_pool2d(self.stem(x).relu(), 2)
        y = nn.functional.leaky_relu(self.depthwise(x), 0.2) + x
        y = y * self.gate(nn.functional.adaptive_avg_pool2d(y, 1)).sigmoid()
        y = torch.cat([y.tanh(), self.grouped(y)], 1)
        scores = self.head(nn.functional.avg_pool2d(y, 3, 2, 1).flatten(1))
        return scores, scores.softmax(1)


class Sequential(nn.Module):
    shape = (9, 4, 32)

    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(32, 16, bidirectional=True)
        self.widen, self.narrow = nn.Linear(32, 64), nn.Linear(64, 32)

    def forward(self, x: Any) -> Any:
        x = nn.functional.layer_norm(self.lstm(x)[0], [32]).transpose(0, 1)
        x = (x @ x.transpose(1, 2) / 8).softmax(-1) @ x
        return x + self.narrow(nn.functional.gelu(self.widen(x)))


MODELS: dict[str, Any] = {"convolutional": Convolutional, "sequential": Sequential}


def write(name: str, way: str, folder: Path) -> tuple[Path, dict[str, Any]]:
    """The quantised file, and inputs for it."""
    model, floats, levels = MODELS[name]().eval(), folder / "floats.onnx", folder / "levels.onnx"
    x = torch.randn(model.shape)
    torch.onnx.export(model, (x,), floats, input_names=["x"], opset_version=17, dynamo=False)
    form, sign = way.split("-")
    kind = quantization.QuantType.QUInt8 if sign == "u8" else quantization.QuantType.QInt8
    logging.disable(logging.WARNING)
    if form == "dynamic":
        quantization.quantize_dynamic(floats, levels, weight_type=kind)
        return levels, {"x": x.numpy()}
    batches = iter([{"x": x.numpy()}])

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, Any] | None:
            return next(batches, None)

    chosen = quantization.QuantFormat.QDQ if form == "qdq" else quantization.QuantFormat.QOperator
    # Without VNNI, ONNX Runtime's own sums saturate unless the weights keep to 7 bits.
    quantization.quantize_static(
        floats, levels, Reader(), chosen, per_channel=sign == "u8", reduce_range=True, activation_type=kind
    )
    return levels, {"x": x.numpy()}
