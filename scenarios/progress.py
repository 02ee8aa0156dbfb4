"""Showing that long work is going on."""

import functools
import threading

from tqdm import tqdm


class _Bar(tqdm):
    """A bar with a lock of its own. From Python 3.14, tqdm's starts a process, which complains after Ctrl-C."""


_Bar.set_lock(threading.RLock())
progress_bar = functools.partial(_Bar, delay=2, leave=False, disable=None)
"""A bar on a terminal's stderr that appears only on long work."""
