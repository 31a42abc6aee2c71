# Gradients of functions of trees, from the library's tape.

"The inputs of one call of `gradient`."
struct Recording
    tensors::Vector{Tensor}
    ancestors::IdSet{Any}
    copies::Vector{Any} # mutable structs: the original, its copy, and the fields that the copy started with
end

"Where a leaf's gradient will be found, and what the leaf was."
struct Input
    tensor::Tensor
    original::Any
end

struct Branch
    original::Any
    parts::Vector{Any}
end

"A copy of the tree whose leaves the tape can tell from all other uses of them, and its `Input`s in the same structure."
function track(recording::Recording, @nospecialize(x), holds_variables::Bool = false)
    if is_learnable(x) || x isa Union{AbstractFloat,Traced{<:AbstractFloat}}
        source = x isa Traced ? tensor(x.array) : tensor(x, HOST)
        # A zoo model reads its own variables, and nothing can stand in for those.
        holds_variables && source in recording.tensors && return x, nothing
        own = holds_variables ? source : call(bx_snapshot, source)::Tensor
        push!(recording.tensors, own)
        return holds_variables ? x : x isa Number ? Traced(holding(own)) : holding(own), Input(own, x)
    end
    is_branch(x) && !(x in recording.ancestors) || return x, nothing
    push!(recording.ancestors, x)
    values, learnt = children(x), trainable_keys(x)
    parts = Any[nothing for _ in values]
    for (i, key) in enumerate(child_keys(x))
        is_fixed = values[i] isa Number && !(x isa Union{Tuple,NamedTuple,Dict,Array}) && !can_hold_traced(typeof(x), i)
        key in learnt && !is_fixed && ((values[i], parts[i]) = track(recording, values[i], holds_variables || x isa Model))
    end
    delete!(recording.ancestors, x)
    tracked = rebuild(x, values)
    ismutable(x) && tracked !== x && !(x isa Union{Dict,Array}) && push!(recording.copies, (x, tracked, values))
    tracked, Branch(x, parts)
end

can_hold_traced(@nospecialize(T::Type), field::Int) = Traced{Float32} <: declared_type(T, field)

"What the function assigned to a mutable layer's fields, such as a hidden state, reaches the layer itself."
function keep_assignments(recording::Recording)
    for (original, tracked, initial) in recording.copies, (i, value) in enumerate(children(tracked))
        value === initial[i] && continue
        kept = settled(value)
        setfield!(original, i, convert(fieldtype(typeof(original), i), getfield(original, i) isa Array ? cpu(kept) : kept))
    end
end

function gather(grads::Owned{bx_grads}, @nospecialize(part))
    isnothing(part) && return nothing
    if part isa Branch
        values = Any[gather(grads, item) for item in part.parts]
        return all(isnothing, values) ? nothing : mirror(part.original, values)
    end
    call(bx_grads_reached, grads, part.tensor) || return nothing
    result = call(bx_grad, grads, part.tensor)::Tensor
    part.original isa Number ? scalar(result) : part.original isa BoraxArray || is_transforming() ? wrap(result) : to_host(result)
end

"A result as it should be once its transform has ended: numbers are plain again, unless another transform follows them."
settled(@nospecialize(x)) = map_leaves(leaf -> leaf isa Traced ? scalar(tensor(leaf.array)) : leaf isa Array{<:Traced} ? map(settled, leaf) : leaf, x, IdDict())

function loss_of(@nospecialize(result))
    loss = result isa Union{Tuple,NamedTuple} && !isempty(result) ? first(result) : result
    loss isa Real ? loss : refuse_result(loss)
end

function refuse_result(@nospecialize(result))
    throw(ArgumentError("a gradient needs a function that gives a real number, not a $(typeof(result)): use sum or mean"))
end

"""
    withgradient(f, arguments...) -> (; val, grad)

The value of `f` and its [`gradient`](@ref). If `f` gives a tuple or a named tuple, the first part is the loss.
"""
function withgradient(f, arguments...)
    @nospecialize
    recording = Recording(Tensor[], IdSet{Any}(), [])
    tracked = Any[track(recording, as_input(argument)) for argument in arguments]
    # The tape must be freed by this task, so it is not left to the collector.
    tape = call(tensors -> bx_record(tensors), recording.tensors)::Ptr{bx_tape}
    result, grads = try
        value = with_mode(() -> f(Any[first(pair) for pair in tracked]...); differentiating = true)
        loss = loss_of(value)
        value, loss isa Traced{<:AbstractFloat} ? backward(tape, tensor(loss.array)) : nothing
    finally
        call(bx_tape_free, tape)
    end
    keep_assignments(recording)
    (val = settled(result), grad = (Any[isnothing(grads) ? nothing : gather(grads, last(pair)) for pair in tracked]...,))
end

# Integers given directly are differentiated as floats, as in Zygote. Inside a model they are sizes and indices.
as_input(@nospecialize(x)) = x isa AbstractRange ? collect(float(x)) : x isa Union{Signed,AbstractArray{<:Signed}} ? float(x) : x

function backward(tape::Ptr{bx_tape}, loss::Tensor)
    grads = Owned(call(() -> bx_grads_keep(bx_backward(tape, loss)))::Ptr{bx_grads})
    call(bx_grads_check, grads)
    grads
end

"""
    gradient(f, arguments...)

A tuple with a gradient for each argument, of its type and on its device. That of a struct is a named tuple, and
`nothing` stands for what the result does not depend on.
"""
function gradient(f, arguments...)
    @nospecialize
    withgradient(arguments...) do tracked...
        @nospecialize
        result = f(tracked...)
        result isa Real ? result : refuse_result(result)
    end.grad
end

"`ignore_derivatives(x)` is `x` as a constant. `ignore_derivatives() do ... end` may also read and store values."
function ignore_derivatives(@nospecialize(x))
    mode().differentiating || return x
    constant(array) = wrap(call(bx_stop_gradient, tensor(array)))
    with_mode(differentiating = false) do
        map_leaves(leaf -> leaf isa Traced ? scalar(tensor(constant(leaf.array))) : leaf isa BoraxArray ? constant(leaf) :
                           leaf isa Array{<:Traced} ? map(settled, leaf) : leaf, x, IdDict())
    end
end

ignore_derivatives(@nospecialize(f::Function)) = ignore_derivatives(Some(with_mode(f; differentiating = false))).value
