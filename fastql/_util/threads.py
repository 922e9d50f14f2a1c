"""Serial kernels on Python threads. No pool outlives a call, so forking is always safe."""

import contextvars
from collections.abc import Callable
from concurrent import futures
from itertools import pairwise
from typing import Any, Self, TypeVar

from .checks import count
from .limits import cores

T = TypeVar("T")

# Handing work to a thread costs about as much as 100,000 updates.
WORK_PER_THREAD = 400_000
# A pass over fewer numbers than this takes under a third of a second, even with random access, so
# Ctrl-C can wait for it.
LONG_STEP = 1_500_000


def read_executor(executor: Any) -> futures.Executor | None:
    if hasattr(executor, "get_executor"):  # a Dask client, whose own futures are of another kind
        executor = executor.get_executor(pure=False)  # or it would remember a failed task
    if executor is not None and not hasattr(executor, "submit"):
        raise TypeError(
            f"executor is {executor!r}; give a concurrent.futures.Executor or a Dask Client"
        )
    found: futures.Executor | None = executor
    return found


class Team:
    """Up to `threads` threads, the caller's included, started when first needed.

    `executor` is the user's own pool for a slow simulator's calls, if there is one.
    """

    def __init__(self, threads: int | None, executor: Any = None) -> None:
        self.executor = read_executor(executor)
        self._size = 0 if threads is None else count("threads", threads, 1)
        self._pool: futures.ThreadPoolExecutor | None = None
        self._interrupted = False

    @property
    def size(self) -> int:
        """The cores are counted only if it matters, since that would slow a small solve."""
        self._size = self._size or cores()
        return self._size

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool is not None:
            self._pool.shutdown()
            self._pool = None

    def run(self, job: Callable[[], T], size: float) -> T:
        """Runs a job of many steps, each of which may read `size` numbers, and stays responsive.

        Python handles Ctrl-C only between steps. So if the steps are long, the job runs on another
        thread. On an interrupt the caller stops waiting, and that thread ends at its next `check`.
        """
        if size < LONG_STEP:
            with self:
                return job()
        pool = futures.ThreadPoolExecutor(1, "fastql")
        try:
            outcome = pool.submit(contextvars.copy_context().run, self.run, job, 0)
            # The wait is short and repeated, because on Windows Ctrl-C cannot interrupt one.
            while not futures.wait([outcome], 0.05).done:
                pass
        except BaseException:
            self._interrupted = True
            raise
        finally:
            pool.shutdown(wait=not self._interrupted)
        return outcome.result()

    def check(self) -> None:
        if self._interrupted:
            raise KeyboardInterrupt

    def worth(self, work: float) -> int:
        """How many threads a job can keep busy. `work` is in updates, about 0.5 ns each."""
        return 1 if work < 2 * WORK_PER_THREAD else min(self.size, int(work // WORK_PER_THREAD))

    def _submit(self, job: Callable[[int, int], T], first: int, last: int) -> futures.Future[T]:
        if self._pool is None:
            self._pool = futures.ThreadPoolExecutor(self.size - 1, "fastql")
        return self._pool.submit(job, first, last)

    def start(self, total: int, job: Callable[[int, int], Any]) -> Callable[[], None]:
        """Like `split`, but on the other threads, while the caller does something else.

        Returns a function that finishes the job, by taking over whatever they have not begun.
        """
        pieces = min(total, self.size)
        ranges = list(pairwise(total * piece // pieces for piece in range(pieces + 1)))
        pending = [self._submit(job, *each) for each in ranges]

        def finish() -> None:
            for future, each in zip(pending[::-1], ranges[::-1], strict=True):
                if future.cancel():
                    job(*each)
                else:
                    future.result()

        return finish

    def split(self, total: int, work: float, job: Callable[[int, int], T]) -> list[T]:
        """Calls `job(first, last)` on consecutive ranges that cover `total` items."""
        parts = min(self.worth(work), total)
        if parts <= 1:
            return [job(0, total)]
        edges = [total * part // parts for part in range(parts + 1)]
        pending = [self._submit(job, edges[i], edges[i + 1]) for i in range(1, parts)]
        try:
            own = job(0, edges[1])
        finally:
            futures.wait(pending)
        return [own, *(future.result() for future in pending)]
