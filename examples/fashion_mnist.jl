# A convnet on Fashion-MNIST, compiled as one step: julia --project=julia examples/fashion_mnist.jl [FOLDER [STEPS]]
using Borax, Statistics

folder, steps = get(ARGS, 1, "/usr/share/datasets/fashion-mnist"), parse(Int, get(ARGS, 2, "2000"))
images(part) = reshape(Borax.read_idx("$folder/$part-images-idx3-ubyte.gz"), 28, 28, 1, :) |> gpu
labels(part) = Borax.read_idx("$folder/$part-labels-idx1-ubyte.gz") |> gpu

stage(channels) = Chain(Conv((3, 3), channels; pad = 1), MaxPool((2, 2)), BatchNorm(last(channels), relu))
model = Chain(x -> (x ./ 255f0 .- 0.286f0) ./ 0.353f0, stage(1 => 16), stage(16 => 32),
              flatten, Dropout(0.2), Dense(32 * 7 * 7 => 10)) |> gpu
state = setup(AdamW(5e-3, lambda = 0.01), model)

step = compile() do x, y
    loss, (grad,) = withgradient(m -> logitcrossentropy(m(x), onehotbatch(y, 0:9)), model)
    update!(state, model, grad)
    loss
end

loader = DataLoader((images("train"), labels("train")); batchsize = 64, shuffle = true, partial = false)
for (i, (x, y)) in zip(0:steps-1, Iterators.cycle(loader))
    adjust!(state, 5e-3 * min((i + 1) / 0.3steps, (steps - i) / 0.7steps))
    loss = step(x, y)
    i % 200 == 0 && println("step $i  loss ", round(loss; digits = 3))
end

held_out = DataLoader((images("t10k"), labels("t10k")); batchsize = 250)
println("test accuracy ", round(100mean(mean(onecold(model(x), 0:9) .== y) for (x, y) in held_out); digits = 1), "%")
