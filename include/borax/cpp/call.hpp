/* Any function of the C API as a C++ one. Its signature follows from the C function's. */
#ifndef BORAX_CPP_CALL_HPP
#define BORAX_CPP_CALL_HPP

#include <borax/cpp/tensor.hpp>

#include <tuple>

namespace borax {

namespace detail {

/* The function that frees each kind of object. */
template <class T> inline constexpr std::nullptr_t freed_by = nullptr;
template <> inline constexpr auto freed_by<bx_compiled> = bx_compiled_free;
template <> inline constexpr auto freed_by<bx_config> = bx_config_free;
template <> inline constexpr auto freed_by<bx_dataset> = bx_dataset_free;
template <> inline constexpr auto freed_by<bx_dict> = bx_dict_free;
template <> inline constexpr auto freed_by<bx_grads> = bx_grads_free;
template <> inline constexpr auto freed_by<bx_image_stream> = bx_image_stream_free;
template <> inline constexpr auto freed_by<bx_loader> = bx_loader_free;
template <> inline constexpr auto freed_by<bx_module> = bx_module_free;
template <> inline constexpr auto freed_by<bx_op> = bx_op_free;
template <> inline constexpr auto freed_by<bx_optimizer> = bx_optimizer_free;
template <> inline constexpr auto freed_by<bx_plateau> = bx_plateau_free;
template <> inline constexpr auto freed_by<bx_predictor> = bx_predictor_free;
template <> inline constexpr auto freed_by<bx_strings> = bx_strings_free;
template <> inline constexpr auto freed_by<bx_table> = bx_table_free;

template <class T>
inline constexpr bool is_object =
    !std::is_null_pointer_v<std::remove_const_t<decltype(freed_by<std::remove_const_t<T>>)>>;

} // namespace detail

/** Owns one of the C API's objects, such as a bx_dict. Copies share it. */
template <class T> class Handle {
  public:
    Handle() = default;

    /** Takes the object over. */
    explicit Handle(T *object) : object_(object, detail::freed_by<T>) {
    }

    /** For C calls. It stays this handle's. */
    T *get() const noexcept {
        return object_.get();
    }

  private:
    std::shared_ptr<T> object_;
};

class Module;

namespace detail {

template <class T> struct Pointer {
    Pointer(T *given) : pointer(given) {
    }

    Pointer(const Handle<std::remove_const_t<T>> &handle) : pointer(handle.get()) {
    }

    T *pointer;
};

struct Text {
    Text(const char *given) : text(given) {
    }

    Text(const std::string &given) : text(given.c_str()) {
    }

    const char *text;
};

/*
 * For each type of C parameter: the C++ type that is `Taken`, and what holds it in C's form during the call.
 * `Shares` is for a function that takes over the modules that it is given.
 */
template <class C, bool Shares, class = void> struct Argument {
    static_assert(!std::is_same_v<C, bx_tensor **>,
                  "call a function that fills tensors through borax::outputs");
    using Taken = C;
    C value;

    C get() const {
        return value;
    }
};

template <class Wrapper> struct Wrapped {
    using Taken = const Wrapper &;
    Taken value;

    auto get() const {
        return value.get();
    }
};

template <class Derived> struct Sliced {
    using Taken = const Derived &;
    Taken value;

    Taken get() const {
        return value;
    }
};

template <bool Shares> struct Argument<bx_tensor *, Shares> : Wrapped<Operand> {};
template <bool Shares> struct Argument<const bx_tensor *, Shares> : Wrapped<Operand> {};
template <bool Shares> struct Argument<bx_list, Shares> : Wrapped<List> {};
template <bool Shares> struct Argument<bx_shape, Shares> : Sliced<Shape> {};
template <bool Shares> struct Argument<bx_axes, Shares> : Sliced<Axes> {};

template <bool Shares> struct Argument<const char *, Shares> {
    using Taken = Text;
    Text value;

    const char *get() const {
        return value.text;
    }
};

template <class T, bool Shares> struct Argument<T *, Shares, std::enable_if_t<is_object<T>>> {
    using Taken = Pointer<T>;
    Taken value;

    T *get() const {
        if constexpr (Shares && std::is_same_v<T, bx_module>) return bx_module_share(value.pointer);
        return value.pointer;
    }
};

template <bool Shares> struct Argument<bx_modules, Shares> {
    /* Module is not complete yet, so its name must depend on a parameter. */
    using Taken = const std::vector<std::conditional_t<Shares, Module, Module>> &;

    Argument(Taken modules) {
        for (const auto &module : modules) items.push_back(module.get());
    }

    bx_modules get() const {
        for (bx_module *module : items) bx_module_share(module);
        return {items.size(), items.data()};
    }

    std::vector<bx_module *> items;
};

template <class C, class = void> inline constexpr bool is_options = false;
template <class T> inline constexpr bool is_options<const T *, std::void_t<decltype(T::size)>> = true;

template <class T, bool Shares> struct Argument<const T *, Shares, std::enable_if_t<is_options<const T *>>> {
    using Taken = const T &;

    Argument(const T &given) : options(given) {
        options.size = sizeof options;
    }

    const T *get() const {
        return &options;
    }

    T options;
};

/* ---- Results ---- */

template <class Result, class Body> auto result_of(const Body &body) {
    if constexpr (std::is_same_v<Result, bx_tensor *>) {
        return Tensor::from(body);
    } else if constexpr (std::is_void_v<Result> || std::is_same_v<Result, bx_status>) {
        Scope scope;
        body();
        scope.finish();
    } else {
        static_assert(!std::is_same_v<Result, bx_tape *> && !std::is_same_v<Result, bx_grads *>,
                      "use borax::Tape, or borax::make");
        Scope scope;
        std::conditional_t<std::is_same_v<Result, bx_shape>, Shape, Result> result = body();
        scope.finish();
        return result;
    }
}

template <class T> struct Owner { using Type = Handle<T>; };

template <> struct Owner<bx_module> { using Type = Module; };

template <class T, class Body> auto new_object(const Body &body) {
    Scope scope;
    T *made = body();
    if constexpr (std::is_same_v<T, bx_tensor>) {
        Tensor result = Tensor::adopt(made);
        scope.finish();
        return result;
    } else {
        if constexpr (std::is_same_v<T, bx_grads>) bx_grads_keep(made);
        typename Owner<T>::Type result(made);
        scope.finish();
        return result;
    }
}

/* ---- Functions ---- */

template <class... C> constexpr size_t count_required() {
    size_t count = 0, position = 0;
    ((count = (++position, is_options<C>) ? count : position), ...);
    return count;
}

/* An overload for the first parameters, which gives NULL for the rest. */
template <auto F, bool Makes, class Signature, class First, class Rest> struct Overload;

template <auto F, bool Makes, class Result, class... C, size_t... First, size_t... Rest>
struct Overload<F, Makes, Result (*)(C...), std::index_sequence<First...>, std::index_sequence<Rest...>> {
    template <size_t Index>
    using At =
        Argument<std::tuple_element_t<Index, std::tuple<C...>>, Makes && std::is_same_v<Result, bx_module *>>;

