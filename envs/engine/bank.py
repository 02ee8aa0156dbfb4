"""Scenarios as a few flat arrays that all envs index, so that a reset copies nothing and none is padded."""

import math
from typing import NamedTuple

import numpy as np

from routegym.arrays import Array
from routegym.envs.engine.grid import CELL_M
from routegym.envs.engine.ragged import PIECE
from routegym.projection import MAX_DISTANCE_M, reach
from routegym.reward import RewardConfig
from routegym.scenarios import ScenarioSet
from routegym.scenarios.scenario import PATH_SPACING_M

CHUNK = 16  # pieces of road or of off-route path looked at in one go
NEIGHBOURS = 8  # road users that can touch the SDC at once
HELD = 24  # road users that can be held up at once
LOOK_BACK_STEPS = 5  # see `RoadUser.earlier`
EDGE_CELL_M = 24.0
EDGES_AT_ONCE = 128
MAX_EDGES_IN_RANGE = 2**13  # pieces in one bucket
_MAX_USERS_AT_ONCE = 64  # only the envs in a denser scene pay for the rest
_IN_STARTS = "first_step", "last_step", "road_bucket", "branch_bucket", "kerb_bucket", "edge_bucket", "goal_region"
_IN_POINTS = "log", "branches", "stop_lines", "first_point"

Way = list[tuple[Array, Array]]  # the points that a road user will drive through, in its own frame


class Bank(NamedTuple):
    """The first two arrays have a row for each scenario. The last four hold `Runs`."""

    places: Array  # int32: see `Places`
    values: Array  # see `Values`
    starts: Array  # (n,) int32: where each step's traffic, and each bucket's entries, begin
    points: Array  # (n,): a run of x and y for each on-route path, of `Log` for each log, and of `Line` for branches
    traffic: Array  # (n,): see `RoadUser`, with a run for each step
    road: Array  # (n,): the columns of `Scene.road` and any of `road_z`, with a run for each bucket
    segments: Array  # (n,): x, y, dx and dy of off-route paths, kerbs and road edges by bucket, and of goal regions


class Places(NamedTuple):
    """Where a scenario's data is in the bank."""

    first_step: Array  # this and the next six are in `starts`
    last_step: Array
    road_bucket: Array
    branch_bucket: Array
    kerb_bucket: Array
    edge_bucket: Array
    goal_region: Array
    road_mask: Array
    branch_mask: Array
    kerb_mask: Array
    edge_mask: Array
    sdc_user: Array
    time_limit: Array
    log_steps: Array
    clear_steps: Array  # of the log, for which the logs of the others can be trusted to keep clear of it
    branch_points: Array
    signal_steps: Array
    log: Array  # this and the next three are in `points`
    branches: Array
    stop_lines: Array  # see `rulebook`
    first_point: Array  # (..., paths)
    segments: Array  # (..., paths)

    @classmethod
    def of(cls, rows: Array) -> "Places":
        return cls(*_columns(rows, len(cls._fields)))

    def moved(self, starts: int, points: int) -> "Places":
        """The same places, for when `starts` and `points` begin this much later."""
        shifts = dict.fromkeys(_IN_STARTS, starts) | dict.fromkeys(_IN_POINTS, points)
        return self._replace(**{name: getattr(self, name) + shift for name, shift in shifts.items()})


class Values(NamedTuple):
    """A scenario's start."""

    x: Array
    y: Array
    yaw: Array
    speed: Array
    z: Array
    length: Array
    width: Array
    origin_x: Array
    origin_y: Array
    start: Array  # (..., paths)
    goal: Array  # (..., paths)

    @classmethod
    def of(cls, rows: Array) -> "Values":
        return cls(*_columns(rows, len(cls._fields)))


def _columns(rows: Array, fields: int) -> list[Array]:
    """A table's fields, of which the last two have a column for each path."""
    single = fields - 2
    paths = (rows.shape[1] - single) // 2
    return [*rows[:, :single].T, rows[:, single : single + paths], rows[:, single + paths :]]


