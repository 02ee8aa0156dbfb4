"""Ending the `routegym` command at once on Ctrl-C.

A `KeyboardInterrupt` cannot do that: it waits for compiled code to return, is swallowed if it is raised in a garbage
collector's callback, and prints a traceback if it is raised during imports. So the process exits without unwinding.
This module is imported before all others, and must stay quick to import.
"""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_clean_ups: list[Callable[[], object]] = []
_exiting = threading.RLock()


def is_command() -> bool:
    """Whether this process was started as `routegym` or `python -m routegym`."""
    if sys.argv[:1] == ["-m"]:  # as it is while Python imports the module's package
        module = sys.orig_argv[-len(sys.argv)]
        return module == "routegym" or (module.startswith("-") and module.endswith("mroutegym"))
    return bool(sys.argv) and os.path.basename(sys.argv[0]) in ("routegym", "routegym.exe")


def exit_on_signals() -> None:
    """From now on, Ctrl-C or SIGTERM ends this process. One that is ignored or already handled stays so."""
    defaults = (signal.SIG_DFL, signal.default_int_handler)
    numbers = [number for number in _SIGNALS if signal.getsignal(number) in defaults]
    if not numbers or threading.current_thread() is not threading.main_thread():
        return
    for number in numbers:
        signal.signal(number, lambda number, frame: _exit(number))
    if os.name == "posix":
        # Handlers run in the main thread, which may be in compiled code for long. Another thread is told at once.
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        threading.Thread(target=_watch, args=(reader, numbers), daemon=True).start()


@contextlib.contextmanager
def cleaning_up(clean_up: Callable[[], object]) -> Iterator[None]:
    """Call `clean_up` when the block ends, even if a signal ends the command first."""
    _clean_ups.append(clean_up)
    try:
        yield
    finally:
        clean_up()
        _clean_ups.remove(clean_up)


def _watch(reader: int, numbers: list[signal.Signals]) -> None:
    while True:
        (number,) = os.read(reader, 1)
        if number in numbers:
            _exit(number)


def _exit(number: int) -> None:
    with _exiting:  # whichever thread comes second stops here
        try:
            for clean_up in _clean_ups[::-1]:
                clean_up()
            new_line = b"\n" if os.isatty(2) else b""  # past "^C" or a progress bar
            os.write(2, new_line + b"routegym: interrupted\n")
        finally:
            os._exit(128 + number)
