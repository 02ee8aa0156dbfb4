"""The centre line and the width of a lane that is given by its two boundaries."""

import numpy as np

from routegym.geometry import arc_lengths, directions, interpolate, norm, project

_ABREAST_SIN = 0.2  # paired points are abreast if the rung between them slants less than this
_BLOCK = 128  # points projected at once


def centre_line(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points halfway between two boundaries (n, 2 or 3), and half the width at right angles to each."""
    if len(left) != len(right) or not _abreast(left, right):
        left, right = _paired(left, right)
    centre, rung = (left + right) / 2, (left - right)[:, :2]
    if len(centre) < 2:
        return centre, norm(rung) / 2
    heading = directions(centre)
    return centre, abs(heading[:, 0] * rung[:, 1] - heading[:, 1] * rung[:, 0]) / 2


def _abreast(left: np.ndarray, right: np.ndarray) -> bool:
    if len(left) < 2:
        return True
    rung = (left - right)[:, :2]
    slant = (directions(left + right) * rung).sum(axis=1)
    return bool((abs(slant) <= _ABREAST_SIN * norm(rung)).all())


def _paired(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The boundaries again, with a point on each that is opposite every point of the other."""
    left_arc, right_arc = arc_lengths(left), arc_lengths(right)
    ends = np.array([left_arc[-1], right_arc[-1]])
    # How far one boundary can get ahead of the other. The search keeps within it, as a lane may cross itself.
    lead = abs(ends[0] - ends[1]) + 4 * norm(left[[0, -1], :2] - right[[0, -1], :2]).max() + 5
    from_left = np.column_stack([left_arc, _opposite(left, left_arc, right, right_arc, lead)])
    from_right = np.column_stack([_opposite(right, right_arc, left, left_arc, lead), right_arc])
    rungs = np.concat([from_left, from_right])
    rungs = rungs[~np.isnan(rungs).any(axis=1)]
    rungs = np.maximum.accumulate(np.concat([[[0, 0]], rungs[rungs.sum(axis=1).argsort()], [ends]]))
    distinct = np.diff(rungs.sum(axis=1), append=np.inf) > 0.02
    rungs = rungs[distinct]
    rungs[0] = 0
    return interpolate(rungs[:, 0], left_arc, left), interpolate(rungs[:, 1], right_arc, right)


def _opposite(points: np.ndarray, arc: np.ndarray, line: np.ndarray, line_arc: np.ndarray, lead: float) -> np.ndarray:
    """The arc length of the point of `line` that is closest to each of `points`; NaN where that is one of its ends."""
    found = np.full(len(points), np.nan)
    for begin in range(0, len(points) if len(line) > 1 else 0, _BLOCK):
        block = slice(begin, begin + _BLOCK)
        at, (low, high) = arc[block, None], arc[block][[0, -1]]
        first = min(max(int(line_arc.searchsorted(low - lead)) - 1, 0), len(line) - 2)
        window = slice(first, max(int(line_arc.searchsorted(high + lead)) + 1, first + 2))
        part, part_arc = line[window], line_arc[window]
        x, y = points[block, :1] - part[:-1, 0], points[block, 1:2] - part[:-1, 1]
        share, squared = project(x, y, np.diff(part[:, 0]), np.diff(part[:, 1]))
        arcs = part_arc[:-1] + share * np.diff(part_arc)
        best = np.where(abs(arcs - at) <= lead, squared, np.inf).argmin(axis=1)
        found[block] = arcs[np.arange(len(best)), best]
    return np.where((found > 1e-6) & (found < line_arc[-1] - 1e-6), found, np.nan)
