"""The built-in layers, with PyTorch's parameter names, starting values and axis order."""

from collections.abc import Callable, Sequence
from typing import Any

from .. import _c
from .._array import Array
from .._axes import Shape
from ..random import _next_layer_seed
from ._module import Module, Native

__all__ = [
    "GRU", "LSTM", "RNN", "AdaptiveMeanPool", "BatchNorm", "Chain", "Conv", "ConvTranspose", "Dense",
    "Dropout", "Embedding", "Flatten", "GlobalMeanPool", "GroupNorm", "Identity", "InstanceNorm",
    "LayerNorm", "Linear", "MaxPool", "MeanPool", "MultiHeadAttention", "RMSNorm", "Sequential",
    "TransformerBlock", "Upsample",
]  # fmt: skip


class Chain(Module):
    """Each layer or function in turn. Their paths are their positions."""

    def __init__(self, *layers: Callable[[Any], Any]) -> None:
        for position, layer in enumerate(layers):
            if not callable(layer):
                raise TypeError(f"layer {position} is a {type(layer).__name__}, which cannot be called")
            setattr(self, str(position), layer)
        self._length = len(layers)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, position: int) -> Any:
        return self.__dict__[str(range(self._length)[position])]

    def __setitem__(self, position: int, layer: Callable[[Any], Any]) -> None:
        setattr(self, str(range(self._length)[position]), layer)

    def forward(self, x: Any) -> Any:
        for position in range(self._length):
            x = self.__dict__[str(position)](x)
        return x


class _Layer(Native):
    def __init__(self, handle: _c.Handle) -> None:
        _c.module_init(handle, _next_layer_seed())
        super().__init__(handle)


def _per_axis(window: Sequence[int], **options: Shape | None) -> dict[str, Any]:
    """A lone number stands for every spatial axis."""
    if not isinstance(window, Sequence):
        raise TypeError(f"a window has a size for each spatial axis, such as (3, 3), not {window!r}")
    spread = {name: (x,) * len(window) if isinstance(x, int) else x for name, x in options.items()}
    for name, sizes in spread.items():
        if sizes is not None and len(sizes) != len(window):
            raise ValueError(f"{name} is {sizes}, but the window has {len(window)} axes")
    return spread


class Identity(_Layer):
    def __init__(self) -> None:
        super().__init__(_c.nn_identity())


class Flatten(_Layer):
    """[N, ...] to [N, the rest]."""

    def __init__(self) -> None:
        super().__init__(_c.nn_flatten())


class Dense(_Layer):
    """[..., in] to [..., out]."""

    def __init__(self, in_features: int, out_features: int, *, bias: bool = True) -> None:
        super().__init__(_c.nn_dense(in_features, out_features, no_bias=not bias))


class Conv(_Layer):
    """[N, in, ...] to [N, out, ...], with a spatial axis for each size in `window`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        window: Sequence[int],
        *,
        stride: Shape = 1,
        padding: Shape = 0,
        dilation: Shape = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        options = _per_axis(window, stride=stride, pad=padding, dilation=dilation) | {"groups": groups}
        super().__init__(_c.nn_conv(in_channels, out_channels, window, options, no_bias=not bias))


class ConvTranspose(_Layer):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        window: Sequence[int],
        *,
        stride: Shape = 1,
        padding: Shape = 0,
        output_padding: Shape = 0,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        options = _per_axis(window, stride=stride, pad=padding, output_pad=output_padding) | {
            "groups": groups
        }
        super().__init__(_c.nn_conv_transpose(in_channels, out_channels, window, options, no_bias=not bias))


class MaxPool(_Layer):
    """The stride is the window's size by default."""

    def __init__(self, window: Sequence[int], *, stride: Shape | None = None, padding: Shape = 0) -> None:
        super().__init__(_c.nn_max_pool(window, **_per_axis(window, stride=stride, pad=padding)))


class MeanPool(_Layer):
    def __init__(self, window: Sequence[int], *, stride: Shape | None = None, padding: Shape = 0) -> None:
        super().__init__(_c.nn_mean_pool(window, **_per_axis(window, stride=stride, pad=padding)))


class AdaptiveMeanPool(_Layer):
    def __init__(self, size: Sequence[int]) -> None:
        super().__init__(_c.nn_adaptive_mean_pool(size))


