"""Where a stop line crosses a lane."""

import numpy as np

from routegym.geometry import norm, project

_PARALLEL_SIN = 0.2


def stop_point(centre: np.ndarray, line: np.ndarray | None) -> np.ndarray:
    """The point of a lane's centre (n, 2) that a stop line crosses, or comes closest to; with no line, its end."""
    if line is None or len(centre) < 2:
        return centre[-1]
    first, last = line[0, :2], line[-1, :2]
    start, step, across = centre[:-1], np.diff(centre, axis=0), last - first
    normal = across[::-1] * [1, -1]
    slope = step @ normal
    crosses = abs(slope) > _PARALLEL_SIN * norm(step) * norm(across)
    to_middle = project(*((first + last) / 2 - start).T, *step.T)[0]
    share = np.where(crosses, (first - start) @ normal / np.where(crosses, slope, 1), to_middle).clip(0, 1)
    points = start + share[:, None] * step
    return points[project(*(points - first).T, *across)[1].argmin()]
