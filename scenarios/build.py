"""From a recording to scenarios: the one path that every source takes."""

from collections.abc import Iterator

import numpy as np

from routegym.geometry import arc_lengths, interpolate, norm, project
from routegym.metrics import OffRouteMetric
from routegym.scenarios import routes
from routegym.scenarios.lanes import LaneGraph
from routegym.scenarios.motion import Drive
from routegym.scenarios.recording import Recording, Task
from routegym.scenarios.road import lane_pieces, on_road
from routegym.scenarios.scenario import (
    CAR_SIZE_M,
    MAX_CROWD,
    PATH_SPACING_M,
    STEP,
    STEP_S,
    USER,
    VX,
    VY,
    YAW,
    Scenario,
    Scene,
    Skipped,
    Unusable,
    X,
    Y,
)
from routegym.scenarios.tracks import MAX_STEPS, resample
from routegym.span import route_span

MIN_DRIVE_M = 5.0
MAX_EXTENT_M = 50_000.0  # from a map's centre; float32 still resolves 4 mm there
MAX_LOG_SPEED_M_S = 100.0  # a track that is faster than this has jumped
_ON_LANE_M = 3.0  # from the closest node of the lane graph
_TOWN_SPEED_M_S = 8.0
_FOLLOW_M = 20.0  # the least that "follow the lane" asks for


def scenarios_of(recording: Recording, ego: str) -> Iterator[Scenario | Skipped]:
    """A scenario, or the reason for none, for each of a recording's tasks or vehicles."""
    builder = _Builder(recording)
    tasks = recording.tasks if ego == "default" else ()
    tasks = tasks or [user for user, track in enumerate(recording.tracks) if track.is_vehicle]
    if not tasks:
        raise Unusable("has no recorded vehicle" if ego == "recorded" else "has no task and no recorded vehicle")
    for task in tasks:
        name = f"{recording.name}/{(task if isinstance(task, Task) else recording.tracks[task]).name}"
        try:
            yield builder.planned(name, task) if isinstance(task, Task) else builder.recorded(name, task)
        except Unusable as error:
            yield Skipped(name, str(error))


def time_limit(log_steps: int) -> int:
    """The steps that an episode may take: a quarter longer than its log, and two seconds more."""
    return int(1.25 * log_steps) + 20


