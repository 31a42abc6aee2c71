# Flux's containers, and its dense and convolutional layers, with its field names.

fans(dims) = length(dims) == 1 ? (1, dims[1]) : length(dims) == 2 ? (dims[2], dims[1]) : prod(dims[1:end-2]) .* dims[end-1:end]

glorot_uniform(rng::AbstractRNG, dims::Integer...; gain = 1) = (rand(rng, Float32, dims...) .- 0.5f0) .* Float32(gain * sqrt(24 / sum(fans(dims))))
glorot_normal(rng::AbstractRNG, dims::Integer...; gain = 1) = randn(rng, Float32, dims...) .* Float32(gain * sqrt(2 / sum(fans(dims))))
kaiming_uniform(rng::AbstractRNG, dims::Integer...; gain = √2) = (rand(rng, Float32, dims...) .- 0.5f0) .* Float32(gain * sqrt(12 / first(fans(dims))))
kaiming_normal(rng::AbstractRNG, dims::Integer...; gain = √2) = randn(rng, Float32, dims...) .* Float32(gain / sqrt(first(fans(dims))))

for f in (:glorot_uniform, :glorot_normal, :kaiming_uniform, :kaiming_normal)
    @eval $f(dims::Integer...; keywords...) = $f(Random.default_rng(), dims...; keywords...)
    @eval $f(rng::AbstractRNG = Random.default_rng(); keywords...) = (dims...) -> $f(rng, dims...; keywords...)
end

for f in (:zeros, :ones, :rand, :randn)
    @eval $(Symbol(f, 32))(dims::Integer...) = $f(Float32, dims...)
end

function make_bias(weight::AbstractArray, bias, dims::Integer...)
    bias isa Bool && return bias && fill!(similar(weight, dims...), 0)
    size(bias) == dims || throw(DimensionMismatch("the bias needs the size $dims, not $(size(bias))"))
    eltype(bias) == eltype(weight) ? bias : eltype(weight).(bias)
end

"The input in the weights' element type, so that Float64 data does not make a Float32 model slow."
function matching(@nospecialize(x), @nospecialize(weight))
    weight isa BoraxArray || isnothing(mode().trace) ||
        throw(ArgumentError("a compiled function cannot follow changes to plain Arrays: move the model with gpu first"))
    eltype(x) == eltype(weight) || !(eltype(weight) <: AbstractFloat) ? x : eltype(weight).(x)
end

activated(@nospecialize(f), @nospecialize(x)) = f === identity ? x : f.(x)

"`Chain(layers...)` or `Chain(name = layer, ...)` calls each layer in turn. It can be indexed and sliced."
struct Chain{T<:Union{Tuple,NamedTuple,AbstractVector}}
    layers::T
end

Chain(layers...) = Chain(layers)
Chain(; layers...) = isempty(layers) ? Chain(()) : Chain(values(layers))

function (chain::Chain)(x)
    @nospecialize
    for layer in children(chain.layers)
        x = layer(x)
    end
    x
end

(chain::Chain)(x, more...) = chain((x, more...))
Base.getindex(chain::Chain, key) = chain.layers[key]
Base.getindex(chain::Chain, indices::AbstractArray) = Chain(chain.layers isa NamedTuple ? chain.layers[keys(chain.layers)[indices]] : chain.layers[indices])
Base.iterate(chain::Chain, position...) = iterate(chain.layers, position...)

for f in (:length, :keys, :firstindex, :lastindex, :first, :last)
    @eval Base.$f(chain::Chain) = $f(chain.layers)
end

"`Parallel(connection, layers...)` gives the input, or one input each, to the layers, and joins their results."
struct Parallel{F,T<:Union{Tuple,NamedTuple}}
    connection::F
    layers::T
end

Parallel(connection, layers...; named...) = Parallel(connection, isempty(named) ? layers : values(named))
(parallel::Parallel)(x) = parallel.connection(map(layer -> layer(x), Tuple(parallel.layers))...)
(parallel::Parallel)(inputs::Tuple) = parallel(inputs...)
Base.getindex(parallel::Parallel, key) = parallel.layers[key]

function (parallel::Parallel)(inputs...)
    layers = Tuple(parallel.layers)
    length(layers) == 1 && return parallel.connection(map(only(layers), inputs)...)
    length(layers) == length(inputs) || throw(ArgumentError("$(length(layers)) layers cannot take $(length(inputs)) inputs"))
    parallel.connection(map((layer, x) -> layer(x), layers, inputs)...)
