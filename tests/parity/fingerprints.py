"""Prints the references' values for the table in tests/models/values.c, from the same made-up weights.

usage: PYTHONPATH=tests python -m parity.fingerprints NAME:SIZE...
"""

import math
import sys

import timm
import torch

from parity import references

PERIOD = 1013


def pattern(shape: torch.Size, start: int) -> torch.Tensor:
    index = (torch.arange(shape.numel()) + start) % PERIOD
    return ((index**3 % PERIOD).double() * 2 / PERIOD - 1).reshape(shape)


def made_up(path: str, shape: torch.Size) -> torch.Tensor:
    values = pattern(shape, sum(path.encode()))
    if path.endswith(("bias", "beta", "mean")):
        return 0.2 * values
    if shape[0] == 1 or len(shape) == 1:
        return 0.8 + 0.2 * values
    return values * math.sqrt(4 / shape[1:].numel())


def print_row(name: str, size: int) -> None:
    is_fixed = timm.is_model(name) and timm.get_pretrained_cfg(name).fixed_input_size
    model = (timm.create_model(name, img_size=size) if is_fixed else references.create(name)).eval().double()
    state = {path: made_up(path, each.shape) for path, each in model.state_dict().items() if each.dim()}
    model.requires_grad_(False).load_state_dict(state, strict=False)
    image = pattern(torch.Size([1, 3, size, size]), 0).requires_grad_()
    logits = model(image)
    (logits * pattern(logits.shape, 1)).sum().backward()
    assert image.grad is not None
    summary = ", ".join(f"{value:.7g}" for value in (logits.flatten()[0], logits.max(), logits.mean()))
    print(f'{{"{name}", {size}, {{{summary}}}, {image.grad.norm():.5g}}},')


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        name, size = argument.split(":")
        print_row(name, int(size))
