# Classifies a photo with a pretrained model, on the GPU if there is one.
#
#     julia --project=julia examples/classify.jl [IMAGE [MODEL]]

using Borax

image = get(ARGS, 1, joinpath(@__DIR__, "..", "assets", "chelsea.png"))
model = Borax.Model(get(ARGS, 2, "resnet50")) |> gpu
for (label, probability) in classify(model, image)
    println(round(100probability; digits = 1), "%  ", label)
end
