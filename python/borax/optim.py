"""Optimisers. Their state is in variables and a step reads nothing on the host, so a whole step compiles."""

from dataclasses import asdict, dataclass
from os import PathLike
from typing import Any, Literal, TypedDict, Unpack

from . import _c, tree
from ._array import Array
from .nn._module import Module

__all__ = [
    "SGD", "AMSGrad", "AdaBelief", "AdaDelta", "AdaGrad", "AdaMax", "Adam", "AdamW", "Lion", "NAdam",
    "Optimizer", "Options", "RAdam", "RMSProp", "RProp", "Schedule",
]  # fmt: skip


@dataclass(frozen=True)
class Schedule:
    """A factor on the learning rate, over `steps` updates in all. For "step", those are its period."""

    kind: Literal["constant", "step", "cosine", "linear", "one_cycle"]
    steps: int = 0
    warmup: int = 0
    decay: float | None = None
    floor: float | None = None


class Options(TypedDict, total=False):
    """The defaults are PyTorch's. A rule refuses an option that does not apply to it."""

    momentum: float
    beta1: float
    beta2: float
    epsilon: float
    weight_decay: float
    decoupled: bool
    nesterov: bool
    centered: bool
    clip_norm: float
    clip_value: float
    accumulate: int
    loss_scale: float
    average: Literal["off", "exponential", "equal"]
    average_decay: float


def _by_path(nested: Any) -> dict[str, Any]:
    pairs = list(tree.paths(tree.map(lambda x: x.parameters() if isinstance(x, Module) else x, nested)))
    if len(dict(pairs)) < len(pairs):
        raise ValueError("two of the parameters have the same path: rename a key that holds a dot")
    return {path or "parameter": leaf for path, leaf in pairs}


class Optimizer:
    """Updates a module, or any containers of modules and variables."""

    rule: str

    def __init__(
        self, parameters: Any, lr: float, *, schedule: Schedule | None = None, **options: Unpack[Options]
    ) -> None:
        self._parameters = _by_path(parameters)
        self._model = parameters if isinstance(parameters, Module) else None
        for path, x in self._parameters.items():
            if not (isinstance(x, Array) and x.is_variable):
                raise TypeError(f"parameter {path} cannot be updated: make it with borax.variable")
        self._handle = _c.optimizer_new(
            self.rule,
            list(self._parameters.values()),
            lr=lr,
            names=list(self._parameters),
            schedule=asdict(schedule) if schedule else None,
            **options,
        )

    def step(self, gradients: Any) -> None:
        """Takes what `grad` gives for the parameters."""
        given = _by_path(gradients)
        if unknown := sorted(given.keys() - self._parameters.keys()):
            raise ValueError(f"the optimiser has no parameter for the gradients {', '.join(unknown)}")
        grads = _c.grads_new(list(self._parameters.values()), [given.get(path) for path in self._parameters])
        _c.optimizer_step(self._handle, grads)

    @property
    def lr(self) -> float:
        """The rate before the schedule. Compiled functions see a new one without tracing again."""
        return _c.optimizer_lr(self._handle, 0)

    @lr.setter
    def lr(self, rate: float) -> None:
        _c.optimizer_set_lr(self._handle, 0, rate)

    def scale_loss(self, loss: Array) -> Array:
        """The loss to differentiate when `loss_scale` is set."""
        return _c.optimizer_scale_loss(self._handle, loss)

    def swap_average(self) -> None:
        """Exchanges the parameters with their averages. Call it again before the next step."""
        _c.optimizer_swap_average(self._handle)

    def _parts(self) -> dict[str, Any]:
        if self._model is None:
            return {"optimizer": self._handle, "variables": list(self._parameters.values())}
        return {"optimizer": self._handle, "model": self._model._handle}

    def save_checkpoint(self, path: str | PathLike[str]) -> None:
        """Writes its state and the model's, in a file that appears whole or not at all."""
        _c.training_save(path, self._parts())

    def load_checkpoint(self, path: str | PathLike[str]) -> None:
        _c.training_load(path, self._parts())


class SGD(Optimizer):
    rule = "sgd"


class RMSProp(Optimizer):
    rule = "rmsprop"


class RProp(Optimizer):
    rule = "rprop"


class Adam(Optimizer):
    rule = "adam"


class AdamW(Optimizer):
    rule = "adamw"


class AMSGrad(Optimizer):
    rule = "amsgrad"


class AdaMax(Optimizer):
    rule = "adamax"


class NAdam(Optimizer):
    rule = "nadam"


class RAdam(Optimizer):
    rule = "radam"


class AdaGrad(Optimizer):
    rule = "adagrad"


class AdaDelta(Optimizer):
    rule = "adadelta"


class AdaBelief(Optimizer):
    rule = "adabelief"


class Lion(Optimizer):
    rule = "lion"