end

"`SkipConnection(layers, connection)` gives `connection(layers(x), x)`."
struct SkipConnection{T,F}
    layers::T
    connection::F
end

(skip::SkipConnection)(x) = skip.connection(skip.layers(x), x)

"`Dense(in => out, σ = identity; bias = true, init = glorot_uniform)`, or `Dense(weight, bias, σ)`."
struct Dense{F,W<:AbstractMatrix,B}
    weight::W
    bias::B
    σ::F
    function Dense(weight::AbstractMatrix, bias = true, σ = identity)
        made = make_bias(weight, bias, size(weight, 1))
        new{typeof(σ),typeof(weight),typeof(made)}(weight, made, σ)
    end
end

Dense((in, out)::Pair{<:Integer,<:Integer}, σ = identity; bias = true, init = glorot_uniform) = Dense(init(out, in), bias, σ)
Dense(in::Integer, out::Integer, σ = identity; keywords...) = Dense(in => out, σ; keywords...)

function (layer::Dense)(x::AbstractArray)
    @nospecialize
    size(x, 1) == size(layer.weight, 2) || throw(DimensionMismatch("$layer cannot take an input of size $(size(x))"))
    ndims(x) > 2 && return reshape(layer(reshape(x, size(x, 1), :)), :, size(x)[2:end]...)
    product = layer.weight * matching(x, layer.weight)
    layer.bias === false ? activated(layer.σ, product) : layer.σ.(product .+ layer.bias)
end

"`Scale(size..., σ)` gives `σ.(scale .* x .+ bias)`."
struct Scale{F,A<:AbstractArray,B}
    scale::A
    bias::B
    σ::F
end

function Scale(arguments::Union{Integer,Function}...; bias = true, init = ones32)
    dims, σ = last(arguments) isa Function ? (Base.front(arguments), last(arguments)) : (arguments, identity)
    scale = init(dims...)
    Scale(scale, make_bias(scale, bias, dims...), σ)
end

(layer::Scale)(x::AbstractArray) = layer.σ.(layer.scale .* matching(x, layer.scale) .+ layer.bias)

"`Embedding(count => features)` looks up integers from 1, or one-hot columns."
struct Embedding{W<:AbstractMatrix}
    weight::W
end

Embedding((count, features)::Pair{<:Integer,<:Integer}; init = randn32) = Embedding(init(features, count))
(layer::Embedding)(x::Union{Integer,AbstractArray{<:Integer}}) = (x isa BoraxArray ? as_borax(layer.weight) : layer.weight)[:, x]
(layer::Embedding)(x::AbstractArray{Bool}) = Dense(layer.weight, false)(x)

for (name, op, flip) in ((:Conv, bx_conv, true), (:CrossCor, bx_conv, false), (:ConvTranspose, bx_conv_transpose, true))
    is_transposed = name === :ConvTranspose
    @eval begin
        struct $name{F,W<:AbstractArray,B}
            σ::F
            weight::W
            bias::B
            stride::Dims
            pad::Dims
            dilation::Dims
            groups::Int
            outpad::Dims
        end

        function $name(weight::AbstractArray, bias = true, σ = identity; stride = 1, pad = 0, dilation = 1, groups = 1, outpad = 0)
            @nospecialize
            window = integers(size(weight)[1:end-2])
            strides = per_dim(stride, length(window), "stride")
            outputs = $is_transposed ? size(weight)[end-1] * groups : size(weight)[end]
            $name(σ, weight, make_bias(weight, bias, outputs), Tuple(strides),
                  Tuple(padding(pad, $is_transposed ? window .- strides .+ 1 : window, dilation)),
                  Tuple(per_dim(dilation, length(window), "dilation")), groups, outpad isa Integer ? Tuple(fill(outpad, length(window))) : outpad)
        end

        function $name(window::Tuple{Vararg{Integer}}, (in, out)::Pair{<:Integer,<:Integer}, σ = identity;
                       init = glorot_uniform, bias = true, groups = 1, keywords...)
            in % groups == out % groups == 0 || throw(ArgumentError("$groups groups do not divide $in => $out channels"))
            $name($is_transposed ? init(window..., out ÷ groups, in) : init(window..., in ÷ groups, out), bias, σ; groups, keywords...)
        end

        function (layer::$name)(x::AbstractArray)
            @nospecialize
            activated(layer.σ, convolve($op, matching(x, layer.weight), layer.weight, layer.bias;
                                        layer.stride, layer.pad, layer.dilation, layer.groups, layer.outpad, flip = $flip))
        end
    end
