# Linear algebra. The library sees each matrix transposed, so products take their factors in reverse.

"The operands as tensors of one type on one device."
function alike(operands...)
    @nospecialize
    device, T = common_device(operands), promoted(operands...)
    Tensor[cast(tensor(operand, device), T) for operand in operands]
end

function multiply(a::AbstractArray, b::AbstractArray)
    @nospecialize
    size(a, 2) == size(b, 1) || throw(DimensionMismatch("cannot multiply sizes $(size(a)) and $(size(b))"))
    left, right = alike(a, b)
    product = call(bx_matmul, right, extended(left, 2))
    is_row_vector(a) || return wrap(product)
    ndims(b) == 1 ? scalar(product) : wrap(reshaped(product, size(b, 2)))'
end

transposed(matrix::Tensor) = bx_rank(matrix) < 2 ? matrix : call(bx_transpose, matrix, -1, -2)::Tensor

function solve(a::AbstractMatrix, b::AbstractVecOrMat)
    size(a, 1) == size(b, 1) || throw(DimensionMismatch("cannot solve with sizes $(size(a)) and $(size(b))"))
    left, right = alike(as_float(a), as_float(b))
    result = call(size(a, 1) == size(a, 2) ? bx_solve : bx_least_squares, transposed(left), transposed(extended(right, 2)))
    wrap(reshaped(transposed(result), (size(a, 2), size(b)[2:end]...)))
end

# LinearAlgebra has methods for many pairs of types, and each would be ambiguous with one for AbstractMatrix alone.
const HOST_MATRICES = (AbstractMatrix, Diagonal, LinearAlgebra.AdjointAbsVec, LinearAlgebra.TransposeAbsVec,
                       Adjoint{<:Number,<:AbstractVector}, Transpose{<:Real,<:AbstractVector})

for B in (BoraxMatrix, BoraxVector), A in (BoraxMatrix, HOST_MATRICES...)
    @eval Base.:*(a::$A, b::$B) = multiply(a, b)
end

for B in (AbstractMatrix, AbstractVector, Diagonal)
    @eval Base.:*(a::BoraxMatrix, b::$B) = multiply(a, b)
end

for B in (BoraxMatrix, AbstractMatrix, LinearAlgebra.AdjOrTransAbsVec)
    @eval Base.:*(a::BoraxVector, b::$B) = multiply(a, b)
end

Base.:*(a::AbstractVector, b::BoraxMatrix) = multiply(a, b)

# LinearAlgebra's methods for three and four factors would multiply element by element.
for (A, B) in ((BoraxMatrix, BoraxMatrix), (BoraxMatrix, Matrix), (Matrix, BoraxMatrix)), C in (AbstractVector, AbstractMatrix, Real)
    @eval Base.:*(a::$A, b::$B, c::$C) = (a * b) * c
end

Base.:*(a::Real, b::BoraxMatrix, c::BoraxVector) = a * (b * c)
Base.:*(a::Real, b::BoraxMatrix, c::BoraxMatrix) = a * (b * c)
Base.:*(a::BoraxMatrix, b::BoraxVector, c::Real) = (a * b) * c

for (A, B) in ((BoraxMatrix, BoraxVecOrMat), (BoraxMatrix, AbstractVecOrMat), (AbstractMatrix, BoraxVecOrMat))
    @eval Base.:\(a::$A, b::$B) = solve(a, b)
end

for (A, B) in ((BoraxArray, BoraxArray), (BoraxArray, AbstractArray), (AbstractArray, BoraxArray))
    @eval function LinearAlgebra.dot(a::$A, b::$B)
        length(a) == length(b) || throw(DimensionMismatch("dot needs equal lengths, not $(length(a)) and $(length(b))"))
        sum(vec(a) .* vec(b))
    end
end

for B in (AbstractVector, AbstractMatrix)
    C = B === AbstractVector ? BoraxVector : BoraxMatrix
    @eval function LinearAlgebra.mul!(c::$C, a::AbstractVecOrMat, b::AbstractVecOrMat, α::Number, β::Number)
        c .= α .* (a * b) .+ (iszero(β) ? false : β) .* c
    end
end

identity_like(a::BoraxMatrix) = wrap(call(bx_eye, LinearAlgebra.checksquare(a), size(a, 1), placed(Bool, a.device)))
Base.:+(a::BoraxMatrix, scaling::UniformScaling) = a .+ scaling.λ .* identity_like(a)
Base.:-(scaling::UniformScaling, a::BoraxMatrix) = scaling.λ .* identity_like(a) .- a
Base.inv(a::BoraxMatrix) = wrap(call(bx_inverse, tensor(as_float(a))))

LinearAlgebra.norm(x::BoraxArray, order::Real = 2) = reduced(bx_vector_norm, as_float(x), :; order = some(order))
LinearAlgebra.normalize(x::BoraxArray, order::Real = 2) = x ./ norm(x, order)
LinearAlgebra.pinv(a::BoraxMatrix) = wrap(call(bx_pseudo_inverse, tensor(as_float(a)), C_NULL))
LinearAlgebra.det(a::BoraxMatrix) = scalar(call(bx_det, tensor(as_float(a))))
LinearAlgebra.diag(a::BoraxMatrix, offset::Integer = 0) = wrap(call(bx_diagonal, tensor(a), -offset))
LinearAlgebra.diagm(x::BoraxVector) = wrap(call(bx_diag, tensor(x), 0))
LinearAlgebra.Diagonal(x::BoraxVector) = diagm(x)
LinearAlgebra.tr(a::BoraxMatrix) = (LinearAlgebra.checksquare(a); sum(diag(a)))
LinearAlgebra.triu(a::BoraxMatrix, offset::Integer = 0) = wrap(call(bx_tril, tensor(a), -offset))
LinearAlgebra.tril(a::BoraxMatrix, offset::Integer = 0) = wrap(call(bx_triu, tensor(a), -offset))

function Base.kron(a::BoraxMatrix, b::BoraxMatrix)
    reshape(reshape(a, 1, size(a, 1), 1, :) .* reshape(b, size(b, 1), 1, :), size(a) .* size(b))
end

function LinearAlgebra.logabsdet(a::BoraxMatrix)
    sign, logarithm = call_for_tensors((matrix, out) -> GC.@preserve(out, bx_log_det(matrix, pointer(out), pointer(out, 2))),
                                       2, tensor(as_float(a)))
    scalar(logarithm), scalar(sign)
end

"The product of each pair of matrices along the third dimension. A plain matrix serves for the whole batch."
function batched_mul(a::AbstractArray, b::AbstractArray)
    size(a, 2) == size(b, 1) || throw(DimensionMismatch("cannot multiply sizes $(size(a)) and $(size(b))"))
    run_op((left, right) -> call(bx_matmul, right, left), a, b)
end

batched_transpose(a::AbstractArray{<:Any,3}) = permutedims(a, (2, 1, 3))
const batched_adjoint = batched_transpose
const ⊠ = batched_mul
