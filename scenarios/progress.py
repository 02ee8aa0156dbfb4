"""Showing that long work is going on."""

import functools

from tqdm import tqdm

progress_bar = functools.partial(tqdm, delay=2, leave=False, disable=None)
"""A bar on a terminal's stderr that appears only on long work."""
