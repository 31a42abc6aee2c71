"""The transforms that run a function as the library's callback."""

import contextlib
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from . import _c, tree
from ._array import Array
from ._creation import asarray
from ._errors import TransformError

__all__ = ["checkpoint", "compile", "jvp", "vmap"]

_P = ParamSpec("_P")
_R = TypeVar("_R")
_UNMAPPED = -(2**31)
_SPARE_RESULTS = 64
_MOST_SIGNATURES = 64


class _WrongCountError(Exception):
    """Unwinds a transform that was told the wrong number of results."""


class _Arguments:
    """Nested arguments, parted into the arrays that a transform sees and the rest."""

    def __init__(self, arguments: Any) -> None:
        leaves, self.structure = tree.flatten(arguments)
        self.places = [i for i, leaf in enumerate(leaves) if hasattr(leaf, "__dlpack__")]
        self.arrays = [asarray(leaves[i]) for i in self.places]
        for i in self.places:
            leaves[i] = None
        self.rest = leaves

    def rebuilder(self) -> Callable[[Sequence[Array]], Any]:
        """Puts other arrays in their places. It does not keep the present ones alive."""
        structure, places, rest = self.structure, self.places, self.rest

        def rebuild(arrays: Sequence[Array]) -> Any:
            given = dict(zip(places, arrays, strict=True))
            return tree.unflatten(structure, [given.get(i, leaf) for i, leaf in enumerate(rest)])

        return rebuild


class _Callback:
    """A function with nested results, for a library that must know their number before it runs.

    It leaves room for more than there are likely to be, and fills that with repeats.
    """

    def __init__(self, function: Callable[..., Any], arguments: _Arguments) -> None:
        self.function, self.rebuild = function, arguments.rebuilder()
        self.room = _SPARE_RESULTS + 2 * len(arguments.arrays)
        self.structure: tree.Structure | None = None
        self.count = 0

    def __call__(self, arrays: list[Array]) -> list[Array]:
        args, kwargs = self.rebuild(arrays)
        leaves, structure = tree.flatten(self.function(*args, **kwargs))
        if self.structure not in (None, structure):
            raise TransformError("the function returned other containers than when it was first traced")
        self.structure, self.count = structure, len(leaves)
        if self.count > self.room:
            self.room = self.count
            raise _WrongCountError
        results = [asarray(leaf) for leaf in leaves] or [_c.zeros(())]
        return results + results[:1] * (self.room - len(results))

    def run(self, transform: Callable[[tuple["_Callback", int], int], _R]) -> _R:
        room = self.room
        try:
            return transform((self, room), room)
        except _WrongCountError:
            return transform((self, self.room), self.room)

    def results(self, arrays: Sequence[Array]) -> Any:
        assert self.structure is not None
        return tree.unflatten(self.structure, arrays)


class _Compiled:
    """A function for one set of containers and constants. The library keeps a plan for each set of shapes."""

    def __init__(self, callback: _Callback) -> None:
        self.callback = callback
        self.lock = threading.RLock()
        self.traced: dict[int, _c.Handle] = {}
        self.exact: tuple[_c.Handle, int] | None = None

    def replay(self, arrays: list[Array]) -> list[Array]:
        def call(padded: tuple[_Callback, int], room: int) -> list[Array]:
            if room not in self.traced:
                self.traced[room] = _c.compile(padded, room)
            return _c.call(self.traced[room], arrays, room)

        return self.callback.run(call)[: max(self.callback.count, 1)]

    def first_call(self, arrays: list[Array]) -> list[Array]:
        """Learns the number of results, and plans for just those. The function is traced only once."""

        def count_results(inputs: list[Array]) -> list[Array]:
            self.replay(inputs)
            raise _WrongCountError

        with contextlib.suppress(_WrongCountError):
            _c.call(_c.compile((count_results, 1), 1), arrays, 1)
        count = max(self.callback.count, 1)
        self.exact = _c.compile((self.replay, count), count), count
        return _c.call(self.exact[0], arrays, count)

    def __call__(self, arrays: list[Array]) -> Any:
        if not self.exact:
            with self.lock:
                if not self.exact:
                    return self.callback.results(self.first_call(arrays))
        return self.callback.results(_c.call(self.exact[0], arrays, self.exact[1]))


def compile(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Traces `function` once for each combination of shapes, fuses it, and replays it.

    Arrays among the arguments, and variables anywhere, may change between calls. Any other argument is a
    constant: it must be hashable, and a new value traces again. So pass a changing number as an array.
    """

    @functools.lru_cache(_MOST_SIGNATURES)
    def slot_for(key: Any) -> list[_Compiled]:
        return []

    @functools.wraps(function, updated=())
    def compiled(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        given = _Arguments((args, kwargs))
        # 1, 1.0 and True are equal, as are 0.0 and -0.0, but they do not compute the same.
        constants = tuple([(type(x), repr(x) if isinstance(x, float | complex) else x) for x in given.rest])
        key: Any = given.structure, constants
        slot = slot_for(key)
        if not slot:
            slot.append(_Compiled(_Callback(function, given)))
        return slot[0](given.arrays)

    return compiled


def _spread(axes: Any, values: Any) -> list[int | None]:
    """An axis for each leaf, where one given for a container stands for all its leaves."""
    if axes is None or isinstance(axes, int):
        return [axes] * len(tree.leaves(values))
    members, chosen = tree._members(values), tree._members(axes)
    if members is None or chosen is None or set(members) != set(chosen):
        raise ValueError(f"the axes {axes!r} do not match the containers that they are for")
    return [axis for key, value in members.items() for axis in _spread(chosen[key], value)]


def vmap(function: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """Maps `function` over an axis, with as few kernel launches as one slice takes.

    `in_axes` is an axis, None for an argument that every slice gets whole, or containers of those.
    """

    @functools.wraps(function, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        given = _Arguments((args, kwargs))
        axes = _spread((in_axes, 0), (args, kwargs))
        chosen = [_UNMAPPED if axis is None else axis for axis in (axes[i] for i in given.places)]
        callback = _Callback(function, given)
        arrays = callback.run(lambda padded, room: _c.vmap(padded, given.arrays, room, in_axes=chosen))
        places = _spread(out_axes, callback.results(arrays))
        if None in places:
            raise ValueError("every result is mapped, so out_axes cannot hold None")
        return callback.results([_c.move_axis(y, 0, to or 0) for y, to in zip(arrays, places, strict=False)])

    return mapped


def jvp(function: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """The function's outputs at `primals`, and their derivatives along `tangents`."""
    given = _Arguments((tuple(tree.map(asarray, primals)), {}))
    pairs = zip(given.arrays, tree.leaves_like(given.structure, (tangents, {})), strict=True)
    directions = [asarray(tangent, dtype=x.dtype, device=x.device) for x, tangent in pairs]
    callback = _Callback(function, given)
    outputs, derivatives = callback.run(
        lambda padded, room: _c.jvp(padded, given.arrays, directions, room, room)
    )
    return callback.results(outputs), callback.results(derivatives)


def checkpoint(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Has a gradient recompute what `function` makes on the way, instead of keeping it in memory."""

    @functools.wraps(function, updated=())
    def recomputed(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        given = _Arguments((args, kwargs))
        callback = _Callback(function, given)
        return callback.results(callback.run(lambda padded, room: _c.checkpoint(padded, given.arrays, room)))

    return recomputed
