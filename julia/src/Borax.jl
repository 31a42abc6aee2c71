"Arrays, gradients, layers and pretrained models on the CPU and NVIDIA GPUs, with Flux's conventions."
module Borax

# The library does the arithmetic, so time spent optimising this code would only delay the first call.
Base.Experimental.@optlevel 1
Base.Experimental.@max_methods 1

using Base.ScopedValues: ScopedValue, with
using LinearAlgebra, Random

# Statistics comes with Julia, but Pkg would look for it in a registry if Project.toml named it, and fail offline.
const Statistics = Base.require(Base.PkgId(Base.UUID("10745b16-79ce-11e8-11f9-7d13ad32a3b2"), "Statistics"))
using .Statistics

export BoraxArray, gpu, cpu, f16, f32, f64, fmap, gradient, withgradient, ignore_derivatives, compile, @layer
export Chain, Parallel, SkipConnection, Dense, Embedding, Conv, CrossCor, ConvTranspose, DepthwiseConv, SamePad
export MaxPool, MeanPool, AdaptiveMaxPool, AdaptiveMeanPool, GlobalMaxPool, GlobalMeanPool, Upsample, PixelShuffle
export Dropout, BatchNorm, InstanceNorm, GroupNorm, LayerNorm, testmode!, trainmode!
export RNN, GRU, LSTM, RNNCell, GRUCell, LSTMCell, MultiHeadAttention, dot_product_attention, make_causal_mask
export σ, logσ, hardσ, sigmoid_fast, tanh_fast, softmax, logsoftmax, logsumexp, batched_mul, batched_transpose, batched_adjoint, ⊠
export conv, maxpool, meanpool, dropout, pixel_shuffle, upsample_nearest, upsample_linear, upsample_bilinear, upsample_trilinear
export glorot_uniform, glorot_normal, kaiming_uniform, kaiming_normal, zeros32, ones32, rand32, randn32
export mae, mse, msle, huber_loss, poisson_loss, hinge_loss, squared_hinge_loss, crossentropy, logitcrossentropy
export binarycrossentropy, logitbinarycrossentropy, kldivergence, focal_loss, dice_coeff_loss, label_smoothing
export setup, update!, adjust!, freeze!, thaw!, train!, OptimiserChain
export flatten, unsqueeze, onehot, onehotbatch, onecold, DataLoader
export VGG, VGG16, VGG19, ResNet, DenseNet, EfficientNet, ConvNeXt, MobileNetv3, ViT, classify
public BoraxError, device, Model, model_names, labels, preprocess, save, read_idx, Scale, normalise, initialstates
public trainable, trainables, state, loadmodel!, AbstractRule, init, apply!

include("library.jl")
include("LibBorax.jl")
using .LibBorax

LibBorax.libborax = find_library()

include("calls.jl")
include("memory.jl")
include("array.jl")
include("expressions.jl")
include("scalars.jl")
include("broadcast.jl")
include("indexing.jl")
include("shapes.jl")
include("reductions.jl")
include("linalg.jl")
include("trees.jl")
include("gradient.jl")
include("compile.jl")
include("activations.jl")
include("spatial.jl")
include("layers.jl")
include("norms.jl")
include("sequences.jl")
include("losses.jl")
include("optimisers.jl")
include("data.jl")
include("zoo.jl")

function __init__()
    LibBorax.libborax = find_library()
    install_memory_hook()
end

include("precompile.jl")

end
