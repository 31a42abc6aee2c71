# NNlib's functions on WHCN arrays. They take plain arrays too, and then give one.

"Applies a function of tensors. The result is an `Array` if no operand was a `BoraxArray`."
function run_op(f, operands...)
    @nospecialize
    result = f(alike(operands...)...)::Tensor
    is_transforming() || any(operand -> operand isa BoraxArray, operands) ? wrap(result) : to_host(result)
end

"Padding that keeps the size, at a stride of 1."
struct SamePad end

function per_dim(@nospecialize(value), count::Int, name)
    values = value isa Integer ? fill(Int(value), count) : integers(value)
    length(values) == count || throw(ArgumentError("$name needs one number, or $count, not $value"))
    all(>(0), values) || throw(ArgumentError("$name must be positive, not $value"))
    values
end

"Low and high padding for each dimension in turn."
function padding(@nospecialize(pad), @nospecialize(window), @nospecialize(dilation))
    count = length(window)
    if pad isa SamePad
        totals = (integers(window) .- 1) .* per_dim(dilation, count, "dilation")
        return Int[rounded(total, 2) for total in totals for rounded in (cld, fld)]
    end
    pad isa Integer && return fill(Int(pad), 2count)
    length(pad) in (count, 2count) || throw(ArgumentError("pad needs 1, $count or $(2count) numbers, not $pad"))
    length(pad) == count ? Int[amount for amount in pad for _ in 1:2] : integers(pad)
end

function spatial(values::Vector{Int})
    length(values) <= BX_MAX_SPATIAL_RANK || throw(ArgumentError("there may be at most $BX_MAX_SPATIAL_RANK spatial dimensions"))
    ntuple(i -> i <= length(values) ? values[end+1-i] : 0, Val(Int(BX_MAX_SPATIAL_RANK)))
end

function window_options(T::Type, window, stride, pad, dilation; members...)
    @nospecialize
    amounts = padding(pad, window, dilation)
    options(T; stride = spatial(per_dim(stride, length(window), "stride")), pad_lo = spatial(amounts[1:2:end]),
            pad_hi = spatial(amounts[2:2:end]), dilation = spatial(per_dim(dilation, length(window), "dilation")), members...)
end

function convolve(op, x, weight, bias; stride, pad, dilation, groups, flip, outpad = 0)
    @nospecialize
    ndims(x) == ndims(weight) || throw(DimensionMismatch("a kernel of size $(size(weight)) needs an input with " *
                                                         "$(ndims(weight)) dimensions, ending in channels and batch, not $(size(x))"))
    window = size(weight)[1:end-2]
    channels = op === bx_conv ? size(weight)[end-1] * groups : size(weight)[end]
    size(x)[end-1] == channels || throw(DimensionMismatch("the kernel takes $channels channels, but the input's size is $(size(x))"))
    output_pad = spatial(outpad isa Integer ? fill(Int(outpad), length(window)) : integers(outpad))
    settings = window_options(bx_conv_opts, window, stride, pad, dilation; groups, flip, output_pad)
    # The result follows the weight's layout, and the layers after it are fastest with channels last.
    launch(x, weight, bias = C_NULL) = call(op, x, call(bx_to_layout, weight, BX_LAYOUT_CHANNELS_LAST), bias, settings)
    bias isa AbstractArray ? run_op(launch, x, weight, bias) : run_op(launch, x, weight)
end

"True convolution, which flips the kernel. As in NNlib, `flipped = true` gives cross-correlation."
function conv(x::AbstractArray, weight::AbstractArray; stride = 1, pad = 0, dilation = 1, groups = 1, flipped = false)
    convolve(bx_conv, x, weight, false; stride, pad, dilation, groups, flip = !flipped)
end

for (f, op) in (:maxpool => bx_max_pool, :meanpool => bx_mean_pool)
    @eval function $f(x::AbstractArray, window; pad = 0, stride = window)
        @nospecialize
        window = per_dim(window, ndims(x) - 2, "the window")
        run_op(input -> call($op, input, shape(window), window_options(bx_pool_opts, window, stride, pad, 1)), x)
    end
end

function upsample(x::AbstractArray, scale, to, mode; members...)
    @nospecialize
    isnothing(scale) == isnothing(to) && throw(ArgumentError("give either a scale or a size"))
    count = ndims(x) - 2
    scale isa Union{Nothing,Real} || length(scale) == count || throw(ArgumentError("the scale needs $count numbers, not $scale"))
    sizes = isnothing(to) ? Int[floor(Int, size(x, dim) * (scale isa Real ? scale : scale[dim])) for dim in 1:count] : per_dim(to, count, "size")
    run_op(input -> call(bx_resize, input, options(bx_resize_opts; to = shape(sizes), mode, members...)), x)
end

upsample_nearest(x::AbstractArray, scale = nothing; size = nothing) = upsample(x, scale, size, BX_INTERPOLATION_NEAREST)

function upsample_linear(x::AbstractArray, scale = nothing; size = nothing, align_corners::Bool = true)
    upsample(x, scale, size, BX_INTERPOLATION_LINEAR; align_corners)
end

const upsample_bilinear = upsample_linear
const upsample_trilinear = upsample_linear

pixel_shuffle(x::AbstractArray, factor::Integer) = run_op(input -> call(bx_pixel_shuffle, input, factor), x)

"Zeroes elements with probability `p`, and scales up the rest. The mask varies along `dims`."
function dropout(x::AbstractArray, p::Real; dims = :)
    @nospecialize
    settings = options(bx_dropout_opts; axes = axes_of(dims isa Colon ? () : dims))
    run_op(input -> call(bx_dropout, input, generator(bx_device_of(input)), p, settings), as_float(x))
end
