"""Projecting a car on a route: how far a search reaches, and the one rule that settles ties.

Of points that are equally close, the one nearest to where the car is expected wins. With a cursor, that is a
little ahead of the cursor. Without one, as in the metrics, it is the beginning, so the first wins.
"""

from typing import NamedTuple

import numpy as np

from routegym.arrays import Array, elementwise, least
from routegym.geometry import project

MAX_DISTANCE_M = 5.0  # the off-route metric's default limit, which suits a full-sized car
TIE_SHARE = 0.002  # of the squared reach: the most that `tie_cost` adds


class Projection(NamedTuple):
    """The point of each lane that is closest to the car. Each field is (..., lanes)."""

    distance: Array
    arc: Array
    left: Array  # how far the car is to the left of the lane's centre
    outside: Array  # how far it is beyond the lane's edge; the distance, if the lane has no width


def reach(moved: Array, max_distance: Array) -> Array:
    """How far along a path, either way, the closest point can move in one step.

    Inside a right-angle corner it jumps by twice the car's distance from the path.
    """
    return 2 * (moved + max_distance)


def project_within(
    x: Array, y: Array, dx: Array, dy: Array, arc: Array, next_arc: Array, low: Array, high: Array
) -> tuple[Array, Array]:
    """`project`, on the part of a segment that lies between the arc lengths `low` and `high`."""
    xp, length = elementwise(arc), next_arc - arc
    return project(x, y, dx, dy, xp.maximum((low - arc) / length, 0), xp.minimum((high - arc) / length, 1))


def tie_cost(squared: Array, arc: Array, cursor: Array, radius: Array) -> Array:
    """A squared distance, raised just enough to settle ties. `radius` is the step's `reach`."""
    ahead = (arc - cursor) / radius
    # A route that retraces itself ties but for rounding.
    rounding = 2e-5 if getattr(squared, "itemsize", 8) == 4 else 1e-10
    # Two laps of one road differ by centimetres through their sampling, and the other lap is far from the cursor.
    far = elementwise(ahead).maximum(abs(ahead) - 0.5, 0)
    return squared + radius * radius * (rounding * abs(ahead - 0.5) + TIE_SHARE * far / (far + 20))


def first_closest(distance: Array) -> Array:
    """The index of the first distance along the last axis that equals the least, but for rounding."""
    rounding_m = 1e-9 if distance.dtype == np.float64 else 1e-4
    return (distance <= least(distance)[..., None] + rounding_m).argmax(axis=-1)
