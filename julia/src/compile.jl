# Compiling a function of trees.

"What `compile` returns."
struct Compiled <: Function
    f::Any
    variants::IdDict{Any,Any}
    lock::ReentrantLock
end

"""
    compile(f)

A function that traces `f` once for each set of argument sizes, and then replays it. `f` may be a model or a whole
training step. It sees later writes to the `BoraxArray`s that it captures; all other captured values are constants.
"""
compile(@nospecialize(f)) = Compiled(f, IdDict(), ReentrantLock())

Base.show(io::IO, compiled::Compiled) = print(io, "compile(", compiled.f, ")")
Base.show(io::IO, ::MIME"text/plain", compiled::Compiled) = show(io, compiled)

const MOST_VARIANTS = 32
const last_trace_id = Threads.Atomic{Int}(0)

"Counts changes to what plans hold as constants, such as a layer's mode, so that they are traced again."
const settings_version = Threads.Atomic{Int}(0)
settings_changed() = (Threads.atomic_add!(settings_version, 1); nothing)

"Stands for an input or an output in a tree."
struct Slot <: Number
    index::Int
    is_number::Bool
end

"One plan, and how its outputs become the function's result."
mutable struct Variant
    plan::Union{Nothing,Plan}
    result::Any
    written::Vector{Int} # the inputs that the function changed, whose new values are the last outputs
    kept::Vector{Any}
end

struct OutputCount <: Exception
    count::Int
end

is_container(@nospecialize(x)) = x isa Union{Tuple,NamedTuple,Dict} || x isa Array && !is_numeric(x)

# Structs, such as models, are captured rather than passed, so that their weights are read and updated in place.
function split_inputs!(inputs::Vector{Any}, key::Vector{Any}, @nospecialize(x))
    if is_container(x)
        push!(key, x isa Tuple ? length(x) : x isa Array ? Some(size(x)) : (child_keys(x)...,))
        return mirror(x, Any[split_inputs!(inputs, key, item) for item in children(x)])
    elseif x isa AbstractFloat || is_numeric(x) && !(x isa AbstractRange)
        known = x isa Number ? nothing : findfirst(input -> input === x, inputs)
        slot = Slot(isnothing(known) ? length(push!(inputs, x)) : known, x isa Number)
        push!(key, slot, eltype(x), size(x), x isa BoraxArray ? x.device : nothing)
        return slot
    end
    push!(key, x)
    visit(part -> part isa BoraxArray && push!(key, part), x) # a mutable struct may have been given other arrays
    x
end

function fill_slots(@nospecialize(f), @nospecialize(x))
    x isa Slot ? f(x) : x isa Array{Slot} ? map(f, x) :
    is_container(x) ? mirror(x, Any[fill_slots(f, item) for item in children(x)]) :
    x isa Branch ? rebuild(x.original, Any[fill_slots(f, item) for item in x.parts]) : x
end

function split_outputs!(outputs::Vector{Tensor}, @nospecialize(x), seen = IdSet{Any}())
    if x isa Traced || x isa BoraxArray && x.trace_id == trace_id()
        return Slot(length(push!(outputs, tensor(x isa Traced ? x.array : x))), x isa Traced)
    end
    x isa Array{<:Traced} && return Slot[split_outputs!(outputs, item) for item in x]
    is_branch(x) && !(x in seen) || return x
    ismutable(x) && push!(seen, x)
    parts = Any[split_outputs!(outputs, item, seen) for item in children(x)]
    is_container(x) ? mirror(x, parts) : Branch(x, parts)
end

function trace_call(variant::Variant, @nospecialize(f), @nospecialize(arguments), symbols::Vector{Tensor})
    trace = Trace(Threads.atomic_add!(last_trace_id, 1) + 1, variant.kept)
    with_mode(; symbolic = true, trace) do
        arrays, outputs, before = Any[holding(symbol) for symbol in symbols], Tensor[], random_state()
        result = f(fill_slots(slot -> slot.is_number ? Traced(arrays[slot.index]) : arrays[slot.index], arguments)...)
        random_state() == before || throw(ArgumentError("a compiled function would repeat what it drew from Julia's " *
                                                        "generator: use rand! or randn! on a BoraxArray, or pass the draws in"))
        variant.result = split_outputs!(outputs, result)
        variant.written = findall(i -> arrays[i].source !== symbols[i], eachindex(arrays))
        append!(outputs, (tensor(arrays[i]) for i in variant.written))
        length(outputs) == variant.plan.output_count || throw(OutputCount(length(outputs)))
        outputs
    end
end

function run_variant(variant::Variant, @nospecialize(f), @nospecialize(arguments), inputs::Vector{Tensor})
    body = symbols -> trace_call(variant, f, arguments, symbols)
    isnothing(variant.plan) && (variant.plan = Plan(body, 1))
    try
        variant.plan(inputs)
    catch error
        # The library needs the number of outputs before the trace that finds it.
        error isa OutputCount || rethrow()
        variant.plan = Plan(body, error.count)
        variant.plan(inputs)
    end
end

function (compiled::Compiled)(arguments...)
    @nospecialize
    is_transforming() && return compiled.f(arguments...)
    inputs, key = [], Any[settings_version[]]
    skeleton = split_inputs!(inputs, key, arguments)
    visit(part -> part isa BoraxArray && push!(key, part), captures(compiled.f))
    device = common_device([key; inputs])
    tensors = Tensor[snapshot(tensor(input, device)) for input in inputs]
    variant, outputs = @lock compiled.lock begin
        length(compiled.variants) > MOST_VARIANTS && empty!(compiled.variants)
        found = get!(() -> Variant(nothing, nothing, Int[], []), compiled.variants, Core.svec(key...))::Variant
        found, run_variant(found, compiled.f, skeleton, tensors)
    end
    for (i, value) in zip(variant.written, last(outputs, length(variant.written)))
        copyto!(inputs[i], wrap(value))
    end
    fill_slots(slot -> slot.is_number ? scalar(outputs[slot.index]) : wrap(outputs[slot.index]), variant.result)
end

captures(@nospecialize(f)) = f isa Function && !(f isa Compiled) ? Any[getfield(f, i) for i in 1:nfields(f)] : f

# ---- Random draws, which must differ between a plan's calls ----

"A generator that follows Julia's, so that `Random.seed!` governs it."
function generator(device::bx_device, rng::AbstractRNG = Random.default_rng())
    trace = mode().trace
    isnothing(trace) && return call(bx_generator, rand(rng, UInt64), device)::Tensor
    seed = hash(length(trace.kept), hash(trace.id, rand(copy(rng), UInt64)))
    last(push!(trace.kept, outside_transforms(() -> call(bx_generator, seed, device))))::Tensor
end

for (f, op) in (:rand! => bx_uniform, :randn! => bx_normal)
    @eval function Random.$f(rng::AbstractRNG, x::BoraxArray{<:AbstractFloat})
        store!(x, call($op, generator(x.device, rng), shape(size(x)), 0, 1, placed(eltype(x), x.device)))
    end
end
