"""Goal regions: the outlines that a task's car has to enter."""

from routegym.arrays import Array, namespace
from routegym.geometry import box_meets_segment

_TOUCH_M = 0.5  # a car whose centre passes this close to a region has its body well inside


def passes_edge(x0: Array, y0: Array, x: Array, y: Array, edge: Array) -> Array:
    """Whether a step from (x0, y0) to (x, y) crosses or touches an edge, given as x, y, dx and dy."""
    dx, dy = x - x0 + 1e-4, y - y0  # so that a standing car has a heading too
    length = namespace(x).sqrt(dx * dx + dy * dy)
    size = length + 2 * _TOUCH_M, 2 * _TOUCH_M
    return box_meets_segment(x - dx / 2, y - dy / 2, dx / length, dy / length, size, edge)
