@testset "convolution and pooling" begin
    x, kernel = reshape(Float32[1, 2, 3, 4, 5, 6], 3, 2, 1, 1), reshape(Float32[1, 10], 2, 1, 1, 1)
    @test Conv(kernel)(x)[:, :, 1, 1] == [12 45; 23 56]
    @test CrossCor(kernel)(x)[:, :, 1, 1] == [21 54; 32 65]
    @test Conv(kernel; pad = (1, 0, 0, 0))(x)[:, 1, 1, 1] == [1, 12, 23]
    @test gpu(MaxPool((3, 1)))(gpu(x))[:] == [3, 6]
    @test GlobalMeanPool()(x)[:] == [3.5]
    @test Upsample((2, 1))(x)[:, 1, 1, 1] == [1, 1, 2, 2, 3, 3]
    weight, input = randn(3, 2, 2, 3), randn(7, 6, 2, 1)
    upstream = randn(3, 5, 3, 1)
    @test ConvTranspose(weight, false; stride = (2, 1))(upstream) ≈ gradient(x -> dot(conv(x, weight; stride = (2, 1)), upstream), input)[1]
    @test_throws "takes 2 channels" Conv(weight)(x)
end

@testset "activations" begin
    for f in (relu, leakyrelu, selu, gelu, sigmoid, logsigmoid, softplus, swish, hardswish, mish)
        agrees(f, Float32[-30, -1, 0, 0.5, 30])
    end
    x = randn(3, 2)
    @test softmax(placed(x)) ≈ exp.(x) ./ sum(exp, x; dims = 1)
end

@testset "norms and dropout" begin
    x = randn(Float32, 3, 8)
    standard(dims) = (x .- mean(x; dims)) ./ sqrt.(var(x; dims, corrected = false) .+ 1f-5)
    @test gpu(LayerNorm(3))(gpu(x)) ≈ standard(1)
    for place in (identity, gpu)
        layer = place(BatchNorm(3))
        @test layer(place(x)) ≈ x
        @test withgradient(m -> (y = m(place(x)); (sum(y), y)), layer).val[2] ≈ standard(2)
        @test layer.μ ≈ 0.1f0 * vec(mean(x; dims = 2))
    end
    layer, ones = Dropout(0.5), gpu(ones32(99))
    @test layer(ones) == ones
    @test sort(unique(cpu(gradient(x -> sum(layer(x)), ones)[1]))) == [0, 2]
    @test gradient(x -> sum(testmode!(layer)(x)), ones)[1] == ones
end

@testset "sequences" begin
    x = randn(2, 3, 2)
    for layer in f64.((LSTM(2 => 2), GRU(2 => 2), Chain(MultiHeadAttention(2; nheads = 2), first)))
        differentiates(x -> sum(abs2, (x isa Array ? layer : placed(layer))(x)), x)
    end
    table = Embedding(5 => 2)
    @test gpu(table)(gpu([2 5])) == reshape(table.weight[:, [2, 5]], 2, 1, 2)
end

@testset "losses" begin
    scores, target = randn(3, 2), onehotbatch([:c, :a], [:a, :b, :c])
    expected = -(log(softmax(scores)[3, 1]) + log(softmax(scores)[1, 2])) / 2
    @test logitcrossentropy(placed(scores), placed(target)) ≈ expected
    @test crossentropy(softmax(placed(scores)), target) ≈ expected
    @test logitbinarycrossentropy(placed(scores), target) ≈ binarycrossentropy(sigmoid(scores), target)
    @test huber_loss(placed([0.5, 3]), [0, 0]) ≈ (0.125 + 2.5) / 2
    @test onecold(gpu(target), 0:2) == [2, 0]
    @test_throws DimensionMismatch mse(placed(ones(1, 3)), ones(3))
end

@testset "zoo" begin
    model, x = gpu(ResNet(18; nclasses = 3)), gpu(rand(Float32, 32, 32, 3, 2))
    @test compile(model)(x) ≈ model(x)
    (grad,) = gradient(m -> sum(m(x)), model)
    @test grad.parameters["fc.bias"] == [2, 2, 2]
    before = deepcopy(model)
    update!(setup(Descent(0.5), model), model, grad)
    @test model.parameters["fc.bias"] ≈ before.parameters["fc.bias"] .- 1
    @test Borax.loadmodel!(model, Borax.state(before))(x) == before(x)
    @test_throws "resnet18" Borax.Model("resnet19"; pretrain = false)
end

@testset "a pretrained model classifies the bundled photo" begin
    photo = joinpath(@__DIR__, "..", "..", "assets", "chelsea.png")
    model = try
        isfile(photo) ? ResNet(18; pretrain = true) : nothing
    catch error
        error isa Borax.BoraxError && error.status == Borax.BX_ERROR_NETWORK || rethrow()
        nothing
    end
    isnothing(model) && @info "Skipped: this needs assets/chelsea.png, and the weights of resnet18 from the hub"
    @test occursin(r"cat|tabby", first(classify(gpu(model), photo)).first) skip = isnothing(model)
end
