/* Modules, optimisers, loaders and predictors. `call` reaches the rest of their C functions. */
#ifndef BORAX_CPP_MODELS_HPP
#define BORAX_CPP_MODELS_HPP

#include <borax/cpp/transforms.hpp>

namespace borax {

/** Copies stand for the same module, and so does a parent that is given one. */
class Module : public Handle<bx_module> {
  public:
    using Handle::Handle;

    /** One more owner of a module that is borrowed. */
    static Module share(bx_module *module) {
        return Module(bx_module_share(module));
    }

    /** The first output. */
    template <class... Inputs> Tensor operator()(const Inputs &...inputs) const {
        return forward(Tensors{inputs...}, 1)[0];
    }

    /** The first `count` outputs, or all of them. An optional input may be `Tensor()`. */
    Tensors forward(const List &inputs, size_t count = 0) const {
        if (count == 0) count = std::max<size_t>(bx_module_output_count(get()), 1);
        return outputs(count, [&](bx_tensor **out) { bx_forward_many(get(), inputs.get(), out, count); });
    }

    void init(uint64_t seed) const {
        call<bx_module_init>(*this, seed);
    }

    /** These change the module itself. */
    void move_to(bx_device device) const {
        call<bx_module_to_device>(*this, device);
    }

    void move_to(bx_dtype dtype) const {
        call<bx_module_to_dtype>(*this, dtype);
    }

    void set_mode(bx_mode mode) const {
        call<bx_module_set_mode>(*this, mode);
    }

    void set_frozen(bool frozen) const {
        call<bx_module_set_frozen>(*this, frozen);
    }

    void save(const std::string &path, const bx_module_state_opts &options = {}) const {
        call<bx_module_save>(*this, path, options);
    }

    void load(const std::string &path, const bx_module_state_opts &options = {}) const {
        call<bx_module_load>(*this, path, options);
    }

    /** The module's own variables, not copies. */
    Tensors parameters() const {
        return detail::borrow_all(call<bx_module_parameters>(*this));
    }

    Tensor variable(const std::string &path) const {
        bx_tensor *found = bx_module_variable(get(), path.c_str());
        if (!found) throw Error(BX_ERROR_ARGUMENT, "the module has no variable '" + path + "'");
        return Tensor::borrow(found);
    }

    Module child(const std::string &path) const {
        bx_module *found = bx_module_child(get(), path.c_str());
        if (!found) throw Error(BX_ERROR_ARGUMENT, "the module has no child '" + path + "'");
        return share(found);
    }

    void add(const std::string &name, const Module &layer) const {
        detail::Scope scope;
        bx_module_add(get(), name.c_str(), bx_module_share(layer.get()));
        scope.finish();
    }

    void replace(const std::string &path, const Module &layer) const {
        detail::Scope scope;
        bx_module_replace(get(), path.c_str(), bx_module_share(layer.get()));
        scope.finish();
    }

    /** Adds a variable, which `init` or `load` gives its value. */
    void declare(const std::string &name, const Shape &shape, bx_module_declare_opts options = {}) const {
        options.size = sizeof options;
        detail::Scope scope;
        bx_module_declare(get(), name.c_str(), shape, &options);
        scope.finish();
    }

