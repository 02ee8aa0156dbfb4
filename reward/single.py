"""One car's route on plain floats. NumPy's cost for each call outweighs the few segments that a step has to search."""

import math
import operator
from bisect import bisect_left

import numpy as np

from routegym.arrays import Array
from routegym.following import Span
from routegym.projection import TIE_SHARE, Projection, tie_cost
from routegym.route import Route
from routegym.table import Table

_FEW = 300  # segments; NumPy searches more than this faster
_AHEAD = 32  # segments that are unpacked before they are needed


class SingleRoute:
    """An unbatched `Route` as a `Course` with floats for (...), and tuples for (..., lanes)."""

    def __init__(self, route: Route):
        self.route = route
        self.scale, self.half_width = float(route.scale), float(route.half_width)
        self.least_share = float(route.least_share)
        self._lanes = [_Lane(route, lane) for lane in range(len(route.lanes.lap))]
        self._has_off_route = route.has_off_route
        self._last_begun: tuple[tuple[float, float, float], Span, Array] | None = None

    def begin(self, x: float, y: float, max_distance: float, wanted: Array = True) -> tuple[Span, Array]:
        if self._last_begun is None or self._last_begun[0] != (x, y, max_distance):
            span, cursor = self.route.begin(np.float64(x), np.float64(y), max_distance)
            crossing = span.crossing if span.crossing and (span.crossing.x or span.crossing.y) else None
            span = Span(tuple(span.start.tolist()), tuple(span.goal.tolist()), span.ends, crossing)
            self._last_begun = (x, y, max_distance), span, tuple(cursor.tolist())
        return self._last_begun[1:]

    def near_end(self, span: Span, cursor: Array, radius: float) -> bool:
        assert span.ends is not None
        ends = span.ends.arc.tolist()
        return (ends[0] - cursor[0] if len(ends) == 1 else min(map(operator.sub, ends, cursor))) <= radius

    def closest(self, x: float, y: float, cursor: Array, radius: float, span: Span, anywhere: Array) -> Projection:
        if not anywhere and len(self._lanes) == 1:
            if only := self._lanes[0].closest(x, y, cursor[0], radius, span.start[0]):
                return Projection((only[0],), (only[1],), (only[2],), (only[3],))
        elif not anywhere:
            found = [lane.closest(x, y, cursor[i], radius, span.start[i]) for i, lane in enumerate(self._lanes)]
            if None not in found:
                return Projection(*zip(*found, strict=True))
        span = Span(np.array(span.start), np.array(span.goal))
        whole = self.route.closest(np.float64(x), np.float64(y), np.array(cursor), radius, span, anywhere)
        return Projection(*(tuple(field.tolist()) for field in whole))

    def to_off_route(self, x: float, y: float, needed: bool) -> float:
        if needed and self._has_off_route:
            return float(self.route.to_off_route(np.float64(x), np.float64(y), True))
        return math.inf

    def points(self, lane: Array, arc: Array) -> tuple[Array, Array]:
        """The x and y at arc lengths (n,) of a lane, which goes straight on past its end, or round again."""
        table, segment, share = self._lanes[lane].at(arc)
        return table.x[segment] + share * table.dx[segment], table.y[segment] + share * table.dy[segment]

    def edges(self, cursor: Array) -> tuple[np.ndarray, np.ndarray]:
        """The metres to each lane's left and right edge, at an arc length on each."""
        left, right = np.empty((2, len(cursor)))
        for i, lane in enumerate(self._lanes):
            table, segment, share = lane.at(cursor[i])
            left[i] = table.left[segment] + share * (table.next_left[segment] - table.left[segment])
            right[i] = table.right[segment] + share * (table.next_right[segment] - table.right[segment])
        return left, right


class _Lane:
    """One lane, with the segments around the car as lists."""

    def __init__(self, route: Route, lane: int):
        first, count, self.begin, self.end = (field[lane].item() for field in route.on_route)
        self.table = Table(*(column[first : first + count] for column in route.table))
        self.lap, self.next_arcs = route.lanes.lap[lane].item(), self.table.next_arc.tolist()
        self.first, self.shapes, self.edges = 0, [], []  # type: int, list[list[float]], list[list[float]]

    def at(self, arc: Array) -> tuple[Table, Array, Array]:
        """The lane's table, the segments that hold these arc lengths, and their shares of them."""
        table, arc = self.table, arc % self.lap if self.lap else arc
        segment = np.minimum(table.next_arc.searchsorted(arc), len(table.arc) - 1)
        return table, segment, (arc - table.arc[segment]) / (table.next_arc[segment] - table.arc[segment])

    def closest(self, x: float, y: float, cursor: float, radius: float, start: float) -> tuple[float, ...] | None:
        """`Route.closest`, spelled out for floats; `None` if too many segments are within reach."""
        if lap := self.lap:
            low, high = max(cursor - radius, cursor - lap / 2, start), cursor + min(radius, lap / 2)
            passed = low // lap * lap
            low, high, cursor = low - passed, high - passed, cursor - passed
        else:
            low, high, passed = cursor - radius, cursor + radius, 0.0
        last = len(self.next_arcs) - 1
        first = bisect_left(self.next_arcs, low, 0, last)
        end = bisect_left(self.next_arcs, high, first, last) + 1
        if end - first > _FEW:
            return None
        if first < self.first or end > self.first + len(self.shapes):
            self._unpack(max(first - 2, 0), end + _AHEAD)

        found = []
        for x0, y0, dx, dy, squared_length, arc, length, place in self.shapes[first - self.first : end - self.first]:
            x0, y0 = x - x0, y - y0
            share = (x0 * dx + y0 * dy) / squared_length
            share = 0.0 if share < 0 else 1.0 if share > 1 else share
            at = arc + share * length
            if not low <= at <= high:
                at = low if at < low else high
                share = (at - arc) / length
            x0, y0 = x0 - share * dx, y0 - share * dy
            found.append((x0 * x0 + y0 * y0, at, share, dx * y0 >= dy * x0, place))
        found.sort()
        best = found[0]
        if len(found) > 1 and found[1][0] < best[0] + TIE_SHARE * radius * radius:
            bound = tie_cost(best[0], best[1], cursor, radius)
            if found[1][0] <= bound:
                rivals = (point for point in found if point[0] <= bound)
                best = min(rivals, key=lambda point: tie_cost(point[0], point[1], cursor, radius))

        squared, at, share, on_left, place = best
        distance, (right, next_right, left, next_left) = math.sqrt(squared), self.edges[int(place)]
        if on_left:
            return distance, at + passed, distance, distance - left - share * (next_left - left)
        return distance, at + passed, -distance, distance - right - share * (next_right - right)

    def _unpack(self, first: int, end: int) -> None:
        rows = Table(*(column[first:end] for column in self.table))
        squared_length, length = np.maximum(rows.dx**2 + rows.dy**2, 1e-12), rows.next_arc - rows.arc
        shapes = rows.x, rows.y, rows.dx, rows.dy, squared_length, rows.arc, length, np.arange(len(length))
        self.first, self.shapes = first, np.array(shapes).T.tolist()
        self.edges = np.array([rows.right, rows.next_right, rows.left, rows.next_left]).T.tolist()
