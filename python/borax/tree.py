"""Nested tuples, lists, dicts and dataclasses. None is an empty container, and anything else a leaf."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

__all__ = ["Structure", "flatten", "leaves", "leaves_like", "map", "paths", "unflatten"]


class Structure(NamedTuple):
    """A container without its leaves. A leaf has no kind."""

    kind: type | None
    keys: tuple[Any, ...] = ()
    children: tuple["Structure", ...] = ()


_LEAF = Structure(None)


def _members(tree: Any) -> dict[Any, Any] | None:
    if isinstance(tree, dict):
        return tree
    if isinstance(tree, tuple | list) or tree is None:
        return dict(enumerate(tree or ()))
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type) and not hasattr(tree, "_handle"):
        return {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    return None


def _flatten(tree: Any, found: list[Any]) -> Structure:
    members = _members(tree)
    if members is None:
        found.append(tree)
        return _LEAF
    return Structure(
        type(tree), tuple(members), tuple([_flatten(child, found) for child in members.values()])
    )


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    found: list[Any] = []
    return found, _flatten(tree, found)


def _build(structure: Structure, items: Iterator[Any]) -> Any:
    kind: Any = structure.kind
    if kind is None:
        return next(items)
    children = [_build(child, items) for child in structure.children]
    if issubclass(kind, tuple | list):
        return kind(*children) if hasattr(kind, "_fields") else kind(children)
    if kind is type(None):
        return None
    # No constructor runs: a dataclass's might check or convert what it is given.
    built = kind() if issubclass(kind, dict) else object.__new__(kind)
    put = kind.__setitem__ if issubclass(kind, dict) else object.__setattr__
    for key, child in zip(structure.keys, children, strict=True):
        put(built, key, child)
    return built


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _build(structure, iter(leaves))


def leaves(tree: Any) -> list[Any]:
    return flatten(tree)[0]


def leaves_like(structure: Structure, tree: Any) -> list[Any]:
    """What `tree` has in the place of each of the structure's leaves. Keys are matched by name."""
    if structure.kind is None:
        return [tree]
    members = _members(tree)
    if members is None or set(members) != set(structure.keys):
        found = "a leaf" if members is None else list(members)
        raise ValueError(
            f"the containers differ: expected the keys {list(structure.keys)}, but found {found}"
        )
    pairs = zip(structure.keys, structure.children, strict=True)
    return [leaf for key, child in pairs for leaf in leaves_like(child, members[key])]


def map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """`tree` with each leaf replaced by `function` of it and of the others' leaves in that place."""
    found, structure = flatten(tree)
    rows = zip(found, *(leaves_like(structure, other) for other in others), strict=True)
    return unflatten(structure, [function(*row) for row in rows])


def paths(tree: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each leaf, after its keys joined by dots."""
    members = _members(tree)
    if members is None:
        yield prefix, tree
    for key, child in (members or {}).items():
        yield from paths(child, f"{prefix}.{key}" if prefix else str(key))
