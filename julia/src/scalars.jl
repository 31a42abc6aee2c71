# Numbers that stand for tensors. Julia's own code runs on them, and what it does becomes the library's ops.

abstract type Symbolic{T} <: Real end

"A number inside `gradient`, `compile` or `mapslices`, such as a sum, which stays on its device."
struct Traced{T} <: Symbolic{T}
    array::BoraxArray{T,0}
    Traced(array::BoraxArray{T,0}) where {T} = new{T}(array)
end

"Every element of a broadcast at once."
struct Element{T} <: Symbolic{T}
    node::Node
    Element(node::Node) = new{node.type}(node)
end

"A tensor of one element as a plain number, unless a transform needs to follow it."
function scalar(x::Tensor)
    is_followed = mode().symbolic || mode().differentiating && eltype_of(x) <: AbstractFloat
    is_followed ? Traced(wrap(bx_rank(x) == 0 ? x : reshaped(x, ()))) : only(to_host(x))
end

value_type(::Symbolic{T}) where {T} = T
value_type(::AbstractArray{<:Symbolic{T}}) where {T} = T
value_type(x) = eltype(x)
node_of(@nospecialize(x))::Node = x isa Element ? x.node : x isa Traced ? leaf(x.array) : leaf(x)
value_of(x::Traced) = only(to_host(tensor(x.array)))

"The op's result, of type `Out`, on operands that are first converted to `In`."
function emit(op, In::DataType, Out::DataType, operands...)
    @nospecialize
    nodes = Node[converted(node_of(operand), In) for operand in operands]
    node = isnothing(op) ? nodes[1] : apply(op, Out, nodes...)
    any(operand -> operand isa Element, operands) ? Element(node) : scalar(evaluate(node, common_device(operands)))
end

function promoted(@nospecialize(operands...))
    T = mapreduce(value_type, promote_type, operands)
    T === Bool ? Int : T
end

closed(op, operands...) = (@nospecialize; T = promoted(operands...); emit(op, T, T, operands...))
floating(op, operands...) = (@nospecialize; T = float(promoted(operands...)); emit(op, T, T, operands...))
test(op, operands...) = (@nospecialize; decide(emit(op, promoted(operands...), Bool, operands...))::Bool)

decide(condition::Bool) = condition
decide(condition::Traced{Bool}) = value_of(condition)

for (f, op) in (:- => bx_neg, :abs => bx_abs, :abs2 => bx_square, :sign => bx_sign)
    @eval Base.$f(x::Symbolic) = closed($op, x)
end

for f in (:sqrt, :exp, :expm1, :log, :log1p, :sin, :cos, :tan, :asin, :acos, :atan, :sinh, :cosh, :tanh, :asinh, :acosh, :atanh)
    @eval Base.$f(x::Symbolic) = floating($(Symbol(:bx_, f)), x)
end

for f in (:isnan, :isinf, :isfinite)
    @eval Base.$f(x::Symbolic) = test($(Symbol(:bx_, f)), x)
end

for (rounding, op) in (:Nearest => bx_round, :Down => bx_floor, :Up => bx_ceil, :ToZero => bx_trunc)
    @eval Base.round(x::Symbolic, ::RoundingMode{$(QuoteNode(rounding))}) = closed($op, x)
end

for (A, B) in ((Symbolic, Symbolic), (Symbolic, Real), (Real, Symbolic))
    for (f, op) in (:+ => bx_add, :- => bx_sub, :* => bx_mul, :^ => bx_pow, :max => bx_maximum, :min => bx_minimum,
                    :mod => bx_mod, :rem => bx_fmod, :fld => bx_floor_div)
        @eval Base.$f(a::$A, b::$B) = closed($op, a, b)
    end
    for (f, op) in (:(==) => bx_equal, :< => bx_less, :<= => bx_less_equal)
        @eval Base.$f(a::$A, b::$B) = test($op, a, b)
    end
    @eval Base.:/(a::$A, b::$B) = floating(bx_div, a, b)
    @eval Base.atan(a::$A, b::$B) = floating(bx_atan2, a, b)
    @eval Base.div(a::$A, b::$B) = fld(a - rem(a, b), b)
    @eval Base.isless(a::$A, b::$B) = a < b || isnan(b) && !isnan(a)
    @eval Base.hypot(a::$A, b::$B) = constructed(float(promoted(a, b)), sqrt(abs2(Float64(a)) + abs2(Float64(b))))
