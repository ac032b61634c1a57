"""Share a pass among threads. The caller is thread 0, so a run on one thread starts no other."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def pool_for(threads: int) -> ThreadPoolExecutor:
    """The workers that make up this many threads with the caller's own."""
    return ThreadPoolExecutor(max(threads - 1, 1))


def on_each_thread(pool: Executor, threads: int, task: Callable[[int], T]) -> list[T]:
    """What the task returns for each thread's number, in order."""
    others = [pool.submit(task, thread) for thread in range(1, threads)]
    return [task(0), *(other.result() for other in others)]
