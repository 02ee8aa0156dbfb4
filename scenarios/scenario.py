"""A scenario: one driving task in a scene, whatever its source."""

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from routegym import checks
from routegym.geometry import directions, interpolate, project
from routegym.scenarios.delays import NOBODY, UNSEEN, Delays
from routegym.state import Paths, RoadUsers

STEP_S = 0.1  # the simulator's step
PATH_SPACING_M = 2.5  # even spacing lets the simulator find a point from its arc length with no search
CAR_SIZE_M = (4.5, 1.9)  # length and width, where a source gives none
LEVEL_M = 3.0  # what is this far above or below a car is on another level
CREEP_M = 2.0  # a front bumper may be this far over a stop line, as real drivers' often are, and not have passed it
MIN_DRIVE_M = 5.0
MAX_PATHS = 16
MAX_CROWD = 4096  # road users at one step
_SAME_LINE_M = 1.0  # paths that share a lane share its stop line

# What the simulated car can do.
MAX_SPEED_M_S = 40.0
MAX_ACCELERATION_M_S2 = 6.0
GRIP_M_S2 = 8.0  # shared between braking or driving and cornering
MAX_CURVATURE = 0.22  # per metre, at full lock: a 4.5 m turning radius

STEP, USER, X, Y, YAW, VX, VY, LENGTH, WIDTH = range(9)
"""The columns of `Scene.traffic`."""


class Kind(enum.IntEnum):
    """What a road user is."""

    UNKNOWN = 0
    VEHICLE = 1
    PEDESTRIAN = 2
    CYCLIST = 3
    OBSTACLE = 4  # such as a cone, a wall or a building


class Signal(enum.IntEnum):
    """What a traffic light shows."""

    UNKNOWN = 0
    GREEN = 1
    YELLOW = 2
    RED = 3


class StopLines(NamedTuple):
    """Where the on-route paths meet a light's stop line."""

    xy: np.ndarray  # (n, 2), relative to the scenario's origin
    yaw: np.ndarray  # (n,): the direction of travel
    light: np.ndarray  # (n,) int32: a `Signal`


class Unusable(ValueError):
    """Something that was read cannot become a scenario. The message is the reason."""


class Skipped(NamedTuple):
    """A file, or a task or vehicle in one, that gave no scenario."""

    source: str
    reason: str


def _no_rows(*columns: int, dtype: type = np.float32) -> Callable[[], np.ndarray]:
    empty: np.ndarray = np.empty((0, *columns), dtype)
    return lambda: empty


@dataclass(frozen=True, eq=False, repr=False)
class Scene:
    """A road and its traffic, shared by the scenarios made from it. Coordinates are relative to `origin`."""

    recording: str  # scenes of one recording, or of one place, stay on one side of a split
    origin: np.ndarray  # (2,) float64, in map coordinates
    road: np.ndarray  # (pieces, 6): x, y and half-width at both ends of each piece of road
    traffic: np.ndarray  # (rows, 9): one row for each road user at each step, in order of step
    place: str = ""  # the town or site, where the source names one
    kerbs: np.ndarray = field(default_factory=_no_rows(4))  # x and y at both ends of each piece of road edge
    kinds: np.ndarray = field(default_factory=_no_rows())  # (road users,): the `Kind` of each, if known
    # Heights, which only a scene with one road above another has.
    road_z: np.ndarray = field(default_factory=_no_rows(2))  # (pieces, 2)
    traffic_z: np.ndarray = field(default_factory=_no_rows())  # (rows,)
    kerb_z: np.ndarray = field(default_factory=_no_rows())  # (kerbs,)

    @property
    def steps(self) -> int:
        """How long the recording is. Whoever is in its last step then carries on at the same velocity."""
        return int(self.traffic[-1, STEP]) + 1 if len(self.traffic) else 1

    @property
    def crowd(self) -> int:
        """The most road users at any one step."""
        return int(np.bincount(self.traffic[:, STEP].astype(int), minlength=1).max())

    def rows_at(self, step: int) -> np.ndarray:
        """A copy of the rows of `traffic` at a step, which may be after the recording's last."""
        shown = min(step, self.steps - 1)
        first, end = self.traffic[:, STEP].searchsorted(np.array([shown, shown + 1], np.float32))
        rows = self.traffic[first:end].copy()
        rows[:, X : Y + 1] += rows[:, VX : VY + 1] * ((step - shown) * STEP_S)
        return rows

    def row_between_steps(self, user: int, time: float, pace: float) -> np.ndarray:
        """The row (1, 9) of a road user at a `time` of its log, in steps, that drives at `pace` times its speed."""
        step = math.floor(time)
        row, following = (rows[rows[:, USER] == user] for rows in (self.rows_at(step), self.rows_at(step + 1)))
        if len(following):
            row[:, X:LENGTH] += (time - step) * (following - row)[:, X:LENGTH]
        row[:, VX : VY + 1] *= min(pace, 1)
        return row

    def kinds_of(self, users: np.ndarray) -> np.ndarray:
        """The `Kind` of each of these road users."""
        return self.kinds[users].astype(np.int32) if len(self.kinds) else np.zeros(len(users), np.int32)


