"""`Route`: where to drive, laid out for searching on NumPy or JAX."""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from routegym import checks, following, lanes
from routegym.arrays import Array, pick
from routegym.following import Span
from routegym.geometry import interpolate, norm
from routegym.projection import MAX_DISTANCE_M, Projection
from routegym.scale import scale_of
from routegym.span import PARKED_M, route_span
from routegym.state import Paths, SimulatorState, origin_near
from routegym.table import ARC, Lines, Table, X, Y
from routegym.tidy import nearly_closed, unhooked
from routegym.trees import mapped, put_padded

_NOWHERE = np.array([[1e9, 1e9, 0.0]])  # stands in for the off-route paths of a route that has none
_MODEL_EXTENT_M = 30.0  # a simulator's paths are a model's only if they fit in this,
_MODEL_SCALE = 0.2  # and are tighter than any road
_LEAST_SHARE = 0.8  # see `Route.least_share`


class Lanes(NamedTuple):
    """A route's lanes. Each field is (..., lanes), and a route with fewer lanes than its batch repeats its first."""

    start: Array  # the arc length abreast of the route's beginning; negative on a lane that begins later
    goal: Array  # on a circuit, the arc length of all laps
    lap: Array  # the length of one lap, or 0 on an open route, unless that is a loop with a gap after its goal
    start_x: Array
    start_y: Array
    end_x: Array
    end_y: Array

    @property
    def whole_laps(self) -> Array:
        """Whether the goal is whole laps from wherever a car starts."""
        return (self.lap > 0) & (self.goal >= self.lap)


