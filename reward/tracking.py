"""Following a car along its route, so that a route that passes near itself is not confused with itself."""

import math
from typing import NamedTuple, Protocol

from routegym.arrays import Array, across, elementwise, first_least, namespace, pick, root
from routegym.following import Crossing, Ends, Span
from routegym.geometry import project
from routegym.projection import Projection, reach

_TIE_M = 1e-3  # lanes this close are one; above float32 rounding, so NumPy and JAX choose alike
_LUNGE_RATIO = 5.0  # of the longest step allowed: one that overshoots the goal by more is a jump all the same
_MOVED_M = 1e-3  # enough to tell which way a car faces


class Course(Protocol):
    """What the reward asks of a batch of routes. `Route` is one; the others are faster for their own cases."""

    @property
    def scale(self) -> Array:
        """See `Route`."""

    @property
    def half_width(self) -> Array:
        """See `Route`."""

    @property
    def least_share(self) -> Array:
        """See `Route`."""

    def begin(self, x: Array, y: Array, max_distance: Array, wanted: Array = True) -> tuple[Span, Array]:
        """The span and the cursor of a car that starts at (x, y). They may be wrong where not `wanted`."""

    def closest(self, x: Array, y: Array, cursor: Array, radius: Array, span: Span, anywhere: Array) -> Projection:
        """Search each lane within `radius` (...) of `cursor` (..., lanes), or whole where `anywhere` is true."""

    def near_end(self, span: Span, cursor: Array, radius: Array) -> bool:
        """Whether any car may have one of `span.ends` within its reach."""

    def to_off_route(self, x: Array, y: Array, needed: Array) -> Array:
        """The distance to the closest off-route path. It may be too great where not `needed`."""


class Location(NamedTuple):
    """Where a car is on its route."""

    x: Array  # (...): the position that is judged
    y: Array
    lane: Array  # (...): the closest
    distance: Array  # (...): to that lane's centre
    edge: Array  # (...): from that lane's centre to its edge on the car's side
    arc: Array  # (...): on that lane
    cursor: Array  # (..., lanes): the arc length on every lane
    left: Array  # (..., lanes)


class Move(NamedTuple):
    """A car's step in a straight line. Each field is (...)."""

    x: Array  # where it ends
    y: Array
    dx: Array
    dy: Array
    length: Array

    @classmethod
    def between(cls, x0: Array, y0: Array, x: Array, y: Array) -> "Move":
        dx, dy = x - x0, y - y0
        squared = dx * dx + dy * dy
        return cls(x, y, dx, dy, math.sqrt(squared) if isinstance(squared, float) else root(squared))


class Overshoot(NamedTuple):
    """Where a step comes closest to the end of each lane. Each field is (..., lanes)."""

    passes: Array  # whether that is before the step's own end, with the lane's end within reach
    share: Array  # of the step
    distance: Array

    @classmethod
    def of(cls, route: Course, span: Span, cursor: Array, move: Move, max_distance: Array) -> "Overshoot | None":
        """`None` if no car is near an end."""
        ends, radius = span.ends, reach(move.length, max_distance)
        if ends is None or not route.near_end(span, cursor, radius):
            return None
        x, y = ends.x - across(move.x - move.dx), ends.y - across(move.y - move.dy)
        share, squared = project(x, y, across(move.dx), across(move.dy))
        return cls((ends.arc - cursor <= across(radius)) & (share > 0) & (share < 1), share, root(squared))

    def driven(self, length: Array, allowed: Array, max_distance: Array) -> Array:
        """The metres of a step that count towards a jump: if it runs straight through an end, those before that."""
        in_line = self.distance <= across(max_distance) * self.share
        finishes = self.passes & in_line & across(length <= _LUNGE_RATIO * allowed)
        return length * namespace(self.share).where(finishes, self.share, 1).min(axis=-1)


def turned_at_crossing(span: Span, cursor: Array, move: Move) -> tuple[Span, Array]:
    """The span and the cursor, on whichever stretch of a crossing the car's first move is along."""
    crossing, ends = span.crossing, span.ends
    assert crossing is not None and ends is not None
    moved = move.length > _MOVED_M
    shift = crossing.shift * across(moved & (move.dx * crossing.x + move.dy * crossing.y > 0))
    xp = elementwise(move.length)
    settled = Crossing(xp.where(moved, 0.0, crossing.x), xp.where(moved, 0.0, crossing.y), crossing.shift)
    return Span(span.start + shift, span.goal + shift, Ends(ends.x, ends.y, ends.arc + shift), settled), cursor + shift


def locate(
    route: Course,
    span: Span,
    cursor: Array,
    move: Move,
    max_distance: Array,
    anywhere: Array = None,
    overshoot: Overshoot | None = None,
) -> Location:
    """Find the car after `move`, on the stretches within its reach of `cursor`, or on all where `anywhere`."""
    x, y = move.x, move.y
    distance, arc, left, outside = route.closest(x, y, cursor, reach(move.length, max_distance), span, anywhere)
    if overshoot is None and type(arc) is tuple and len(arc) == 1:  # one car on one lane, which has to be quick
        return Location(x, y, 0, distance[0], distance[0] - outside[0], arc[0], arc, left)
    if overshoot is None or span.ends is None:
        lane = first_least(outside, _TIE_M)
    else:
        # A step that passes the end of a lane is judged where it comes closest to that end.
        xp = namespace(overshoot.share)
        passed = overshoot.passes & (overshoot.distance < distance) & across(move.length > 0)
        outside = xp.where(passed, overshoot.distance - distance + outside, outside)
        distance = xp.where(passed, overshoot.distance, distance)
        arc = xp.where(passed, span.ends.arc, arc)
        lane = first_least(outside, _TIE_M)
        back = pick(passed * (1 - overshoot.share), lane)
        x, y = x - back * move.dx, y - back * move.dy
    nearest = pick(distance, lane)
    return Location(x, y, lane, nearest, nearest - pick(outside, lane), pick(arc, lane), arc, left)
