"""Following a car along its route, so that a route that passes near itself is not confused with itself."""

from typing import NamedTuple, Protocol

import numpy as np

from routegym.arrays import Array, across, elementwise, first_least, pick
from routegym.geometry import project
from routegym.span import reach

_TIE_M = 1e-3  # paths this close are one lane; above float32 rounding, so NumPy and JAX choose alike


class Feet(NamedTuple):
    """The point of each on-route path that is closest to the car; each field is (..., paths)."""

    distance: Array
    arc: Array
    left: Array  # how far the car is to the left of the path


class Route(Protocol):
    """A batch of routes, laid out for searching. A route with fewer paths repeats its first."""

    @property
    def start(self) -> Array:
        """The arc length of the start on each path, (..., paths)."""

    @property
    def goal(self) -> Array:
        """The arc length of the goal on each path, (..., paths)."""

    def ends(self, cursor: Array, radius: Array) -> tuple[Array, Array, Array] | None:
        """The x, y and arc length of each path's last point, or `None` if no car has one within its reach."""

    def closest(self, x: Array, y: Array, cursor: Array, radius: Array, anywhere: Array | None) -> Feet:
        """Search each path within `radius` (...) of `cursor` (..., paths), or whole where `anywhere`."""

    def to_off_route(self, x: Array, y: Array, needed: Array) -> Array:
        """The distance to the closest off-route path. It may be too great where not `needed`."""

    def points(self, path: Array, arc: Array) -> tuple[Array, Array]:
        """The x and y at arc lengths (..., n) of one path (...), which goes straight on past its end."""


class Fix(NamedTuple):
    """Where a car is on its route."""

    x: Array  # (...): the position that is judged
    y: Array
    path: Array  # (...): the closest on-route path
    distance: Array  # (...): to that path
    arc: Array  # (...): on that path
    cursor: Array  # (..., paths): the arc length on every path
    left: Array  # (..., paths)


def pass_cost(squared: Array, arc: Array, cursor: Array, radius: Array) -> Array:
    """A squared distance, raised slightly far from the cursor: of two laps, the nearer one wins the tie."""
    excess = elementwise(arc).maximum(abs(arc - cursor) - radius / 2, 0)
    return squared + 0.2 * excess / (excess + 200)


def track(
    route: Route, cursor: Array, before: Array, now: Array, max_distance: float, lost: Array | None = None
) -> Fix:
    """Find the car after a step from `before` to `now`, on the stretches within its reach of `cursor`.

    Where `lost` is true, the paths count whole.
    """
    (x, y), dx, dy = now, now[0] - before[0], now[1] - before[1]
    radius = reach((dx * dx + dy * dy) ** 0.5, max_distance)
    distance, arc, left = route.closest(x, y, cursor, radius, lost)
    if (ends := route.ends(cursor, radius)) is None:
        path = first_least(distance, _TIE_M)
        return Fix(x, y, path, pick(distance, path), pick(arc, path), arc, left)

    # A step that passes the end of a path is judged where it comes closest to that end.
    share, squared = project(ends[0] - across(before[0]), ends[1] - across(before[1]), across(dx), across(dy))
    passed = (ends[2] - cursor <= across(radius)) & (share > 0) & (share < 1) & (np.sqrt(squared) < distance)
    distance, arc = np.where(passed, np.sqrt(squared), distance), np.where(passed, ends[2], arc)
    path = first_least(distance, _TIE_M)
    back = pick(passed * (1 - share), path)
    return Fix(x - back * dx, y - back * dy, path, pick(distance, path), pick(arc, path), arc, left)
