# Runs while the package is precompiled, so that the first gradient of a session need not wait for these methods.

function exercise()
    x = on_device(rand(Float32, 6, 6, 1, 2), HOST)
    y = on_device(onehotbatch([1, 2], 1:2), HOST)
    layers = Chain(Conv((3, 3), 1 => 2, relu; pad = 1), MaxPool((2, 2)), BatchNorm(2), flatten, Dropout(0.1), Dense(18 => 2))
    model = fmap(array -> move(array, HOST), layers)
    optimiser = setup(Adam(), model)
    function step(x, y)
        loss, (grad,) = withgradient(m -> logitcrossentropy(m(x), y), model)
        update!(optimiser, model, grad)
        loss
    end
    step(x, y)
    compile(step)(x, y)
    gradient(x -> sum(mapslices(identity, x; dims = 1)), ones(2, 2))
    gradient(x -> sum(upsample_bilinear(x, (3, 2))), x)
    columns = flatten(x)
    gradient(w -> mean(abs2, y .- (w[1] * columns .+ w[2])), Any[0.1f0 * columns', 0.0f0])
    gradient(v -> sum(v .^ 2) + v[1], columns[:, 1])
    sprint(show, MIME("text/plain"), cpu(model)(cpu(x)) |> as_borax)
end

if Base.generating_output()
    exercise()
    empty!(loops)
    empty!(watermarks)
    delete!(task_local_storage(), :borax_context)
end