class Route(NamedTuple):
    """Lanes to follow and paths that are wrong to take, as an immutable pytree with any batch shape.

    Build one with `from_points`, and a batch with `stack`.
    """

    origin: Array  # (..., 2), in map coordinates; everything else is relative to it
    scale: Array  # (...): what the default distances are multiplied by; 1 unless the route is small or tight
    half_width: Array  # (...): the farthest that an edge is from its lane's centre, or 0 without widths
    least_share: Array  # (...): of the way that it is paid for, what a car must have driven
    lanes: Lanes
    table: Table
    on_route: Lines  # one for each lane. A circuit's has two laps, so that any stretch lies in one piece.
    off_route: Lines  # one for all off-route paths

    @classmethod
    def from_points(cls, points: Any, width: Any = None, laps: int | None = None, off_route: Any = ()) -> "Route":
        """A route from points in driving order, in metres.

        Args:
            points: Rows of x and y, with or without z; objects with `.x` and `.y`; or rows of x, y and the metres
                to the right and the left edge. Or several parallel lanes of them, of which the first has the goal.
            width: The road's full width: a number, or one for each point. With several lanes, it is each lane's,
                and may be a list with an entry for each.
            laps: How many times to drive a circuit; by default, once.
            off_route: Paths that are wrong to take.
        """
        return cls.named("points", points, width, laps, off_route)

    @classmethod
    def named(cls, name: str, points: Any, width: Any, laps: int | None, off_route: Any) -> "Route":
        """`from_points`, with errors that call the points `name`."""
        laps = None if laps is None else checks.whole_number("laps", laps, minimum=1)
        lines, closed = lanes.read(name, points, width, laps)
        wrong = [lanes.measured(path[:, :2]) for path in lanes.polylines("off_route", off_route).values()]
        origin, (scale, real_share) = origin_near(lines[0][0, :2]), scale_of(lines[0], closed)
        for line in lines + wrong:
            line[:, :2] -= origin
        gapped = not closed and len(lines) == 1 and nearly_closed(lines[0])
        if not closed:
            lines = [lanes.measured(unhooked(line, MAX_DISTANCE_M * scale)) for line in lines]
        start, goal = np.zeros(len(lines)), np.array([line[-1, ARC] for line in lines])
        if gapped:
            lines = [lanes.measured(np.concat([lines[0], lines[0][:1]]))]
        lap = np.array([line[-1, ARC] for line in lines]) * (closed or gapped)
        lines, wrong = ([lanes.thinned(line, scale) for line in kind] for kind in (lines, wrong))
        if len(lines) > 1 and not closed:
            spans = route_span([line[:, : ARC + 1] for line in lines], lines[0][[0, -1], :2], MAX_DISTANCE_M * scale)
            start[1:], goal[1:] = spans[0][1:], spans[1][1:]
        route = cls._of(origin, scale, lines, wrong, start, goal * (laps or 1), lap)
        # Within the default limit, only cutting sharp corners or leaping across bends saves this much. A line that is
        # over a tenth noise is longer than any honest drive.
        return route._replace(least_share=np.float64(_LEAST_SHARE * min(real_share / 0.9, 1)))

    @classmethod
    def from_state(cls, state: SimulatorState, max_distance: float | None = None) -> "Route":
        """The route of an unbatched state: along its paths, from the SDC to the last position of its log."""
        if state.shape:
            raise ValueError(f"expected the state of one env, not a batch of shape {state.shape}")
        if state.sdc_paths is None:
            raise ValueError("no usable route: the state's sdc_paths is None")
        lines, wrong = (_usable(state.sdc_paths.polylines(on_route)) for on_route in (True, False))
        lines = [line for line in lines if len(line) > 1]
        if not lines:
            raise ValueError("no usable route: no on-route path has two distinct valid points")
        log = np.asarray(state.log_xy, np.float64)[np.asarray(state.log_valid, bool)]
        if not len(log):
            raise ValueError("no usable route: the log has no valid position, so there is no goal")
        # A car that starts partway along its log, as after a warm-up, is paid from where it is.
        xy = np.asarray(state.xy, np.float64)
        gaps = norm(log[:-1] - xy)
        passed = int((gaps <= gaps.min() + PARKED_M).argmax()) if len(gaps) else -1
        scale = _model_scale(lines)
        start, goal = route_span(lines, np.concat([[xy], log[passed + 1 :]]), max_distance or MAX_DISTANCE_M * scale)
        # On a path along which the log gets nowhere, every place would count as the goal.
        if (leads_on := goal - start > PARKED_M).any():
            lines, start, goal = list(itertools.compress(lines, leads_on)), start[leads_on], goal[leads_on]
        lines = [lanes.widened(lanes.thinned(line, scale)) for line in lines]
        return cls._of(np.asarray(state.origin, np.float64), scale, lines, wrong, start, goal, lap=0 * goal)

    @classmethod
    def _of(
        cls,
        origin: np.ndarray,
        scale: float,
        lines: list[np.ndarray],
        wrong: list[np.ndarray],
        start: np.ndarray,
        goal: np.ndarray,
        lap: np.ndarray,
    ) -> "Route":
        pieces = [lanes.end_to_end([line, line]) if lap.any() else [line] for line in lines]
        table, places = Table.of([*pieces, lanes.end_to_end(wrong or [_NOWHERE])])
        first = np.array([interpolate(at, line[:, ARC], line[:, :2]) for at, line in zip(start, lines, strict=True)])
        ends = np.where(goal < lap, goal, np.inf)
        last = np.array([interpolate(at, line[:, ARC], line[:, :2]) for at, line in zip(ends, lines, strict=True)])
        return cls(
            origin=origin,
            scale=np.float64(scale),
            least_share=np.float64(0),
            half_width=max(table.right.max(), table.left.max(), table.next_right.max(), table.next_left.max()),
            lanes=Lanes(start, goal, lap, first[:, X], first[:, Y], last[:, X], last[:, Y]),
            table=table,
            on_route=Lines(*(field[:-1] for field in places)),
            off_route=Lines(*(field[-1:] for field in places)),
        )

    @classmethod
    def stack(cls, routes: Iterable["Route"]) -> "Route":
        """Routes of one shape as a batch, on a new first axis. They are padded to the largest."""
        routes = list(routes)
        if not routes or not all(isinstance(route, Route) for route in routes):
            raise ValueError("routes must be a sequence of one Route or more")
        if len(shapes := {route.shape for route in routes}) > 1:
            raise ValueError(f"routes must have one batch shape, not {sorted(shapes)}")

        def stacked(*arrays: Array) -> np.ndarray:
            batch = np.empty((len(arrays), *max(map(np.shape, arrays))), arrays[0].dtype)
            for row, array in enumerate(arrays):
                put_padded(batch, row, np.asarray(array))
            return batch

        return mapped(stacked, *routes)

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch shape."""
        return np.shape(self.scale)

    @property
    def length(self) -> Array:
        """The metres from the first lane's beginning to the goal; on a circuit, those of all laps."""
        return self.lanes.goal[..., 0] - self.lanes.start[..., 0]

    @property
    def goal(self) -> np.ndarray:
        """Where the goal of an unbatched, open route is. Its lanes may go on past that."""
        first, goal = int(self.on_route.first[0]), float(self.lanes.goal[0])
        arcs = np.asarray(self.table.arc[first : first + int(self.on_route.count[0])])
        at = first + max(int(arcs.searchsorted(goal)) - 1, 0)
        piece = Table(*(float(field[at]) for field in self.table))
        share = (goal - piece.arc) / max(piece.next_arc - piece.arc, 1e-9)
        return np.asarray(self.origin) + np.array([piece.x + share * piece.dx, piece.y + share * piece.dy])

    @property
    def closed(self) -> Array:
        """Whether it is a circuit."""
        return self.lanes.whole_laps[..., 0]

    @property
    def has_off_route(self) -> Array:
        """Whether it has any off-route path."""
        return pick(self.table.x, self.off_route.first[..., 0]) != _NOWHERE[0, X]

    @property
    def paths(self) -> Paths:
        """An unbatched route's lanes and off-route paths, for the metrics."""
        if self.shape:
            raise ValueError(f"paths needs one route, not a batch of shape {self.shape}")
        table = Table(*map(np.asarray, self.table))
        here = np.column_stack([table.x, table.y]) + np.asarray(self.origin)
        there = here + np.column_stack([table.dx, table.dy])
        counts = np.asarray(self.on_route.count) // (2 if self.lanes.lap[0] else 1)
        on_route = [np.arange(at, at + count) for at, count in zip(self.on_route.first, counts, strict=True)]
        wrong = int(self.off_route.first[0]) + np.arange(int(self.off_route.count[0]))
        off_route = np.split(wrong, np.flatnonzero(table.arc[wrong[1:]] != table.next_arc[wrong[:-1]]) + 1)
        if not self.has_off_route:
            off_route = []
        paths = Paths.from_polylines(
            *([np.concat([here[run], there[run[-1:]]]) for run in runs] for runs in (on_route, off_route))
        )
        dx, dy = (paths.origin - self.origin).tolist()  # a lane that begins behind the start can have another
        return paths._replace(x=paths.x + dx, y=paths.y + dy, origin=np.asarray(self.origin))

    # What the reward asks of a route: see `routegym.reward.tracking.Course`.

    def begin(self, x: Array, y: Array, max_distance: Array, wanted: Array = True) -> tuple[Span, Array]:
        return following.begin(self, x, y, max_distance, wanted)

    def closest(self, x: Array, y: Array, cursor: Array, radius: Array, span: Span, anywhere: Array) -> Projection:
        return following.closest(self, x, y, cursor, radius, span, anywhere)

    def near_end(self, span: Span, cursor: Array, radius: Array) -> bool:
        return following.near_end(span, cursor, radius)

    def to_off_route(self, x: Array, y: Array, needed: Array) -> Array:
        return following.to_off_route(self, x, y, needed)


def _usable(lines: list[np.ndarray]) -> list[np.ndarray]:
    if not all(np.isfinite(line).all() for line in lines):
        raise ValueError("no usable route: a valid point of sdc_paths is not finite")
    moves = [line[1:, ARC] > line[:-1, ARC] for line in lines]
    return [line if moved.all() else line[np.append(True, moved)] for line, moved in zip(lines, moves, strict=True)]


def _model_scale(lines: list[np.ndarray]) -> float:
    """The scale of a simulator's paths. Those of full-sized roads keep the metric's limits, however short."""
    if any(np.ptp(line[:, :2], axis=0).max() > _MODEL_EXTENT_M for line in lines):
        return 1.0
    scale = max(scale_of(line, closed=False).factor for line in lines)
    return scale if scale < _MODEL_SCALE else 1.0
