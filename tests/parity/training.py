"""Optimisers, schedules and whole training steps against PyTorch, in f64, through the public ABI."""

import ctypes
import random
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import optim
from torch.optim import lr_scheduler

from parity import references
from parity.abi import Library
from parity.models import relative_error
from parity.runner import Outcome, judge, matching

TOLERANCE = 1e-8
STEPS = 10
RULE_STEPS = 40

Options = dict[str, Any]


class Session:
    """One scope on one device. Whatever else needs freeing goes on `cleanup`."""

    def __init__(self, library: Library, device: str, cleanup: ExitStack) -> None:
        self.call, self.library, self.cleanup = library.call, library, cleanup
        cleanup.callback(self.call, "scope_end", self.call("scope_begin"))
        self.device = library.struct("bx_device")
        self.call("device_parse", device, self.device)

    def own(self, handle: int, free: str) -> int:
        self.cleanup.callback(self.call, free, handle)
        return handle

    def upload(self, tensor: torch.Tensor) -> int:
        dense = tensor.detach().contiguous()
        dtype = "BX_F64" if dense.is_floating_point() else "BX_I64"
        return int(self.call("from_host", dense.data_ptr(), dense.shape, dtype=dtype, device=self.device))

    def download(self, handle: int) -> torch.Tensor:
        shape = self.call("shape_of", handle)
        tensor = torch.empty(shape.dims[: shape.rank], dtype=torch.float64)
        self.call("to_host", self.call("cast", handle, "BX_F64"), tensor.data_ptr(), tensor.nbytes)
        if self.call("scope_status"):
            raise RuntimeError(self.call("last_error"))
        return tensor


# ---- Optimisers ----


def moments(draw: random.Random) -> tuple[Options, Options]:
    betas, epsilon = (draw.uniform(0.3, 0.95), draw.uniform(0.8, 0.999)), 10 ** draw.uniform(-9, -2)
    return {"beta1": betas[0], "beta2": betas[1], "epsilon": epsilon}, {"betas": betas, "eps": epsilon}


def sgd(draw: random.Random) -> tuple[Options, Options]:
    options = {"momentum": draw.uniform(0.1, 0.95), "nesterov": draw.random() < 0.5}
    return options, options


def rmsprop(draw: random.Random) -> tuple[Options, Options]:
    shared, alpha = (
        {"momentum": draw.choice((0, 0.7)), "centered": draw.random() < 0.5},
        draw.uniform(0.8, 0.99),
    )
    return {**shared, "beta2": alpha}, {**shared, "alpha": alpha}


# Each gives PyTorch's optimiser, and the same random settings in Borax's words and in PyTorch's.
RULES: dict[
    str, tuple[Callable[..., optim.Optimizer], Callable[[random.Random], tuple[Options, Options]]]
] = {
    "sgd": (optim.SGD, sgd),
    "rmsprop": (optim.RMSprop, rmsprop),
    "rprop": (optim.Rprop, lambda _: ({"beta1": 0.3, "beta2": 1.5}, {"etas": (0.3, 1.5)})),
    "adam": (optim.Adam, moments),
    "adamw": (optim.AdamW, moments),
    "amsgrad": (lambda *given, **options: optim.Adam(*given, amsgrad=True, **options), moments),
    "adamax": (optim.Adamax, moments),
    "nadam": (optim.NAdam, moments),
    "radam": (optim.RAdam, moments),
    "adagrad": (optim.Adagrad, lambda _: ({"epsilon": 1e-3}, {"eps": 1e-3})),
    "adadelta": (optim.Adadelta, lambda _: ({"beta2": 0.7}, {"rho": 0.7})),
}


def follow_rule(bx: Session, name: str, draw: random.Random, defaults: bool) -> float:
    make, settings = RULES[name]
    ours, theirs = ({}, {}) if defaults else settings(draw)
    shared = {} if defaults else {"lr": draw.uniform(0.01, 0.1)}
    if not defaults and name != "rprop":
        shared["weight_decay"] = draw.choice((0, 0.1))
    clip = 0 if defaults else draw.choice((0, 3))
    parameters = [torch.randn(shape, requires_grad=True) for shape in ((3, 4), (5,), ())]
    variables = [bx.own(bx.call("variable", bx.upload(each)), "free") for each in parameters]
    reference = make(parameters, **theirs, **shared)
    options = {} if defaults else {"clip_norm": clip, **ours, **shared}
    rule = bx.call("optimizer_new", f"BX_RULE_{name.upper()}", variables, **options)
    bx.own(rule, "optimizer_free")
    for step in range(RULE_STEPS):
        # The last parameter joins late, so it has a step count of its own.
        active = len(parameters) - (step < 5)
        gradients = [each.detach() + torch.randn_like(each) for each in parameters[:active]]
        uploaded = [bx.upload(each) for each in gradients]
        bx.call("optimizer_step", rule, bx.call("grads_new", variables[:active], uploaded))
        for parameter, gradient in zip(parameters, gradients, strict=False):
            parameter.grad = gradient
        if clip:
            torch.nn.utils.clip_grad_norm_(parameters, clip)
        reference.step()
    return max(relative_error(bx.download(a), b.detach()) for a, b in zip(variables, parameters, strict=True))


