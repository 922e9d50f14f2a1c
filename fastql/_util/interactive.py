"""Deferring Ctrl-C to a safe moment, and showing progress bars."""

import ctypes
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, Self

_sigaction = ctypes.CDLL(None).sigaction if os.name == "posix" else lambda *_: 0


def _handle_interrupts_with(handler: Any) -> None:
    """Changes Python's handler, and leaves the operating system's as it was.

    `signal.signal` sets both. That would remove the handler of a library such as polars, which
    installs its own in C and passes each signal on to Python's.
    """
    action = ctypes.create_string_buffer(512)  # larger than a struct sigaction on any system
    _sigaction(signal.SIGINT, None, action)
    signal.signal(signal.SIGINT, handler)
    _sigaction(signal.SIGINT, action, None)


class Interrupts:
    """Within this block, `held` defers Ctrl-C until its job ends, so that no chunk is cut short.

    The signal handler is installed once for a run, since that takes longer than a small chunk does.
    With `may_hang`, a second Ctrl-C interrupts the job at once.
    """

    def __init__(self, active: bool, may_hang: bool = False) -> None:
        self._may_hang = may_hang
        self._handler: Any = None
        self._holding = False
        self._waiting: tuple[Any, ...] | None = None
        if active and threading.current_thread() is threading.main_thread():
            self._handler = signal.getsignal(signal.SIGINT)

    def _receive(self, *arguments: Any) -> None:
        if self._holding and not (self._may_hang and self._waiting):
            self._waiting = arguments
        else:
            self._waiting = None
            self._handler(*arguments)

    def __enter__(self) -> Self:
        if callable(self._handler):
            _handle_interrupts_with(self._receive)
        return self

    def __exit__(self, *_: object) -> None:
        if callable(self._handler):
            _handle_interrupts_with(self._handler)

    def held(self, job: Callable[..., None], *arguments: Any) -> None:
        self._holding = True
        try:
            job(*arguments)
        finally:
            self._holding = False
            if (waiting := self._waiting) is not None:
                self._waiting = None
                self._handler(*waiting)


class Progress:
    """A tqdm bar. If `show` is None, it appears after a second, in a terminal or notebook only."""

    def __init__(self, show: bool | None, total: int, unit: str) -> None:
        self._show, self._total, self._unit = show, total, unit
        self._began = time.perf_counter()
        self._bar: Any = None

    def reach(self, done: int) -> None:
        if self._show is None and time.perf_counter() - self._began > 1:
            self._show = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        if self._bar is not None:
            self._bar.update(done - self._bar.n)
        elif self._show:
            from tqdm import tqdm

            scale = self._total >= 10_000
            self._bar = tqdm(total=self._total, initial=done, unit=self._unit, unit_scale=scale)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