    /** Its name in the container that it is about to be given to. */
    Module named(const std::string &name) const {
        call<bx_named>(name, *this);
        return *this;
    }
};

namespace nn {

/**
 * A module of your own, to which you then add layers and variables. `forward` takes the module and its
 * inputs, as one Tensor or as `const Tensors &`. It must reach its layers through that module, and not
 * capture it.
 */
template <class Forward>
Module custom(const std::string &kind, Forward forward, size_t input_count = 1, size_t output_count = 1) {
    auto *body = new Forward(std::move(forward));
    Options<bx_module_opts> options;
    options.input_count = input_count;
    options.output_count = output_count;
    options.config = &body;
    options.config_size = sizeof body;
    options.release = [](void *config) { delete *static_cast<Forward **>(config); };
    options.forward_many = [](bx_module *self, bx_list inputs, bx_tensor **results, size_t count) {
        detail::run_callback([&] {
            Forward &run = **static_cast<Forward **>(bx_module_config(self));
            Module module = Module::share(self);
            Function bound = [&](const Tensors &given) {
                if constexpr (std::is_invocable_v<Forward &, const Module &, const Tensor &>)
                    return run(module, given.empty() ? Tensor() : given[0]);
                else
                    return run(module, given);
            };
            detail::fill_outputs(bound(detail::borrow_all(inputs)), results, count);
        });
    };
    return make<bx_module_new>(kind, options);
}

/** A layer with no variables, from a lambda. */
inline Module function(Function f) {
    return custom("Function",
                  [f = std::move(f)](const Module &, const Tensors &inputs) { return f(inputs); });
}

} // namespace nn

class Optimizer : public Handle<bx_optimizer> {
  public:
    /** With the rule's own learning rate. */
    Optimizer(bx_rule rule, const List &parameters) : Handle(make<bx_optimizer_new>(rule, parameters)) {
    }

    Optimizer(bx_rule rule, const List &parameters, double lr)
        : Optimizer(rule, parameters, Options<bx_optimizer_opts>().with(&bx_optimizer_opts::lr, lr)) {
    }

    Optimizer(bx_rule rule, const List &parameters, const bx_optimizer_opts &options)
        : Handle(make<bx_optimizer_new>(rule, parameters, options)) {
    }

    void step(const Grads &grads) const {
        call<bx_optimizer_step>(*this, grads);
    }

    void set_lr(double lr, size_t group = 0) const {
        call<bx_optimizer_set_lr>(*this, group, lr);
    }
};

using Dataset = Handle<bx_dataset>;

/** As bx_dataset_open: the training part, and the held-out one. */
inline std::pair<Dataset, Dataset> dataset_open(const std::string &path,
                                                const bx_dataset_images_opts &options = {}) {
    bx_dataset *training = nullptr, *held_out = nullptr;
    call<bx_dataset_open>(path, &training, &held_out, options);
    return {Dataset(training), Dataset(held_out)};
}

class Loader : public Handle<bx_loader> {
  public:
    explicit Loader(const Dataset &dataset, const bx_loader_opts &options = {})
        : Handle(make<bx_loader_new>(dataset, options)), field_count_(bx_dataset_field_count(dataset.get())) {
    }

    /** Per epoch. */
    int64_t batch_count() const {
        return call<bx_loader_batch_count>(*this);
    }

    /** The next batch's fields. */
    Tensors next() const {
        return outputs(field_count_, [&](bx_tensor **fields) { bx_loader_next(get(), fields); });
    }

  private:
    size_t field_count_;
};

/** A model with its task, labels and preprocessing: any MODEL of the command line. */
class Predictor : public Handle<bx_predictor> {
  public:
    explicit Predictor(const std::string &source, const bx_predictor_opts &options = {})
        : Handle(make<bx_predictor_load>(source, options)) {
    }

    /** For a model from the zoo or from an ONNX file. */
    explicit Predictor(const Module &model, const bx_predictor_opts &options = {})
        : Handle(make<bx_predictor_new>(model, nullptr, options)) {
    }

    /** The result for an image [height, width, channels], in the form that bx_task gives. */
    Tensor operator()(const Tensor &image, const bx_predict_opts &options = {}) const {
        return call<bx_predict>(*this, image, options);
    }

    bx_task task() const {
        return call<bx_predictor_task>(*this);
    }

    /** A class's name, or its number if it has none. */
    std::string label(int64_t index) const {
        const char *name = bx_config_label(bx_predictor_config(get()), index);
        return name ? name : std::to_string(index);
    }

    Module model() const {
        return Module::share(call<bx_predictor_model>(*this));
    }
};

} // namespace borax

#endif
