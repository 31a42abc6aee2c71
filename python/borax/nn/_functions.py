"""Activations, losses and the ops behind the layers. Their options are the C library's, as keywords."""

from .. import _c
from .._array import Array

__all__ = [
    "adaptive_mean_pool", "attention", "batch_norm", "binary_cross_entropy", "celu", "conv",
    "conv_transpose", "cross_entropy", "dice_loss", "elu", "embedding", "focal_loss", "gelu", "gelu_tanh",
    "global_mean_pool", "glu", "grid_sample", "group_norm", "hardsigmoid", "hardswish", "hardtanh",
    "huber_loss", "kl_loss", "layer_norm", "leaky_relu", "linear", "log_softmax", "logsigmoid", "mae_loss",
    "max_pool", "mean_pool", "mish", "mse_loss", "one_hot", "pad", "pixel_shuffle", "prelu", "relu",
    "relu6", "resize", "rms_norm", "rotary", "selu", "sigmoid", "silu", "softmax", "softplus", "softsign",
]  # fmt: skip

relu = _c.relu
relu6 = _c.relu6
leaky_relu = _c.leaky_relu
prelu = _c.prelu
elu = _c.elu
celu = _c.celu
selu = _c.selu
gelu = _c.gelu
gelu_tanh = _c.gelu_tanh
silu = _c.silu
hardswish = _c.hardswish
mish = _c.mish
sigmoid = _c.sigmoid
hardsigmoid = _c.hardsigmoid
logsigmoid = _c.logsigmoid
hardtanh = _c.hardtanh
softplus = _c.softplus
softsign = _c.softsign
glu = _c.glu
linear = _c.linear
conv = _c.conv
conv_transpose = _c.conv_transpose
max_pool = _c.max_pool
mean_pool = _c.mean_pool
adaptive_mean_pool = _c.adaptive_mean_pool
global_mean_pool = _c.global_mean_pool
batch_norm = _c.batch_norm
group_norm = _c.group_norm
layer_norm = _c.layer_norm
rms_norm = _c.rms_norm
attention = _c.attention
rotary = _c.rotary
embedding = _c.embedding
one_hot = _c.one_hot
pad = _c.pad
resize = _c.resize
grid_sample = _c.grid_sample
pixel_shuffle = _c.pixel_shuffle
mae_loss = _c.mae_loss
mse_loss = _c.mse_loss
huber_loss = _c.huber_loss
cross_entropy = _c.cross_entropy
binary_cross_entropy = _c.binary_cross_entropy
focal_loss = _c.focal_loss
kl_loss = _c.kl_loss
dice_loss = _c.dice_loss


def softmax(x: Array, axis: int = -1) -> Array:
    return _c.softmax(x, axis)


def log_softmax(x: Array, axis: int = -1) -> Array:
    return _c.log_softmax(x, axis)
