"""Writes layers.safetensors: what PyTorch's layers compute in f64, for tests/nn/reference.c.

A case's keys are its inputs and outputs, its state before and after, and the gradients of its parameters and
first input for the upstream gradient cos(output).
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

tensors: dict[str, Any] = {}


def noise(*shape: int) -> Any:
    return torch.randn(shape)


def flat(result: Any) -> list[Any]:
    return [x for part in result for x in flat(part)] if isinstance(result, tuple) else [result]


def case(
    name: str, layer: Any, *inputs: Any, call: Callable[..., Any] | None = None, train: bool = False
) -> None:
    def put(key: str, x: Any) -> None:
        tensors[f"{name}/{key}"] = x.detach().clone().contiguous()

    for key, x in layer.state_dict().items():
        if x.is_floating_point():
            x.uniform_(0.5 if "running_var" in key else -1, 1)
        put(f"state/{key}", x)
    inputs[0].requires_grad_(inputs[0].is_floating_point())
    layer.train(train)
    outputs = flat(call(layer, *inputs) if call else layer(*inputs))
    torch.autograd.backward(outputs, [y.detach().cos() for y in outputs])
    for i, x in enumerate(inputs):
        if x is not None:
            put(f"input{i}", x)
    for i, y in enumerate(outputs):
        put(f"output{i}", y)
    for key, x in [("input", inputs[0]), *layer.named_parameters()]:
        if x.grad is not None:
            put(f"grad/{key}", x.grad)
    for key, x in layer.named_buffers():
        put(f"after/{key}", x)


def packed(layer: Any, x: Any, *rest: Any) -> Any:
    *state, lengths = rest
    first = None if state[0] is None else tuple(state)
    y, last = layer(pack_padded_sequence(x, lengths, layer.batch_first, enforce_sorted=False), first)
    return pad_packed_sequence(y, layer.batch_first, total_length=x.shape[layer.batch_first])[0], last


def attend(layer: Any, query: Any, key: Any = None, value: Any = None, mask: Any = None) -> Any:
    key = query if key is None else key
    hidden = ~mask if mask is not None and mask.dtype == torch.bool else mask
    return layer(query, key, key if value is None else value, attn_mask=hidden, average_attn_weights=False)


def write_feed_forward() -> None:
    case("dense", nn.Linear(3, 2), noise(2, 2, 3))
    case("bilinear", nn.Bilinear(3, 2, 4), noise(2, 3), noise(2, 2))
    case("conv1d", nn.Conv1d(2, 3, 3, dilation=2, bias=False), noise(1, 2, 7))
    case("conv2d", nn.Conv2d(4, 2, (3, 2), (2, 1), 1, groups=2), noise(2, 4, 4, 3))
    case("conv_transpose", nn.ConvTranspose2d(4, 2, 3, 2, 1, 1, groups=2), noise(1, 4, 2, 2))
    case("weight_norm", nn.utils.weight_norm(nn.Conv1d(2, 3, 2)), noise(2, 2, 3))
    case("weight_norm_axis1", nn.utils.weight_norm(nn.Linear(3, 2), dim=1), noise(2, 3))
    pools = nn.Sequential(
        nn.MaxPool1d(2, 1), nn.AvgPool1d(3, 1, 1), nn.LPPool1d(2, 2), nn.AdaptiveMaxPool1d(3)
    )
    case("pools", pools.append(nn.AdaptiveAvgPool1d(2)).append(nn.Flatten()), noise(1, 2, 11))
    upsample = nn.Upsample(scale_factor=(2, 1), mode="bilinear")
    case("resampling", nn.Sequential(nn.PixelShuffle(2), upsample), noise(1, 4, 1, 2))
    case("batch_norm_eval", nn.BatchNorm1d(3), noise(2, 3, 2))
    case("batch_norm_train", nn.BatchNorm1d(3, 1e-3, 0.3), noise(2, 3, 2), train=True)
    case("batch_norm_untracked", nn.BatchNorm1d(3, track_running_stats=False), noise(4, 3))
    case("instance_norm", nn.InstanceNorm1d(2), noise(2, 2, 3))
    tracked = nn.InstanceNorm1d(2, affine=True, track_running_stats=True)
    case("instance_norm_train", tracked, noise(2, 2, 3), train=True)
    case("group_norm", nn.GroupNorm(2, 4), noise(2, 4, 2))
    case("layer_norm", nn.LayerNorm((2, 3)), noise(2, 2, 3))
    case("layer_norm_plain", nn.LayerNorm((2, 3), elementwise_affine=False), noise(2, 2, 3))
    case("rms_norm", nn.RMSNorm(3, 1e-5), noise(2, 3))


def write_sequences() -> None:
    rows, bags = (
        torch.tensor([[1, 0, 1], [3, 3, 2]]),
        (torch.tensor([1, 0, 3, 3, 2]), torch.tensor([0, 2, 2, 5])),
    )
    case("embedding", nn.Embedding(4, 2, padding_idx=-1), rows)
    case("bag_mean", nn.EmbeddingBag(4, 2), rows)
    case("bag_padded", nn.EmbeddingBag(4, 2, padding_idx=3), rows)
    case("bag_sum_offsets", nn.EmbeddingBag(4, 2, mode="sum"), *bags)
    case("bag_max_offsets", nn.EmbeddingBag(4, 2, mode="max"), *bags)

    def with_state(layer: Any, x: Any, h: Any, c: Any) -> Any:
        return layer(x, (h, c))

    lengths = torch.tensor([2, 4, 1])
    case("rnn_cell", nn.RNNCell(3, 2), noise(2, 3))
    case("gru_cell", nn.GRUCell(3, 2), noise(2, 3), noise(2, 2))
    case("lstm_cell", nn.LSTMCell(3, 2), noise(2, 3), noise(2, 2), noise(2, 2), call=with_state)
    case("rnn_relu", nn.RNN(3, 2, 2, "relu", bias=False), noise(4, 2, 3))
    case("lstm", nn.LSTM(3, 2), noise(4, 2, 3))
    gru = nn.GRU(3, 2, bidirectional=True, batch_first=True)
    case("gru_lengths", gru, noise(3, 4, 3), None, lengths, call=packed)
    lstm = nn.LSTM(3, 2, 2, bidirectional=True)
    case("lstm_lengths", lstm, noise(4, 3, 3), noise(4, 3, 2), noise(4, 3, 2), lengths, call=packed)

    seen = torch.ones(3, 3).tril().bool()
    case("self_attention", nn.MultiheadAttention(4, 2), noise(3, 2, 4), None, None, seen, call=attend)
    cross = nn.MultiheadAttention(4, 2, batch_first=True)
    case("cross_attention", cross, noise(2, 3, 4), noise(2, 2, 4), None, noise(3, 2), call=attend)
    narrow = nn.MultiheadAttention(4, 2, bias=False, kdim=3, vdim=2)
    case("narrow_attention", narrow, noise(3, 1, 4), noise(2, 1, 3), noise(2, 1, 2), call=attend)
    case(
        "transformer",
        nn.TransformerEncoderLayer(4, 2, 3),
        noise(3, 2, 4),
        seen,
        call=lambda f, x, m: f(x, ~m),
    )
    causal = nn.TransformerEncoderLayer(4, 2, 3, 0, "gelu", batch_first=True, norm_first=True)
    case("causal_transformer", causal, noise(2, 3, 4), call=lambda f, x: f(x, ~seen), train=True)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    write_feed_forward()
    write_sequences()
    save_file(tensors, Path(__file__).with_suffix(".safetensors"))
