/* Tensors that free themselves. */
#ifndef BORAX_CPP_TENSOR_HPP
#define BORAX_CPP_TENSOR_HPP

#include <borax/cpp/values.hpp>

#include <complex>
#include <memory>

namespace borax {

/** The dtype whose elements are a T. */
template <class T> constexpr bx_dtype dtype_for() {
    if constexpr (std::is_same_v<T, double>)
        return BX_F64;
    else if constexpr (std::is_same_v<T, float>)
        return BX_F32;
    else if constexpr (std::is_same_v<T, int64_t>)
        return BX_I64;
    else if constexpr (std::is_same_v<T, int32_t>)
        return BX_I32;
    else if constexpr (std::is_same_v<T, int8_t>)
        return BX_I8;
    else if constexpr (std::is_same_v<T, uint8_t>)
        return BX_U8;
    else if constexpr (std::is_same_v<T, bool>)
        return BX_BOOL;
    else if constexpr (std::is_same_v<T, std::complex<float>>)
        return BX_CF32;
    else {
        static_assert(std::is_same_v<T, std::complex<double>>, "Borax has no dtype for this type");
        return BX_CF64;
    }
}

/** A tensor or a variable. Copies are cheap, and stand for the same one. No scope owns it. */
class Tensor {
  public:
    /** No tensor, like NULL in C. */
    Tensor() = default;

    /** Takes over a handle that the caller or a scope owns. */
    static Tensor adopt(bx_tensor *handle) {
        Tensor result;
        if (handle) result.handle_.reset(bx_keep(handle), bx_free);
        return result;
    }

    /** Runs C calls that give a tensor, and frees whatever else they make. */
    template <class Body> static Tensor from(const Body &body) {
        detail::Scope scope;
        bx_tensor *made = body();
        Tensor result = made ? adopt(bx_share(made)) : Tensor();
        scope.finish();
        return result;
    }

    /** For a handle that stays another's. */
    static Tensor borrow(bx_tensor *handle) {
        return from([&] { return handle; });
    }

    /** For C calls. It stays this tensor's. */
    bx_tensor *get() const noexcept {
        return handle_.get();
    }

    bool is_null() const noexcept {
        return !get();
    }

    bool is_variable() const noexcept {
        return bx_is_variable(get());
    }

    bx_dtype dtype() const {
        return bx_dtype_of(present());
    }

    bx_device device() const {
        return bx_device_of(present());
    }

    Shape shape() const {
        return bx_shape_of(present());
    }

    int rank() const {
        return bx_rank(present());
    }

    int64_t dim(int axis) const {
        return shape()[axis];
    }

    int64_t numel() const {
        return bx_numel(present());
    }

    Tensor to(bx_device target) const {
        return from([&] { return bx_to_device(get(), target); });
    }

    Tensor to(bx_dtype target) const {
        return from([&] { return bx_cast(get(), target); });
    }

    /** One position along the first axis. The result is const, since assigning to it would change nothing. */
    const Tensor operator[](int64_t index) const {
        return from([&] { return bx_select(get(), 0, index); });
    }

    /** Gives a variable a new value. `=` only makes this object stand for another tensor. */
    void assign(const Tensor &value) const {
        detail::Scope scope;
        bx_assign(get(), value.get());
        scope.finish();
    }

    /** The value of a tensor with one element. */
    double item() const {
        detail::Scope scope;
        double value = bx_item(get());
        scope.finish();
        return value;
    }

    /** The elements in row-major order, cast to T. */
    template <class T> std::vector<T> to_vector() const {
        using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;
        std::vector<Stored> elements(static_cast<size_t>(numel()));
        detail::Scope scope;
        bx_to_host(bx_cast(get(), dtype_for<T>()), elements.data(), elements.size() * sizeof(Stored));
        scope.finish();
        if constexpr (std::is_same_v<T, bool>)
            return std::vector<bool>(elements.begin(), elements.end());
        else
            return elements;
    }

  private:
    const bx_tensor *present() const {
        if (is_null()) throw Error(BX_ERROR_ARGUMENT, "the tensor is null");
        return get();
    }

    std::shared_ptr<bx_tensor> handle_;
};

using Tensors = std::vector<Tensor>;

/** Copies row-major elements. The pointer has no length, so the shape must be right. */
template <class T> Tensor tensor(const T *elements, const Shape &shape, bx_device device = cpu) {
    Options<bx_tensor_opts> options = on(device, dtype_for<T>());
    return Tensor::from([&] { return bx_from_host(elements, shape, &options); });
}

/** Copies them from a vector. One size of the shape may be -1, and by default the result is a vector too. */
template <class T>
Tensor tensor(const std::vector<T> &elements, const Shape &shape = {-1}, bx_device device = cpu) {
    Tensor flat;
    if constexpr (std::is_same_v<T, bool>)
        flat = tensor(std::vector<uint8_t>(elements.begin(), elements.end()), {-1}, device).to(BX_BOOL);
    else
        flat = tensor(elements.data(), {static_cast<int64_t>(elements.size())}, device);
    return Tensor::from([&] { return bx_reshape(flat.get(), shape); });
}

template <class T>
Tensor tensor(std::initializer_list<T> elements, const Shape &shape = {-1}, bx_device device = cpu) {
    return tensor(std::vector<T>(elements), shape, device);
}

/** Options with the dtype and device of `x`. */
inline Options<bx_tensor_opts> like(const Tensor &x) {
    return on(x.device(), x.dtype());
}

/**
 * Runs a C call that fills an array of `count` tensors, and gives those:
 *
 *     outputs(2, [&](bx_tensor **out) { bx_top_k(x.get(), -1, 5, &out[0], &out[1], nullptr); })
 */
template <class Body> Tensors outputs(size_t count, const Body &body) {
    std::vector<bx_tensor *> handles(count);
    Tensors results;
    detail::Scope scope;
    body(handles.data());
    if (bx_scope_status() == BX_OK)
        for (bx_tensor *handle : handles) results.push_back(Tensor::borrow(handle));
    scope.finish();
    return results;
}

/** What a parameter for a tensor takes: a tensor, a number, or nullptr for one that is optional. */
class Operand {
  public:
    Operand(Tensor x) noexcept : x_(std::move(x)) {
    }

    Operand(std::nullptr_t) noexcept {
    }

    template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>> Operand(Number number) {
        if constexpr (std::is_integral_v<Number>)
            x_ = Tensor::from([&] { return bx_integer(static_cast<int64_t>(number)); });
        else
            x_ = Tensor::from([&] { return bx_scalar(static_cast<double>(number)); });
    }

    bx_tensor *get() const noexcept {
        return x_.get();
    }

  private:
    Tensor x_;
};

/** What a parameter for a list takes: `{a, b}`, or a vector. */
class List {
  public:
    List(Tensors tensors) : tensors_(std::move(tensors)) {
        for (const Tensor &x : tensors_) handles_.push_back(x.get());
    }

    List(std::initializer_list<Tensor> tensors) : List(Tensors(tensors)) {
    }

    bx_list get() const noexcept {
        return {handles_.size(), handles_.data()};
    }

  private:
    Tensors tensors_;
    std::vector<bx_tensor *> handles_;
};

} // namespace borax

#endif