    auto operator()(typename At<First>::Taken... given) const {
        return run(At<First>{{given}}...);
    }

  private:
    static auto run(const At<First> &...arguments) {
        auto body = [&] { return F(arguments.get()..., (static_cast<void>(Rest), nullptr)...); };
        if constexpr (Makes)
            return new_object<std::remove_pointer_t<Result>>(body);
        else
            return result_of<Result>(body);
    }
};

template <class Signature, class Required> struct NoNumbersForOptions;

template <class Result, class... C, size_t... Required>
struct NoNumbersForOptions<Result (*)(C...), std::index_sequence<Required...>> {
    /* In `sum(x, {1})`, the number would only fill the options' `size`. Write `sum(x, over({1}))`. */
    template <size_t Count>
    void operator()(typename Argument<std::tuple_element_t<Required, std::tuple<C...>>, false>::Taken...,
                    const int (&)[Count]) const = delete;
};

template <class... Each> struct Overloads : Each... { using Each::operator()...; };

template <auto F, bool Makes, class Result, class... C, size_t... Omitted>
constexpr auto overloads(Result (*)(C...), std::index_sequence<Omitted...>) {
    using Signature = Result (*)(C...);
    return Overloads<NoNumbersForOptions<Signature, std::make_index_sequence<count_required<C...>()>>,
                     Overload<F, Makes, Signature, std::make_index_sequence<sizeof...(C) - Omitted>,
                              std::make_index_sequence<Omitted>>...>{};
}

template <auto F, bool Makes, class Result, class... C> constexpr auto function(Result (*f)(C...)) {
    return overloads<F, Makes>(f, std::make_index_sequence<sizeof...(C) - count_required<C...>() + 1>());
}

template <auto F> struct Tag {};
template <auto F, auto... Others>
inline constexpr bool is_one_of = (std::is_same_v<Tag<F>, Tag<Others>> || ...);

template <auto F> constexpr auto checked_call() {
    static_assert(!is_one_of<F, bx_variable, bx_generator>, "the caller owns its result: use borax::make");
    static_assert(!is_one_of<F, bx_module_add, bx_module_replace>,
                  "it takes a module over: use Module's method");
    static_assert(!is_one_of<F, bx_free, bx_keep, bx_hoist, bx_scope_begin, bx_module_free>,
                  "objects free themselves");
    return function<F, false>(F);
}

template <auto F> constexpr auto checked_make() {
    static_assert(!is_one_of<F, bx_module_child, bx_module_child_at, bx_model_classifier, bx_model_config,
                             bx_predictor_model, bx_predictor_config, bx_module_variable, bx_module_declare,
                             bx_module_register, bx_table_values>,
                  "its result is borrowed: use borax::call");
    return function<F, true>(F);
}

} // namespace detail

/**
 * A C function that throws on failure: `call<bx_conv>(x, weight, nullptr)`. It takes the types above for
 * tensors, lists, shapes, axes, text and objects. It takes options by value, sets their size, and needs none
 * at the end. A tensor that it gives is a Tensor. Any other pointer is left as it is, for an object that is
 * borrowed.
 */
template <auto F> inline constexpr auto call = detail::checked_call<F>();

/** The same for one that gives a new object or a variable, which the result then owns: `make<bx_dict_new>()`.
 */
template <auto F> inline constexpr auto make = detail::checked_make<F>();

} // namespace borax

#endif
