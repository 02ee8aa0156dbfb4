"""Worker processes that never outlive their parent, however it ends.

`ProcessPoolExecutor` leaves its workers running if the parent is killed, cannot stop one in the middle of a job, and
lets Ctrl-C reach them while they start.
"""

import collections
import contextlib
import itertools
import os
import pickle
import queue
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, TypeVar

from routegym import interrupts

_T = TypeVar("_T")


def map_files(function: Callable[[Path], _T], files: Sequence[Path], workers: int) -> Generator[_T, None, None]:
    """`function` of each file, in order, from up to `workers` processes. Closing the generator ends them."""
    workers = min(workers, len(files))
    if workers < 2:
        yield from map(function, files)
        return
    idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()

    def run(file: Path) -> _T:
        worker = idle.get()
        try:
            return worker.call(function, file)
        finally:
            idle.put(worker)

    with contextlib.ExitStack() as started, ThreadPoolExecutor(workers) as threads, contextlib.ExitStack() as running:
        for _ in range(workers):
            worker = started.enter_context(contextlib.closing(_Worker()))
            running.enter_context(interrupts.cleaning_up(worker.process.kill))  # which also frees its thread
            idle.put(worker)
        jobs = (threads.submit(run, file) for file in files)
        pending = collections.deque(itertools.islice(jobs, 2 * workers))  # bounded, so that memory stays flat
        while pending:
            yield pending.popleft().result()
            pending.extend(itertools.islice(jobs, 1))


class _Worker:
    """A new Python process, since a fork of one that has run JAX can hang."""

    def __init__(self) -> None:
        self.process: Any = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            process_group=0 if os.name == "posix" else None,  # Ctrl-C goes to the terminal's group, and not here
        )

    def call(self, function: Callable[[Path], _T], file: Path) -> _T:
        try:
            _send((function, file), self.process.stdin)
            result, error = pickle.load(self.process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            self.process.kill()
            status = self.process.wait()
            raise ChildProcessError(f"{file}: the process that was reading it ended with status {status}") from None
        if error is not None:
            raise error
        return result

    def close(self) -> None:
        with contextlib.suppress(OSError):  # a job may be left in the pipe
            self.process.stdin.close()
        self.process.stdout.close()
        self.process.wait()


def _send(message: Any, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def serve() -> None:
    """Be a worker: take jobs from standard input, and answer on standard output."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not get among the answers
    jobs: queue.SimpleQueue[tuple[Callable[[Path], Any], Path]] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                jobs.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(1)  # the pipe has closed, so the parent is gone: stop, even in the middle of a job

    threading.Thread(target=listen, daemon=True).start()
    while True:
        function, file = jobs.get()
        answer: tuple[Any, Exception | None]
        try:
            answer = function(file), None
        except Exception as error:
            error.add_note(f"In the process that read {file}:\n{traceback.format_exc()}")
            answer = None, error
        try:
            _send(answer, answers)
        except BrokenPipeError:
            os._exit(1)
