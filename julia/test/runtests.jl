# usage: julia --threads 2 --project=julia julia/test/runtests.jl [FILE...]

using Borax, LinearAlgebra, Random, Statistics, Test

Random.seed!(1)

"On the best device, with its element type kept."
placed(x) = fmap(array -> BoraxArray(array; device = "auto"), x)

"Checks that `f` gives the same value, size and type on the library's arrays as on Julia's."
function agrees(f, arrays...)
    @nospecialize
    expected, actual = f(map(copy, arrays)...), f(map(placed, arrays)...)
    @test (actual isa BoraxArray) == (expected isa AbstractArray)
    @test (eltype(actual), size(actual)) == (eltype(expected), size(expected))
    @test isapprox(cpu(actual), expected; nans = true)
end

"Compares the gradient of `f` with central differences of its values on plain arrays."
function differentiates(f, x::Array{Float64})
    @nospecialize
    nudged(i, step) = f(setindex!(copy(x), x[i] + step, i))
    expected = reshape(Float64[(nudged(i, 1e-6) - nudged(i, -1e-6)) / 2e-6 for i in eachindex(x)], size(x))
    @test cpu(only(gradient(f, placed(x)))) ≈ expected rtol = 1e-5
end

@testset "Borax" verbose = true begin
    for name in (isempty(ARGS) ? ["arrays", "gradients", "layers", "training", "runtime"] : ARGS)
        @testset "$name" include("$name.jl")
    end
end
