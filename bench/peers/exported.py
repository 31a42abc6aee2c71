"""The models that Borax runs from ONNX files, and the writing of those files."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch

from peers.common import Place

TIMM_NAMES = {"onnx-swin": "swin_tiny_patch4_window7_224", "onnx-regnet": "regnety_016"}
NAMES = ["onnx-encoder", *TIMM_NAMES]


class Encoder(torch.nn.Module):
    """Hugging Face's BERT-base, masking the positions whose token is 1."""

    def __init__(self, layers: int) -> None:
        super().__init__()
        import transformers

        self.net = transformers.BertModel(transformers.BertConfig(num_hidden_layers=layers))

    def forward(self, x: Any) -> Any:
        mask = (x != 1)[:, None, None].expand(-1, 1, x.shape[1], -1)
        return self.net(x, attention_mask=mask).last_hidden_state


def model_and_input(name: str, at: Place) -> tuple[Any, Any]:
    """Both are on the CPU, in f32."""
    if name == "onnx-encoder":
        return Encoder(at.sized(12, 2)).eval(), torch.randint(1, 1000, (at.sized(32, 2), at.sized(256, 16)))
    net = timm.create_model(TIMM_NAMES[name]).eval()
    # A residual scale of zero would hide its whole block from the check.
    for parameter in net.parameters():
        if not parameter.any():
            torch.nn.init.normal_(parameter, std=0.05)
    return net, torch.randn(at.sized(64, 1), 3, 224, 224)


def export(name: str, small: bool, folder: Path) -> None:
    """Writes the model and its input where borax-bench looks for them, unless they are there."""
    path = folder / f"{name}{'-small' if small else ''}.onnx"
    if path.exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    net, x = model_and_input(name, Place("cpu", small))
    np.save(path.with_suffix(".npy"), x.numpy())
    with tempfile.TemporaryDirectory(dir=folder) as scratch, torch.no_grad():
        unfinished = Path(scratch) / path.name
        torch.onnx.export(net, (x,), unfinished, opset_version=17, dynamo=False)
        unfinished.replace(path)