end

# In Julia, false times anything is zero, even times NaN.
Base.:*(a::Bool, b::Symbolic) = a ? b : zero(b)
Base.:*(a::Symbolic, b::Bool) = b * a
Base.:^(x::Symbolic, power::Integer) = power == 2 ? abs2(x) : closed(bx_pow, x, power)
Base.:^(x::Symbolic, power::Rational) = floating(bx_pow, x, power)
Base.:^(::Irrational{:ℯ}, x::Symbolic) = exp(x)
Base.inv(x::Symbolic) = floating(bx_reciprocal, x)
Base.clamp(x::Symbolic, low::Real, high::Real) = closed(bx_clamp, x, low, high)
Base.fma(a::Symbolic, b::Real, c::Real) = a * b + c
Base.muladd(a::Symbolic, b::Real, c::Real) = a * b + c
Base.exp2(x::Symbolic) = 2^float(x)
Base.exp10(x::Symbolic) = 10^float(x)
Base.log2(x::Symbolic{T}) where {T} = log(x) / log(float(T)(2))
Base.log10(x::Symbolic{T}) where {T} = log(x) / log(float(T)(10))
Base.cbrt(x::Symbolic) = sign(x) * abs(x)^(1 // 3)
Base.sinpi(x::Symbolic) = sin(π * x)
Base.cospi(x::Symbolic) = cos(π * x)
Base.sincos(x::Symbolic) = (sin(x), cos(x))

constructed(T::DataType, x) = x isa Symbolic ? emit(nothing, T, T, x) : T(x)
Base.float(x::Symbolic{T}) where {T} = constructed(float(T), x)

for T in (Float16, Float32, Float64)
    @eval Core.$(nameof(T))(x::Symbolic) = constructed($T, x)
    @eval Base.convert(::Type{$T}, x::Traced) = convert($T, plain_number(x))
end

(::Type{T})(x::Traced) where {T<:Integer} = T(value_of(x))
Base.Bool(x::Traced) = Bool(value_of(x))

function plain_number(x::Traced)
    mode().differentiating ? refuse_to_lose_gradient("Storing a computed number as a plain $(value_type(x))") : value_of(x)
end

Base.convert(::Type{S}, x::S) where {S<:Symbolic} = x
Base.convert(::Type{Element{T}}, x::Real) where {T} = Element(converted(node_of(x), T))
Base.convert(::Type{Traced{T}}, x::Real) where {T} = Traced(wrap(evaluate(converted(node_of(x), T), common_device((x,)))))
Base.convert(::Type{Element{T}}, x::Element{T}) where {T} = x
Base.convert(::Type{Traced{T}}, x::Traced{T}) where {T} = x
(::Type{S})(x::Real) where {T,S<:Symbolic{T}} = convert(S, x)

for S in (:Traced, :Element)
    @eval Base.promote_rule(::Type{$S{T}}, ::Type{U}) where {T,U<:Union{AbstractFloat,Integer}} = $S{promote_type(T, U)}
    @eval Base.promote_rule(::Type{$S{T}}, ::Type{$S{U}}) where {T,U} = $S{promote_type(T, U)}
end

for f in (:zero, :one, :eps, :typemin, :typemax, :floatmin, :floatmax)
    @eval Base.$f(::Type{<:Symbolic{T}}) where {T} = $f(T)
end

Base.zero(::Symbolic{T}) where {T} = zero(T)
Base.one(::Symbolic{T}) where {T} = one(T)
Base.show(io::IO, x::Traced) = mode().symbolic ? print(io, typeof(x)) : show(io, value_of(x))
Base.show(io::IO, x::Element) = print(io, typeof(x))
Base.print(::IO, ::Element) = throw(ArgumentError("an element's value is not known while a broadcast is traced"))
