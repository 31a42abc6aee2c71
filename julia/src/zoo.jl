# The library's model zoo.

"""
    Model(source; pretrain = true, nclasses, inchannels)

A model of the zoo, by its name, its repository on the hub or its folder. It maps WHCN images to logits. Its
`parameters` and `buffers` are dictionaries of arrays, under timm's names.
"""
struct Model
    source::String
    handle::Owned{bx_module}
    parameters::Dict{String,BoraxArray}
    buffers::Dict{String,BoraxArray}
    mode::Switch
    lock::ReentrantLock # the module has one mode, and tasks may need different ones
end

function Model(source::AbstractString; pretrain::Bool = true, nclasses::Integer = 0, inchannels::Integer = 0)
    settings = options(bx_model_opts; classes = nclasses, channels = inchannels, seed = rand(UInt64))
    Model(source, call(pretrain ? bx_model_load : bx_model_new, source, settings), nothing)
end

function Model(source, handle::Owned{bx_module}, active)
    Model(source, handle, variables(handle, BX_ROLE_PARAMETER), variables(handle, BX_ROLE_BUFFER), Switch(active), ReentrantLock())
end

function variables(handle::Owned{bx_module}, role)
    GC.@preserve handle begin
        list, paths = call(bx_module_variables, handle, role), call(bx_module_paths, handle, role)
        Dict{String,BoraxArray}(unsafe_string(unsafe_load(paths, i)) => holding(call(bx_share, unsafe_load(list.items, i)))
                                for i in 1:list.count)
    end
end

trainable(model::Model) = (; model.parameters)

# The module owns its variables, so it is copied, brought to the device and type that `f` chose, and filled.
function map_model(@nospecialize(f), model::Model; always_copy = false)
    old = merge(model.parameters, model.buffers)
    new = Dict{String,Any}(path => f(array) for (path, array) in old)
    !always_copy && all(path -> new[path] === old[path], keys(old)) && return model
    example = new[first(keys(model.parameters))]
    handle = call(bx_module_copy, model.handle)
    call(bx_module_to_dtype, handle, dtype(eltype(example)))
    call(bx_module_to_device, handle, common_device((example,)))
    result = Model(model.source, handle, model.mode.active)
    foreach(((path, array),) -> copyto!(array, new[path]), merge(result.parameters, result.buffers))
    result
end

Base.deepcopy_internal(model::Model, seen::IdDict) = get!(() -> map_model(identity, model; always_copy = true), seen, model)

function (model::Model)(@nospecialize(x::AbstractArray))
    weight = first(values(model.parameters))
    input = cast(tensor(x, weight.device), eltype(weight))
    isnothing(mode().trace) || push!(mode().trace.kept, model)
    output = @lock model.lock begin
        call(bx_module_set_mode, model.handle, is_training(model.mode) ? BX_MODE_TRAIN : BX_MODE_EVAL)
        call(bx_forward, model.handle, input)
    end
    weight.device == HOST ? like_input(x, wrap(output)) : wrap(output)
end

Base.show(io::IO, model::Model) = print(io, "Model(", repr(model.source), ")")

# Metalhead's names, which start from random weights unless `pretrain` is set.
VGG(depth::Integer = 16; batchnorm = false, pretrain = false, keywords...) = Model("vgg$depth$(batchnorm ? "_bn" : "")"; pretrain, keywords...)
VGG16(; keywords...) = VGG(16; keywords...)
VGG19(; keywords...) = VGG(19; keywords...)
ResNet(depth::Integer = 50; pretrain = false, keywords...) = Model("resnet$depth"; pretrain, keywords...)
DenseNet(depth::Integer = 121; pretrain = false, keywords...) = Model("densenet$depth"; pretrain, keywords...)
EfficientNet(size::Symbol = :b0; pretrain = false, keywords...) = Model("efficientnet_$size"; pretrain, keywords...)
ConvNeXt(size::Symbol = :tiny; pretrain = false, keywords...) = Model("convnext_$size"; pretrain, keywords...)
MobileNetv3(size::Symbol = :small; pretrain = false, keywords...) = Model("mobilenetv3_$(size)_100"; pretrain, keywords...)
ViT(size::Symbol = :base; pretrain = false, keywords...) = Model("vit_$(size)_patch16_224"; pretrain, keywords...)

"The names of the zoo's models."
model_names() = [unsafe_string(name) for name in Iterators.takewhile(!=(C_NULL), Iterators.map(bx_model_name, Iterators.countfrom(0)))]

description(model::Model) = call(bx_find_config, model.handle, C_NULL, C_NULL)::Owned{bx_config}

"The names of the model's classes."
function labels(model::Model)
    config = description(model)
    GC.@preserve config [unsafe_string(call(bx_config_label, config, i - 1)) for i in 1:call(bx_config_class_count, config)]
end

"An image file as the model's input: a WHCN batch of one, on the model's device."
function preprocess(model::Model, path::AbstractString)
    settings = Ref(options(bx_preprocess_opts)::bx_preprocess_opts)
    call(bx_config_preprocess, description(model), settings)
    image = extended(call(bx_read_preprocessed, path, settings), 4)
    wrap(moved(image, first(values(model.parameters)).device))
end

"The likeliest classes of an image file, as `label => probability`."
function classify(model::Model, path::AbstractString; top::Integer = 5)
    logits = tensor(model(preprocess(model, path)))
    probabilities = exp.(vec(to_host(call(bx_class_log_probabilities, model.handle, C_NULL, logits))))
    names = labels(model)
    [names[i] => probabilities[i] for i in first(sortperm(probabilities; rev = true), top)]
end

"Writes a folder that `Model`, the command line and timm all load."
save(folder::AbstractString, model::Model) = (call(bx_model_save, model.handle, folder, C_NULL); folder)
