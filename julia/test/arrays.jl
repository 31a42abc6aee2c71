a, b, v, cube = randn(Float32, 3, 4), randn(Float32, 4, 2), randn(Float32, 3), randn(Float32, 2, 3, 4)

@testset "broadcasts" begin
    agrees((a, v) -> @.(2a + exp(v) / 3 - a^2), a, v)
    agrees(a -> a .* 0.5, a)
    agrees(a -> a .+ v .* (1:4)', a)
    agrees(a -> (x -> x > 0 && x < 1 ? sqrt(x) : -x).(a), a)
    agrees(a -> ifelse.((a .> 0) .& .!(a .> 1), a, 2f0), a)
    agrees(a -> (a .> 9) .* (a ./ 0), a)
    agrees(a -> round.(Int, 10 .* a) .÷ 3 .+ mod.(floor.(Int, a), 2), a)
    agrees(a -> ((x::Float32) -> x + 1).(a), a)
    agrees(a -> (a .= a .* 2; a[:, 1] .-= 1; a), a)
    @test allunique(cpu((x -> x + rand()).(placed(zeros(9)))))
    @test allunique(cpu(placed(zeros(9)) .= rand.()))
    @test_throws DimensionMismatch placed(a) .+ placed(b)
    x = placed(a)
    launches() = Borax.call(Borax.bx_launch_count)
    fused() = (before = launches(); @. tanh(x) * x + exp(x) - x^2; launches() - before)
    fused()
    @test fused() == 1
end

@testset "indexing" begin
    for indices in ((2, 3), (5,), (:, 2), (3:-1:1, [4, 1, 1]), (a .> 0,), (:,), (2:1, :), (CartesianIndex(1, 2),), ([1 2; 3 1], 2))
        agrees(a -> a[indices...], a)
    end
    agrees(a -> (a[[3, 1], 2:3] = [1 2; 3 4]; a[end] = 7; a), a)
    agrees(a -> (view(a, 2, :) .= 0; reshape(a, 2, 6)[2, 1] = 5; a'[4, 1] = 6; a), a)
    agrees(a -> (b = copy(a); b[1] = 0; a), a)
    @test placed(a)[:, placed([2, 2])] == a[:, [2, 2]]
    @test_throws BoundsError placed(a)[4, 1]
    @test_throws BoundsError placed(a)[:, placed([0])]
    @test_throws InexactError placed([1, 2]) .= placed([0.5, 1])
end

@testset "shapes" begin
    agrees(x -> permutedims(x, (2, 3, 1)), cube)
    agrees((x, v) -> [x v], a, v)
    agrees(v -> vcat(1f0, v, [2f0]), v)
    agrees(v -> vcat(v, v), v)
    agrees(x -> cat(x, 2x; dims = 3), a)
    agrees(x -> stack(collect(eachcol(x)); dims = 1), a)
    agrees(x -> repeat(reverse(x; dims = 2); inner = (2, 1), outer = (1, 2)), a)
    agrees(x -> mapslices(slice -> sum(slice; dims = 1)[1:2] ./ maximum(slice), x; dims = (1, 3)), cube)
    agrees(x -> mapslices(slice -> sum(slice) > 0 ? slice : -slice, x; dims = 1), a)
    @test sprint(show, MIME("text/plain"), BoraxArray([1 2; 3 4])) == "2×2 BoraxArray{Int64, 2} on cpu:\n 1  2\n 3  4"
end

@testset "reductions" begin
    for f in (sum, prod, maximum, mean, std, median), dims in (:, 2)
        agrees(x -> f(x; dims), a)
    end
    agrees(x -> sum(abs2, x; dims = (1, 3, 5)), cube)
    agrees(x -> count(>(0), x) + any(x .> 0), a)
    agrees(x -> cumsum(sort(x; dims = 1, rev = true); dims = 2), a)
    @test argmax(placed(a)) == argmax(a)
end

@testset "linear algebra" begin
    agrees(*, a, b)
    agrees((a, v) -> a' * v, a, v)
    agrees((a, v) -> v' * a * a' * v + dot(v, v) + norm(a), a, v)
    agrees(v -> v * v', v)
    agrees(x -> a * x, b)
    agrees((a, v) -> (a * a' + I) \ v, a, v)
    agrees((a, b) -> kron(cov(a), b), a, b)
    agrees(a -> diag(triu(a, 1), 1), a)
    @test_throws DimensionMismatch placed(a) * placed(a)
end
