/* Shapes, axes and options, in place of the C macros. */
#ifndef BORAX_CPP_VALUES_HPP
#define BORAX_CPP_VALUES_HPP

#include <borax/cpp/errors.hpp>

#include <algorithm>
#include <initializer_list>
#include <type_traits>
#include <vector>

namespace borax {

namespace detail {

template <class Source, class T, size_t Room> int copy_into(T (&target)[Room], const Source &source) {
    if (source.size() > Room)
        throw Error(BX_ERROR_ARGUMENT, std::to_string(source.size()) + " values are given where at most " +
                                           std::to_string(Room) + " fit");
    std::fill(std::copy(source.begin(), source.end(), target), target + Room, T{});
    return static_cast<int>(source.size());
}

/* Keeps a parameter out of template deduction, so that braces and conversions work there. */
template <class T> using Given = typename std::enable_if<true, T>::type;

} // namespace detail

/** `{2, 3}`, or `{}` for rank 0. */
struct Shape : bx_shape {
    Shape() : bx_shape{} {
    }

    Shape(const bx_shape &shape) : bx_shape(shape) {
    }

    Shape(std::initializer_list<int64_t> sizes) : Shape() {
        rank = detail::copy_into(dims, sizes);
    }

    Shape(const std::vector<int64_t> &sizes) : Shape() {
        rank = detail::copy_into(dims, sizes);
    }

    const int64_t *begin() const noexcept {
        return dims;
    }

    const int64_t *end() const noexcept {
        return dims + rank;
    }

    /** A negative axis counts from the end. */
    int64_t operator[](int axis) const {
        if (axis < -rank || axis >= rank)
            throw Error(BX_ERROR_SHAPE,
                        "a shape of rank " + std::to_string(rank) + " has no axis " + std::to_string(axis));
        return dims[axis < 0 ? axis + rank : axis];
    }

    friend bool operator==(const Shape &a, const Shape &b) noexcept {
        return std::equal(a.begin(), a.end(), b.begin(), b.end());
    }

    friend bool operator!=(const Shape &a, const Shape &b) noexcept {
        return !(a == b);
    }
};

/** `{0, -1}`. */
struct Axes : bx_axes {
    Axes(const bx_axes &axes) : bx_axes(axes) {
    }

    Axes(std::initializer_list<int> axes) : bx_axes{} {
        count = detail::copy_into(at, axes);
    }

    Axes(const std::vector<int> &axes) : bx_axes{} {
        count = detail::copy_into(at, axes);
    }
};

inline constexpr bx_device cpu = {BX_DEVICE_CPU, 0};

constexpr bx_device cuda(int index = 0) {
    return {BX_DEVICE_CUDA, index};
}

/** For a member that is a bx_optional. */
constexpr bx_optional some(double value) {
    return {true, value};
}

/**
 * One of the C structs of options, with every default. Set its members, or chain `with`:
 *
 *     Options<bx_conv_opts>().with(&bx_conv_opts::stride, {2, 2}).with(&bx_conv_opts::groups, 4)
 */
template <class T> struct Options : T {
    Options() : T{} {
        this->size = sizeof(T);
    }

    template <class Member>
    [[nodiscard]] Options with(Member T::*member, const detail::Given<Member> &new_value) const {
        Options changed = *this;
        changed.*member = new_value;
        return changed;
    }

    template <class Element, size_t Room>
    [[nodiscard]] Options with(Element (T::*member)[Room],
                               std::initializer_list<detail::Given<Element>> new_values) const {
        Options changed = *this;
        detail::copy_into(changed.*member, new_values);
        return changed;
    }

    [[nodiscard]] Options with(bx_optional T::*member, double new_value) const {
        return with<bx_optional>(member, some(new_value));
    }

    [[nodiscard]] Options with(bx_shape T::*member, const Shape &new_shape) const {
        return with<bx_shape>(member, new_shape);
    }

    [[nodiscard]] Options with(bx_axes T::*member, const Axes &new_axes) const {
        return with<bx_axes>(member, new_axes);
    }
};

/** Where a new tensor goes: `zeros({2, 3}, on(cuda(), BX_F16))`. */
inline Options<bx_tensor_opts> on(bx_device device, bx_dtype dtype = BX_DTYPE_DEFAULT) {
    return Options<bx_tensor_opts>()
        .with(&bx_tensor_opts::device, device)
        .with(&bx_tensor_opts::dtype, dtype);
}

/** A reduction's axes: `sum(x, over({0, 2}))`. */
inline Options<bx_reduce_opts> over(const Axes &axes) {
    return Options<bx_reduce_opts>().with(&bx_reduce_opts::axes, axes);
}

inline Options<bx_reduce_opts> over_keep(const Axes &axes) {
    return over(axes).with(&bx_reduce_opts::keep_axes, true);
}

/** Sets this thread's precision for as long as it lives. */
class Precision {
  public:
    explicit Precision(bx_precision precision) : previous_(bx_get_precision()) {
        detail::Scope scope;
        bx_set_precision(precision);
        scope.finish();
    }

    Precision(const Precision &) = delete;
    Precision &operator=(const Precision &) = delete;

    ~Precision() {
        bx_set_precision(previous_);
    }

  private:
    bx_precision previous_;
};

} // namespace borax

#endif
