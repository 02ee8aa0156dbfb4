"""What a step asks of the bank. Each answer equals that of a search of everything."""

from typing import Any, NamedTuple

import jax.numpy as jnp

from routegym.arrays import Array, least, pick
from routegym.envs.dynamics import Pose
from routegym.envs.engine.bank import CHUNK, EDGE_CELL_M, Bank, Layout, Line, Log, Places, Values
from routegym.envs.engine.grid import CELL_M, bucket_of
from routegym.envs.engine.ragged import Records, Runs, ranked, settled, sweep, take
from routegym.following import Span
from routegym.geometry import project, to_frame, winding
from routegym.projection import Projection, tie_cost
from routegym.scenarios.goals import passes_edge
from routegym.scenarios.road import flanks, on_kerb, on_piece
from routegym.scenarios.scenario import LEVEL_M, PATH_SPACING_M

_STEEPEST = 0.15  # of roads


def on_one_level(rise: Array, squared_distance: Array) -> Array:
    """Whether a road's slope could explain the height of something that far away."""
    return abs(rise) < LEVEL_M + _STEEPEST * jnp.sqrt(squared_distance)


class Body(NamedTuple):
    """The SDC as an oriented box. Each field is (envs,)."""

    x: Array
    y: Array
    yaw: Array
    cos: Array
    sin: Array
    z: Array
    length: Array
    width: Array

    def across(self) -> "Body":
        """The same, in a form that broadcasts against (envs, n)."""
        return Body(*(field[:, None] for field in self))

    def sees(self, x: Array, y: Array) -> tuple[Array, Array]:
        """How far ahead of it a point is, and how far to its left."""
        return to_frame(x - self.x, y - self.y, self.cos, self.sin)

    def on_a_level_with(self, z: Array, squared_distance: Array) -> Array:
        return on_one_level(z - self.z, squared_distance)


