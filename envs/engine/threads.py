"""Sharing the work of one step between threads.

A `ThreadPoolExecutor` passes the GIL to and fro several times for each job, which takes a tenth of a step.
"""

import functools
import threading
from collections.abc import Callable
from queue import SimpleQueue

_jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()


def share_out(work: Callable[[int], None], count: int, threads: int) -> None:
    """Call `work(i)` for each `i` below `count`, on this thread and on others, `threads` in all."""
    waiting = iter(range(count))
    errors: SimpleQueue[Exception | None] = SimpleQueue()

    def take_turns() -> None:
        for index in waiting:
            try:
                work(index)
            except Exception as error:
                errors.put(error)
            else:
                errors.put(None)

    for number in range(1, threads):
        _start(number)
        _jobs.put(take_turns)
    take_turns()
    for error in [errors.get() for _ in range(count)]:
        if error is not None:
            raise error


@functools.cache
def _start(number: int) -> None:
    threading.Thread(target=_serve, name=f"routegym-{number}", daemon=True).start()


def _serve() -> None:
    while True:
        _jobs.get()()