class _Builder:
    """What the scenarios of one recording share."""

    def __init__(self, recording: Recording):
        if not recording.lanes:
            raise Unusable("the map has no lanes")
        points = np.concat([lane.centre for lane in recording.lanes])
        origin = np.round((points.min(axis=0) + points.max(axis=0)) / 2)
        self.graph = LaneGraph([lane._replace(centre=lane.centre - origin) for lane in recording.lanes])
        self.tracks, self.rows = recording.tracks, resample(recording.tracks, origin)
        if abs(points - origin).max() > MAX_EXTENT_M or abs(self.rows[:, X:]).max(initial=0) > 2 * MAX_EXTENT_M:
            raise Unusable(f"the scene is over the limit of {2 * MAX_EXTENT_M / 1000:.0f} km across")
        self.row_ends = self.rows[:, USER].searchsorted(np.arange(len(self.tracks) + 1))
        traffic = self.rows[self.rows[:, STEP].argsort(kind="stable")].astype(np.float32)
        self.scene = Scene(recording.group, origin, lane_pieces(self.graph)[0].astype(np.float32), traffic)
        if self.scene.crowd > MAX_CROWD:
            raise Unusable(f"the scene is over the limit of {MAX_CROWD:,} road users at one time")

    def recorded(self, name: str, user: int) -> Scenario:
        """The scenario of driving what a recorded vehicle drove, from where it comes onto the map's lanes."""
        rows, size = self.rows[self.row_ends[user] : self.row_ends[user + 1]], self.tracks[user].size
        if not _drives(rows[:, X:]):
            raise Unusable(f"parked: moves less than {MIN_DRIVE_M:.0f} m")
        steps = np.arange(rows[0, STEP], rows[-1, STEP] + 1)
        log = np.column_stack([rows[:, X : YAW + 1], norm(rows[:, VX : VY + 1])])
        log = interpolate(steps, rows[:, STEP], log)
        log, steps = self._on_lanes(log, steps, size[1])
        if norm(np.diff(log, axis=0)).max() > MAX_LOG_SPEED_M_S * STEP_S:
            raise Unusable(f"the track jumps at over {MAX_LOG_SPEED_M_S:.0f} m/s")
        return self._scenario(name, user, size, int(steps[0]), log, routes.match(self.graph, log))

    def _on_lanes(self, log: np.ndarray, steps: np.ndarray, width: float) -> tuple[np.ndarray, np.ndarray]:
        """A log and its steps, from where it first drives along a lane to where it last does."""

        def along_a_lane(i: int) -> bool:
            lanes, _ = self.graph.near(log[i, :2], _ON_LANE_M, log[i, 2])
            return len(lanes) > 0 and on_road(self.scene, log[i], width)

        near = np.flatnonzero(self.graph.tree.query(log[:, :2])[0] <= _ON_LANE_M)
        first, last = (next(filter(along_a_lane, order), 0) for order in (near, near[::-1]))
        if _drives(log[first : last + 1]):
            return log[first : last + 1], steps[first : last + 1]
        if _drives(log[[i for i in near if on_road(self.scene, log[i], width)]]):
            raise Unusable("drives across or against the lanes")
        raise Unusable(f"off the map: drives less than {MIN_DRIVE_M:.0f} m on its lanes")

    def planned(self, name: str, task: Task) -> Scenario:
        """The scenario of a task that has no recorded drive: it gets a log along its route."""
        if not np.isfinite([*task.pose, task.duration]).all() or not 0 <= task.time < MAX_STEPS * STEP_S:
            raise Unusable("the task's start is not finite, or its time is out of range")
        pose, first_step = task.pose - [*self.scene.origin, 0, 0], round(task.time / STEP_S)
        pose[3] = np.clip(pose[3], 0, MAX_LOG_SPEED_M_S)
        if not on_road(self.scene, pose, CAR_SIZE_M[1]):
            raise Unusable("starts off the road")
        route = self._route(task, pose)
        line = self.graph.xy[route]
        if len(route) < 2 or (along := arc_lengths(line))[-1] < MIN_DRIVE_M:
            raise Unusable(f"the goal is less than {MIN_DRIVE_M:.0f} m ahead")
        ease = np.clip(1 - along / min(max(2 * pose[3], 10), along[-1]), 0, 1)
        line = line + (ease * ease * (3 - 2 * ease))[:, None] * (pose[:2] - line[0])
        drive = Drive(line, max(pose[3], _TOWN_SPEED_M_S), pose[3])
        log = drive.poses(np.minimum(np.arange(int(drive.duration / STEP_S) + 2) * STEP_S, drive.duration))
        log[0] = pose
        # Some files also list the planned car among their obstacles.
        same = (self.rows[:, STEP] == first_step) & (norm(self.rows[:, X : Y + 1] - pose[:2]) < 0.1)
        user = int(self.rows[same.argmax(), USER]) if same.any() else -1
        return self._scenario(name, user, CAR_SIZE_M, first_step, log, route)

    def _route(self, task: Task, pose: np.ndarray) -> np.ndarray:
        graph, wanted = self.graph, max(pose[3] * task.duration, _FOLLOW_M)
        start = graph.near(pose[:2], routes.SNAP_M, pose[2])
        if not len(start[0]):
            raise Unusable("starts against the direction of the lanes")
        if not task.goal_areas and not task.goal_lanes:
            node = start[0][start[1].argmin()]
            return np.array([node, *graph.walk(node, wanted)])
        in_goal = np.isin(graph.lane, task.goal_lanes) & graph.routable
        goals = [graph.near(xy - self.scene.origin, max(radius, routes.SNAP_M)) for xy, radius in task.goal_areas]
        goals.append((np.flatnonzero(in_goal), np.zeros(in_goal.sum())))
        nodes, fit = map(np.concat, zip(*goals, strict=True))
        if not len(nodes):
            raise Unusable("the goal is off the lanes")
        route = routes.plan(graph, start, (nodes, fit))
        # A goal lane is driven into, not just touched, and followed if the car starts in it.
        driven = arc_lengths(graph.xy[route])[-1]
        onward = np.array(graph.walk(route[-1], wanted if driven < _FOLLOW_M else _FOLLOW_M / 2), int)
        return np.concat([route, onward[np.logical_and.accumulate(in_goal[onward])]])

    def _scenario(
        self, name: str, user: int, size: tuple[float, float], first_step: int, log: np.ndarray, route: np.ndarray
    ) -> Scenario:
        on_route, off_route = (
            tuple(line.astype(np.float32) for line in lines) for lines in routes.derive_paths(self.graph, route)
        )
        log = log.astype(np.float32)
        lines = [np.column_stack([line, np.arange(len(line)) * PATH_SPACING_M]) for line in on_route]
        start, goal = route_span(lines, log[:, :2].astype(np.float64))
        if (goal - start).min() < MIN_DRIVE_M / 2:
            raise Unusable("makes no headway along the lanes")
        if OffRouteMetric().value(_distance(on_route, log[0]), _distance(off_route, log[0])):
            raise Unusable("starts off its route")
        span = np.column_stack([start, goal]).astype(np.float32)
        size = float(np.float32(size[0])), float(np.float32(size[1]))
        return Scenario(name, self.scene, user, size, first_step, time_limit(len(log)), log, on_route, off_route, span)


def _drives(log: np.ndarray) -> bool:
    return bool(norm(log - log[:1]).max(initial=0) >= MIN_DRIVE_M)


def _distance(lines: tuple[np.ndarray, ...], xy: np.ndarray) -> float:
    if not lines:
        return np.inf
    a, b = np.concat([line[:-1] for line in lines]), np.concat([line[1:] for line in lines])
    return float(np.sqrt(project(*(xy[:2] - a).T, *(b - a).T)[1].min()))
