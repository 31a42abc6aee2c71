"""Modules. Each is one of the library's, so that it can be moved, saved, trained, exported and quantized."""

import inspect
import weakref
from collections.abc import Callable, Iterator, Mapping
from os import PathLike
from types import MappingProxyType
from typing import Any, Self

from .. import _c, tree
from .._array import Array
from .._creation import asarray
from .._dtypes import DType
from ..io import _from_dict, _to_dict

PARAMETER_ROLE = 1
MOST_INPUTS = 16


def is_member(value: object) -> bool:
    return isinstance(value, Module) or (isinstance(value, Array) and value.is_variable)


def frozen(container: Any) -> Any:
    """A container that cannot gain a layer behind its module's back."""
    if type(container) in (list, tuple):
        return tuple(map(frozen, container))
    if isinstance(container, dict):
        return MappingProxyType({key: frozen(value) for key, value in container.items()})
    return container


class Module:
    """Subclass it, set layers and variables as attributes, alone or in containers, and write `forward`.

    A module runs in evaluation mode until `train` is called. If `forward` returns several arrays, say how
    many in `output_count`, for `export` and `quantize`.
    """

    output_count = 1

    forward: Callable[..., Any]

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        # Looking inside tells a compiled function to trace again when a member is replaced.
        _c.module_child_count(self._handle)
        return self.forward(*inputs, **options)

    @property
    def _handle(self) -> _c.Handle:
        if "_own_handle" not in self.__dict__:
            # The collector cannot see a reference from inside the library, so that one is weak.
            weak = weakref.proxy(self)
            parameters = list(
                inspect.signature(getattr(type(self), "forward", Module.__call__)).parameters.values()
            )[1:]
            count = sum(
                MOST_INPUTS if p.kind is p.VAR_POSITIONAL else p.kind < p.VAR_POSITIONAL for p in parameters
            )
            handle = _c.module_new(
                type(self).__name__, lambda inputs: tree.leaves(weak(*inputs)), count, self.output_count
            )
            self.__dict__.setdefault("_own_handle", handle)
        return self.__dict__["_own_handle"]

    # ---- Members ----

    def __getattr__(self, name: str) -> Any:
        """The layers and variables of a module that the library built."""
        if not name.startswith("_"):
            if child := _c.module_child(self._handle, name):
                # It is kept, since it may be given layers whose Python half only it holds.
                return self.__dict__.setdefault(name, Native(child))
            if (variable := _c.module_variable(self._handle, name)) is not None:
                return variable
        return object.__getattribute__(self, name)

    def _holds(self, name: str) -> bool:
        if isinstance(known := self.__dict__.get(name), tuple | MappingProxyType):
            return any(map(is_member, thawed_leaves(known)))
        return bool(_c.module_child(self._handle, name)) or _c.module_variable(self._handle, name) is not None

    def _replace(self, name: str, value: Any) -> None:
        old = getattr(self, name)
        if isinstance(old, Module) and isinstance(value, Module):
            _c.module_replace(self._handle, name, value._handle)
        elif isinstance(old, Array) and isinstance(value, Array):
            if not value.is_variable:
                _c.assign(old, value)
                return
            _c.module_tie(self._handle, name, value)
        else:
            raise TypeError(f"{name} is a member, so only a layer can replace a layer, or an array an array")
        self.__dict__[name] = value

    def __setattr__(self, name: str, value: Any) -> None:
        if self._holds(name):
            self._replace(name, value)
            return
        members = [(path, leaf) for path, leaf in tree.paths(value, name) if is_member(leaf)]
        for path, member in members:
            if isinstance(member, Module):
                _c.module_add(self._handle, path, member._handle)
            else:
                _c.module_register(self._handle, path, member, "parameter")
        object.__setattr__(self, name, frozen(value) if members else value)

    def __delattr__(self, name: str) -> None:
        if self._holds(name):
            raise TypeError(f"a module cannot lose its member {name}: put nn.Identity() in a layer's place")
        object.__delattr__(self, name)

    def register_buffer(self, name: str, value: Any) -> None:
        """Adds a variable that moves and is saved with the module, but is not learnt."""
        self.__dict__[name] = _c.module_register(self._handle, name, asarray(value, copy=True), "buffer")

    def _check_containers(self) -> None:
        for name, value in self.__dict__.items():
            if isinstance(value, list | dict) and any(map(is_member, tree.leaves(value))):
                raise TypeError(f"{type(self).__name__}.{name} was filled after it was set: fill it first")
            for leaf in thawed_leaves(value):
                if isinstance(leaf, Module):
                    leaf._check_containers()

    def parameters(self) -> dict[str, Array]:
        """The learnt variables by path, with each shared one once."""
        self._check_containers()
        paths = _c.module_paths(self._handle, PARAMETER_ROLE)
        return dict(zip(paths, _c.module_parameters(self._handle), strict=True))

    # ---- The whole tree ----

    @property
    def training(self) -> bool:
        return _c.module_mode(self._handle) == "train"

    def train(self, mode: bool = True) -> Self:
        self._check_containers()
        _c.module_set_mode(self._handle, "train" if mode else "eval")
        return self

    def eval(self) -> Self:
        return self.train(False)

    def freeze(self, frozen: bool = True) -> Self:
        """Frozen parameters get no gradient, so optimisers leave them alone."""
        _c.module_set_frozen(self._handle, frozen)
        return self

    def to(self, target: str | DType) -> Self:
        """Moves every variable to a device, or converts the float ones to a dtype."""
        self._check_containers()
        if isinstance(target, DType):
            _c.module_to_dtype(self._handle, target)
        else:
            _c.module_to_device(self._handle, target)
        return self

    def state_dict(self) -> dict[str, Array]:
        self._check_containers()
        named = _c.dict_new()
        _c.module_store(self._handle, named)
        return _from_dict(named)

    def load_state_dict(self, state: Mapping[str, Any], *, strict: bool = True) -> Self:
        """Takes arrays of any library, under PyTorch's names. After a failure nothing has changed."""
        _c.module_restore(self._handle, _to_dict(state), allow_missing=not strict, allow_unused=not strict)
        return self

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the state as safetensors."""
        self._check_containers()
        _c.module_save(self._handle, path)

    def load(self, path: str | PathLike[str], *, strict: bool = True) -> Self:
        """Reads the state from a safetensors, .npz or PyTorch file."""
        _c.module_load(self._handle, path, allow_missing=not strict, allow_unused=not strict)
        return self

    def summary(self, *inputs: Array) -> str:
        """A table of the layers' output shapes and parameter counts. It computes nothing."""
        return _c.string_text(_c.module_summary_to_string(self._handle, inputs))

    def __repr__(self) -> str:
        return f"<{_c.module_kind(self._handle)} with {_c.module_parameter_count(self._handle):,} parameters>"


def thawed_leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | MappingProxyType):
        for item in value if isinstance(value, tuple) else value.values():
            yield from thawed_leaves(item)
    else:
        yield value


class Native(Module):
    """A module whose forward function is the library's. With several outputs, it gives a tuple."""

    def __init__(self, handle: _c.Handle) -> None:
        self.__dict__.update(_own_handle=handle, output_count=_c.module_output_count(handle))

    def forward(self, *inputs: Array | None) -> Any:
        outputs = _c.forward_many(self._handle, inputs, self.output_count)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _name_at(self, position: int) -> str:
        return _c.module_child_name(self._handle, range(_c.module_child_count(self._handle))[position])

    def __getitem__(self, position: int) -> Module:
        return getattr(self, self._name_at(position))

    def __setitem__(self, position: int, layer: Module) -> None:
        setattr(self, self._name_at(position), layer)
