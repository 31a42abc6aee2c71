/* Operators on tensors. Each is elementwise, and either side may be a number. */
#ifndef BORAX_CPP_OPERATORS_HPP
#define BORAX_CPP_OPERATORS_HPP

#include <borax/cpp/call.hpp>

#include <cstdlib>
#include <new>
#include <ostream>

namespace borax {

#define BORAX_OPERATOR(symbol, function)                                                                     \
    inline Tensor operator symbol(const Operand &a, const Operand &b) {                                      \
        return call<function>(a, b);                                                                         \
    }

BORAX_OPERATOR(+, bx_add)
BORAX_OPERATOR(-, bx_sub)
BORAX_OPERATOR(*, bx_mul)
BORAX_OPERATOR(/, bx_div)
BORAX_OPERATOR(==, bx_equal)
BORAX_OPERATOR(!=, bx_not_equal)
BORAX_OPERATOR(<, bx_less)
BORAX_OPERATOR(<=, bx_less_equal)
BORAX_OPERATOR(>, bx_greater)
BORAX_OPERATOR(>=, bx_greater_equal)
BORAX_OPERATOR(&&, bx_logical_and)
BORAX_OPERATOR(||, bx_logical_or)
#undef BORAX_OPERATOR

inline Tensor operator-(const Tensor &x) {
    return call<bx_neg>(x);
}

inline Tensor operator!(const Tensor &x) {
    return call<bx_logical_not>(x);
}

/** These assign a variable, which all its copies then see. Any other Tensor comes to stand for the result. */
#define BORAX_OPERATOR(symbol, function)                                                                     \
    inline Tensor &operator symbol(Tensor &x, const Operand &other) {                                        \
        Tensor result = call<function>(x, other);                                                            \
        if (!x.is_variable()) return x = std::move(result);                                                  \
        x.assign(result);                                                                                    \
        return x;                                                                                            \
    }

BORAX_OPERATOR(+=, bx_add)
BORAX_OPERATOR(-=, bx_sub)
BORAX_OPERATOR(*=, bx_mul)
BORAX_OPERATOR(/=, bx_div)
#undef BORAX_OPERATOR

/** As bx_print. */
inline std::ostream &operator<<(std::ostream &stream, const Tensor &x) {
    struct Memory {
        char *text = nullptr;
        size_t size = 0;
        FILE *file = open_memstream(&text, &size);

        ~Memory() {
            if (file) fclose(file);
            std::free(text);
        }
    } memory;
    if (!memory.file) throw std::bad_alloc();
    call<bx_print>(x, memory.file);
    if (fflush(memory.file) != 0) throw std::bad_alloc();
    return stream << memory.text;
}

inline std::ostream &operator<<(std::ostream &stream, const Shape &shape) {
    stream << '[';
    for (int axis = 0; axis < shape.rank; axis++) stream << (axis ? ", " : "") << shape[axis];
    return stream << ']';
}

} // namespace borax

#endif
