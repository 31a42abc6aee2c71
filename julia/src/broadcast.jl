# Broadcasting. Each function is run on `Element`s, once for each way through its branches.

using Base.Broadcast: AbstractArrayStyle, Broadcasted

struct BoraxStyle <: AbstractArrayStyle{Any} end

Base.BroadcastStyle(::Type{<:BoraxArray}) = BoraxStyle()
Base.broadcastable(x::Traced) = x.array

const MOST_BRANCHES = 64

"One way through a function: the conditions that it met, and the answer that each was given."
struct Path
    answers::Vector{Bool}
    conditions::Vector{Node}
end

too_many_branches() = throw(ArgumentError("it has more than $MOST_BRANCHES branches, or a loop that depends on an element"))

function decide(condition::Element{Bool})
    path = task_local_storage(:borax_path)::Path
    count = length(push!(path.conditions, condition.node))
    count > MOST_BRANCHES && too_many_branches()
    count > length(path.answers) && push!(path.answers, true)
    path.answers[count]
end

function follow(@nospecialize(f), arguments::Vector{Any}, path::Path)::Node
    result = task_local_storage(:borax_path, path) do
        f(Any[argument isa Element{Bool} ? decide(argument) : argument for argument in arguments]...)
    end
    result isa Real || throw(ArgumentError("it gives a $(typeof(result)), not a real number"))
    node_of(result)
end

# Elements that take another branch must get no gradient from this one, where it may be NaN, as for sqrt(-1).
function guarded(arguments::Vector{Any}, path::Path)
    taken = Node[answer ? node : apply(bx_logical_not, Bool, node) for (node, answer) in zip(path.conditions, path.answers)]
    mask = reduce((a, b) -> apply(bx_logical_and, Bool, a, b), taken)
    guard(node) = Element(choose(mask, node, apply(bx_stop_gradient, node.type, node)))
    Any[argument isa Element{<:AbstractFloat} ? guard(argument.node) : argument for argument in arguments]
end

"The result of every path that starts with the given answers."
function explore(@nospecialize(f), arguments::Vector{Any}, answers::Vector{Bool}, explored::Ref{Int})::Node
    (explored[] += 1) > MOST_BRANCHES && too_many_branches()
    path = Path(copy(answers), Node[])
    result = follow(f, arguments, path)
    if mode().differentiating && !isempty(path.conditions) && !isnothing(result.op)
        result = follow(f, guarded(arguments, path), Path(path.answers, Node[]))
    end
    for i in length(path.conditions):-1:length(answers)+1
        result = choose(path.conditions[i], result, explore(f, arguments, push!(path.answers[1:i-1], false), explored))
    end
    result
end

function trace_function(@nospecialize(f), arguments::Vector{Any})
    before = random_state()
    result = explore(f, arguments, Bool[], Ref(0))
    is_pure = random_state() == before
    if is_pure && !(Base.issingletontype(typeof(f)) && parentmodule(typeof(f)) in (Base, Core, Borax))
        first, second = Program(result), Program(explore(f, arguments, Bool[], Ref(0)))
        is_pure = first.steps == second.steps && all(splat((a, b) -> a === b || a isa BoraxArray), zip(first.inputs, second.inputs))
    end
    is_pure ? Element(result) : throw(ArgumentError("its result changes from call to call, as with rand"))
end

function collect_arrays!(found::Vector{Any}, @nospecialize(x))
    x isa BoraxArray && push!(found, x)
    if x isa Broadcasted
        for argument in getfield(x, :args)
            collect_arrays!(found, argument)
        end
    end
    found
end

function trace_operand(@nospecialize(x))
    if x isa Broadcasted
        arguments = Any[getfield(x, :args)...]
        if isempty(arguments) || !isempty(collect_arrays!([], x))
            return trace_function(getfield(x, :f), map!(trace_operand, arguments, arguments))
        end
        before = random_state()
        x = Broadcast.materialize(x)
        random_state() == before || throw(ArgumentError("its result changes from call to call, as with rand"))
    end
    x isa Ref && return x[]
    x isa Union{AbstractArray,Tuple} || return x
    x isa Tuple && (x = collect(x))
    haskey(DTYPES, eltype(x)) ? Element(leaf(x)) : Element(leaf(wrap(tensor(x, HOST))))
