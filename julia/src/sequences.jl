# Recurrent layers and attention, on arrays of features × steps × batch.

for (layer, gates) in (:RNN => 1, :GRU => 3, :LSTM => 4)
    cell = Symbol(layer, :Cell)
    @eval begin
        struct $cell{F,I,H,B}
            σ::F
            Wi::I
            Wh::H
            bias::B
        end

        function $cell((in, out)::Pair, σ = tanh; init_kernel = glorot_uniform, init_recurrent_kernel = glorot_uniform, bias = true)
            Wi = init_kernel($gates * out, in)
            $cell(σ, Wi, init_recurrent_kernel($gates * out, out), make_bias(Wi, bias, $gates * out))
        end

        struct $layer{C}
            cell::C
            return_state::Bool
        end

        $layer(sizes::Pair, σ::Function = tanh; return_state = false, keywords...) = $layer($cell(sizes, σ; keywords...), return_state)
    end
end

const Cell = Union{RNNCell,GRUCell,LSTMCell}
const Recurrent = Union{RNN,GRU,LSTM}

initialstates(cell::Cell) = fill!(similar(cell.Wh, size(cell.Wh, 2)), 0)
initialstates(cell::LSTMCell) = (zero(cell.Wh[1, :]), zero(cell.Wh[1, :]))
initialstates(layer::Recurrent) = initialstates(layer.cell)

rows(x, count) = [copy(selectdim(x, 1, (i-1)*(size(x, 1)÷count)+1:i*(size(x, 1)÷count))) for i in 1:count]
projected(cell::Cell, x) = Dense(cell.Wi, cell.bias)(x)

function advance(cell::RNNCell, input, h)
    next = cell.σ.(input .+ cell.Wh * h)
    next, next
end

function advance(cell::GRUCell, input, h)
    (reset_x, update_x, new_x), (reset_h, update_h, new_h) = rows(input, 3), rows(cell.Wh * h, 3)
    update = sigmoid.(update_x .+ update_h)
    next = (1 .- update) .* cell.σ.(new_x .+ sigmoid.(reset_x .+ reset_h) .* new_h) .+ update .* h
    next, next
end

function advance(cell::LSTMCell, input, (h, c))
    admit, forget, candidate, output = rows(input .+ cell.Wh * h, 4)
    memory = sigmoid.(forget) .* c .+ sigmoid.(admit) .* cell.σ.(candidate)
    next = sigmoid.(output) .* cell.σ.(memory)
    next, (next, memory)
end

(cell::Cell)(x::AbstractVecOrMat, state = initialstates(cell)) = advance(cell, projected(cell, x), state)

function (layer::Recurrent)(x::AbstractArray, state = initialstates(layer))
    ndims(x) in (2, 3) || throw(DimensionMismatch("a recurrent layer takes features × steps × batch, not $(size(x))"))
    inputs = projected(layer.cell, x)
    outputs = map(axes(x, 2)) do step
        output, state = advance(layer.cell, copy(selectdim(inputs, 2, step)), state)
        output
    end
    result = stack(outputs; dims = 2)
    layer.return_state ? (result, state) : result
end

"`MultiHeadAttention(features; nheads = 8, bias = false, dropout_prob = 0)`. A call gives the output and the weights."
struct MultiHeadAttention{Q,K,V,D,O}
    nheads::Int
    q_proj::Q
    k_proj::K
    v_proj::V
    attn_drop::D
    out_proj::O
end

function MultiHeadAttention(dims; nheads::Int = 8, bias::Bool = false, init = glorot_uniform, dropout_prob = 0.0)
    inputs, (inner, out) = dims isa Integer ? (dims => dims => dims) : dims
    (q_in, k_in, v_in), (qk, v) = inputs isa Integer ? (inputs, inputs, inputs) : inputs, inner isa Integer ? (inner, inner) : inner
    qk % nheads == v % nheads == 0 || throw(ArgumentError("$nheads heads do not divide $inner features"))
    dense(sizes) = Dense(sizes; bias, init)
    MultiHeadAttention(nheads, dense(q_in => qk), dense(k_in => qk), dense(v_in => v), Dropout(dropout_prob), dense(v => out))
end

function (layer::MultiHeadAttention)(q::AbstractArray, k::AbstractArray = q, v::AbstractArray = k, bias = nothing; mask = nothing)
    output, weights = dot_product_attention(layer.q_proj(q), layer.k_proj(k), layer.v_proj(v), bias;
                                            layer.nheads, mask, fdrop = layer.attn_drop)
    layer.out_proj(output), weights
end

"Attention's output, and its weights of keys × queries × heads × batch. `mask` is true where a query may see a key."
function dot_product_attention(q, k, v, bias = nothing; nheads = 1, mask = nothing, fdrop = identity)
    heads(x, order) = permutedims(reshape(x, size(x, 1) ÷ nheads, nheads, size(x, 2), :), order)
    scores = batched_mul(heads(k, (3, 1, 2, 4)), heads(q, (1, 3, 2, 4))) ./ sqrt(float(eltype(q))(size(q, 1) ÷ nheads))
    isnothing(bias) || (scores = scores .+ bias)
    isnothing(mask) || (scores = ifelse.(mask, scores, typemin(eltype(scores))))
    weights = fdrop(softmax(scores))
    reshape(permutedims(batched_mul(heads(v, (1, 3, 2, 4)), weights), (1, 3, 2, 4)), size(v, 1), size(q)[2:end]...), weights
end

make_causal_mask(x::AbstractArray; dims::Int = 2) = triu(fill!(similar(x, Bool, size(x, dims), size(x, dims)), true))
