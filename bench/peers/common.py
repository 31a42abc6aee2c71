"""What the workloads share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

Call = Callable[[], Any]
Wrap = Callable[[Any], Any]
Builder = Callable[[Wrap], Call]

NCHW, NHWC = torch.contiguous_format, torch.channels_last


@dataclass(frozen=True)
class Place:
    """Where a workload runs, and whether it is shrunk as by `borax-bench --small`."""

    device: str
    small: bool = False

    def sized(self, full: int, small: int) -> int:
        return min(full, small) if self.small else full

    def normal(self, *shape: int, dtype: Any = torch.float32, layout: Any = NCHW) -> Any:
        return torch.randn(*shape, device=self.device, dtype=dtype).contiguous(memory_format=layout)

    def integers(self, count: int, *shape: int) -> Any:
        return torch.randint(count, shape, device=self.device)


def frozen_call(net: Any, x: Any) -> Call:
    """Inference, in which the compiler may treat the weights as constants."""

    def call() -> Any:
        with torch.no_grad(), torch._inductor.config.patch(freezing=True):
            return net(x)

    return call
