# Labels, batches and files.

"Bools with a first dimension for the labels."
function onehotbatch(data, labels)
    items = data isa AbstractArray ? data : collect(data)
    if !mode().symbolic
        for item in readable(items)
            item in labels || throw(ArgumentError("$(repr(item)) is not among the labels"))
        end
    end
    collect(labels) .== reshape(items, 1, size(items)...)
end

onehot(item, labels) = vec(onehotbatch([item], labels))

"The label of each column's largest element."
function onecold(y::AbstractArray, labels = 1:size(y, 1))
    length(labels) == size(y, 1) || throw(DimensionMismatch("$(length(labels)) labels do not fit an array of size $(size(y))"))
    ndims(y) == 1 && return labels[argmax(y)]
    y isa BoraxArray || return map(place -> labels[place[1]], dropdims(argmax(y; dims = 1); dims = 1))
    places = wrap(call(bx_argmax, tensor(eltype(y) == Bool ? UInt8.(y) : y), options(bx_reduce_opts; axes = axes_of(1))))
    labels isa AbstractUnitRange ? places .+ first(labels) : map(place -> labels[place+1], readable(places))
end

"`DataLoader(data; batchsize = 1, shuffle = false, partial = true)` cuts arrays, or tuples of them, along the last dimension."
struct DataLoader{D,R<:AbstractRNG}
    data::D
    batchsize::Int
    shuffle::Bool
    partial::Bool
    rng::R
end

function DataLoader(data; batchsize::Integer = 1, shuffle::Bool = false, partial::Bool = true, rng = Random.default_rng())
    batchsize > 0 || throw(ArgumentError("batchsize must be positive, not $batchsize"))
    DataLoader(data, Int(min(batchsize, max(numobs(data), 1))), shuffle, partial, rng)
end

numobs(x::AbstractArray) = size(x)[end]

function numobs(parts::Union{Tuple,NamedTuple})
    counts = map(numobs, parts)
    allequal(counts) ? first(counts) : throw(DimensionMismatch("the data's parts have $counts samples"))
end

getobs(x::AbstractArray, indices) = x[ntuple(_ -> :, ndims(x) - 1)..., indices]
getobs(parts::Union{Tuple,NamedTuple}, indices) = map(part -> getobs(part, indices), parts)

Base.length(loader::DataLoader) = (loader.partial ? cld : fld)(numobs(loader.data), loader.batchsize)
sample_order(loader::DataLoader) = loader.shuffle ? randperm(loader.rng, numobs(loader.data)) : 1:numobs(loader.data)

function Base.iterate(loader::DataLoader, (order, done) = (sample_order(loader), 0))
    done == length(loader) && return nothing
    getobs(loader.data, order[done*loader.batchsize+1:min(end, (done + 1) * loader.batchsize)]), (order, done + 1)
end

"An array from a file in MNIST's format, gzipped or not. Images are width × height × count."
read_idx(path::AbstractString) = to_host(call(bx_read_idx, path, C_NULL))