class Lookup(NamedTuple):
    """The scenarios of a flat batch of envs. It is a `Course` for the reward."""

    bank: Bank
    layout: Layout
    places: Places
    values: Values

    @classmethod
    def of(cls, bank: Bank, layout: Layout, slot: Array) -> "Lookup":
        return cls(bank, layout, Places.of(take(bank.places, slot)), Values.of(take(bank.values, slot)))

    def first_pose(self) -> Pose:
        return Pose(self.values.x, self.values.y, self.values.yaw, self.values.speed)

    def body(self, pose: Pose, z: Array) -> Body:
        """The SDC at a pose."""
        x, y, cos, sin = map(settled, (pose.x, pose.y, jnp.cos(pose.yaw), jnp.sin(pose.yaw)))
        return Body(x, y, pose.yaw, cos, sin, z, self.values.length, self.values.width)

    @property
    def scale(self) -> float:
        return 1.0

    @property
    def half_width(self) -> float:
        return 0.0

    @property
    def least_share(self) -> float:
        return 0.0

    def begin(self, x: Array, y: Array, max_distance: Array, wanted: Array = True) -> tuple[Span, Array]:
        span = Span(self.values.start, self.values.goal)  # with no ends: the paths reach well beyond the goal
        return span, jnp.clip(span.start, 0, self.places.segments * PATH_SPACING_M)

    def near_end(self, span: Span, cursor: Array, radius: Array) -> bool:
        return False

    def closest(self, x: Array, y: Array, cursor: Array, radius: Array, span: Span, anywhere: Array) -> Projection:
        segments, width = self.places.segments, self.layout.window
        paths = Runs(self.places.first_point, segments + 1)
        x, y, radius = x[:, None], y[:, None], radius[:, None]
        low, high = (jnp.clip((cursor + r) / PATH_SPACING_M, 0, segments) for r in (-radius, radius))
        first = jnp.minimum(low.astype(jnp.int32), segments - 1)
        index = first + self._best(paths, first, x, y, low, high)[1]
        if anywhere is not None:

            def visit(carry: Any, inputs: Any, round_: Array) -> Any:
                paths, segments, x, y, cursor, radius = inputs
                first = jnp.minimum(round_ * width, segments - 1)
                cost, found = self._best(paths, first, x, y, 0 * segments, segments, (cursor, radius))
                return jnp.minimum(cost, carry[0]), jnp.where(cost < carry[0], first + found, carry[1])

            rounds = jnp.where(anywhere, (segments.max(axis=1) + width - 1) // width, 0)
            inputs = paths, segments, x, y, cursor, radius
            _, found = sweep(visit, (jnp.full_like(index, 2**31 - 1), index), inputs, rounds)
            lost = anywhere[:, None]
            index, low, high = jnp.where(lost, found, index), jnp.where(lost, 0, low), jnp.where(lost, segments, high)

        x0, y0, dx, dy = self._segment(paths, index)
        share, squared = project(x - x0, y - y0, dx, dy, jnp.maximum(low - index, 0), jnp.minimum(high - index, 1))
        distance = jnp.sqrt(squared)
        left = jnp.where(dx * (y - y0) < dy * (x - x0), -distance, distance)
        return Projection(distance, (index + share) * PATH_SPACING_M, left, outside=distance)

    def _best(
        self, paths: Runs, first: Array, x: Array, y: Array, low: Array, high: Array, tie: Any = None
    ) -> tuple[Array, Array]:
        """The rank and offset of the closest segment in a window of each path, between `low` and `high`."""
        width = self.layout.window
        (px, py), offset = paths.window(self.bank.points, 2, settled(first), width + 1), jnp.arange(width)
        x0, y0, dx, dy = px[..., :-1], py[..., :-1], jnp.diff(px), jnp.diff(py)
        low, high = (low - first)[..., None] - offset, (high - first)[..., None] - offset
        at = x[..., None] - x0, y[..., None] - y0
        share, cost = project(*at, dx, dy, jnp.maximum(low, 0), jnp.minimum(high, 1))
        if tie is not None:
            arc = (first[..., None] + offset + share) * PATH_SPACING_M
            cost = tie_cost(cost, arc, tie[0][..., None], tie[1][..., None])
        bits = (width - 1).bit_length()
        best = ranked(jnp.where(high > 0, cost, jnp.inf), offset, bits).min(axis=-1)
        return best, best & ((1 << bits) - 1)

    def _segment(self, paths: Runs, index: Array) -> tuple[Array, Array, Array, Array]:
        index = settled(index)
        (x0, y0), (x1, y1) = (paths.at(self.bank.points, 2, i) for i in (index, index + 1))
        return x0, y0, x1 - x0, y1 - y0

    def points(self, path: Array, arc: Array) -> tuple[Array, Array]:
        first_point, segments = (pick(f, path)[:, None] for f in (self.places.first_point, self.places.segments))
        place = arc / PATH_SPACING_M
        index = jnp.clip(place.astype(jnp.int32), 0, segments - 1)
        x0, y0, dx, dy = self._segment(Runs(first_point, segments + 1), index)
        return x0 + (place - index) * dx, y0 + (place - index) * dy

    def to_off_route(self, x: Array, y: Array, needed: Array) -> Array:
        def visit(nearest: Array, inputs: Any, round_: Array) -> Array:
            x, y, bucket = inputs
            (x0, y0, dx, dy), real = _chunk(self.bank.segments, 4, bucket, round_)
            _, squared = project(x[:, None] - x0, y[:, None] - y0, dx, dy)
            return jnp.minimum(nearest, least(jnp.where(real, squared, jnp.inf)))

        places = self.places
        index = bucket_of(x, y, self.layout.branch_cell, places.branch_bucket, places.branch_mask)
        bucket = Runs.listed(self.bank.starts, index, 4)
        rounds = jnp.where(needed, _chunks(bucket), 0)
        return jnp.sqrt(sweep(visit, jnp.full_like(x, jnp.inf), (x, y, bucket), rounds))

    def road_users(self, step: Array) -> Records:
        """The fields of `RoadUser` for everyone at a step of the bank."""
        runs = Runs.listed(self.bank.starts, step, len(self.layout.stored))
        return Records(self.bank.traffic, self.layout.user_fields, runs)

    def road_edges(self, body: Body) -> Records:
        """The x, y, dx, dy and any z and `stacked` of some pieces of road edge, which include all those in range."""
        fields = 6 if self.layout.heights else 4
        bucket = bucket_of(body.x, body.y, EDGE_CELL_M, self.places.edge_bucket, self.places.edge_mask)
        return Records(self.bank.segments, fields, Runs.listed(self.bank.starts, bucket, fields))

    def log(self, step: Array | None = None) -> Log:
        """The log at `step` (envs,), or all of it."""
        steps = self.places.log_steps
        index = jnp.minimum(jnp.arange(self.layout.log), steps[:, None] - 1) if step is None else step
        records = Records(self.bank.points, len(Log._fields) - 1, Runs(self.places.log, steps))
        return Log(*records.at(index))._replace(steps=steps)

    def logged_pose(self, timestep: Array) -> Pose:
        """Where the log is, or has ended."""
        log = self.log(jnp.minimum(timestep, self.places.log_steps - 1))
        return Pose(log.x, log.y, log.yaw, log.speed)

    def on_route_lines(self) -> Line:
        """Each field is (envs, paths, points)."""
        first, counts, index = self.places.first_point, self.places.segments + 1, jnp.arange(self.layout.line)
        repeats = (first == first[:, :1]) & (jnp.arange(self.layout.paths) > 0)
        real = (index < counts[..., None]) & ~repeats[..., None]
        x, y = Records(self.bank.points, 2, Runs(first, counts)).at(index * real)
        return Line(x, y, jnp.where(real, index * PATH_SPACING_M, -1))

    def off_route_line(self) -> Line:
        """Each field is (envs, points)."""
        counts, index = self.places.branch_points, jnp.arange(self.layout.line)
        real = index < counts[:, None]
        line = Line(*Records(self.bank.points, 3, Runs(self.places.branches, counts)).at(index * real))
        return line._replace(arc=jnp.where(real, line.arc, -1))

    def ground(self, body: Body) -> tuple[Array, Array]:
        """Whether a car that was at its body's height is off the road, and the height of the road that it is on now."""
        x, y, cos, sin, z = body.x, body.y, body.cos, body.sin, body.z
        fields = 8 if self.layout.heights else 6

        def visit(carry: Any, inputs: Any, round_: Array) -> Any:
            (missing, climb), (sides, z, bucket) = carry, inputs
            piece, real = _chunk(self.bank.road, fields, bucket, round_)
            (left, share), (right, _) = (on_piece(x[:, None], y[:, None], piece[:6]) for x, y in sides)
            if self.layout.heights:
                rise = piece[6] + share * (piece[7] - piece[6]) - z[:, None]
                real &= abs(rise) < LEVEL_M
                rises = jnp.column_stack([climb, jnp.where(left & real, rise, LEVEL_M)])
                climb = pick(rises, abs(rises).argmin(axis=1))
            return missing & ~jnp.bitwise_or.reduce((left & real) + 2 * (right & real), axis=1), climb

        index = bucket_of(x, y, CELL_M, self.places.road_bucket, self.places.road_mask)
        bucket = Runs.listed(self.bank.starts, index, fields)
        inputs = flanks(x, y, cos, sin, self.values.width), z, bucket
        first = visit((jnp.full_like(index, 3), jnp.full_like(z, LEVEL_M) if self.layout.heights else None), inputs, 0)
        rounds = jnp.where(first[0] > 0, _chunks(bucket) - 1, 0)
        missing, climb = sweep(lambda carry, inputs, i: visit(carry, inputs, i + 1), first, inputs, rounds)
        if self.layout.heights:
            z = z + jnp.where(climb < LEVEL_M, climb, 0)
        return (missing > 0) | self._on_kerb(x, y, cos, sin, z), z

    def _on_kerb(self, x: Array, y: Array, cos: Array, sin: Array, z: Array) -> Array:
        if not self.layout.kerbs:
            return False
        fields = 5 if self.layout.heights else 4

        def visit(found: Array, inputs: Any, round_: Array) -> Array:
            car, z, bucket = inputs
            kerb, real = _chunk(self.bank.segments, fields, bucket, round_)
            if self.layout.heights:
                real &= abs(kerb[4] - z[:, None]) < LEVEL_M
            x, y, cos, sin, width = (field[:, None] for field in car)
            return found | (on_kerb(x, y, cos, sin, width, kerb[:4]) & real).any(axis=1)

        index = bucket_of(x, y, CELL_M, self.places.kerb_bucket, self.places.kerb_mask)
        bucket = Runs.listed(self.bank.starts, index, fields)
        inputs = (x, y, cos, sin, self.values.width), z, bucket
        return sweep(visit, jnp.zeros_like(x, bool), inputs, _chunks(bucket))

    def in_goal(self, before: tuple[Array, Array], now: tuple[Array, Array], needed: Array) -> Array:
        """Whether a step between two positions touches the goal region, if the scenario has one."""
        if not self.layout.goal_regions:
            return jnp.ones_like(needed)

        def visit(carry: Any, inputs: Any, round_: Array) -> Any:
            (turns, touches), (positions, region) = carry, inputs
            edge, real = _chunk(self.bank.segments, 4, region, round_)
            x0, y0, x, y = (field[:, None] for field in positions)
            turns += jnp.where(real, winding(x, y, edge), 0).sum(axis=1, dtype=turns.dtype)
            return turns, touches | (passes_edge(x0, y0, x, y, edge) & real).any(axis=1)

        region = Runs.listed(self.bank.starts, self.places.goal_region, 4)
        nothing = jnp.zeros_like(region.length), jnp.zeros_like(needed)
        turns, touches = sweep(visit, nothing, ((*before, *now), region), jnp.where(needed, _chunks(region), 0))
        return (region.length == 0) | (needed & ((turns != 0) | touches))


def _chunks(runs: Runs) -> Array:
    return (runs.length + CHUNK - 1) // CHUNK


def _chunk(flat: Array, fields: int, bucket: Runs, number: Array) -> tuple[list[Array], Array]:
    """One chunk of each env's bucket, and which of its entries belong to the bucket."""
    skipped = jnp.minimum(number * CHUNK, bucket.length)
    return bucket.window(flat, fields, skipped, CHUNK), jnp.arange(CHUNK) < (bucket.length - skipped)[:, None]
