# Rearranging and joining arrays.

function Base.reshape(x::BoraxArray, dims::Dims)
    @nospecialize
    prod(dims) == length(x) && all(>=(0), dims) || throw(DimensionMismatch("an array of size $(size(x)) cannot take the size $dims"))
    alias(whole -> reshaped(whole, dims), (whole, value) -> reshaped(value, size_of(whole)), x, dims)
end

permuted(x::Tensor, order) = call(bx_permute, x, axes_of(reverse!(integers(order))))::Tensor

function Base.permutedims(x::BoraxArray, order)
    length(order) == ndims(x) && isperm(order) || throw(ArgumentError("$order is no permutation of $(ndims(x)) dimensions"))
    wrap(permuted(tensor(x), order))
end

function Base.PermutedDimsArray(x::BoraxArray, order)
    alias(whole -> permuted(whole, order), (_, value) -> permuted(value, invperm(order)), x, size(permutedims(x, order)))
end

for f in (:transpose, :adjoint)
    @eval Base.$f(x::BoraxMatrix) = is_row_vector(x) ? x.source.parent : PermutedDimsArray(x, (2, 1))
    @eval Base.$f(x::BoraxVector) = alias(as_row, (whole, value) -> reshaped(value, size_of(whole)), x, (1, length(x)))
end

as_row(vector::Tensor) = reshaped(vector, (1, Int(bx_numel(vector))))

"Whether `x` is `v'`, which differs from a matrix of one row in that `v' * w` is a number."
is_row_vector(x) = x isa BoraxMatrix ? x.source isa Alias && x.source.read === as_row : x isa LinearAlgebra.AdjOrTransAbsVec

extended(x::Tensor, rank::Int) = bx_rank(x) >= rank ? x : reshaped(x, [size_of(x); ones(Int, rank - bx_rank(x))])

function join_along(dim::Integer, @nospecialize(parts))
    dim >= 1 || throw(ArgumentError("dims must be positive, not $dim"))
    device, rank = common_device(parts), max(Int(dim), maximum(ndims, parts))
    T = mapreduce(value_type, promote_type, parts)
    wrap(call(bx_concat, Tensor[extended(cast(tensor(part, device), T), rank) for part in parts], -dim))
end

const HostPart = Union{Array{<:Real},BitArray,AbstractRange{<:Real},Real}
const Part = Union{BoraxArray,HostPart}

# A method for each place of the first BoraxArray, since one for any mixture would also take calls that have none.
for leading in 0:3
    names = [Symbol(:part, i) for i in 1:leading]
    signature = [[:($name::HostPart) for name in names]; :(x::BoraxArray); :(rest::Part...)]
    parts = :(Any[$(names...), x, rest...])
    @eval Base.vcat($(signature...)) = join_along(1, $parts)
    @eval Base.hcat($(signature...)) = join_along(2, $parts)
    @eval Base.cat($(signature...); dims) = join_along(only_dim(dims), $parts)
    @eval Base.hvcat(rows::Tuple{Vararg{Int}}, $(signature...)) = join_blocks(rows, $parts)
end

only_dim(::Val{dim}) where {dim} = only_dim(dim)
only_dim(dims) = length(dims) == 1 ? Int(first(dims)) : throw(ArgumentError("this takes one dimension, not $dims"))

function join_blocks(rows, parts)
    sum(rows) == length(parts) || throw(ArgumentError("rows of $rows blocks do not make $(length(parts))"))
    device = common_device(parts)
    blocks = Any[wrap(tensor(part, device)) for part in parts]
    join_along(1, [join_along(2, blocks[stop-count+1:stop]) for (count, stop) in zip(rows, cumsum(rows))])
end

Base.reduce(::typeof(vcat), parts::AbstractVector{<:BoraxVecOrMat}) = join_along(1, parts)
Base.reduce(::typeof(hcat), parts::AbstractVector{<:BoraxVecOrMat}) = join_along(2, parts)

function Base.stack(parts::Union{AbstractArray{<:BoraxArray},Tuple{BoraxArray,Vararg{BoraxArray}}}; dims = :)
    isempty(parts) && throw(ArgumentError("there are no arrays to stack"))
    stacked = join_along(dims isa Colon ? ndims(first(parts)) + 1 : dims,
                         [unsqueeze(part; dims = dims isa Colon ? ndims(part) + 1 : dims) for part in parts])
    dims isa Colon && parts isa AbstractArray ? reshape(stacked, size(first(parts))..., size(parts)...) : stacked
end

"Inserts a dimension of size 1."
unsqueeze(x::AbstractArray; dims::Int) = reshape(x, size(x)[1:dims-1]..., 1, size(x)[dims:end]...)

"Makes a matrix with a column for each sample."
flatten(x::AbstractArray) = reshape(x, prod(size(x)[1:end-1]), size(x)[end])

function Base.repeat(x::BoraxArray; inner = (), outer = ())
    rank = max(ndims(x), length(inner), length(outer))
    result = extended(tensor(x), rank)
    for (dim, count) in enumerate(inner)
        count == 1 || (result = narrow(result, dim, repeat(1:size(x, dim); inner = count)))
    end
    wrap(call(bx_tile, result, shape(outer)))
end

Base.repeat(x::BoraxArray, counts::Integer...) = repeat(x; outer = counts)
Base.reverse(x::BoraxArray; dims = :) = wrap(call(bx_flip, tensor(x), axes_of(dims isa Colon ? (1:ndims(x)) : dims)))
Base.reverse(x::BoraxVector; dims = :) = invoke(reverse, Tuple{BoraxArray}, x; dims)

function rolled(x::BoraxArray, shifts)
    wrap(foldl((result, dim) -> call(bx_roll, result, -dim, shifts[dim]), 1:min(ndims(x), length(shifts)); init = tensor(x)))
end

Base.circshift(x::BoraxArray, shifts::Base.DimsInteger) = rolled(x, shifts)
Base.circshift(x::BoraxArray, shift::Real) = rolled(x, Int(shift))

"""
    mapslices(f, x::BoraxArray; dims)

Runs `f` once, on all slices together. If it reads values or draws random numbers, it runs for each slice in turn.
"""
function Base.mapslices(f, x::BoraxArray; dims)
    @nospecialize
    all(>=(1), dims) || throw(ArgumentError("dims must be positive, not $dims"))
    isempty(dims) && return map(f, x)
    rank = max(ndims(x), maximum(dims))
    function attempt(slice_by_slice)
        callback = Callback() do inputs
            with_mode(symbolic = mode().symbolic || !slice_by_slice) do
                result = tensor(f(wrap(inputs[1])), x.device)
                sizes = size_of(result)
                while length(sizes) > length(dims) && last(sizes) == 1
                    pop!(sizes)
                end
                Tensor[reshaped(result, sizes)]
            end
        end
        rethrowing(callback) do
            wrap(call(bx_mapslices, unary_function_pointer(), callback, extended(tensor(x), rank),
                      axes_of(sort!(integers(dims); rev = true)), options(bx_mapslices_opts; slice_by_slice)))
        end
    end
    before = random_state()
    try
        result = attempt(false)
        random_state() == before && return result
    catch error
        error isa BoraxError && error.status == BX_ERROR_TRANSFORM || rethrow()
    end
    attempt(true)
end
