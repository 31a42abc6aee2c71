# Indexing and views. Each index narrows one dimension, so reading and writing are a step for each.

"An index array of the device's, counted from 0. The library would take what is then negative from the end."
function positions(index::BoraxArray, extent::Int)
    mode().symbolic || isempty(index) || checkbounds(Base.OneTo(extent), minimum(index):maximum(index))
    tensor(vec(ifelse.(index .< 1, extent, index .- 1)))
end

positions(index::BoraxArray, extent::Int, device::bx_device) = moved(positions(index, extent), device)
positions(index, ::Int, device::bx_device) = tensor(Int[i - 1 for i in vec(collect(index))], device)

function slice_bounds(index)
    isempty(index) && return (0, 0, 1)
    stride = index isa Integer ? 1 : Int(step(index))
    stop = last(index) - 1 + sign(stride)
    (first(index) - 1, stop < 0 ? BX_END : stop, stride)
end

is_slice(index) = index isa Integer || index isa OrdinalRange

function narrow(x::Tensor, dim::Int, @nospecialize(index))::Tensor
    index isa Base.Slice && return x
    is_slice(index) ? call(bx_slice, x, -dim, slice_bounds(index)...) :
    call(bx_take, x, positions(index, size_of(x)[dim], bx_device_of(x)), -dim)
end

"`x` with `value` at the indices from `dim` on."
function overwrite(x::Tensor, value::Tensor, indices::Vector{Any}, dim::Int)::Tensor
    dim > length(indices) && return value
    index = indices[dim]
    part = overwrite(narrow(x, dim, index), value, indices, dim + 1)
    index isa Base.Slice && return part
    is_slice(index) ? call(bx_slice_update, x, part, -dim, slice_bounds(index)...) :
    call(bx_index_scatter, x, positions(index, size_of(x)[dim], bx_device_of(x)), part, -dim, C_NULL)
end

"Checked indices, one for each dimension of the array when it is seen with the sizes `extents`."
struct Selection
    extents::Vector{Int}
    indices::Vector{Any}
    dims::Tuple
end

function Selection(@nospecialize(x::BoraxArray), @nospecialize(given::Tuple))
    stays_on_device(index) = index isa BoraxArray && eltype(index) <: Integer && eltype(index) != Bool
    plain = map(index -> stays_on_device(index) ? index : index isa BoraxArray ? readable(index) : copied(index), given)
    indices = Any[to_indices(x, plain)...]
    checkbounds(Bool, x, (stays_on_device(index) ? (1:0) : index for index in indices)...) || throw(BoundsError(x, given))
    if any(index -> eltype(index) <: CartesianIndex, indices)
        indices = Any[LinearIndices(size(x))[map(readable, indices)...]]
    end
    extents = length(indices) == 1 ? [length(x)] : Int[size(x, dim) for dim in eachindex(indices)]
    Selection(extents, indices, ((extent for index in indices for extent in size(index))...,))
end

copied(index) = index isa Array ? copy(index) : index

function read_selection(x::Tensor, selection::Selection)
    x = reshaped(x, selection.extents)
    for (dim, index) in enumerate(selection.indices)
        x = narrow(x, dim, index)
    end
    reshaped(x, selection.dims)
end

function write_selection(x::Tensor, selection::Selection, value::Tensor)
    part = reshaped(value, map(length, selection.indices))
    reshaped(overwrite(reshaped(x, selection.extents), part, selection.indices, 1), size_of(x))
end

function Base.getindex(x::BoraxArray, indices...)
    @nospecialize
    selection = Selection(x, indices)
    result = read_selection(tensor(x), selection)
    all(index -> index isa Integer, selection.indices) ? scalar(result) : wrap(result)
end

function Base.view(x::BoraxArray, indices...)
    @nospecialize
    selection = Selection(x, indices)
    alias(whole -> read_selection(whole, selection), (whole, part) -> write_selection(whole, selection, part), x, selection.dims)
end

function Base.setindex!(x::BoraxArray, value, indices...)
    @nospecialize
    part = view(x, indices...)
    if value isa AbstractArray
        Base.setindex_shape_check(value, (ndims(part) == 0 ? (1,) : size(part))...)
        copyto!(part, value)
    else
        ndims(part) == 0 || throw(ArgumentError("to set many elements to one value, broadcast it: x[...] .= value"))
        fill!(part, value)
    end
    x
end

Base.findall(x::BoraxArray{Bool}) = findall(readable(x))
