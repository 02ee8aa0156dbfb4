"""Routes laid out for NumPy, so that a step touches only the segments within the car's reach."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from routegym.arrays import Array, across, elementwise, padded_runs, pick
from routegym.geometry import norm, project
from routegym.metrics.route import PARKED_M
from routegym.reward import RewardConfig
from routegym.reward.tracking import Feet, pass_cost, track
from routegym.span import route_span
from routegym.state import SimulatorState

_MIN_SPACING_M = 0.1  # closer points are thinned out, which bounds the segments within reach
ONE_PASS_M = 20.0  # a search radius so short that no road laps itself within it
_NOWHERE = np.array([[1e15, 1e15, 0.0], [2e15, 1e15, 1.0]])


def _thinned(line: np.ndarray) -> np.ndarray:
    """A line without its repeated points, or those that crowd."""
    gap = line[1:, 2] - line[:-1, 2]
    if (gap >= _MIN_SPACING_M).all():
        return line
    first_in_bin = np.diff(np.floor(line[:, 2] / _MIN_SPACING_M + 1e-6), prepend=-np.inf) > 0
    line = line[first_in_bin | np.append(gap > _MIN_SPACING_M, True)]
    return line[np.diff(line[:, 2], prepend=-np.inf) > 0]


def _usable(lines: list[np.ndarray]) -> list[np.ndarray]:
    if not all(np.isfinite(line).all() for line in lines):
        raise ValueError("no usable route: a valid point of sdc_paths is not finite")
    return [_thinned(line) for line in lines]


def _segments(line: np.ndarray) -> np.ndarray:
    """Rows of x, y, arc length and their steps to the next point."""
    line = line if len(line) > 1 else line[[0, 0]]
    return np.concat([line[:-1], line[1:] - line[:-1]], axis=1).T


def foot(x: Array, y: Array, segment: Any, window: Any, tie: Any) -> tuple[Array, Array, Array, Array]:
    """The point of a segment that is closest to (x, y), between the arc lengths of `window`.

    Returns the cost by which it competes with other segments', its squared distance, its arc length, and a
    number that is positive if (x, y) is to its left. `tie` is the cursor and radius for `pass_cost`, or `None`.
    """
    x0, y0, begin, dx, dy, length = segment
    x, y, low, high = x - x0, y - y0, 0, 1
    if window is not None:
        xp = elementwise(begin)
        low, high = xp.maximum((window[0] - begin) / length, 0), xp.minimum((window[1] - begin) / length, 1)
    share, squared = project(x, y, dx, dy, low, high)
    arc = begin + share * length
    cost = squared - 1e-9 * arc  # where a route retraces itself exactly, the car is on its way back
    return cost if tie is None else pass_cost(cost, arc, *tie), squared, arc, dx * y - dy * x


class RouteTable(NamedTuple):
    """One route or a batch of them; see `Route`. All their segments lie end to end in `segments`."""

    segments: np.ndarray  # (6, segments)
    keys: np.ndarray  # (segments,): arc length plus its path's base, which makes it sorted throughout
    base: np.ndarray  # (..., paths)
    first: np.ndarray  # (..., paths): each path's first and last segment
    last: np.ndarray
    off_first: np.ndarray  # (..., 1): the same for all off-route paths together
    off_last: np.ndarray
    start: np.ndarray
    goal: np.ndarray
    tips: np.ndarray  # (3, ..., paths): the x, y and arc length of each path's last point

    @classmethod
    def _of(cls, state: SimulatorState, xy: np.ndarray, max_distance: float) -> "RouteTable":
        if state.sdc_paths is None:
            raise ValueError("no usable route: the state's sdc_paths is None")
        lines = [line for line in _usable(state.sdc_paths.polylines(on_route=True)) if len(line) > 1]
        if not lines:
            raise ValueError("no usable route: no on-route path has two distinct valid points")
        log = np.asarray(state.log_xy, np.float64)[np.asarray(state.log_valid, bool)]
        if not len(log):
            raise ValueError("no usable route: the log has no valid position, so there is no goal")
        # A car that starts partway along its log, as after a warm-up, is paid from where it is.
        gaps = norm(log[:-1] - xy)
        passed = int((gaps <= gaps.min() + PARKED_M).argmax()) if len(gaps) else -1
        log = np.concat([[xy], log[passed + 1 :]])
        start, goal = route_span(lines, log, max_distance)
        # On a path along which the log gets nowhere, every place would count as the goal.
        if (leads_on := goal - start > PARKED_M).any():
            lines, start, goal = list(itertools.compress(lines, leads_on)), start[leads_on], goal[leads_on]
        off_route = _usable(state.sdc_paths.polylines(on_route=False)) or [_NOWHERE]
        segments = np.ascontiguousarray(np.concat([_segments(line) for line in lines + off_route], axis=1))
        counts = np.array([len(line) - 1 for line in lines])
        last = np.cumsum(counts) - 1
        begins, ends = (np.array([line[i] for line in lines]) for i in (0, -1))
        tops = np.cumsum(ends[:, 2] - begins[:, 2] + 1)
        base = tops - ends[:, 2]
        keys = np.full(segments.shape[1], tops[-1] + 1)
        keys[: last[-1] + 1] = segments[2, : last[-1] + 1] + np.repeat(base, counts)
        off = last[-1:] + 1, np.array([len(keys) - 1])
        return cls(segments, keys, base, last - counts + 1, last, *off, start, goal, ends.T)

    @classmethod
    def stack(cls, tables: list["RouteTable"]) -> "RouteTable":
        """Unbatched routes as one batch, with as much room again for `put`."""
        shape, room = (len(tables), max(len(t.start) for t in tables)), 2 * sum(len(t.keys) for t in tables)
        base, start, goal = np.zeros((3, *shape))
        (first, last), (off_first, off_last) = np.zeros((2, *shape), int), np.zeros((2, len(tables), 1), int)
        segments, keys, tips = np.zeros((6, room)), np.full(room, np.inf), np.zeros((3, *shape))
        batch = cls(segments, keys, base, first, last, off_first, off_last, start, goal, tips)
        for row, table in enumerate(tables):
            batch.put(row, table)
        return batch

    def put(self, row: int, table: "RouteTable") -> bool:
        """Make `table` the route of one row of this batch, in place. Returns false if there is no room for it."""
        used, count, paths = int(self.keys.searchsorted(np.inf)), len(table.start), self.start.shape[1]
        if (end := used + len(table.keys)) > len(self.keys) or count > paths:
            return False
        lift, path = self.keys[used - 1] if used else 0.0, padded_runs(np.array([count]), paths)[0]
        self.segments[:, used:end], self.keys[used:end] = table.segments, table.keys + lift
        self.first[row], self.last[row] = table.first[path] + used, table.last[path] + used
        self.off_first[row], self.off_last[row] = table.off_first + used, table.off_last + used
        self.base[row], self.start[row], self.goal[row] = table.base[path] + lift, table.start[path], table.goal[path]
        self.tips[:, row] = table.tips[:, path]
        return True

    @classmethod
    def begin(cls, state: SimulatorState, config: RewardConfig, xy: np.ndarray) -> tuple["RouteTable", np.ndarray]:
        """The route and the cursor of an episode that starts at `xy`. Raises if it cannot be driven."""
        if state.shape:
            raise ValueError(f"expected the state of one env, not a batch of shape {state.shape}")
        if not state.valid:
            raise ValueError("the car's position is not valid at reset")
        route = cls._of(state, xy, config.max_distance)
        cursor = np.clip(route.start, route.segments[2, route.first], route.tips[2])
        fix = track(route, cursor, xy, xy, config.max_distance)
        if config.off_route_metric.value(fix.distance, route.to_off_route(fix.x, fix.y, np.True_)):
            why = f"the car starts off route, {fix.distance:.1f} m from it"
            if fix.distance > config.max_distance:
                raise ValueError(f"{why} (max_distance is {config.max_distance:g})")
            raise ValueError(f"{why} and closer to an off-route path")
        if (left := route.goal[fix.path] - fix.arc) <= max(config.goal_tolerance, PARKED_M):
            raise ValueError(
                f"the car is already at the goal, which is {left:.1f} m ahead (is the route in driving order?)"
            )
        return route, fix.cursor

    def ends(self, cursor: Array, radius: Array) -> Array | None:
        return self.tips if np.count_nonzero(self.tips[2] - cursor <= across(radius)) else None

    def closest(self, x: Array, y: Array, cursor: Array, radius: Array, anywhere: Array | None) -> Feet:
        x, y, radius = x[..., None], y[..., None], radius[..., None]
        window = np.array([cursor - radius, cursor + radius])
        first, last = self._segment_at(window)
        tie = (cursor, radius) if radius.max() > ONE_PASS_M else None
        feet = self._search(x, y, first, last, window, tie)
        if anywhere is not None and anywhere.any():
            rows = anywhere
            tie = cursor[rows], radius[rows]
            whole = self._search(x[rows], y[rows], self.first[rows], self.last[rows], None, tie)
            for field, found in zip(feet, whole, strict=True):
                field[rows] = found
        return feet

    def to_off_route(self, x: Array, y: Array, needed: Array) -> Array:
        if not np.count_nonzero(needed):
            return np.inf
        distance = np.full(needed.shape, np.inf)
        at = x[needed][..., None], y[needed][..., None], self.off_first[needed], self.off_last[needed]
        distance[needed] = self._search(*at, None, None).distance[..., 0]
        return distance[()]

    def points(self, path: Array, arc: Array) -> tuple[Array, Array]:
        x, y, begin, dx, dy, length = self.segments[:, self._segment_at(arc, path)]
        share = (arc - begin) / length
        return x + share * dx, y + share * dy

    def _segment_at(self, arc: Array, path: Array | None = None) -> Array:
        base, first, last = self.base, self.first, self.last
        if path is not None:
            base, first, last = (pick(field, path)[..., None] for field in (base, first, last))
        return np.minimum(np.maximum(self.keys.searchsorted(arc + base) - 1, first), last)

    def _search(self, x: Array, y: Array, first: Array, last: Array, window: Array | None, tie: Array | None) -> Feet:
        index = np.minimum(first[..., None] + np.arange((last - first).max() + 1), last[..., None])
        window, tie = (None if pair is None else (pair[0][..., None], pair[1][..., None]) for pair in (window, tie))
        cost, squared, arc, side = foot(x[..., None], y[..., None], self.segments.take(index, axis=1), window, tie)
        best = cost.argmin(axis=-1) + np.arange(0, index.size, index.shape[-1]).reshape(first.shape)
        distance = np.sqrt(squared.take(best))
        return Feet(distance, arc.take(best), np.copysign(distance, side.take(best)))
