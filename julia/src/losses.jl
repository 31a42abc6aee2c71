# Flux's losses, which take the prediction first.

function check_sizes(ŷ, y)
    y isa Number || all(dim -> size(ŷ, dim) == size(y, dim), 1:max(ndims(ŷ), ndims(y))) ||
        throw(DimensionMismatch("a loss needs a prediction and a target of one size, not $(size(ŷ)) and $(size(y))"))
end

tiny(ŷ) = eps(float(value_type(ŷ)))
xlogy(x, y) = iszero(x) ? zero(x * y) : x * log(y)
huber(error, δ) = error < δ ? error^2 / 2 : δ * (error - δ / 2)

mae(ŷ, y; agg = mean) = (check_sizes(ŷ, y); agg(abs.(ŷ .- y)))
mse(ŷ, y; agg = mean) = (check_sizes(ŷ, y); agg(abs2.(ŷ .- y)))
msle(ŷ, y; agg = mean, eps = tiny(ŷ)) = (check_sizes(ŷ, y); agg(abs2.(log.((ŷ .+ eps) ./ (y .+ eps)))))
huber_loss(ŷ, y; agg = mean, delta = 1) = (check_sizes(ŷ, y); agg(huber.(abs.(ŷ .- y), float(value_type(ŷ))(delta))))
poisson_loss(ŷ, y; agg = mean) = (check_sizes(ŷ, y); agg(ŷ .- xlogy.(y, ŷ)))
hinge_loss(ŷ, y; agg = mean) = (check_sizes(ŷ, y); agg(max.(0, 1 .- ŷ .* y)))
squared_hinge_loss(ŷ, y; agg = mean) = (check_sizes(ŷ, y); agg(abs2.(max.(0, 1 .- ŷ .* y))))

crossentropy(ŷ, y; dims = 1, agg = mean, eps = tiny(ŷ)) = (check_sizes(ŷ, y); agg(.-sum(y .* log.(ŷ .+ eps); dims)))
logitcrossentropy(ŷ, y; dims = 1, agg = mean) = (check_sizes(ŷ, y); agg(.-sum(y .* logsoftmax(ŷ; dims); dims)))
logitbinarycrossentropy(ŷ, y; agg = mean) = (check_sizes(ŷ, y); agg((1 .- y) .* ŷ .- logsigmoid.(ŷ)))

function binarycrossentropy(ŷ, y; agg = mean, eps = tiny(ŷ))
    check_sizes(ŷ, y)
    agg(.-y .* log.(ŷ .+ eps) .- (1 .- y) .* log.(1 .- ŷ .+ eps))
end

kldivergence(ŷ, y; dims = 1, agg = mean, eps = tiny(ŷ)) = agg(sum(xlogy.(y, y); dims)) + crossentropy(ŷ, y; dims, agg, eps)

function focal_loss(ŷ, y; dims = 1, agg = mean, gamma = 2, eps = tiny(ŷ))
    check_sizes(ŷ, y)
    agg(.-sum(y .* (1 .- (ŷ .+ eps)) .^ gamma .* log.(ŷ .+ eps); dims))
end

function dice_coeff_loss(ŷ, y; smooth = 1)
    check_sizes(ŷ, y)
    1 - (2 * sum(y .* ŷ) + smooth) / (sum(abs2, y) + sum(abs2, ŷ) + smooth)
end

function label_smoothing(y, α::Real; dims::Int = 1)
    0 < α < 1 || throw(ArgumentError("α must lie between 0 and 1, not $α"))
    y .* Float32(1 - α) .+ Float32(α / (dims == 0 ? 2 : size(y, dims)))
end
