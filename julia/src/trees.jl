# Models are trees: structs, tuples, dictionaries and arrays of them, with numeric arrays as leaves.

is_numeric(@nospecialize(x)) = x isa AbstractArray{<:Number}
is_learnable(@nospecialize(x)) = x isa AbstractArray{<:AbstractFloat} && !(x isa AbstractRange)

function is_branch(@nospecialize(x))
    x isa Union{Tuple,NamedTuple,Dict,ComposedFunction,Base.Fix} && return true
    x isa AbstractArray && return x isa Array && !is_numeric(x)
    x isa Union{Number,Function,Type,Module,AbstractString,Symbol,AbstractRNG,AbstractDict,AbstractSet,IO,Task,
                Base.AbstractLock,Owned,Leaf} && return false
    nfields(x) > 0 && all(i -> isdefined(x, i), 1:nfields(x))
end

child_keys(@nospecialize(x))::Vector{Any} = x isa Dict ? Any[keys(x)...] : x isa Union{Array,Tuple} ? Any[1:length(x)...] : Any[fieldnames(typeof(x))...]
child(@nospecialize(x), @nospecialize(key)) = x isa Union{Dict,Array} ? x[key] : getfield(x, key)
children(@nospecialize(x)) = Any[child(x, key) for key in child_keys(x)]

"A named tuple of the fields that are learnt: by default, all. Add a method, or use `@layer T trainable = (a, b)`."
trainable(@nospecialize(x)) = nothing

function trainable_keys(@nospecialize(x))::Vector{Any}
    chosen = trainable(x)
    isnothing(chosen) ? child_keys(x) : Any[keys(chosen)...]
end

"A plain container with the keys of `x`, as gradients and optimisers' states are."
function mirror(@nospecialize(x), values::Vector{Any})
    x isa Tuple && return (values...,)
    x isa Dict && return Dict{keytype(x),Any}(zip(child_keys(x), values))
    x isa Array && return reshape(eltype(x) === Any ? values : [values...], size(x))
    NamedTuple{fieldnames(typeof(x))}((values...,))
end

"`x` with other children."
function rebuild(@nospecialize(x), values::Vector{Any})
    all(splat(===), zip(children(x), values)) && return x
    x isa Union{Tuple,NamedTuple,Dict,Array} && return mirror(x, values)
    T = typeof(x)
    if all(i -> values[i] isa fieldtype(T, i), eachindex(values))
        return ccall(:jl_new_structv, Any, (Any, Ptr{Any}, UInt32), T, values, length(values)) # it may have no such constructor
    end
    for (i, value) in enumerate(values)
        value isa declared_type(T, i) || throw(ArgumentError(
            "the field $(fieldname(T, i)) of $(nameof(T)) cannot hold a $(typeof(value)). Give it a type parameter, " *
            "as in `struct $(nameof(T)){A}; $(fieldname(T, i))::A; end`, or an abstract type"))
    end
    constructor_of(T)(values...)
end

constructor_of(@nospecialize(T::Type)) = T.name.wrapper
declared_type(@nospecialize(T::Type), key) = fieldtype(T.name.wrapper, key)

"The model with `f` applied to each numeric array. Arrays that were one stay one."
fmap(@nospecialize(f), @nospecialize(x)) = map_leaves(leaf -> is_numeric(leaf) ? f(leaf) : leaf, x, IdDict())

function map_leaves(@nospecialize(f), @nospecialize(x), seen::IdDict)
    haskey(seen, x) && return seen[x]
    is_branch(x) && ismutable(x) && (seen[x] = x) # ends a cycle
    seen[x] = x isa Model ? map_model(f, x) : is_branch(x) ? rebuild(x, Any[map_leaves(f, item, seen) for item in children(x)]) : f(x)
end

function visit(@nospecialize(f), @nospecialize(x), keys_of = child_keys, seen = IdSet{Any}())
    x in seen && return
    push!(seen, x)
    f(x)
    is_branch(x) && foreach(key -> visit(f, child(x, key), keys_of, seen), keys_of(x))
    nothing
end

"The arrays that an optimiser would change, each once."
function trainables(@nospecialize(model))
    found = AbstractArray[]
    visit(x -> is_learnable(x) && push!(found, x), model, trainable_keys)
    found
end

"""
    @layer MyLayer
    @layer MyLayer trainable = (weight,)

Any struct is a layer without this. It says which fields are learnt, where not all are.
"""
macro layer(arguments...)
    type, settings... = filter(argument -> !(argument isa QuoteNode), arguments)
    isempty(settings) && return nothing
    setting = only(settings)
    Meta.isexpr(setting, :(=)) && setting.args[1] === :trainable || error("@layer takes only `trainable = (fields...)`")
    names = setting.args[2] isa Symbol ? (setting.args[2],) : Tuple(setting.args[2].args)
    :(Borax.trainable(x::$(esc(type))) = NamedTuple{$names}(map(name -> getfield(x, name), $names)))
end

function move(@nospecialize(x), device::bx_device)
    x isa BoraxArray && x.device == device && eltype(x) != Float64 && return x
    x isa AbstractRange && return x
    placed = on_device(x, device)
    eltype(x) == Float64 ? wrap(cast(tensor(placed), Float32)) : placed
end

"Moves an array or a model to the GPU or, with none, to the library's CPU backend. Float64 becomes Float32, as in Flux."
gpu(@nospecialize(x)) = (device = bx_device_best(); fmap(array -> move(array, device), x))

"Brings an array or a model back as plain `Array`s. Inside `gradient` they stay `BoraxArray`s, on the CPU."
cpu(@nospecialize(x)) = fmap(array -> !(array isa BoraxArray) ? array : is_transforming() ? on_device(array, HOST) : host(array), x)

for (name, T) in (:f16 => Float16, :f32 => Float32, :f64 => Float64)
    @eval $name(@nospecialize(x)) = fmap(array -> is_learnable(array) && eltype(array) != $T ? $T.(array) : array, x)
end

"The model's arrays and numbers as nested named tuples on the host, which any serialiser can save."
function state(@nospecialize(x))
    is_branch(x) ? mirror(x, map!(state, children(x), children(x))) : x isa BoraxArray ? host(x) : x isa Union{Number,AbstractArray} ? x : ()
end

"Copies the arrays of a model, or of its `state`, into a model of the same structure. On a mismatch nothing changes."
function loadmodel!(@nospecialize(model), @nospecialize(source))
    foreach(splat(copyto!), matching_arrays!([], model, source, "model"))
    settings_changed() # a plan may hold copies of plain arrays
    model
end

function matching_arrays!(pairs::Vector{Any}, @nospecialize(x), @nospecialize(source), path::String)
    if is_numeric(x)
        is_numeric(source) && size(source) == size(x) || throw(DimensionMismatch("$path is $(summary(x)), but the source has $(summary(source))"))
        x isa AbstractRange || push!(pairs, (x, source))
    elseif is_branch(x) && !isempty(child_keys(x))
        is_branch(source) && issetequal(child_keys(x), child_keys(source)) || throw(ArgumentError("$path and its source have different parts"))
        foreach(key -> matching_arrays!(pairs, child(x, key), child(source, key), "$path.$key"), child_keys(x))
    elseif is_numeric(source)
        throw(ArgumentError("the source has an array for $path, which is $(repr(x))"))
    end
    pairs
end
