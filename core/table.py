"""Lines as one table of segments, and its search on NumPy or JAX, which touches only those that can be closest."""

import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from routegym.arrays import Array, namespace, root
from routegym.geometry import project
from routegym.projection import project_within, tie_cost

X, Y, ARC, RIGHT, LEFT = range(5)
"""The columns of a line: a point, its arc length, and the metres to the road's edges."""

_JAX_CHUNK = 16  # segments that each car looks at in one round; a power of two
_NUMPY_ELEMENTS = 1 << 14  # segments of all cars in one round: temporaries stay in cache


class Lines(NamedTuple):
    """Where some lines are in a table. Each field is (..., lines)."""

    first: Array  # segment
    count: Array
    begin: Array  # arc length
    end: Array


class Query(NamedTuple):
    """Positions, and the stretch of a line to search for each. The fields broadcast against `Lines`."""

    x: Array
    y: Array
    low: Array  # arc length
    high: Array
    cursor: Array = None  # with `radius`, for `tie_cost`; `None` if only the distance matters
    radius: Array = None


class Point(NamedTuple):
    """The point of a line that a search found."""

    x: Array
    y: Array
    arc: Array
    dx: Array  # along its segment
    dy: Array
    distance: Array
    left: Array  # how far the position is to its left
    edge: Array  # the metres to the road's edge on the position's side


