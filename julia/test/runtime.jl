@testset "sixty tasks that yield" begin
    function work(i)
        x = gpu(fill(Float32(i), 4, 2))
        (grad,) = gradient(x) do x
            squares = mapslices(column -> (yield(); column .^ 2), x; dims = 1)
            yield()
            i % 20 == 0 && GC.gc(false)
            sum(squares .* i)
        end
        yield()
        cpu(@. grad / 2 + 1)
    end
    @test fetch.([Threads.@spawn work(i) for i in 1:60]) == [fill(i^2 + 1, 4, 2) for i in 1:60]
end

@testset "an exception in a callback comes back as itself" begin
    x, exception = gpu(ones(2, 2)), KeyError(:mine)
    @test_throws exception mapslices(_ -> throw(exception), x; dims = 1)
    @test_throws exception gradient(x -> sum(mapslices(_ -> throw(exception), x; dims = 1)), x)
    @test_throws UndefVarError compile(x -> misspelt(x))(x)
    @test gradient(sum, x) == (ones(2, 2),)
end

@testset "the collector hears of dead arrays" begin
    x = gpu(ones32(1 << 20))
    GC.gc()
    start = Borax.live_bytes(x.device)
    @test maximum(_ -> (x .+ 1; Borax.live_bytes(x.device)), 1:100) < start + max(start, 100 << 20)
    GC.gc()
    Borax.call(Borax.bx_memory_set_limit, x.device, Borax.live_bytes(x.device) + 20 << 20)
    @test all(_ -> sum(x .+ 1) == 2 << 20, 1:12)
    Borax.call(Borax.bx_memory_set_limit, x.device, 0)
end
