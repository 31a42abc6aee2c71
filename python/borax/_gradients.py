"""Reverse-mode gradients, over nested containers of arrays, variables and modules."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Self

from . import _c, tree
from ._array import Array
from ._context import _own_context
from ._creation import asarray, zeros_like
from .nn._module import Module

__all__ = ["Tape", "grad", "value_and_grad", "vjp"]

# Only its own thread may free a tape that is recording, and the collector runs on any.
_recording: set["Tape"] = set()


class Tape:
    """Records what depends on `inputs` within a `with` block, which may hold an `await`.

    Gradients come in the inputs' own containers. A module's is a dict by path, of the parameters that are
    not frozen and that the result depends on.
    """

    def __init__(self, inputs: Any) -> None:
        leaves, self._structure = tree.flatten(inputs)
        for leaf in leaves:
            if not isinstance(leaf, Array | Module):
                raise TypeError(f"only arrays and modules have gradients, not {type(leaf).__name__}")
        # Handles of its own, which an update in place leaves alone.
        self._inputs = [x.parameters() if isinstance(x, Module) else _c.share(x) for x in leaves]
        self._handle: _c.Handle | None = None

    def __enter__(self) -> Self:
        if self._handle:
            raise RuntimeError("a tape records once: make another")
        _own_context()
        self._handle = _c.record(tree.leaves(self._inputs))
        _recording.add(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _c.tape_stop(self._handle)
        _recording.discard(self)

    def _rebuild(self, grads: _c.Handle) -> Any:
        def of(given: Array | dict[str, Array]) -> Any:
            if isinstance(given, Array):
                return zeros_like(given) if _c.is_frozen(given) else _c.grad(grads, given)
            learnt = (item for item in given.items() if not _c.is_frozen(item[1]))
            return {path: _c.grad(grads, x) for path, x in learnt if _c.grads_reached(grads, x)}

        return tree.unflatten(self._structure, map(of, self._inputs))

    def gradient(self, loss: Array) -> Any:
        """The gradient of a one-element loss. It frees what was recorded, so it can be called once."""
        if not isinstance(loss, Array):
            raise TypeError(f"a loss is an array of one element, not {type(loss).__name__}; see has_aux")
        return self._rebuild(_c.backward(self._handle, loss))

    def pullback(self, outputs: Any, upstream: Any) -> Any:
        """The gradient of outputs of any shape, given each one's own. It can be called many times."""
        leaves, structure = tree.flatten(outputs)
        pairs = zip(leaves, tree.leaves_like(structure, upstream), strict=True)
        seeds = [asarray(seed, dtype=y.dtype, device=y.device) for y, seed in pairs]
        return self._rebuild(_c.pullback(self._handle, leaves, seeds, keep_tape=True))


def _fresh(inputs: Any) -> Any:
    """Each array under a new identity, so that its gradient does not count uses that a function captured."""

    def renew(leaf: Any) -> Any:
        is_state = isinstance(leaf, Module) or (isinstance(leaf, Array) and leaf.is_variable)
        return leaf if is_state else _c.snapshot(asarray(leaf))

    return tree.map(renew, inputs)


def _differentiate(
    function: Callable[..., Any], argnums: int | Sequence[int], has_aux: bool, with_value: bool
) -> Callable[..., Any]:
    positions = [argnums] if isinstance(argnums, int) else list(argnums)

    def prepare(args: tuple[Any, ...]) -> tuple[Tape, list[Any]]:
        if not all(-len(args) <= position < len(args) for position in positions):
            raise TypeError(f"argnums is {argnums}, but there are {len(args)} positional arguments")
        given = list(args)
        for position in positions:
            given[position] = _fresh(args[position])
        chosen = tuple(given[position] for position in positions)
        return Tape(chosen[0] if isinstance(argnums, int) else chosen), given

    def finish(tape: Tape, value: Any) -> Any:
        if has_aux and not (isinstance(value, tuple | list) and len(value) == 2):
            raise TypeError("with has_aux, the function returns a pair: the loss and anything else")
        grads = tape.gradient(value[0] if has_aux else value)
        if with_value:
            return value, grads
        return (grads, value[1]) if has_aux else grads

    def differentiated(*args: Any, **kwargs: Any) -> Any:
        tape, given = prepare(args)
        with tape:
            value = function(*given, **kwargs)
        return finish(tape, value)

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        tape, given = prepare(args)
        with tape:
            value = await function(*given, **kwargs)
        return finish(tape, value)

    wrapper = awaited if inspect.iscoroutinefunction(function) else differentiated
    return functools.wraps(function, updated=())(wrapper)


def grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """The function that gives the gradient of `function`, or with `has_aux` the pair (gradient, aux)."""
    return _differentiate(function, argnums, has_aux, with_value=False)


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """As `grad`, but it gives (value, gradient), or with `has_aux` ((value, aux), gradient)."""
    return _differentiate(function, argnums, has_aux, with_value=True)


def vjp(function: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """The function's outputs, and a function from their gradients to those of the `primals`."""
    given = _fresh(primals)
    with Tape(given) as tape:
        outputs = function(*given)
    return outputs, functools.partial(tape.pullback, tree.map(_c.share, outputs))