class GlobalMeanPool(_Layer):
    """[N, C, ...] to [N, C, 1...]."""

    def __init__(self) -> None:
        super().__init__(_c.nn_global_mean_pool())


class Upsample(_Layer):
    """`mode` is "nearest", "linear" or "cubic"."""

    def __init__(self, scale: Sequence[float], *, mode: str = "nearest", align_corners: bool = False) -> None:
        super().__init__(_c.nn_upsample(scale=scale, mode=mode, align_corners=align_corners))


class BatchNorm(_Layer):
    def __init__(
        self, channels: int, *, eps: float = 1e-5, momentum: float = 0.1, affine: bool = True
    ) -> None:
        super().__init__(_c.nn_batch_norm(channels, epsilon=eps, momentum=momentum, affine=affine))


class InstanceNorm(_Layer):
    def __init__(self, channels: int, *, eps: float = 1e-5, affine: bool = False) -> None:
        super().__init__(_c.nn_instance_norm(channels, epsilon=eps, affine=affine))


class GroupNorm(_Layer):
    def __init__(self, channels: int, *, groups: int, eps: float = 1e-5, affine: bool = True) -> None:
        super().__init__(_c.nn_group_norm(channels, groups, epsilon=eps, affine=affine))


class LayerNorm(_Layer):
    def __init__(self, shape: Shape, *, eps: float = 1e-5, affine: bool = True) -> None:
        super().__init__(_c.nn_layer_norm(shape, epsilon=eps, affine=affine))


class RMSNorm(_Layer):
    def __init__(self, shape: Shape, *, eps: float = 1e-5, affine: bool = True) -> None:
        super().__init__(_c.nn_rms_norm(shape, epsilon=eps, affine=affine))


class Dropout(_Layer):
    def __init__(self, probability: float = 0.5) -> None:
        super().__init__(_c.nn_dropout(probability))


class Embedding(_Layer):
    def __init__(self, count: int, features: int, *, padding_index: int | None = None) -> None:
        super().__init__(_c.nn_embedding(count, features, padding_index=padding_index))


class _Recurrent(_Layer):
    _build: Callable[..., _c.Handle]

    def __init__(
        self,
        in_features: int,
        hidden: int,
        *,
        layers: int = 1,
        bidirectional: bool = False,
        batch_first: bool = False,
        dropout: float = 0,
    ) -> None:
        super().__init__(
            self._build(
                in_features,
                hidden,
                layers=layers,
                bidirectional=bidirectional,
                batch_first=batch_first,
                dropout=dropout,
            )
        )


class RNN(_Recurrent):
    """x [time, N, in], and optionally h and lengths, to (outputs, h)."""

    _build = staticmethod(_c.nn_rnn)


class GRU(_Recurrent):
    """x [time, N, in], and optionally h and lengths, to (outputs, h)."""

    _build = staticmethod(_c.nn_gru)


class LSTM(_Recurrent):
    """x [time, N, in], and optionally h, c and lengths, to (outputs, h, c)."""

    _build = staticmethod(_c.nn_lstm)


class MultiHeadAttention(_Layer):
    def __init__(
        self,
        features: int,
        heads: int,
        *,
        causal: bool = False,
        batch_first: bool = False,
        dropout: float = 0,
    ) -> None:
        super().__init__(
            _c.nn_attention(features, heads, causal=causal, batch_first=batch_first, dropout=dropout)
        )

    def forward(  # type: ignore[override]
        self, query: Array, key: Array | None = None, value: Array | None = None, mask: Array | None = None
    ) -> Array:
        """A mask of bools is true where a query may see a key."""
        return _c.forward_many(self._handle, (query, key, value, mask), 1)[0]


class TransformerBlock(_Layer):
    """PyTorch's TransformerEncoderLayer. It takes x, and optionally a mask."""

    def __init__(
        self,
        features: int,
        heads: int,
        hidden: int,
        *,
        causal: bool = False,
        batch_first: bool = False,
        norm_first: bool = False,
        dropout: float = 0.1,
    ) -> None:
        super().__init__(
            _c.nn_transformer_block(
                features,
                heads,
                hidden,
                causal=causal,
                batch_first=batch_first,
                norm_first=norm_first,
                dropout=dropout,
            )
        )


Linear = Dense
Sequential = Chain
