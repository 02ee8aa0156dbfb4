"""Finding cars on a `Route`: where they start, and where they are after a step."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from routegym.arrays import Array, across, namespace, pick
from routegym.projection import Projection, reach
from routegym.table import Point, Query, if_any

if TYPE_CHECKING:
    from routegym.route import Route

_GRID = 0.85  # of a loop, where a starting grid can begin
_CROSSING_COS = 0.9  # two stretches cross if they are less parallel than this


class Ends(NamedTuple):
    """The last point of each lane, or on a circuit its point at the goal. Each field is (..., lanes)."""

    x: Array
    y: Array
    arc: Array


class Crossing(NamedTuple):
    """The other stretch of a circuit, for a car that starts where it crosses itself."""

    x: Array  # (...): that stretch's direction less the one assumed; zero if there is none, or the car has moved
    y: Array
    shift: Array  # (..., lanes): the arc length from the assumed start to that stretch's


class Span(NamedTuple):
    """The part of a route that one episode has to cover."""

    start: Array  # (..., lanes): arc length
    goal: Array
    ends: Ends | None = None  # `None` if no car gets that far
    crossing: Crossing | None = None


def begin(route: "Route", x: Array, y: Array, max_distance: Array, wanted: Array = True) -> tuple[Span, Array]:
    xp, lanes, lines = namespace(x, route.scale), route.lanes, route.on_route
    x, y, limit, closed = across(x), across(y), across(max_distance), lanes.lap > 0
    radius = reach(0 * x, limit)

    # A car at the route's beginning is on its first stretch, whatever else passes there.
    away = xp.hypot(lanes.start_x - x, lanes.start_y - y).min(axis=-1, keepdims=True) > limit
    cursor = xp.maximum(lanes.start, lines.begin) + 0 * x
    away = away & across(wanted)
    if xp is not np or away.any():
        whole = Query(x, y, lines.begin + 0 * x, xp.where(closed, lanes.lap, lines.end), cursor, radius)
        cursor = xp.where(away, _find(route, whole, away).arc, cursor)
    found = _find(route, Query(x, y, *_window(route, cursor, radius, -xp.inf), cursor, radius))

    # A lane that begins farther on must not pay for more of the route than it covers.
    lane = (found.distance - found.edge).argmin(axis=-1)
    abreast = lanes.start + across(pick(found.arc - lanes.start, lane))
    start = xp.where(~closed & (abreast < lines.begin - limit), abreast, found.arc)
    # On a loop with a gap, a car that is nearly at the goal is on the grid behind the line.
    goal = xp.where(lanes.whole_laps, start + lanes.goal, lanes.goal + lanes.lap * (start > _GRID * lanes.goal))
    ends = Ends(
        x=xp.where(lanes.whole_laps, found.x, lanes.end_x),
        y=xp.where(lanes.whole_laps, found.y, lanes.end_y),
        arc=xp.where(closed, goal, lines.end),
    )
    crossing = _crossing(route, x, y, found, lane, limit, across(wanted) & lanes.whole_laps)
    return Span(start, goal, ends, crossing), found.arc


def _crossing(route: "Route", x: Array, y: Array, found: Point, lane: Array, limit: Array, wanted: Array) -> Crossing:
    xp, lap, clear = namespace(found.arc), route.lanes.lap, 2 * reach(0, limit)
    wanted = xp.broadcast_to(wanted & (lap > 2 * clear), found.arc.shape)
    if xp is np and not wanted.any():
        return Crossing(0 * found.arc[..., 0], 0 * found.arc[..., 0], 0 * found.arc)
    low, high = found.arc + clear, found.arc + xp.maximum(lap - clear, clear)
    other = _find(route, Query(x, y, low, high, low, clear / 100), wanted)
    own_length, other_length = xp.hypot(found.dx, found.dy), xp.hypot(other.dx, other.dy)
    crosses = abs(found.dx * other.dx + found.dy * other.dy) < _CROSSING_COS * own_length * other_length
    crosses = crosses & wanted & (other.distance <= xp.where(other.edge > 0, other.edge, limit))
    return Crossing(
        x=pick(xp.where(crosses, other.dx / other_length - found.dx / own_length, 0), lane),
        y=pick(xp.where(crosses, other.dy / other_length - found.dy / own_length, 0), lane),
        shift=xp.where(wanted, other.arc - found.arc, 0),
    )


def closest(
    route: "Route", x: Array, y: Array, cursor: Array, radius: Array, span: Span, anywhere: Array
) -> Projection:
    xp, lap, lines = namespace(x, cursor), route.lanes.lap, route.on_route
    x, y, radius = across(x), across(y), across(radius)
    low, high = _window(route, cursor, radius, span.start)
    if anywhere is None or (xp is np and not np.any(anywhere)):
        found = _find(route, Query(x, y, low, high, cursor, radius))
    else:
        # On a circuit, that is one lap. It stops short of the goal, so a car put back at its start is at its start.
        anywhere = across(xp.asarray(anywhere))
        farthest = xp.minimum(cursor + lap / 2, span.goal - across(route.scale))
        low = xp.where(anywhere, xp.where(lap > 0, xp.maximum(farthest - lap, span.start), lines.begin), low)
        high = xp.where(anywhere, xp.where(lap > 0, farthest, lines.end), high)
        found = _find(route, Query(x, y, low, high, cursor, radius), anywhere, others=True)
    return Projection(found.distance, found.arc, found.left, found.distance - found.edge)


def _window(route: "Route", cursor: Array, radius: Array, start: Array) -> tuple[Array, Array]:
    """The arc lengths within reach. A circuit begins at the start, and half a lap on is half a lap back."""
    xp, lap, lines = namespace(cursor), route.lanes.lap, route.on_route
    low = xp.maximum(cursor - radius, xp.where(lap > 0, xp.maximum(cursor - lap / 2, start), lines.begin))
    high = xp.minimum(cursor + radius, xp.where(lap > 0, cursor + lap / 2, lines.end))
    return low, high


def _find(route: "Route", query: Query, far: Array = None, others: bool = False) -> Point:
    """Each lane's closest point in the query's stretch.

    `far` marks the cars whose stretch is long. If it is given, the rest are searched only with `others`.
    """
    xp, lap = namespace(query.low), route.lanes.lap
    table, lines = route.table.flattened(route.on_route)
    passed = xp.floor(query.low / xp.where(lap > 0, lap, 1)) * lap
    query = query._replace(low=query.low - passed, high=query.high - passed, cursor=query.cursor - passed)
    if far is None:
        segment = table.search(lines, query)
    elif others:
        segment = table.search(lines, query._replace(high=xp.where(far, query.low, query.high)))
    else:
        segment = xp.broadcast_to(lines.first, query.low.shape)
    if far is not None:
        segment = table.search_far(lines, query, far, segment)
    found = table.point(segment, query)
    return found._replace(arc=found.arc + passed)


def near_end(span: Span, cursor: Array, radius: Array) -> bool:
    assert span.ends is not None
    return namespace(cursor) is not np or bool((span.ends.arc - cursor <= across(radius)).any())


def to_off_route(route: "Route", x: Array, y: Array, needed: Array) -> Array:
    xp, needed = namespace(x, route.scale), needed & route.has_off_route

    def search() -> Array:
        table, lines = route.table.flattened(route.off_route)
        query = Query(across(x), across(y), lines.begin + 0 * across(x), lines.end)
        segment = table.search_far(lines, query, across(needed), xp.broadcast_to(lines.first, query.low.shape))
        return xp.where(needed, table.point(segment, query).distance[..., 0], xp.inf)[()]

    return if_any(needed, search, xp.full_like(x, xp.inf)[()])