# ---- Schedules ----


def after_warm_up(optimizer: optim.Optimizer, then: lr_scheduler.LRScheduler) -> lr_scheduler.LRScheduler:
    return lr_scheduler.SequentialLR(optimizer, [lr_scheduler.LinearLR(optimizer, 1 / 7, 1, 6), then], [7])


SCHEDULES: dict[str, tuple[Options, Callable[[optim.Optimizer], lr_scheduler.LRScheduler]]] = {
    "step": ({"steps": 9, "decay": 0.7}, lambda each: lr_scheduler.StepLR(each, 9, 0.7)),
    "linear": ({"steps": 30, "floor": 0.2}, lambda each: lr_scheduler.LinearLR(each, 1, 0.2, 30)),
    "cosine": (
        {"steps": 47, "warmup": 7, "floor": 0.01},
        lambda each: after_warm_up(each, lr_scheduler.CosineAnnealingLR(each, 40, 0.01)),
    ),
    "one_cycle": ({"steps": 47}, lambda each: lr_scheduler.OneCycleLR(each, 1, 47, cycle_momentum=False)),
}


def unit_sgd() -> optim.Optimizer:
    return optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)


def follow_schedule(bx: Session, name: str) -> float:
    options, make = SCHEDULES[name]
    optimizer = unit_sgd()
    schedule, rates = make(optimizer), []
    for _ in range(47):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        schedule.step()
    steps = bx.upload(torch.arange(len(rates)))
    factors = bx.call("schedule_factor", steps, kind=f"BX_SCHEDULE_{name.upper()}", **options)
    return relative_error(bx.download(factors), torch.tensor(rates))


def follow_plateau(bx: Session) -> float:
    reference = unit_sgd()
    theirs = lr_scheduler.ReduceLROnPlateau(reference, factor=0.5, patience=2, cooldown=1, min_lr=0.01)
    variable = bx.own(bx.call("variable", bx.upload(torch.zeros(1))), "free")
    optimizer = bx.own(bx.call("optimizer_new", "BX_RULE_SGD", [variable], lr=1), "optimizer_free")
    ours = bx.call("plateau_new", optimizer=optimizer, factor=0.5, patience=2, cooldown=1, min_lr=0.01)
    bx.own(ours, "plateau_free")
    error = 0.0
    for result in (torch.rand(60) + torch.linspace(2, 1, 60)).tolist():
        theirs.step(result)
        bx.call("plateau_reached", ours, result)
        error = max(error, abs(bx.call("optimizer_lr", optimizer, 0) - reference.param_groups[0]["lr"]))
    return error


# ---- Models ----


@dataclass
class Subject:
    reference: Callable[[], torch.nn.Module]
    build: Callable[[Session], int]
    input: tuple[int, ...]
    rule: str
    options: Options


MODELS = {
    "resnet18": Subject(
        lambda: references.create("resnet18"),
        lambda bx: bx.call("model_new", "resnet18", uninitialized=True),
        (4, 3, 48, 48),
        "sgd",
        {"lr": 0.002, "momentum": 0.9, "weight_decay": 1e-4},
    ),
    "lstm": Subject(
        lambda: torch.nn.LSTM(6, 8, 2, bidirectional=True),
        lambda bx: bx.call("nn_lstm", 6, 8, layers=2, bidirectional=True),
        (7, 3, 6),
        "adam",
        {"lr": 0.01},
    ),
    "gru": Subject(
        lambda: torch.nn.GRU(6, 8, 2, bidirectional=True, batch_first=True),
        lambda bx: bx.call("nn_gru", 6, 8, layers=2, bidirectional=True, batch_first=True),
        (3, 7, 6),
        "adam",
        {"lr": 0.01},
    ),
    "rnn": Subject(
        lambda: torch.nn.RNN(6, 8, 2),
        lambda bx: bx.call("nn_rnn", 6, 8, layers=2),
        (7, 3, 6),
        "adam",
        {"lr": 0.01},
    ),
    # The keys' bias has no true gradient: a larger epsilon keeps Adam from magnifying its rounding errors.
    "transformer": Subject(
        lambda: torch.nn.TransformerEncoderLayer(16, 4, 32, 0),
        lambda bx: bx.call("nn_transformer_block", 16, 4, 32, dropout=0),
        (7, 3, 16),
        "adamw",
        {"lr": 0.01, "epsilon": 1e-6},
    ),
}


