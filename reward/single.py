"""One car's route on plain floats. NumPy's cost for each call outweighs the few segments that a step has to search."""

import math
from bisect import bisect_left

import numpy as np

from routegym.arrays import Array
from routegym.reward.table import ONE_PASS_M, RouteTable, foot
from routegym.reward.tracking import Feet

_FEW = 20  # segments; NumPy searches more than this faster


class SingleRoute:
    """An unbatched `RouteTable` as a `Route` with floats for (...), and tuples for (..., paths)."""

    def __init__(self, table: RouteTable):
        self.table, self.start, self.goal = table, table.start.tolist(), table.goal.tolist()
        self._paths = list(zip(table.base.tolist(), table.first.tolist(), table.last.tolist(), strict=True))
        self._last_arcs, self._keys = table.tips[2].tolist(), table.keys.tolist()
        # Each path's last window: its first and end segment, and their columns.
        self._kept: list[tuple[int, int, list[list[float]]]] = [(0, 0, [])] * len(self._paths)

    def ends(self, cursor: Array, radius: float) -> Array | None:
        for last, arc in zip(self._last_arcs, cursor, strict=True):
            if last - arc <= radius:
                return self.table.tips
        return None

    def closest(self, x: float, y: float, cursor: Array, radius: float, anywhere: bool | None) -> Feet:
        keys, feet, count = self._keys, [], 0
        for path, (base, first, last) in enumerate(self._paths):
            arc = cursor[path]
            window, tie = (arc - radius, arc + radius), (arc, radius) if radius > ONE_PASS_M else None
            first = bisect_left(keys, window[0] + base, first + 1, last + 1) - 1
            end = bisect_left(keys, window[1] + base, first + 1, last + 1)
            if anywhere or (count := count + end - first) > _FEW:
                lost = np.True_ if anywhere else None
                found = self.table.closest(np.float64(x), np.float64(y), np.array(cursor), np.float64(radius), lost)
                return Feet(*[tuple(field.tolist()) for field in found])
            if self._kept[path][:2] != (first, end):
                self._kept[path] = first, end, self.table.segments[:, first:end].T.tolist()
            _, squared, arc, side = min([foot(x, y, segment, window, tie) for segment in self._kept[path][2]])
            feet.append((distance := math.sqrt(squared), arc, math.copysign(distance, side)))
        return Feet(*zip(*feet, strict=True))

    def to_off_route(self, x: float, y: float, needed: bool) -> float:
        return float(self.table.to_off_route(np.float64(x), np.float64(y), np.True_)) if needed else math.inf

    def points(self, path: Array, arc: Array) -> tuple[Array, Array]:
        return self.table.points(path, arc)