end

"`Conv(window, in => out, σ; stride, pad, dilation, groups, bias, init)` flips its kernel, and `CrossCor` does not."
Conv

DepthwiseConv(window, channels::Pair, σ = identity; keywords...) = Conv(window, channels, σ; groups = first(channels), keywords...)

for (kind, pool, adaptive) in ((:Max, maxpool, bx_adaptive_max_pool), (:Mean, meanpool, bx_adaptive_mean_pool))
    fixed, fitted, whole = Symbol(kind, :Pool), Symbol(:Adaptive, kind, :Pool), Symbol(:Global, kind, :Pool)
    @eval begin
        struct $fixed
            k::Dims
            pad::Dims
            stride::Dims
        end
        struct $fitted
            out::Dims
        end
        struct $whole end

        $fixed(k::Dims; pad = 0, stride = k) = $fixed(k, Tuple(padding(pad, k, 1)), Tuple(per_dim(stride, length(k), "stride")))
        (layer::$fixed)(@nospecialize(x::AbstractArray)) = $pool(x, layer.k; layer.pad, layer.stride)
        (layer::$fitted)(x::AbstractArray) = run_op(input -> call($adaptive, input, shape(layer.out)), x)
        (::$whole)(x::AbstractArray) = $fitted(ntuple(_ -> 1, ndims(x) - 2))(x)
    end
end

"`Upsample(mode = :nearest; scale)`, or with `size`. The other modes are `:bilinear` and `:trilinear`."
struct Upsample
    mode::Symbol
    scale::Any
    size::Any
end

function Upsample(mode::Symbol = :nearest; scale = nothing, size = nothing)
    mode in (:nearest, :linear, :bilinear, :trilinear) || throw(ArgumentError("the mode is :nearest, :bilinear or :trilinear, not :$mode"))
    Upsample(mode, scale, size)
end

Upsample(scale, mode::Symbol = :nearest) = Upsample(mode; scale)
(layer::Upsample)(x::AbstractArray) = (layer.mode === :nearest ? upsample_nearest : upsample_linear)(x, layer.scale; layer.size)
trainable(::Upsample) = (;)

struct PixelShuffle
    r::Int
end

(layer::PixelShuffle)(x::AbstractArray) = pixel_shuffle(x, layer.r)

# ---- Printing ----

activation_text(σ) = σ === identity ? "" : ", $σ"
Base.show(io::IO, layer::Dense) = print(io, "Dense(", size(layer.weight, 2), " => ", size(layer.weight, 1), activation_text(layer.σ), ")")
Base.show(io::IO, layer::Embedding) = print(io, "Embedding(", size(layer.weight, 2), " => ", size(layer.weight, 1), ")")
Base.show(io::IO, layer::Union{MaxPool,MeanPool}) = print(io, nameof(typeof(layer)), "(", layer.k, ")")
Base.show(io::IO, chain::Chain) = print(io, "Chain(", join(chain.layers, ", "), ")")

function Base.show(io::IO, layer::Union{Conv,CrossCor,ConvTranspose})
    channels = (size(layer.weight)[end-1] * layer.groups, size(layer.weight)[end])
    print(io, nameof(typeof(layer)), "(", size(layer.weight)[1:end-2], ", ",
          join(layer isa ConvTranspose ? reverse(channels) : channels, " => "), activation_text(layer.σ))
    for (name, default) in (:stride => 1, :pad => 0, :dilation => 1, :groups => 1)
        all(==(default), getfield(layer, name)) || print(io, ", ", name, " = ", getfield(layer, name))
    end
    print(io, ")")
end

function Base.show(io::IO, ::MIME"text/plain", chain::Chain)
    println(io, "Chain(")
    foreach(((key, layer),) -> println(io, "  ", key isa Symbol ? "$key = " : "", layer, ","), pairs(chain.layers))
    print(io, ")  # ", sum(length, trainables(chain); init = 0), " parameters")
end
