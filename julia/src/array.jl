# The array type. Julia's dimension d is the library's axis -d, so both describe the same memory.

const DTYPES = IdDict{DataType,bx_dtype}(Float64 => BX_F64, Float32 => BX_F32, Float16 => BX_F16, Int64 => BX_I64,
                                         Int32 => BX_I32, Int8 => BX_I8, UInt8 => BX_U8, Bool => BX_BOOL)
const ELTYPES = Dict{bx_dtype,DataType}(code => T for (T, code) in DTYPES)
const HOST = bx_device(BX_DEVICE_CPU, 0)

function dtype(@nospecialize(T::Type))
    haskey(DTYPES, T) ? DTYPES[T] :
    throw(ArgumentError("a BoraxArray holds Float64, Float32, Float16, Int64, Int32, Int8, UInt8 or Bool, not $T"))
end

function padded(values::Vector{Int}, ::Type{T}) where {T}
    length(values) <= BX_MAX_RANK || throw(ArgumentError("a BoraxArray has at most $BX_MAX_RANK dimensions"))
    ntuple(i -> i <= length(values) ? T(values[i]) : T(0), Val(Int(BX_MAX_RANK)))
end

integers(@nospecialize(values)) = Int[values...]
shape(@nospecialize(dims)) = bx_shape(length(dims), padded(reverse!(integers(dims)), Int64))
axes_of(@nospecialize(dims)) = bx_axes(length(dims), padded(-integers(dims), Cint))
placed(@nospecialize(T::Type), device::bx_device) = Ref(bx_tensor_opts(sizeof(bx_tensor_opts), dtype(T), device))

function size_of(tensor::Tensor)
    described = bx_shape_of(tensor)
    Int[described.dims[i] for i in described.rank:-1:1]
end

eltype_of(tensor::Tensor) = ELTYPES[bx_dtype_of(tensor)]
cast(tensor::Tensor, @nospecialize(T::Type)) = bx_dtype_of(tensor) == dtype(T) ? tensor : call(bx_cast, tensor, dtype(T))::Tensor
moved(tensor::Tensor, device::bx_device) = bx_device_of(tensor) == device ? tensor : call(bx_to_device, tensor, device)::Tensor
reshaped(tensor::Tensor, @nospecialize(dims)) = call(bx_reshape, tensor, shape(dims))::Tensor
expanded(tensor::Tensor, @nospecialize(dims)) = size_of(tensor) == integers(dims) ? tensor : call(bx_broadcast, tensor, shape(dims))::Tensor
snapshot(tensor::Tensor) = bx_is_variable(tensor) ? call(bx_snapshot, tensor)::Tensor : tensor

"How a view, a reshape or a transpose reads its parent's tensor, and makes the parent's next one from its own."
struct Alias
    parent::Any
    read::Any
    write::Any
end

"""
    BoraxArray(array; device = "cpu")

An array that the library holds, on "cpu", "cuda", "cuda:N" or "auto". Unlike [`gpu`](@ref), it keeps the element type.
"""
mutable struct BoraxArray{T,N} <: AbstractArray{T,N}
    # Tensors never change, so a write replaces this one, unless it is a variable that a plan or a module reads.
    source::Union{Tensor,Alias}
    const dims::NTuple{N,Int}
    const device::bx_device
    const trace_id::Int # of the trace that made it, or 0
end

const BoraxVector{T} = BoraxArray{T,1}
const BoraxMatrix{T} = BoraxArray{T,2}
const BoraxVecOrMat{T} = Union{BoraxVector{T},BoraxMatrix{T}}

trace_id() = (trace = mode().trace; isnothing(trace) ? 0 : trace.id)

function new_array(source, T::Type, dims::Tuple, device::bx_device)
    @nospecialize source T dims
    BoraxArray{T,length(dims)}(source, dims, device, trace_id())
end

