"""Being a good citizen of a terminal: Ctrl-C and progress bars."""

import signal
import sys
import threading
import time
from typing import Any, Self


class HeldInterrupt:
    """Holds Ctrl-C back until the block ends, so that it never lands in the middle of a chunk."""

    def __init__(self, active: bool) -> None:
        self._handler: Any = None
        self._held: tuple[Any, ...] | None = None
        if active and threading.current_thread() is threading.main_thread():
            self._handler = signal.getsignal(signal.SIGINT)

    def _hold(self, *arguments: Any) -> None:
        self._held = arguments

    def __enter__(self) -> Self:
        if callable(self._handler):
            signal.signal(signal.SIGINT, self._hold)
        return self

    def __exit__(self, *_: object) -> None:
        if callable(self._handler):
            signal.signal(signal.SIGINT, self._handler)
            if self._held is not None:
                self._handler(*self._held)


class Progress:
    """A tqdm bar: always, never, or (None) once a job has kept a person waiting for a second."""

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
