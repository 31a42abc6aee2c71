# Reductions, running results and ordering.

"A number for `dims = :`, and otherwise an array that keeps the reduced dimensions."
function reduced(op, x::BoraxArray, dims; members...)
    @nospecialize
    dims isa Colon && return scalar(call(op, tensor(x), options(bx_reduce_opts; members...)))
    all(>=(1), dims) || throw(ArgumentError("dims must be positive, not $dims"))
    # A dimension past the last has size 1. An empty list would mean every axis to the library.
    chosen = filter!(<=(ndims(x)), unique(integers(dims)))
    isempty(chosen) && push!(chosen, ndims(x) + 1)
    input = extended(tensor(x), maximum(chosen))
    result = call(op, input, options(bx_reduce_opts; axes = axes_of(chosen), keep_axes = true, members...))
    wrap(bx_rank(result) == ndims(x) ? result : reshaped(result, size_of(result)[1:ndims(x)]))
end

const REDUCTIONS = IdDict{Any,Any}((+) => bx_sum, Base.add_sum => bx_sum, (*) => bx_prod, Base.mul_prod => bx_prod,
                                   max => bx_max, min => bx_min)

mapped(@nospecialize(f), @nospecialize(x)) = f === identity ? x : Broadcast.materialize(Broadcasted{BoraxStyle}(f, (x,)))
as_float(@nospecialize(x)) = value_type(x) <: AbstractFloat ? x : float(x)

function Base.mapreduce(f, op, x::BoraxArray; dims = :, init = Base._InitialValue())
    @nospecialize
    values = ndims(x) == 0 || isempty(x) && !(op in (+, Base.add_sum)) || !haskey(REDUCTIONS, op) ? nothing : mapped(f, x)
    values isa BoraxArray || return mapreduce(f, op, is_transforming() ? [item for item in x] : host(x); dims, init)
    result = reduced(REDUCTIONS[op], values, dims)
    init isa Base._InitialValue ? result : op.(init, result)
end

for (f, op) in (:any => bx_any, :all => bx_all)
    @eval Base.$f(x::BoraxArray{Bool}; dims = :) = reduced($op, x, dims)
    @eval Base.$f(predicate::Function, x::BoraxArray; dims = :) = $f(predicate.(x); dims)
end

Base.count(x::BoraxArray{Bool}; dims = :, init = 0) = sum(x; dims, init)
Base.count(predicate, x::BoraxArray; keywords...) = count(predicate.(x); keywords...)
Base.extrema(x::BoraxArray; dims = :) = dims isa Colon ? (minimum(x), maximum(x)) : extrema(host(x); dims)

Statistics.mean(x::BoraxArray; dims = :) = reduced(bx_mean, as_float(x), dims)
Statistics.mean(f, x::BoraxArray; dims = :) = mean(mapped(f, x); dims)

function Statistics.var(x::BoraxArray; corrected::Bool = true, mean = nothing, dims = :)
    isnothing(mean) && return reduced(bx_var, as_float(x), dims; correction = some(corrected))
    squares = sum(abs2, x .- mean; dims)
    squares ./ (length(x) ÷ length(squares) - corrected)
end

function Statistics.std(x::BoraxArray; corrected::Bool = true, mean = nothing, dims = :)
    isnothing(mean) ? reduced(bx_std, as_float(x), dims; correction = some(corrected)) : sqrt.(var(x; corrected, mean, dims))
end

function Statistics.median(x::BoraxArray; dims = :)
    dims isa Colon || length(dims) == 1 || return mapslices(median, x; dims)
    middle = options(bx_quantile_opts; axes = axes_of(dims isa Colon ? () : dims), keep_axes = !(dims isa Colon))
    result = call(bx_quantile, tensor(as_float(x)), call(bx_scalar, 0.5), middle)
    dims isa Colon ? scalar(result) : wrap(result)
end

function Statistics.cov(x::BoraxMatrix; dims::Int = 1, corrected::Bool = true)
    centred = x .- mean(x; dims)
    (dims == 1 ? centred' * centred : centred * centred') ./ (size(x, dims) - corrected)
end

Statistics.quantile(x::BoraxArray, shares; keywords...) = quantile(vec(host(x)), shares; keywords...)

"log(sum(exp, x)), without overflow."
logsumexp(x::AbstractArray; dims = :) = like_input(x, reduced(bx_logsumexp, as_borax(x), dims))

as_borax(x) = x isa BoraxArray ? x : on_device(x, HOST)
like_input(x, result) = x isa BoraxArray || !(result isa BoraxArray) || is_transforming() ? result : readable(result)

# Julia's results here are CartesianIndex values, which only the host can hold.
for (find, arg) in (:findmax => :argmax, :findmin => :argmin)
    @eval Base.$arg(x::BoraxArray; dims = :) = $arg(readable(x); dims)
    @eval Base.$find(x::BoraxArray; dims = :) = (places = $arg(x; dims); (x[places], places))
end

default_dim(x) = ndims(x) == 1 ? 1 : throw(UndefKeywordError(:dims))
Base.cumsum(x::BoraxArray; dims::Integer = default_dim(x)) = dims > ndims(x) ? copy(x) : wrap(call(bx_cumsum, tensor(x), axis(dims)))
Base.cumprod(x::BoraxArray; dims::Integer = default_dim(x)) = dims > ndims(x) ? copy(x) : wrap(call(bx_cumprod, tensor(x), axis(dims)))
axis(dim::Integer) = dim >= 1 ? -Int(dim) : throw(ArgumentError("dims must be positive, not $dim"))

function ordering(x::BoraxArray, dims, by, rev)
    call(bx_argsort, tensor(mapped(by, x)), axis(dims), options(bx_sort_opts; descending = rev))
end

sorted(x, dims, by, rev) = wrap(call(bx_gather, tensor(x), ordering(x, dims, by, rev), axis(dims)))
Base.sort(x::BoraxArray; dims::Integer, by = identity, rev::Bool = false) = sorted(x, dims, by, rev)
Base.sort(x::BoraxVector; dims::Integer = 1, by = identity, rev::Bool = false) = sorted(x, dims, by, rev)
Base.sort!(x::BoraxVector; keywords...) = copyto!(x, sort(x; keywords...))
Base.sortperm(x::BoraxVector; by = identity, rev::Bool = false) = wrap(ordering(x, 1, by, rev)) .+ 1