class Table(NamedTuple):
    """The segments of some lines, end to end. Each field is (..., segments), with a chunk to spare."""

    x: Array
    y: Array
    dx: Array
    dy: Array
    arc: Array
    next_arc: Array
    right: Array
    next_right: Array
    left: Array
    next_left: Array
    bucket: Array  # a line of n segments is cut into n equal stretches: the segment in which each begins

    @classmethod
    def of(cls, lines: list[list[np.ndarray]]) -> tuple["Table", Lines]:
        """The table of lines that each come in pieces. Arc length rises by at least the gap between two pieces."""
        pieces = [piece for line in lines for piece in line]
        here = np.concat([piece[:-1] for piece in pieces]).T.copy()
        there = np.concat([piece[1:] for piece in pieces]).T.copy()
        count = np.array([sum(len(piece) - 1 for piece in line) for line in lines])
        first = np.cumsum(count) - count
        places = Lines(first, count, here[ARC, first], there[ARC, first + count - 1])
        buckets = [
            there[ARC, at : at + size].searchsorted(begin + (end - begin) / size * np.arange(size))
            for at, size, begin, end in zip(*places, strict=True)
        ]
        table = cls(
            x=here[X],
            y=here[Y],
            dx=there[X] - here[X],
            dy=there[Y] - here[Y],
            arc=here[ARC],
            next_arc=there[ARC],
            right=here[RIGHT],
            next_right=there[RIGHT],
            left=here[LEFT],
            next_left=there[LEFT],
            bucket=np.concat(buckets),
        )
        return Table(*(np.concat([column, column[-1:].repeat(_JAX_CHUNK)]) for column in table)), places

    def flattened(self, lines: Lines) -> tuple["Table", Lines]:
        """A batch of tables as one, and where the lines are in that."""
        *batch, size = self.x.shape
        if not batch:
            return self, lines
        offset = size * np.arange(math.prod(batch)).reshape(*batch, 1)
        return Table(*(column.reshape(-1) for column in self)), lines._replace(first=lines.first + offset)

    def point(self, segment: Array, query: Query) -> Point:
        """The point of a segment that is closest to the query's position, within its stretch."""
        xp, row = namespace(segment), Table(*(_take(column, segment) for column in self))
        x, y = query.x - row.x, query.y - row.y
        share, squared = project_within(x, y, row.dx, row.dy, row.arc, row.next_arc, query.low, query.high)
        distance = root(squared)
        on_left = row.dx * y >= row.dy * x
        edge, next_edge = xp.where(on_left, row.left, row.right), xp.where(on_left, row.next_left, row.next_right)
        return Point(
            x=row.x + share * row.dx,
            y=row.y + share * row.dy,
            arc=row.arc + share * (row.next_arc - row.arc),
            dx=row.dx,
            dy=row.dy,
            distance=distance,
            left=xp.where(on_left, distance, -distance),
            edge=edge + share * (next_edge - edge),
        )

    def search(self, lines: Lines, query: Query) -> Array:
        """The closest segment of a short stretch, by looking at each."""
        first, last = self._segments(lines, query)
        xp, width = namespace(first), _width(first, last)

        def visit(state: Any) -> Any:
            first, best = state
            return first + width, self._improved(best, _Chunk(first, last, width), query)

        nothing = _Best(xp.full(first.shape, xp.inf, query.low.dtype), first)
        return _repeat(lambda state: (state[0] <= last).any(), visit, (first, nothing))[1].segment

    def search_far(self, lines: Lines, query: Query, wanted: Array, otherwise: Array) -> Array:
        """The closest segment of a stretch of any length where `wanted`, and `otherwise` elsewhere."""
        xp = namespace(wanted, otherwise, *query)
        if xp is not np:
            return if_any(wanted, lambda: xp.where(wanted, self._march(lines, query, wanted), otherwise), otherwise)
        if not wanted.any():
            return otherwise
        rows, found = np.broadcast_to(wanted, otherwise.shape), otherwise.copy()

        def chosen(fields: Any) -> Any:
            return type(fields)(*(f if f is None else np.broadcast_to(f, rows.shape)[rows] for f in fields))

        found[rows] = self._march(chosen(lines), chosen(query), np.True_)
        return found

    def _march(self, lines: Lines, query: Query, wanted: Array) -> Array:
        """Walk along the stretch in leaps: from a point that is d too far away, the next d of arc are no better."""
        first, last = self._segments(lines, query)
        xp, width = namespace(first), _width(first, last)
        nothing = _Best(xp.full(first.shape, xp.inf, query.low.dtype), first)
        best = self._improved(nothing, _Chunk(first, last, width, stride=(last - first) // width + 1), query)
        if xp is np and (last - first < width).all():
            return best.segment

        def visit(state: Any) -> Any:
            first, best = state
            best = self._improved(best, _Chunk(first, last, width), query)
            following = xp.minimum(first + width, last)
            x, y, arc = (_take(column, following) for column in (self.x, self.y, self.arc))
            leap = xp.sqrt((query.x - x) ** 2 + (query.y - y) ** 2) - xp.sqrt(best.cost)
            landing = self._segment_before(lines, arc + xp.maximum(leap, 0))
            return xp.maximum(first + width, landing), best

        return _repeat(lambda state: ((state[0] <= last) & wanted).any(), visit, (first, best))[1].segment

    def _segments(self, lines: Lines, query: Query) -> tuple[Array, Array]:
        """The first and the last of a run of segments that covers the query's stretch."""
        xp = namespace(query.x, query.low)
        first, last = self._segment_before(lines, query.low), self._segment_before(lines, query.high, later=1)
        return tuple(xp.broadcast_arrays(first, last, query.x)[:2])

    def _segment_before(self, lines: Lines, arc: Array, later: int = 0) -> Array:
        """The segment in which the bucket that holds `arc` begins, or a `later` bucket."""
        xp = namespace(arc)
        share = xp.minimum(xp.maximum((arc - lines.begin) / (lines.end - lines.begin), 0), 1)
        bucket = (share * lines.count).astype(lines.count.dtype) + later
        segment = _take(self.bucket, lines.first + xp.minimum(bucket, lines.count - 1))
        return lines.first + xp.where(bucket < lines.count, segment, lines.count - 1)

    def _improved(self, best: "_Best", chunk: "_Chunk", query: Query) -> "_Best":
        """The better of `best` and the best of a chunk."""
        xp = namespace(chunk.first)
        at = Query(*(field if np.ndim(field) == 0 else field[..., None] for field in query))
        (x, y, dx, dy, arc, next_arc), real = chunk.read(self.x, self.y, self.dx, self.dy, self.arc, self.next_arc)
        if at.cursor is None:
            _, cost = project(at.x - x, at.y - y, dx, dy)
        else:
            share, squared = project_within(at.x - x, at.y - y, dx, dy, arc, next_arc, at.low, at.high)
            cost = tie_cost(squared, arc + share * (next_arc - arc), at.cursor, at.radius)
            real = real & (arc <= at.high) & (next_arc >= at.low)
        cost, place = _least(xp.where(real, cost, xp.inf))
        segment = chunk.first + place.astype(chunk.first.dtype) * (1 if chunk.stride is None else chunk.stride)
        better = cost < best.cost
        return _Best(xp.where(better, cost, best.cost).astype(best.cost.dtype), xp.where(better, segment, best.segment))


class _Chunk(NamedTuple):
    """The segments that each car looks at in one round: `width` from `first`, but none after `last`."""

    first: Array
    last: Array
    width: int
    stride: Array = None  # `None` for neighbours

    def read(self, *columns: Array) -> tuple[list[Array], Array]:
        """Columns of a table at these segments, as (..., width), and which entries are real."""
        xp = namespace(self.first)
        offset = xp.arange(self.width, dtype=self.first.dtype) * (1 if self.stride is None else self.stride[..., None])
        real = offset <= (self.last - self.first)[..., None]
        if xp is np or self.stride is not None:
            segments = xp.minimum(self.first[..., None] + offset, self.last[..., None])
            return [_take(column, segments) for column in columns], real
        # XLA reads a slice several times as fast as its elements.
        lax, first = sys.modules["jax"].lax, xp.minimum(self.first, self.last)[..., None]
        axes = lax.GatherDimensionNumbers((self.first.ndim,), (), (0,))
        return [lax.gather(column, first, axes, (self.width,), mode="promise_in_bounds") for column in columns], real


class _Best(NamedTuple):
    cost: Array
    segment: Array


def _take(column: Array, index: Array) -> Array:
    if isinstance(column, np.ndarray):
        return column.take(index)
    return column.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _width(first: Array, last: Array) -> int:
    """How many segments to look at in one round."""
    if namespace(first) is not np:
        return _JAX_CHUNK
    return int(min((last - first).max(initial=0) + 1, max(_NUMPY_ELEMENTS // max(first.size, 1), 4)))


def _least(cost: Array) -> tuple[Array, Array]:
    """The least cost along the last axis, and its place."""
    if isinstance(cost, np.ndarray):
        place = cost.argmin(axis=-1)
        return cost.take(place + np.arange(0, cost.size, cost.shape[-1]).reshape(cost.shape[:-1])), place
    # Costs sort like their bits. With its place in the lowest of them, a minimum does the work of XLA's slow argmin.
    xp, width = namespace(cost), cost.shape[-1]
    bits = sys.modules["jax"].lax.stop_gradient(cost).view(f"int{8 * cost.itemsize}")
    ranked = (bits & -width | xp.arange(width, dtype=bits.dtype)).min(axis=-1)
    return (ranked & -width).view(cost.dtype), ranked & width - 1


def if_any(wanted: Array, compute: Callable[[], Any], otherwise: Any) -> Any:
    """`compute()` if any element is `wanted`, and at no cost `otherwise` if none is."""
    if isinstance(wanted, bool):
        return compute() if wanted else otherwise
    if namespace(wanted) is np:
        return compute() if np.any(wanted) else otherwise
    return sys.modules["jax"].lax.cond(wanted.any(), compute, lambda: otherwise)


def _repeat(more: Callable[[Any], Array], visit: Callable[[Any], Any], state: Any) -> Any:
    """`jax.lax.while_loop`, also on NumPy."""
    if namespace(state[0]) is not np:
        return sys.modules["jax"].lax.while_loop(more, visit, state)
    while more(state):
        state = visit(state)
    return state