holding(tensor::Tensor) = new_array(tensor, eltype_of(tensor), (size_of(tensor)...,), bx_device_of(tensor))
wrap(tensor::Tensor) = holding(snapshot(tensor))

function alias(read, write, parent::BoraxArray, dims::Tuple)
    @nospecialize
    new_array(Alias(parent, read, write), eltype(parent), dims, parent.device)
end

"The tensor with the array's present values."
function tensor(@nospecialize(x::BoraxArray))::Tensor
    source = x.source
    source isa Alias && return source.read(tensor(source.parent))
    trace = mode().trace
    (isnothing(trace) || x.trace_id == trace.id) && return source
    # As a variable, a captured array shows the plan whatever is written to it later.
    push!(trace.kept, x)
    variable!(x)
end

const variable_lock = ReentrantLock()

function variable!(@nospecialize(x::BoraxArray))::Tensor
    @lock variable_lock begin
        source = x.source
        source isa Alias && throw(ArgumentError("running statistics cannot be a view: copy it first"))
        bx_is_variable(source) ? source : (x.source = outside_transforms(() -> call(bx_variable, source)))
    end
end

"Gives the array new values, of its own size."
function store!(@nospecialize(x::BoraxArray), value::Tensor)
    if eltype(x) <: Integer && eltype_of(value) != eltype(x) && eltype_of(value) != Bool
        value = tensor(convert(Array{eltype(x)}, to_host(value)), x.device) # a cast would hide an InexactError
    end
    value = snapshot(moved(cast(value, eltype(x)), x.device))
    source = x.source
    if source isa Alias
        store!(source.parent, source.write(tensor(source.parent), value))
    elseif !bx_is_variable(tensor(x))
        x.source = value
    elseif mode().differentiating
        throw(ArgumentError("no gradient passes through a write to an array that a compiled function or a zoo model " *
                            "holds: write to a copy, or inside ignore_derivatives"))
    else
        call(bx_assign, x.source, value)
    end
    x
end

# ---- To and from the host ----

"Any array or number as a tensor. Host data and single numbers go to `device`; other arrays stay where they are."
function tensor(@nospecialize(x), device::bx_device)::Tensor
    x isa BoraxArray && return ndims(x) == 0 ? moved(tensor(x), device) : tensor(x)
    x isa Traced && return tensor(x.array, device)
    x isa Number && return filled(x, (), device)
    if !(eltype(x) <: Number && isbitstype(eltype(x))) || x isa AbstractArray && is_wrapper(x) && is_transforming()
        items = Any[item for item in x]
        T = mapreduce(value_type, promote_type, items)
        return reshaped(call(bx_stack, Tensor[cast(tensor(item, device), T) for item in items], 0), size(x))
    end
    dense = x isa Array ? x : collect(x)
    call(bx_from_host, dense, shape(size(dense)), placed(eltype(dense), device))
end

"Whether `x` is another type's view of a BoraxArray, as `Diagonal` makes."
is_wrapper(@nospecialize(x)) = parent(x) !== x && (parent(x) isa BoraxArray || is_wrapper(parent(x)))

function filled(@nospecialize(number::Number), @nospecialize(dims), device::bx_device)::Tensor
    is_exact = !(number isa Int64) || -maxintfloat(Float64, Int64) <= number <= maxintfloat(Float64, Int64)
    is_exact ? call(bx_full, shape(dims), Float64(number), placed(typeof(number), device)) :
    expanded(tensor(fill(number), device), dims)
end

function to_host(tensor::Tensor)
    result = Array{eltype_of(tensor)}(undef, size_of(tensor)...)
    call(bx_to_host, tensor, result, sizeof(result))
    result
end

function refuse_to_lose_gradient(what)
    throw(ArgumentError("$what inside `gradient` would lose its gradient. Keep it as it is (a struct's fields need type " *
                        "parameters for that), or use ignore_derivatives if it is meant as a constant"))
end

function host(@nospecialize(x::BoraxArray))
    mode().differentiating && eltype(x) <: AbstractFloat && refuse_to_lose_gradient("Copying a BoraxArray into an Array")
    to_host(tensor(x))