end

on_host(@nospecialize(x)) = x isa Broadcasted ? Broadcast.broadcasted(x.f, map(on_host, x.args)...) : readable(x)

function broadcast_on_host(@nospecialize(expression::Broadcasted), device::bx_device, reason)
    explanation = "this broadcast cannot become the library's ops: " * first(split(sprint(showerror, reason), '\n'))
    if is_transforming()
        # An exception of the function's own comes back as itself.
        reason isa Union{MethodError,TypeError} || throw(reason)
        throw(ArgumentError("$explanation. Inside gradient, compile and mapslices, its functions must take any Real"))
    end
    device == HOST || @warn "Running on the host, since $explanation" maxlog = 1
    result = Broadcast.materialize(on_host(expression))
    result isa AbstractArray && haskey(DTYPES, eltype(result)) ? on_device(result, device) : result
end

function run_broadcast(@nospecialize(expression::Broadcasted), @nospecialize(dims::Tuple))
    device = common_device(collect_arrays!([], expression))
    root = try
        node = node_of(trace_operand(expression))
        dtype(node.type)
        node
    catch reason
        reason isa InterruptException && rethrow()
        return broadcast_on_host(expression, device, reason)
    end
    result = expanded(evaluate(root, device), dims)
    isempty(dims) ? scalar(result) : wrap(result)
end

function broadcast_size!(dims::Vector{Int}, @nospecialize(x))
    if x isa Broadcasted
        for argument in getfield(x, :args)
            broadcast_size!(dims, argument)
        end
    elseif x isa Union{AbstractArray,Tuple}
        sizes = x isa Tuple ? [length(x)] : integers(size(x))
        for (dim, extent) in enumerate(sizes)
            dim > length(dims) && push!(dims, 1)
            extent == 1 || dims[dim] in (1, extent) ||
                throw(DimensionMismatch("arrays of sizes $(Tuple(dims)) and $(Tuple(sizes)) do not broadcast"))
            extent == 1 || (dims[dim] = extent)
        end
    end
    dims
end

# These take the place of Base's steps, which would be compiled anew for each expression.
function Broadcast.materialize(@nospecialize(expression::Broadcasted{BoraxStyle}))
    Base.inferencebarrier(run_broadcast)(expression, (broadcast_size!(Int[], expression)...,))
end

Base.copy(expression::Broadcasted{BoraxStyle}) = Broadcast.materialize(expression)

function Broadcast.materialize!(::BoraxStyle, destination, expression::Broadcasted)
    @nospecialize
    dims = broadcast_size!(integers(size(destination)), expression)
    all(dim -> dims[dim] == size(destination, dim), eachindex(dims)) ||
        throw(DimensionMismatch("a result of size $(Tuple(dims)) does not fit an array of size $(size(destination))"))
    is_ours = destination isa BoraxArray
    # Host data alone is broadcast at its full size, so that `x .= rand.()` draws for every element.
    result = isempty(collect_arrays!([], expression)) && !(expression.f === identity) ?
             Broadcast.materialize(Broadcast.broadcasted((value, _) -> value, expression, CartesianIndices(size(destination)))) :
             expression.f === identity && !(only(expression.args) isa Union{Broadcasted,Ref,Tuple}) ? only(expression.args) :
             Broadcast.materialize(expression)
    is_ours || return destination .= (result isa BoraxArray ? host(result) : result isa Traced ? plain_number(result) : result)
    result isa Union{AbstractArray,Traced} || return fill!(destination, result)
    store!(destination, reshaped(expanded(tensor(result, destination.device), dims), size(destination)))
end

function map_arrays(f, arrays...)
    allequal(size, arrays) || throw(DimensionMismatch("map needs arrays of one size, not $(map(size, arrays))"))
    f.(arrays...)
end

Base.map(f, x::BoraxArray) = f.(x)
Base.map(f, x::BoraxArray, others::AbstractArray...) = map_arrays(f, x, others...)
Base.float(x::BoraxArray) = float.(x)
Base.clamp!(x::BoraxArray, low, high) = x .= clamp.(x, low, high)