def load_twin(bx: Session, subject: Subject, model: torch.nn.Module) -> int:
    twin = bx.own(subject.build(bx), "module_free")
    bx.call("module_to_dtype", twin, "BX_F64")
    bx.call("module_to_device", twin, bx.device)
    with tempfile.NamedTemporaryFile(suffix=".safetensors") as file:
        safetensors.torch.save_file(model.state_dict(), file.name)
        bx.call("module_load", twin, file.name)
    bx.call("module_init", twin, 0)
    bx.call("module_set_mode", twin, "BX_MODE_TRAIN")
    return twin


def stepper(bx: Session, twin: int, subject: Subject, compiled: bool) -> Callable[[list[int]], int]:
    parameters = bx.call("module_parameters", twin)
    optimizer = bx.call("optimizer_new", f"BX_RULE_{subject.rule.upper()}", parameters, **subject.options)
    bx.own(optimizer, "optimizer_free")

    def step(batch: list[int]) -> int:
        tape = bx.call("record", parameters)
        loss = bx.call(
            "cross_entropy", bx.call("flatten", bx.call("forward", twin, batch[0]), 0, -2), batch[1]
        )
        bx.call("optimizer_step", optimizer, bx.call("backward", tape, loss))
        return int(loss)

    if not compiled:
        return step
    handles = ctypes.POINTER(ctypes.c_void_p)

    @ctypes.CFUNCTYPE(None, bx.library.headers.ctype("bx_list"), handles, ctypes.c_void_p)
    def callback(inputs: Any, outputs: Any, _: Any) -> None:
        outputs[0] = step(ctypes.cast(inputs.items, handles)[: inputs.count])

    plan = bx.own(bx.call("compile", ctypes.cast(callback, ctypes.c_void_p), None, 1), "compiled_free")

    def replay(batch: list[int], _keeps_alive: Any = callback) -> int:
        loss = (ctypes.c_void_p * 1)()
        bx.call("call", plan, batch, loss)
        return loss[0] or 0

    return replay


def follow_model(bx: Session, subject: Subject, compiled: bool) -> float:
    model = subject.reference().double().train()
    with torch.no_grad():
        references.randomise(model)
    twin = load_twin(bx, subject, model)
    step = stepper(bx, twin, subject, compiled)
    options = {key.replace("epsilon", "eps"): value for key, value in subject.options.items()}
    optimizer = RULES[subject.rule][0](model.parameters(), **options)
    start = {name: each.clone() for name, each in model.state_dict().items()}
    errors = []
    for _ in range(STEPS):
        x = torch.randn(subject.input)
        output = model(x)
        logits = (output[0] if isinstance(output, tuple) else output).flatten(0, -2)
        labels = torch.randint(logits.shape[1], logits.shape[:1])
        loss = F.cross_entropy(logits, labels)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        errors.append(relative_error(bx.download(step([bx.upload(x), bx.upload(labels)])), loss.detach()))
    # Comparing how far each tensor moved is stricter than comparing where it ended.
    for name, value in model.state_dict().items():
        moved = bx.download(bx.call("module_variable", twin, name)) - start[name]
        errors.append(relative_error(moved, (value - start[name]).double()))
    return float(torch.tensor(errors).max())


# ---- The suite ----


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="a rule, schedule or model, or a pattern")


def names(options: Namespace) -> list[str]:
    known = [*RULES, *SCHEDULES, "plateau", *MODELS]
    return [name for pattern in options.names or ["*"] for name in matching(pattern, known)]


def largest_error(bx: Session, name: str, variant: str, draw: random.Random) -> float:
    if name in MODELS:
        return follow_model(bx, MODELS[name], variant == "compiled")
    if name in RULES:
        return float(torch.tensor([follow_rule(bx, name, draw, case == 0) for case in range(8)]).max())
    return follow_schedule(bx, name) if name in SCHEDULES else follow_plateau(bx)


def check(name: str, options: Namespace) -> Iterator[Outcome]:
    library = Library.open(options.build)
    library.call("set_threads", options.threads)
    torch.set_default_dtype(torch.float64)
    for device in options.device:
        for variant in ("eager", "compiled") if name in MODELS else ("eager",):
            torch.manual_seed(options.seed)
            with ExitStack() as cleanup:
                error = largest_error(
                    Session(library, device, cleanup), name, variant, random.Random(options.seed)
                )
            yield judge(error <= TOLERANCE, f"{name}@{device}", f"{variant}, relative error {error:.1e}")