end

function parse_device(name::AbstractString)
    parsed = Ref(HOST)
    call(bx_device_parse, name, parsed)
    parsed[]
end

on_device(@nospecialize(x), device::bx_device) = wrap(moved(tensor(x, device), device))
BoraxArray(x::AbstractArray; device = x isa BoraxArray ? Borax.device(x) : "cpu") = on_device(x, parse_device(device))

"Where an array is: \"cpu\" or \"cuda:N\"."
device(x::AbstractArray) = unsafe_string(bx_device_name(x isa BoraxArray ? x.device : HOST))

"The device for an op: that of its arrays or, if it has only single numbers, any GPU that one is on."
function common_device(@nospecialize(operands))
    found = HOST
    for operand in operands
        x = operand isa Traced ? operand.array : operand
        x isa BoraxArray || continue
        ndims(x) > 0 && return x.device
        x.device == HOST || (found = x.device)
    end
    found
end

Base.size(x::BoraxArray) = x.dims
Base.Array{T,N}(x::BoraxArray{S,N}) where {T,S,N} = convert(Array{T,N}, host(x))
Base.collect(x::BoraxArray) = is_transforming() ? copy(x) : host(x)
Base.copy(x::BoraxArray) = wrap(tensor(x))
Base.deepcopy_internal(x::BoraxArray, seen::IdDict) = get!(() -> copy(x), seen, x)
Base.similar(x::BoraxArray, ::Type{T}, dims::Dims) where {T} = haskey(DTYPES, T) ? wrap(filled(zero(T), dims, x.device)) : Array{T}(undef, dims)
Base.fill!(x::BoraxArray, value) = store!(x, expanded(tensor(value isa Traced ? value : convert(eltype(x), value), x.device), size(x)))
Base.zero(x::BoraxArray) = similar(x)
Base.dataids(::BoraxArray) = () # every write reads its operands first

function Base.copyto!(destination::BoraxArray, source::AbstractArray)
    length(source) == length(destination) || return setindex!(destination, vec(source), 1:length(source))
    store!(destination, reshaped(tensor(source, destination.device), size(destination)))
end

Base.copyto!(destination::Array, source::BoraxArray) = copyto!(destination, host(source))

# One copy to the host serves a whole loop, unless the loop writes to the array.
function Base.iterate(x::BoraxArray, (i, source, values) = (1, nothing, nothing))
    i > length(x) && return nothing
    current = x.source
    (is_transforming() || current isa Alias || bx_is_variable(current)) && return x[i], (i + 1, nothing, nothing)
    current === source || (values = to_host(current))
    values[i]::eltype(x), (i + 1, current, values)
end

readable(x) = x isa BoraxArray ? to_host(tensor(x)) : x

for (A, B) in ((BoraxArray, BoraxArray), (BoraxArray, AbstractArray), (AbstractArray, BoraxArray))
    @eval Base.:(==)(a::$A, b::$B) = readable(a) == readable(b)
    @eval Base.isequal(a::$A, b::$B) = isequal(readable(a), readable(b))
    @eval Base.isapprox(a::$A, b::$B; tolerances...) = isapprox(readable(a), readable(b); tolerances...)
end

function Base.showarg(io::IO, x::BoraxArray{T,N}, is_whole) where {T,N}
    print(io, is_whole ? "" : "::", "BoraxArray{$T, $N}", is_whole ? " on $(device(x))" : "")
end

Base.show(io::IO, x::BoraxArray) = mode().symbolic ? summary(io, x) : show(io, readable(x))

function Base.show(io::IO, ::MIME"text/plain", x::BoraxArray)
    summary(io, x)
    (isempty(x) || mode().symbolic) && return
    println(io, ":")
    Base.print_array(IOContext(io, :typeinfo => eltype(x), :compact => get(io, :compact, size(x, 2) > 1)), readable(x))
end
