"""A spatial hash of line segments: which of them can be near a point, with no search."""

from typing import NamedTuple

import numpy as np

from routegym.arrays import Array, namespace, ranges
from routegym.geometry import project

CELL_M = 6.0


class Grid(NamedTuple):
    """Many owners' segments. An owner has a run of buckets, and a bucket has a run of entries."""

    buckets: np.ndarray  # (owners, 2): the first bucket, and one less than their count, a power of two
    starts: np.ndarray  # (buckets + 1,): the first entry of each
    entries: np.ndarray  # (entries,): indices of segments


def bucket_of(x: Array, y: Array, cell: float, first: Array, mask: Array) -> Array:
    """The bucket that holds every segment near (x, y). Cells that share one only add candidates."""
    xp = namespace(x)
    column, row = (xp.floor(value / cell).astype(xp.int32) for value in (x, y))
    mixed = (column * 7919 + row) * -1640531535  # the golden ratio's share of 2 ** 32, as an int32
    return first + ((mixed >> 8) & mask)


def build_grid(counts: np.ndarray, a: np.ndarray, b: np.ndarray, radius: np.ndarray, cell: float) -> Grid:
    """List each segment from `a` to `b` in the cells that come within its `radius`. `counts` is per owner."""
    step, radius = b - a, radius + 0.02  # float32 rounding may put a point in the next cell
    parts = np.maximum(np.ceil(abs(step).max(axis=1, initial=0) / (4 * cell)), 1).astype(int)
    segment, place = ranges(parts)  # long segments go part by part, as their bounding boxes are mostly empty
    length = step[segment] / parts[segment, None]
    middle, half = a[segment] + (place[:, None] + 0.5) * length, abs(length) / 2 + radius[segment, None]
    low = np.floor((middle - half) / cell)
    shape = (np.floor((middle + half) / cell) - low + 1).astype(int)
    part, place = ranges(shape[:, 0] * shape[:, 1])
    column, row = np.divmod(place, shape[:, 1][part])
    x, y, segment = (low[:, 0][part] + column + 0.5) * cell, (low[:, 1][part] + row + 0.5) * cell, segment[part]
    _, squared = project(x - a[:, 0][segment], y - a[:, 1][segment], step[:, 0][segment], step[:, 1][segment])
    near = squared <= (radius[segment] + cell * 0.5**0.5) ** 2
    segment, owner = segment[near], np.repeat(np.arange(len(counts)), counts)[segment[near]]

    sizes = 2 ** np.ceil(np.log2(np.bincount(owner, minlength=len(counts)) + 1)).astype(int)
    first = np.cumsum(sizes) - sizes
    keys = np.sort(bucket_of(x[near], y[near], cell, first[owner], sizes[owner] - 1) << 32 | segment)
    keys = keys[np.diff(keys, prepend=-1) > 0]
    starts = np.concat([[0], np.cumsum(np.bincount(keys >> 32, minlength=sizes.sum()))])
    return Grid(np.column_stack([first, sizes - 1]), starts, keys & 0xFFFFFFFF)