class RoadUser(NamedTuple):
    """The fields of `Bank.traffic`."""

    x: Array
    y: Array
    vx: Array
    vy: Array
    cos: Array
    sin: Array
    length: Array
    width: Array
    user: Array
    yaw: Array  # besides its cos and sin, as an arc tangent would cost a quarter of a step
    kind: Array
    appears: Array  # 1 where the road user was not there a step before
    earlier: Array  # its index among the road users of `LOOK_BACK_STEPS` ago, or -1
    z: Array = 0.0  # stored only if the layout has heights


class Intent(NamedTuple):
    """The fields of `Bank.traffic` that follow those of `RoadUser`, if the traffic reacts."""

    near_x: Array  # three points of the way that it is about to drive, in its own frame
    near_y: Array
    middle_x: Array
    middle_y: Array
    far_x: Array
    far_y: Array
    waits: Array  # the steps for which it stands, from this one on
    parked: Array  # the steps for which it has hardly moved, up to this one
    arrivals: Array  # how many road users appear at this step

    @property
    def way(self) -> Way:
        return [(self.near_x, self.near_y), (self.middle_x, self.middle_y), (self.far_x, self.far_y)]


class Log(NamedTuple):
    """The SDC's logged drive. Each field but the last is (envs, steps), and repeats its last step as padding."""

    x: Array
    y: Array
    yaw: Array
    speed: Array
    arc: Array  # how far it has driven forwards
    steps: Array = 0  # (envs,); not stored with the others


class Line(NamedTuple):
    """Points of paths."""

    x: Array
    y: Array
    arc: Array  # negative in padding, and between two paths


class Layout(NamedTuple):
    """The sizes that a compiled step is specialised to."""

    paths: int
    window: int  # on-route segments within reach, on each path
    users: int  # road users looked at in one go
    crowd: int  # the most at any step
    log: int  # the most steps
    line: int  # see `Summary`
    edges: int  # the most pieces of road edge looked at in one go; with 0, none are stored
    branch_radius: float  # an off-route path farther away than this decides nothing
    kerbs: bool  # whether any scenario has these; if none has, they cost nothing
    goal_regions: bool
    heights: bool
    speed_limits: bool
    stop_lines: int  # the most on a path
    reacts: bool  # whether the traffic does

    @classmethod
    def of(
        cls, scenarios: ScenarioSet, config: RewardConfig | None, max_step: float, edges: int, reacts: bool
    ) -> "Layout":
        """For a set in which no car moves more than `max_step` metres a step, or asks for over `edges` of them."""
        summary, config = scenarios.summary(), (config or RewardConfig()).full_sized()
        radius = reach(max_step, max(config.max_distance, MAX_DISTANCE_M))
        usual = np.clip(np.percentile(summary.crowd, 90, method="lower"), 1, _MAX_USERS_AT_ONCE)
        return cls(
            paths=int(summary.paths.max()),
            window=min(math.ceil(2 * radius / PATH_SPACING_M) + 1, max(int(summary.route.max()), 16)),
            users=NEIGHBOURS * math.ceil(usual / NEIGHBOURS),
            crowd=max(int(summary.crowd.max()), 1),
            log=int(summary.log.max()),
            line=int(summary.line.max()),
            edges=edges and max(edges, EDGES_AT_ONCE),
            branch_radius=max(config.max_distance - config.max_relative_distance, 0),
            kerbs=bool(summary.kerbs.any()),
            goal_regions=bool(summary.goal_edges.any()),
            heights=bool(summary.heights.any()),
            speed_limits=bool(summary.speed_limits.any()),
            stop_lines=int(summary.stop_lines.max()),
            reacts=reacts,
        )

    @property
    def user_fields(self) -> int:
        return len(RoadUser._fields) - (not self.heights)

    @property
    def stored(self) -> tuple[str, ...]:
        """The fields of `Bank.traffic`."""
        return RoadUser._fields[: self.user_fields] + Intent._fields * self.reacts

    @property
    def crowd_places(self) -> int:
        """In a `Crowd`: for the log, the SDC and those held up, in whole pieces."""
        return PIECE * math.ceil((self.crowd + 1 + HELD) / PIECE)

    @property
    def branch_cell(self) -> float:
        return max(CELL_M, self.branch_radius)
