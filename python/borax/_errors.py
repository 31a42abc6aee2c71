"""The library's statuses as exceptions. Each is also the built-in exception that Python would raise."""

__all__ = [
    "ArgumentError", "DTypeError", "DeviceError", "Error", "FileError", "FormatError", "NetworkError",
    "NumericError", "OutOfMemoryError", "OutOfRangeError", "ShapeError", "TransformError",
    "UnsupportedError",
]  # fmt: skip


class Error(Exception):
    """Any failure that Borax reports."""


class ArgumentError(Error, ValueError):
    """A missing input, or an option out of range."""


class ShapeError(Error, ValueError, IndexError):
    """Shapes or axes that do not fit the op."""


class DTypeError(Error, TypeError):
    """A dtype that the op does not take."""


class DeviceError(Error, ValueError):
    """Inputs on two devices, or a device that cannot be used."""


class OutOfRangeError(Error, IndexError):
    """An index out of range."""


class OutOfMemoryError(Error, MemoryError):
    """Out of host or device memory."""


class FileError(Error, OSError):
    """A file that cannot be read or written."""


class FormatError(Error, ValueError):
    """A damaged file, or one that does not hold what was expected."""


class NetworkError(Error, ConnectionError):
    """A download that failed."""


class UnsupportedError(Error, NotImplementedError):
    """Something that this build or device lacks."""


class TransformError(Error, RuntimeError):
    """Something that a transform in force does not allow, such as reading a value under `compile`."""


class NumericError(Error, ArithmeticError):
    """Numbers that have no answer, such as a singular matrix."""


# In the order of bx_status. A backend's failure and a cancellation have no class of their own.
_BY_STATUS = (
    Error, ArgumentError, ShapeError, DTypeError, DeviceError, OutOfRangeError, OutOfMemoryError, FileError,
    FormatError, NetworkError, UnsupportedError, TransformError, Error, Error, NumericError,
)  # fmt: skip