@dataclass(frozen=True, eq=False, repr=False)
class Scenario:
    """A start, a route and a goal in a scene. Arrays are float32, and relative to `origin`."""

    name: str
    scene: Scene
    sdc_user: int  # the road user of the scene whose place the SDC takes, or -1
    size: tuple[float, float]  # the SDC's length and width
    first_step: int  # the scene's step at which the episode starts
    time_limit: int  # in steps
    log: np.ndarray  # (steps, 4): the SDC's logged x, y, yaw and speed
    on_route: tuple[np.ndarray, ...]  # polylines (n, 2), with points `PATH_SPACING_M` apart
    off_route: tuple[np.ndarray, ...]
    span: np.ndarray  # (on-route paths, 2): the arc lengths of the start and of the goal
    goal_region: np.ndarray = field(default_factory=_no_rows(4))  # the edges of anticlockwise outlines to enter
    log_z: np.ndarray = field(default_factory=_no_rows())  # (steps,), if the scene has heights
    speed_limits: tuple[np.ndarray, ...] = ()  # at each point of each on-route path, inf where unknown; or none
    # Stop lines, in order. Every on-route path has one at each junction with lights.
    stop_arcs: np.ndarray = field(default_factory=_no_rows(0))  # (on-route paths, lines)
    stop_lights: np.ndarray = field(default_factory=_no_rows(0, dtype=np.int32))  # likewise: a row of `signals`
    signals: np.ndarray = field(default_factory=_no_rows(0, dtype=np.int8))  # (lights, timesteps); unknown after those
    binding_signals: np.ndarray = field(default_factory=_no_rows(0, dtype=np.int8))  # unknown where they do not bind

    def __repr__(self) -> str:
        return f"<Scenario {self.name}>"

    @property
    def origin(self) -> np.ndarray:
        """Add this to a position to get map coordinates."""
        return self.scene.origin

    @property
    def sdc_paths(self) -> Paths:
        """The on-route and off-route paths."""
        paths = Paths.from_polylines(self.on_route, self.off_route)
        x, y = (np.where(paths.valid, v + o, 0) for v, o in zip((paths.x, paths.y), paths.origin, strict=True))
        arc = np.where(paths.on_route[:, None], np.arange(x.shape[1]) * PATH_SPACING_M, paths.arc_length)
        return paths._replace(x=x, y=y, arc_length=arc, origin=self.origin)

    def stop_lines(self, timestep: int) -> StopLines:
        """The stop lines on the route, with what their lights show `timestep` steps into the episode."""
        known = checks.whole_number("timestep", timestep) < self.signals.shape[1]
        rows = np.empty((0, 4))
        for path, arcs, lights in zip(self.on_route, self.stop_arcs, self.stop_lights, strict=False):
            knots = np.arange(len(path)) * PATH_SPACING_M
            x, y, cos, sin = interpolate(arcs, knots, np.column_stack([path, directions(path)])).T
            own = np.column_stack([x, y, np.arctan2(sin, cos), self.signals[lights, timestep] if known else 0 * x])
            shared = (np.hypot(x[:, None] - rows[:, 0], y[:, None] - rows[:, 1]) < _SAME_LINE_M).any(axis=1)
            rows = np.concat([rows, own[~shared]])
        return StopLines(rows[:, :2].astype(np.float32), rows[:, 2].astype(np.float32), rows[:, 3].astype(np.int32))

    def speed_limit_at(self, xy: ArrayLike) -> np.ndarray:
        """The limits (...) in m/s on the route closest to points (..., 2), relative to `origin`; inf if unknown."""
        points = np.asarray(xy, float)
        if points.shape[-1:] != (2,):
            raise ValueError(f"xy must have shape (..., 2), not {points.shape}")
        if not self.speed_limits:
            return np.full(points.shape[:-1], np.inf)[()]
        rows = [np.column_stack(pair) for pair in zip(self.on_route, self.speed_limits, strict=True)]
        start, end = np.concat([own[:-1] for own in rows]), np.concat([own[1:] for own in rows])
        x, y = points[..., :1] - start[:, 0], points[..., 1:] - start[:, 1]
        share, squared = project(x, y, *(end[:, :2] - start[:, :2]).T)
        limits = np.where(share < 0.5, start[:, 2], end[:, 2])
        return np.take_along_axis(limits, squared.argmin(axis=-1)[..., None], axis=-1)[..., 0][()]

    def others(self, timestep: int, delays: Delays | None = None) -> RoadUsers:
        """The other road users, `timestep` steps into the episode: on their logs, or as `delays` holds them up."""
        step = self.first_step + timestep
        rows = self.scene.rows_at(step)
        if delays is not None and (held := delays.user != NOBODY).any():
            shown = held & (delays.pace != UNSEEN)
            late = [
                self.scene.row_between_steps(user, step - lag, pace)
                for user, lag, pace in zip(*(field[shown].tolist() for field in delays), strict=True)
            ]
            rows = np.vstack([rows[~np.isin(rows[:, USER], delays.user)], *late])
        rows = rows[rows[:, USER] != self.sdc_user]
        ids = rows[:, USER].astype(np.int32)
        return RoadUsers(
            xy=rows[:, X : Y + 1],
            yaw=rows[:, YAW],
            size=rows[:, LENGTH:],
            valid=np.ones(len(rows), bool),
            velocity=rows[:, VX : VY + 1],
            kind=self.scene.kinds_of(ids),
            id=ids,
        )
