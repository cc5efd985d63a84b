"""The two kinds of compiled function. Numba is imported only when one is missing from the disk cache."""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from hgb.runtime import cache
from hgb.runtime.ops import call
from hgb.runtime.struct import Struct

Function = TypeVar("Function", bound=Callable[..., Any])

FAILED = -(2**63)  # what a task returns when it raised, which only a bounds check does
HELPERS: list[Callable[..., Any]] = []

_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
_loading = threading.RLock()
if sys.platform != "win32":  # a child must not inherit a compiler that another thread was halfway through
    os.register_at_fork(before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release)


def helper(function: Function) -> Function:
    """A function that kernels call. It is compiled into each caller, for the types that it is given."""
    cache.fingerprint(function.__module__)
    HELPERS.append(function)
    return function


class Task:
    """A compiled entry point, `function(job, chunk, thread)`, where `job` is annotated with its Struct class.

    It runs without the GIL, allocates nothing, and may return a whole number. Parameters before `job` are helpers
    that `using` fixes at compile time. Other kernels reach a task through a Struct field, so each is compiled
    once, and only if a fit needs it.
    """

    def __init__(self, function: Callable[..., Any], helpers: tuple[Callable[..., Any], ...] = ()) -> None:
        cache.fingerprint(function.__module__)
        self.function = function
        self.helpers = helpers
        self._address = 0

    @functools.cache  # noqa: B019 (tasks live as long as their module)
    def using(self, *helpers: Callable[..., Any]) -> "Task":
        return Task(self.function, helpers)

    @property
    def address(self) -> int:
        if not self._address:
            with _loading:
                address = self._address or cache.load((self.function, *self.helpers), self._compile)
                self._entry, self._address = _ENTRY(address), address
        return self._address

    def __call__(self, job: Struct, chunk: int = 0, thread: int = 0) -> int:
        result = self.address and self._entry(job.address, chunk, thread)
        if result == FAILED:
            raise IndexError(f"an index was out of bounds in the kernel {self.function.__name__}")
        return result

    def _compile(self) -> bytes:
        from hgb.runtime.compiler.build import compile_task

        return compile_task(self)


task = Task


@helper
def invoke(target: Task, job: Any, chunk: int, thread: int) -> int:
    """Call a task from a kernel."""
    result = call(target, job, chunk, thread)
    if result == FAILED:
        raise IndexError
    return result
