# Runs VGG19 from Julia through ccall, on the GPU if there is one. It needs no Julia package.
#
#     julia examples/vgg19.jl [build/libborax.so]

const borax = isempty(ARGS) ? "libborax.so.1" : abspath(ARGS[1])
const Handle = Ptr{Cvoid}

struct Device
    kind::Cint
    index::Cint
end

struct Shape
    rank::Cint
    dims::NTuple{8,Int64}
end

struct TensorOptions
    size::Csize_t
    dtype::Cint
    device::Device
end

last_error() = unsafe_string(@ccall borax.bx_last_error()::Cstring)
check(status) = status == 0 || error(last_error())

"Calls `f`, frees the tensors that it made, and throws the first error that Borax saw."
function scoped(f)
    scope = @ccall borax.bx_scope_begin()::UInt64
    try
        f()
    finally
        check(@ccall borax.bx_scope_end(scope::UInt64)::Cint)
    end
end

# Julia's arrays are column-major and Borax's row-major, so WHCN here is NCHW there: the same memory.
function to_tensor(x::Array{Float32}, device::Device)
    shape = Shape(ndims(x), ntuple(i -> i <= ndims(x) ? size(x, ndims(x) + 1 - i) : 0, 8))
    options = TensorOptions(sizeof(TensorOptions), 0, device)
    @ccall borax.bx_from_host(x::Ptr{Float32}, shape::Shape, options::Ref{TensorOptions})::Handle
end

function to_array(tensor::Handle)
    shape = @ccall borax.bx_shape_of(tensor::Handle)::Shape
    x = Array{Float32}(undef, reverse(shape.dims[1:shape.rank]))
    check(@ccall borax.bx_to_host(tensor::Handle, x::Ptr{Float32}, sizeof(x)::Csize_t)::Cint)
    x
end

function main()
    device = @ccall borax.bx_device_best()::Device
    # bx_model_load would fetch trained weights instead.
    model = @ccall borax.bx_model_new("vgg19"::Cstring, C_NULL::Ptr{Cvoid})::Handle
    try
        check(@ccall borax.bx_module_to_device(model::Handle, device::Device)::Cint)
        image = ones(Float32, 224, 224, 3, 1)
        logits = scoped() do
            to_array(@ccall borax.bx_forward(model::Handle, to_tensor(image, device)::Handle)::Handle)
        end
        name = unsafe_string(@ccall borax.bx_device_name(device::Device)::Cstring)
        println("VGG19 on $name gives $(size(logits)) logits, starting with $(logits[1:5])")
    finally
        @ccall borax.bx_module_free(model::Handle)::Cvoid
    end
end

main()
