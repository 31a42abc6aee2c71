"""Settings that belong to a thread or to an asyncio task.

The library gives each thread a context. A task gets its own when it first records or changes a setting.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal
from weakref import WeakKeyDictionary

from . import _c

__all__ = ["memory_info", "precision", "set_threads", "synchronize"]

_contexts: WeakKeyDictionary[Any, _c.Handle] = WeakKeyDictionary()


def _current_task() -> Any:
    asyncio = sys.modules.get("asyncio")
    return asyncio.current_task() if asyncio and asyncio._get_running_loop() else None


def _find_context() -> _c.Handle | None:
    task = _current_task()
    return None if task is None else _contexts.get(task)


def _own_context() -> None:
    task = _current_task()
    # Inside a transform's callback, the work must stay in the context that traces it.
    if task is None or task in _contexts or _c.is_in_call():
        return
    policy, count = _c.get_precision(), _c.get_threads()
    _contexts[task] = _c.context_new()
    task.add_done_callback(_contexts.pop)
    _c.set_context_finder(_find_context)
    _c.set_precision(policy)
    _c.set_threads(count)


@contextmanager
def precision(policy: Literal["full", "tf32", "bf16", "f16"]) -> Iterator[None]:
    """Runs a block in mixed precision. Other threads and tasks keep theirs."""
    _own_context()
    before = _c.set_precision(policy)
    try:
        yield
    finally:
        _c.set_precision(before)


def set_threads(count: int) -> None:
    """How many CPU threads the ops of this thread or task use. Zero restores the default."""
    _own_context()
    _c.set_threads(count)


def synchronize(device: str = "auto") -> None:
    """Waits for this thread's or task's work on a device, and raises any error that it met."""
    _c.synchronize(device)


def memory_info(device: str = "auto") -> dict[str, int]:
    """The device's live_bytes, peak_bytes, cached_bytes and limit_bytes."""
    return _c.memory_describe(device)
