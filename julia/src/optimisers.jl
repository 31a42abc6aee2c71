# Optimisers.jl's rules and interface. All state is in BoraxArrays, so a step reads nothing on the host and compiles.

"A rule has methods of `init(rule, x) -> state` and `apply!(rule, state, x, dx) -> (state, step)`."
abstract type AbstractRule end

"One array's rule and state."
mutable struct Leaf
    rule::AbstractRule
    state::Any
    frozen::Bool
end

Base.show(io::IO, leaf::Leaf) = print(io, "Leaf(", leaf.rule, leaf.frozen ? ", frozen" : "", ")")

# Float16 would round an epsilon, and small squares, to zero.
state_type(x) = promote_type(eltype(x), Float32)
buffer(x, value = 0) = wrap(filled(state_type(x)(value), size(x), common_device((x,))))
number(x, value) = wrap(filled(state_type(x)(value), (1,), common_device((x,))))
constants(x, values...) = map(state_type(x), values)

"Defines a rule whose fields can be given in order or by name."
macro rule(name, fields...)
    names = [field.args[1] for field in fields]
    keywords = [Expr(:kw, field.args...) for field in fields]
    partial = [:($name($(names[1:count]...); $(keywords[count+1:end]...)) = $name($(names...))) for count in 0:length(names)-1]
    esc(quote
        struct $name <: AbstractRule
            $(names...)
        end
        $(partial...)
        export $name
    end)
end

@rule Descent eta = 0.1
init(rule::Descent, x) = (eta = number(x, rule.eta),)
apply!(::Descent, state, x, dx) = state, state.eta .* dx

@rule Momentum eta = 0.01 rho = 0.9
@rule Nesterov eta = 0.001 rho = 0.9
init(rule::Union{Momentum,Nesterov}, x) = (eta = number(x, rule.eta), velocity = buffer(x))

function apply!(rule::Union{Momentum,Nesterov}, state, x, dx)
    (; eta, velocity), (ρ,) = state, constants(x, rule.rho)
    @. velocity = ρ * velocity + eta * dx
    state, rule isa Momentum ? velocity : @.(ρ * velocity + eta * dx)
end

@rule RMSProp eta = 0.001 rho = 0.9 epsilon = 1e-8
init(rule::RMSProp, x) = (eta = number(x, rule.eta), square = buffer(x))

function apply!(rule::RMSProp, state, x, dx)
    (; eta, square), (ρ, ϵ) = state, constants(x, rule.rho, rule.epsilon)
    @. square = ρ * square + (1 - ρ) * abs2(dx)
    state, @. eta * dx / (sqrt(square) + ϵ)
end

@rule AdaGrad eta = 0.1 epsilon = 1e-8
init(rule::AdaGrad, x) = (eta = number(x, rule.eta), square = buffer(x, rule.epsilon))

function apply!(rule::AdaGrad, state, x, dx)
    (; eta, square), (ϵ,) = state, constants(x, rule.epsilon)
    @. square += abs2(dx)
    state, @. eta * dx / (sqrt(square) + ϵ)
end

@rule AdaDelta rho = 0.9 epsilon = 1e-8
init(::AdaDelta, x) = (square = buffer(x), steps = buffer(x))

function apply!(rule::AdaDelta, state, x, dx)
    (; square, steps), (ρ, ϵ) = state, constants(x, rule.rho, rule.epsilon)
    @. square = ρ * square + (1 - ρ) * abs2(dx)
    step = @. dx * sqrt(steps + ϵ) / sqrt(square + ϵ)
    @. steps = ρ * steps + (1 - ρ) * abs2(step)
    state, step
end

@rule Adam eta = 0.001 beta = (0.9, 0.999) epsilon = 1e-8
@rule AdamW eta = 0.001 beta = (0.9, 0.999) lambda = 0.0 epsilon = 1e-8
@rule AdaMax eta = 0.001 beta = (0.9, 0.999) epsilon = 1e-8

function init(rule::Union{Adam,AdamW,AdaMax}, x)
    (eta = number(x, rule.eta), average = buffer(x), scale = buffer(x), power1 = number(x, 1), power2 = number(x, 1))
end

function apply!(rule::Union{Adam,AdamW,AdaMax}, state, x, dx)
    (; eta, average, scale, power1, power2), (β1, β2, ϵ) = state, constants(x, rule.beta..., rule.epsilon)
    power1 .*= β1
    power2 .*= β2
    @. average = β1 * average + (1 - β1) * dx
    if rule isa AdaMax
        @. scale = max(β2 * scale, abs(dx))
        return state, @. eta / (1 - power1) * average / (scale + ϵ)
    end
    @. scale = β2 * scale + (1 - β2) * abs2(dx)
    step = @. eta / (1 - power1) * average / (sqrt(scale / (1 - power2)) + ϵ)
    state, rule isa AdamW ? step .+ eta .* state_type(x)(rule.lambda) .* x : step
end

@rule Lion eta = 0.001 beta = (0.9, 0.999)
init(rule::Lion, x) = (eta = number(x, rule.eta), average = buffer(x))

function apply!(rule::Lion, state, x, dx)
    (; eta, average), (β1, β2) = state, constants(x, rule.beta...)
    step = @. eta * sign(β1 * average + (1 - β1) * dx)
    @. average = β2 * average + (1 - β2) * dx
    state, step
end

