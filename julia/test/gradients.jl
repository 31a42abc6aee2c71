struct Affine{W,B}
    weight::W
    bias::B
end

(layer::Affine)(x) = layer.weight * x .+ layer.bias

struct Rigid
    weight::Matrix{Float64}
end

@testset "programs that fail in Flux and Knet" begin
    m, x = gpu(Conv((3, 3), 1 => 1)), gpu(randn(Float32, 5, 5, 1, 1))
    @test gradient(m -> sum(mapslices(identity, m(x), dims = (1, 2, 4))), m)[1].bias == [9]
    @test gradient(x -> sum(mapslices(identity, x, dims = 1)), ones(2, 2))[1]::Matrix{Float64} == ones(2, 2)
    @test size(gpu(Conv((3, 3), 1 => 1; pad = (1, 0, 1, 0)))(gpu(rand(10, 10, 1, 1)))) == (9, 9, 1, 1)
    @test gradient(x -> sum(upsample_bilinear(x, (3, 2))), gpu(ones(Float32, 2, 2, 2, 1)))[1] ≈ fill(6f0, 2, 2, 2, 1)
    w = Any[0.1f0 * gpu(randn(Float32, 1, 13)), 0.0f0]
    x, y = gpu(rand(Float32, 13, 10)), gpu(randn(Float32, 1, 10))
    (grad,) = gradient(w -> mean(abs2, y .- (w[1] * x .+ w[2])), w)
    @test grad isa Vector{Any} && typeof.(grad) == typeof.(w)
    @test grad[2] ≈ 2mean(cpu(w[1]) * cpu(x) - cpu(y))
end

@testset "against differences" begin
    x = randn(3, 4)
    differentiates(x -> sum(x -> x > 0 ? sqrt(x) : x^2, x), x)
    differentiates(x -> x[2, 3] * sum(x[[1, 1], :]) / norm(x) + log(sum(exp, x)), x)
    differentiates(x -> sum(abs2, vcat(x, 2x) * x' .- mean(x)) + std(x), x)
    differentiates(x -> sum([sum(column)^2 for column in eachcol(x)]), x)
    differentiates(x -> (y = copy(x); y[1, :] .= x[2, :] .^ 2; sum(abs2, y)), x)
    differentiates(x -> softmax([x[1], x[2]^2])[1], x)
    differentiates(x -> sum(x) > 0 ? sum(sin, x) : sum(cos, x), x)
    differentiates(x -> sum(abs2, only(gradient(y -> sum(y .^ 3), x))), x)
end

@testset "trees" begin
    x = placed([1.0, 2.0])
    @test gradient((a, b) -> a^2 * b, 3.0, 2) == (12.0, 9.0)
    @test gradient(y -> sum(y .* x), x) == ([1, 2],)
    @test gradient((a, b) -> sum(a), x, x) == ([1, 1], nothing)
    @test gradient(m -> sum(m([1.0, 2.0])), Affine(ones(1, 2), 0.5)) == ((weight = [1.0 2.0], bias = 1.0),)
    @test withgradient(y -> (sum(y), mean(y)), x) == (val = (3.0, 1.5), grad = ([1, 1],))
    @test gradient(y -> sum(y .* ignore_derivatives(y)) + ignore_derivatives(() -> Array(y)[1]), x) == ([1, 2],)
end

@testset "no gradient is lost silently" begin
    x = placed([1.0, 2.0])
    @test_throws "would lose its gradient" gradient(y -> sum(Array(y)), x)
    @test_throws "would lose its gradient" gradient(y -> Float64[sum(y)][1], x)
    @test_throws "must take any Real" gradient(y -> sum(((z::Float64) -> z).(y)), x)
    @test_throws "type parameter" gradient(m -> sum(m.weight), Rigid(ones(1, 1)))
    @test_throws "real number" gradient(identity, x)
    @test_throws Borax.BoraxError gradient(y -> fetch(Threads.@spawn sum(y)) + sum(y), x)
end
