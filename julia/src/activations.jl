# NNlib's activations. Each has a formula for plain numbers, which a broadcast traces unless the library has the op.

relu(x::Real) = x < 0 ? zero(x) : x
relu6(x::Real) = clamp(x, 0, 6)
leakyrelu(x::Real, slope::Real = 0.01) = x > 0 ? float(x) : oftype(float(x), slope) * x
elu(x::Real, α::Real = 1) = x >= 0 ? float(x) : oftype(float(x), α) * expm1(x)
celu(x::Real, α::Real = 1) = x >= 0 ? float(x) : oftype(float(x), α) * expm1(x / oftype(float(x), α))
selu(x::Real) = oftype(float(x), 1.0507009873554805) * elu(x, 1.6732632423543772)
gelu(x::Real) = x * sigmoid(oftype(float(x), sqrt(8 / π)) * (x + oftype(float(x), 0.044715) * x^3))
sigmoid(x::Real) = x >= 0 ? inv(1 + exp(-x)) : exp(x) / (1 + exp(x))
hardsigmoid(x::Real) = clamp((x + 3) / 6, 0, 1)
logsigmoid(x::Real) = -softplus(-x)
softplus(x::Real) = log1p(exp(-abs(x))) + relu(x)
softsign(x::Real) = x / (1 + abs(x))
swish(x::Real) = x * sigmoid(x)
hardswish(x::Real) = x * hardsigmoid(x)
hardtanh(x::Real) = clamp(x, -1, 1)
mish(x::Real) = x * tanh(softplus(x))
tanhshrink(x::Real) = x - tanh(x)
logcosh(x::Real) = x + softplus(-2x) - oftype(float(x), log(2))

const σ = sigmoid
const logσ = logsigmoid
const hardσ = hardsigmoid
const sigmoid_fast = sigmoid
const tanh_fast = tanh

relu(x::Symbolic) = closed(bx_relu, x)

for (f, op) in (:selu => bx_selu, :gelu => bx_gelu_tanh, :sigmoid => bx_sigmoid, :logsigmoid => bx_logsigmoid,
                :softplus => bx_softplus, :swish => bx_silu, :hardswish => bx_hardswish, :mish => bx_mish)
    @eval $f(x::Symbolic) = floating($op, x)
end

for f in (:relu, :relu6, :leakyrelu, :elu, :celu, :selu, :gelu, :sigmoid, :hardsigmoid, :logsigmoid, :softplus, :softsign,
          :swish, :hardswish, :hardtanh, :mish, :tanhshrink, :logcosh)
    @eval $f(x::AbstractArray, parameters...) = $f.(x, parameters...)
    @eval export $f
end

softmax(x::AbstractArray; dims = 1) = along(bx_softmax, x, dims)
logsoftmax(x::AbstractArray; dims = 1) = along(bx_log_softmax, x, dims)

function along(op, x::AbstractArray, dims)
    @nospecialize
    dims isa Integer && dims <= ndims(x) && return run_op(input -> call(op, input, axis(dims)), as_float(x))
    logarithms = x .- logsumexp(as_float(x); dims)
    op === bx_softmax ? exp.(logarithms) : logarithms
end