@rule WeightDecay lambda = 5e-4
@rule ClipGrad delta = 10.0
@rule ClipNorm omega = 10.0 p = 2
init(::Union{WeightDecay,ClipGrad,ClipNorm}, x) = nothing
apply!(rule::WeightDecay, state, x, dx) = state, dx .+ state_type(x)(rule.lambda) .* x
apply!(rule::ClipGrad, state, x, dx) = state, clamp.(dx, constants(x, -rule.delta, rule.delta)...)
apply!(rule::ClipNorm, state, x, dx) = state, dx .* min(state_type(x)(rule.omega) / norm(dx, rule.p), 1)

"Passes the gradient through each rule in turn."
struct OptimiserChain <: AbstractRule
    opts::Tuple
end

OptimiserChain(rules::AbstractRule...) = OptimiserChain(rules)
init(chain::OptimiserChain, x) = map(rule -> init(rule, x), chain.opts)

function apply!(chain::OptimiserChain, states, x, dx)
    next = map(chain.opts, states) do rule, state
        state, dx = apply!(rule, state, x, dx)
        state
    end
    next, dx
end

"The optimiser's state for a model: a tree like it, for `update!`. Move the model first."
setup(rule::AbstractRule, @nospecialize(model)) = state_tree(rule, model, IdDict())

function state_tree(rule::AbstractRule, @nospecialize(x), seen::IdDict)
    is_learnable(x) && return get!(() -> Leaf(rule, init(rule, x), false), seen, x)
    is_branch(x) || return ()
    haskey(seen, x) && return seen[x]
    seen[x], learnt = (), trainable_keys(x) # ends a cycle
    seen[x] = mirror(x, Any[key in learnt ? state_tree(rule, child(x, key), seen) : () for key in child_keys(x)])
end

function pair_gradients!(found::Vector{Any}, @nospecialize(tree), @nospecialize(x), @nospecialize(dx))
    (isnothing(dx) || tree === ()) && return found
    if tree isa Leaf
        is_numeric(dx) && size(dx) == size(x) || throw(DimensionMismatch("a $(summary(x)) cannot have the gradient $(summary(dx))"))
        x isa BoraxArray || isnothing(mode().trace) ||
            throw(ArgumentError("a compiled function cannot update plain Arrays: move the model with gpu first"))
        tied = findfirst(entry -> entry[1] === tree, found)
        isnothing(tied) ? push!(found, (tree, x, dx)) : (found[tied] = (tree, x, found[tied][3] .+ dx))
    else
        is_branch(dx) && issubset(child_keys(dx), child_keys(tree)) || throw(ArgumentError(
            "the gradient does not have the model's structure. `gradient` gives a tuple: pass its first part to update!"))
        foreach(key -> pair_gradients!(found, child(tree, key), child(x, key), child(dx, key)), child_keys(dx))
    end
    found
end

"""
    update!(state, model, gradient) -> (state, model)

Takes one step, in place. An array that appears twice gets one step, for the sum of its gradients.
"""
function update!(tree, model, grad)
    @nospecialize
    tree isa AbstractRule && throw(ArgumentError("update! takes the state from setup(rule, model), not the rule"))
    for (leaf, x, dx) in pair_gradients!([], tree, model, grad)
        leaf.frozen && continue
        state, step = apply!(leaf.rule, leaf.state, x, dx)
        state === leaf.state || isnothing(mode().trace) || throw(ArgumentError("a compiled step needs a rule that changes its state in place"))
        leaf.state = state
        x .-= step
        x isa BoraxArray || settings_changed() # a plan may hold a copy of it
    end
    tree, model
end

each_leaf(f, tree) = visit(part -> part isa Leaf && f(part), tree)

"`adjust!(state, eta)` sets the learning rate, which compiled steps follow at no cost. Other fields are set by name."
adjust!(tree, eta::Real) = adjust!(tree; eta)

function adjust!(tree; fields...)
    each_leaf(leaf -> leaf.rule = adjusted(leaf.rule, leaf.state, values(fields)), tree)
    keys(fields) == (:eta,) || settings_changed()
    nothing
end

adjusted(chain::OptimiserChain, states, fields) = OptimiserChain(map((rule, state) -> adjusted(rule, state, fields), chain.opts, states))

function adjusted(rule::AbstractRule, state, fields)
    if haskey(fields, :eta) && hasproperty(rule, :eta)
        hasproperty(state, :eta) ? fill!(state.eta, fields.eta) : settings_changed()
    end
    constructor_of(typeof(rule))((get(fields, name, getfield(rule, name)) for name in fieldnames(typeof(rule)))...)
end

"Has `update!` leave alone the arrays under this part of the state, until `thaw!`."
freeze!(tree) = (each_leaf(leaf -> leaf.frozen = true, tree); settings_changed())
thaw!(tree) = (each_leaf(leaf -> leaf.frozen = false, tree); settings_changed())

"One step of `loss(model, batch...)` for each batch. A loss that is not finite stops it before that step."
function train!(loss, model, batches, tree)
    tree isa AbstractRule && (tree = setup(tree, model))
    for (i, batch) in enumerate(batches)
        value, (grad,) = withgradient(m -> batch isa Tuple ? loss(m, batch...) : loss(m, batch), model)
        isfinite(value) || throw(DomainError(value, "the loss of batch $i is not finite"))
        update!(tree, model, grad)
    end
end
