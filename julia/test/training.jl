@testset "rules" begin
    function after_two_steps(rule)
        x = [1.0]
        state = setup(rule, x)
        foreach(gradient -> update!(state, x, [gradient]), (2.0, 1.0))
        only(x)
    end
    @test after_two_steps(Descent(0.1)) ≈ 0.7
    @test after_two_steps(Momentum(0.1, 0.5)) ≈ 0.6
    @test after_two_steps(Adam(0.1)) ≈ 0.9 - 0.1 * (0.28 / 0.19) / sqrt(0.004996 / 0.001999)
    @test after_two_steps(OptimiserChain(ClipNorm(1.5), Descent(eta = 0.1))) ≈ 0.75
    shared = gpu([1f0])
    tied = (a = shared, b = shared)
    update!(setup(Descent(1), tied), tied, gradient(m -> sum(m.a + 2m.b), tied)[1])
    @test shared == [-2]
end

@testset "a compiled step follows the eager one" begin
    x, y = gpu(randn(Float32, 4, 16)), gpu(randn(Float32, 2, 16))
    function step(model, state, x, y)
        loss, (grad,) = withgradient(m -> mse(m(x), y), model)
        update!(state, model, grad)
        loss
    end
    start = gpu(Chain(Dense(4 => 8; bias = false), BatchNorm(8, relu), Dense(8 => 2)))
    eager, compiled = map((step, compile(step))) do run
        model = deepcopy(start)
        state = setup(Adam(0.01), model)
        losses = [(i == 3 && adjust!(state, 0.05); run(model, state, x, y)) for i in 1:5]
        (; losses, output = model(x))
    end
    @test eager.losses[end] < eager.losses[1]
    @test compiled.losses::Vector{Float32} ≈ eager.losses
    @test compiled.output ≈ eager.output
    @test_throws "move the model with gpu" compile(cpu(start))(x)
end

@testset "compile" begin
    captured, x = gpu([1f0, 2f0]), gpu([1f0, 1f0])
    f = compile((x, scale) -> (total = sum(x .* captured) * scale, doubled = (x .*= 2)))
    @test f(x, 2f0) == (total = 6, doubled = [2, 2])
    captured .= 10
    @test f(x, 3f0).total == 120
    @test x == [4, 4]
    noise = compile(x -> randn!(similar(x)))
    @test noise(x) != noise(x)
    @test_throws "would repeat" compile(x -> x .+ randn(Float32, 2))(x)
    @test_throws Borax.BoraxError compile(x -> sum(x) > 0 ? x : -x)(x)
    @test collect(DataLoader((1:5, [1 2 3 4 5]); batchsize = 3)) == [(1:3, [1 2 3]), (4:5, [4 5])]
end
