# Layers that normalise or drop. As in Flux, they train inside `gradient`, unless a mode was set.

"A layer's mode. It is an object of its own so that the copies which `gradient` makes share it."
mutable struct Switch
    active::Union{Nothing,Bool}
end

is_training(switch::Switch) = something(switch.active, mode().differentiating)

"`testmode!(model)` switches dropout and the learning of statistics off, even inside `gradient`. `:auto` undoes it."
function testmode!(@nospecialize(model), testing = true)
    active = testing in (:auto, nothing) ? nothing : !(testing::Bool)
    visit(part -> part isa Switch && (part.active = active), model)
    settings_changed()
    model
end

"Switches dropout and the learning of statistics on, even outside `gradient`."
trainmode!(model) = testmode!(model, false)

"`Dropout(p; dims = :)`"
struct Dropout{D}
    p::Float64
    dims::D
    mode::Switch
end

function Dropout(p::Real; dims = :, active = nothing)
    0 <= p <= 1 || throw(ArgumentError("a probability is from 0 to 1, not $p"))
    Dropout(Float64(p), dims, Switch(active))
end

(layer::Dropout)(@nospecialize(x::AbstractArray)) = is_training(layer.mode) && layer.p > 0 ? dropout(x, layer.p; layer.dims) : x

"The input's tensor, and those of the layer's scale and shift, in its precision."
function norm_operands(@nospecialize(layer), @nospecialize(x))
    ndims(x) > 1 && size(x)[end-1] == layer.chs || throw(DimensionMismatch("$layer cannot take an input of size $(size(x))"))
    device = common_device((x, layer.γ))
    isnothing(layer.γ) ? (tensor(as_float(x), device), C_NULL, C_NULL) :
    (tensor(matching(x, layer.γ), device), tensor(layer.γ, device), tensor(layer.β, device))
end

norm_result(@nospecialize(layer), @nospecialize(x), result::Tensor) = activated(layer.λ, like_input(layer.γ isa BoraxArray ? layer.γ : x, wrap(result)))

for (name, op, is_batch) in ((:BatchNorm, bx_batch_norm, true), (:InstanceNorm, bx_instance_norm, false))
    @eval begin
        struct $name{F,V,S}
            λ::F
            β::V
            γ::V
            μ::S
            σ²::S
            ϵ::Float64
            momentum::Float64
            chs::Int
            mode::Switch
        end

        function $name(chs::Integer, λ = identity; initβ = zeros32, initγ = ones32, affine = $is_batch,
                       track_stats = $is_batch, active = nothing, eps = 1e-5, momentum = 0.1)
            $name(λ, (affine ? (initβ(chs), initγ(chs)) : (nothing, nothing))...,
                  (track_stats ? (zeros32(chs), ones32(chs)) : (nothing, nothing))..., Float64(eps), Float64(momentum), Int(chs), Switch(active))
        end

        (layer::$name)(@nospecialize(x::AbstractArray)) = normalise_channels($op, layer, x)
    end
end

function normalise_channels(op, layer, x)
    @nospecialize
    operands = norm_operands(layer, isnothing(layer.μ) ? x : matching(x, layer.μ))
    training = is_training(layer.mode)
    settings = options(bx_norm_opts; epsilon = some(layer.ϵ), momentum = some(layer.momentum), training)
    isnothing(layer.μ) && return norm_result(layer, x, call(op, operands..., C_NULL, C_NULL, settings))
    running = Any[array isa BoraxArray ? array : on_device(array, bx_device_of(operands[1])) for array in (layer.μ, layer.σ²)]
    training && foreach(variable!, running)
    result = call(op, operands..., tensor(running[1]), tensor(running[2]), settings)
    if training && !(layer.μ isa BoraxArray)
        copyto!(layer.μ, readable(running[1]))
        copyto!(layer.σ², readable(running[2]))
    end
    norm_result(layer, x, result)
end

"`GroupNorm(channels, groups, λ = identity; affine = true, eps = 1e-5)`"
struct GroupNorm{F,V}
    G::Int
    λ::F
    β::V
    γ::V
    ϵ::Float64
    chs::Int
end

function GroupNorm(chs::Integer, groups::Integer, λ = identity; initβ = zeros32, initγ = ones32, affine = true, eps = 1e-5)
    chs % groups == 0 || throw(ArgumentError("$groups groups do not divide $chs channels"))
    GroupNorm(Int(groups), λ, (affine ? (initβ(chs), initγ(chs)) : (nothing, nothing))..., Float64(eps), Int(chs))
end

function (layer::GroupNorm)(x::AbstractArray)
    norm_result(layer, x, call(bx_group_norm, norm_operands(layer, x)..., layer.G, options(bx_norm_opts; epsilon = some(layer.ϵ))))
end

"`LayerNorm(size..., λ = identity; affine = true, eps = 1e-5)` normalises the first dimensions."
struct LayerNorm{D}
    diag::D
    ϵ::Float64
    size::Dims
end

function LayerNorm(dims::Dims, λ = identity; affine = true, eps = 1e-5)
    LayerNorm(affine ? Scale(dims..., λ) : Base.Fix1(broadcast, λ), Float64(eps), dims)
end

function LayerNorm(arguments::Union{Integer,Function}...; keywords...)
    last(arguments) isa Function ? LayerNorm(Base.front(arguments), last(arguments); keywords...) : LayerNorm(arguments; keywords...)
end

function (layer::LayerNorm)(x::AbstractArray)
    all(dim -> size(x, dim) == layer.size[dim], eachindex(layer.size)) || throw(DimensionMismatch("$layer cannot take an input of size $(size(x))"))
    layer.diag(normalise(x; dims = eachindex(layer.size), eps = layer.ϵ))
end

"Subtracts the mean along `dims`, and divides by `sqrt(variance + eps)`."
function normalise(x::AbstractArray; dims = ndims(x), eps = 1e-5)
    settings = options(bx_norm_opts; epsilon = some(eps), axes = axes_of(sort!(integers(dims); rev = true)))
    run_op(input -> call(bx_layer_norm, input, C_NULL, C_NULL, settings), as_float(x))
end

trainable(layer::Union{BatchNorm,InstanceNorm,GroupNorm}) = (; layer.β, layer.γ)
Base.show(io::IO, layer::Union{BatchNorm,InstanceNorm}) = print(io, nameof(typeof(layer)), "(", layer.chs, activation_text(layer.λ), ")")
Base.show(io::IO, layer::GroupNorm) = print(io, "GroupNorm(", layer.chs, ", ", layer.G, activation_text(layer.λ), ")")
Base.show(io::IO, layer::LayerNorm) = print(io, "LayerNorm(", join(layer.size, ", "), ")")
Base.show(io::IO, layer::Dropout) = print(io, "Dropout(", layer.p, ")")
