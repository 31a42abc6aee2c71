/* Borax's errors as exceptions, and exceptions through its C code. */
#ifndef BORAX_CPP_ERRORS_HPP
#define BORAX_CPP_ERRORS_HPP

#include <borax/borax.h>

#include <exception>
#include <stdexcept>
#include <string>
#include <utility>

namespace borax {

/** What every failure throws. Its text is that of bx_last_error. */
class Error : public std::runtime_error {
  public:
    Error(bx_status status, const std::string &message) : std::runtime_error(message), status_(status) {
    }

    bx_status status() const noexcept {
        return status_;
    }

  private:
    bx_status status_;
};

namespace detail {

/* An exception that a callback threw, while the C code between it and its catcher returns. */
struct Thrown {
    std::exception_ptr exception;
    bx_status status = BX_OK;
};

inline thread_local Thrown thrown;

/* Surrounds calls to the C API. Their error becomes an exception, and marks no scope around this one. */
class Scope {
  public:
    Scope() : scope_(bx_scope_begin()) {
    }

    Scope(const Scope &) = delete;
    Scope &operator=(const Scope &) = delete;

    ~Scope() {
        if (is_open_) bx_scope_end(scope_);
    }

    void finish() {
        is_open_ = false;
        bx_status status = bx_scope_end(scope_);
        Thrown callbacks = std::exchange(thrown, {});
        if (status == BX_OK) return;
        /* Borax may have handled the callback's failure, and then failed for another reason. */
        if (callbacks.status == status) std::rethrow_exception(callbacks.exception);
        throw Error(status, bx_last_error());
    }

  private:
    bx_scope scope_;
    bool is_open_ = true;
};

inline void hold_exception(bx_status status, const char *message) noexcept {
    thrown = {std::current_exception(), status};
    bx_raise(status, message);
}

/* Runs the body of a C callback, which must return normally. Scope::finish throws again what it threw. */
template <class Body> void run_callback(const Body &body) noexcept {
    try {
        body();
    } catch (const Error &error) {
        hold_exception(error.status() == BX_OK ? BX_ERROR_CANCELED : error.status(), error.what());
    } catch (const std::exception &error) {
        hold_exception(BX_ERROR_CANCELED, error.what());
    } catch (...) {
        hold_exception(BX_ERROR_CANCELED, "a callback threw an exception");
    }
}

} // namespace detail
} // namespace borax

#endif
