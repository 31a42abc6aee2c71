/* Gradients, mapping, compiling and exporting, for lambdas. An exception that one throws reaches the caller.
 */
#ifndef BORAX_CPP_TRANSFORMS_HPP
#define BORAX_CPP_TRANSFORMS_HPP

#include <borax/cpp/call.hpp>

#include <functional>

namespace borax {

/** The gradients of one backward pass. */
class Grads : public Handle<bx_grads> {
  public:
    Grads(Handle<bx_grads> grads) : Handle(std::move(grads)) {
    }

    Tensor operator[](const Tensor &input) const {
        return call<bx_grad>(*this, input);
    }
};

/** Records, on this thread, from when it is made until `backward` or its own end. Keep it on the stack. */
class Tape {
  public:
    /** Inputs that cannot be recorded make `backward` throw. */
    explicit Tape(const List &inputs) : tape_(bx_record(inputs.get())) {
    }

    Tape(const Tape &) = delete;
    Tape &operator=(const Tape &) = delete;

    ~Tape() {
        bx_tape_free(tape_);
    }

    bx_tape *get() const noexcept {
        return tape_;
    }

    Grads backward(const Tensor &loss) {
        return make<bx_backward>(tape_, loss);
    }

  private:
    bx_tape *tape_;
};

/** A callable that takes `const Tensors &` or one Tensor, and gives Tensors or one Tensor. */
class Function {
  public:
    template <class Body, class = std::enable_if_t<!std::is_same_v<Body, Function>>> Function(Body body) {
        body_ = [body = std::move(body)](const Tensors &inputs) mutable {
            if constexpr (std::is_invocable_v<Body &, const Tensor &>) {
                if (inputs.size() != 1)
                    throw Error(BX_ERROR_ARGUMENT,
                                "the function takes one tensor, not " + std::to_string(inputs.size()));
                return as_tensors(body(inputs[0]));
            } else {
                return as_tensors(body(inputs));
            }
        };
    }

    Tensors operator()(const Tensors &inputs) const {
        return body_(inputs);
    }

  private:
    static Tensors as_tensors(Tensors many) {
        return many;
    }

    static Tensors as_tensors(const Tensor &one) {
        return {one};
    }

    std::function<Tensors(const Tensors &)> body_;
};

namespace detail {

inline void fill_outputs(const Tensors &results, bx_tensor **outputs, size_t count) {
    if (results.size() < count)
        throw Error(BX_ERROR_ARGUMENT, "the function gave " + std::to_string(results.size()) + " of its " +
                                           std::to_string(count) + " outputs");
    for (size_t i = 0; i < count; i++) outputs[i] = bx_share(results[i].get());
}

inline Tensors borrow_all(bx_list list) {
    Tensors tensors;
    for (size_t i = 0; i < list.count; i++) tensors.push_back(Tensor::borrow(list.items[i]));
    return tensors;
}

/* The context of a C callback. */
struct Callback {
    Function function;
    size_t output_count = 1;

    static void run(bx_list inputs, bx_tensor **outputs, void *context) noexcept {
        const auto *self = static_cast<const Callback *>(context);
        run_callback([&] {
            Tensors results = self->function(borrow_all(inputs));
            if (results.size() > self->output_count)
                throw Error(BX_ERROR_ARGUMENT, "the function gave " + std::to_string(results.size()) +
                                                   " outputs, so give that number as its `output_count`");
            fill_outputs(results, outputs, self->output_count);
        });
    }

    static bx_tensor *run_unary(bx_tensor *x, void *context) noexcept {
        bx_tensor *result = nullptr;
        run({1, &x}, &result, context);
        return result;
    }
};

} // namespace detail

/** These are the C functions of the same names. */
inline Tensor gradient(Function f, const Tensor &x) {
    detail::Callback callback{std::move(f)};
    return call<bx_gradient>(detail::Callback::run_unary, &callback, x);
}

inline Tensor jacobian(Function f, const Tensor &x, const bx_jacobian_opts &options = {}) {
    detail::Callback callback{std::move(f)};
    return call<bx_jacobian>(detail::Callback::run_unary, &callback, x, options);
}

inline Tensor hessian(Function f, const Tensor &x) {
    detail::Callback callback{std::move(f)};
    return call<bx_hessian>(detail::Callback::run_unary, &callback, x);
}

/** The outputs' tangents. */
inline Tensors jvp(Function f, const List &inputs, const List &tangents, size_t output_count = 1) {
    detail::Callback callback{std::move(f), output_count};
    return outputs(output_count, [&](bx_tensor **out) {
        bx_jvp(detail::Callback::run, &callback, inputs.get(), tangents.get(), nullptr, out, output_count);
    });
}

/** The inputs' gradients. */
inline Tensors vjp(Function f, const List &inputs, const List &upstream) {
    detail::Callback callback{std::move(f), upstream.get().count};
    return outputs(inputs.get().count, [&](bx_tensor **out) {
        bx_vjp(detail::Callback::run, &callback, inputs.get(), upstream.get(), nullptr, out);
    });
}

inline Tensors vmap(Function f, const List &inputs, size_t output_count = 1, bx_vmap_opts options = {}) {
    detail::Callback callback{std::move(f), output_count};
    options.size = sizeof options;
    return outputs(output_count, [&](bx_tensor **out) {
        bx_vmap(detail::Callback::run, &callback, inputs.get(), out, output_count, &options);
    });
}

inline Tensors checkpoint(Function f, const List &inputs, size_t output_count = 1) {
    detail::Callback callback{std::move(f), output_count};
    return outputs(output_count, [&](bx_tensor **out) {
        bx_checkpoint(detail::Callback::run, &callback, inputs.get(), out, output_count, nullptr);
    });
}

inline void onnx_export_function(Function f, const List &examples, size_t output_count,
                                 const std::string &path, const bx_onnx_export_opts &options = {}) {
    detail::Callback callback{std::move(f), output_count};
    call<bx_onnx_export_function>(detail::Callback::run, &callback, examples, output_count, path, options);
}

/** As bx_compile. It keeps the function, so what that captures by reference must outlive it. Copies share
 * plans. */
class Compiled {
  public:
    explicit Compiled(Function f, size_t output_count = 1, const bx_compile_opts &options = {})
        : callback_(std::make_shared<detail::Callback>(detail::Callback{std::move(f), output_count})),
          compiled_(make<bx_compile>(detail::Callback::run, callback_.get(), output_count, options)) {
    }

    bx_compiled *get() const noexcept {
        return compiled_.get();
    }

    /** Every output. */
    Tensors run(const List &inputs) const {
        return outputs(callback_ ? callback_->output_count : 1,
                       [&](bx_tensor **out) { bx_call(get(), inputs.get(), out); });
    }

    /** The first output. */
    template <class... Inputs> Tensor operator()(const Inputs &...inputs) const {
        return run(Tensors{inputs...}).at(0);
    }

  private:
    std::shared_ptr<detail::Callback> callback_;
    Handle<bx_compiled> compiled_;
};

} // namespace borax

#endif
