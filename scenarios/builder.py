"""From a recording to scenarios: the one path that every source takes."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from routegym.geometry import distance_to, interpolate, norm
from routegym.metrics import OffRouteMetric
from routegym.scenarios import detours, routes, tasks
from routegym.scenarios.recording import Recording, Task
from routegym.scenarios.road import on_road
from routegym.scenarios.rules import rules_on
from routegym.scenarios.scenario import (
    CAR_SIZE_M,
    MIN_DRIVE_M,
    STEP,
    STEP_S,
    USER,
    VX,
    VY,
    YAW,
    Scenario,
    Skipped,
    Unusable,
    X,
    Y,
)
from routegym.scenarios.scenes import Built, scene_of
from routegym.scenarios.tracks import MAX_STEPS, Z

Ego: TypeAlias = Literal["default", "recorded"]
EGOS = get_args(Ego)
MAX_LOG_SPEED_M_S = 100.0  # a track that is faster than this has jumped
MAX_TIME_LIMIT = 2**24  # steps, or 19 days: what float32 counts exactly
_ON_LANE_M = 3.0  # from the closest node of the lane graph
_CLEAR_M = (
    1.5,
    3.0,
)  # road that a start and a goal need around them: a map's edge may run across the road where it is cut


def check_ego(ego: str) -> None:
    if ego not in EGOS:
        raise ValueError(f"ego must be 'default' or 'recorded', not {ego!r}")


def scenarios_of(recording: Recording, ego: str) -> Iterator[Scenario | Skipped]:
    """A scenario, or the reason for none, for each of a recording's tasks or vehicles."""
    builder = Builder(recording, scene_of(recording))
    own = recording.tasks if ego == "default" else ()
    vehicles = [user for user, track in enumerate(recording.tracks) if track.is_vehicle and user not in own]
    if not own and not vehicles:
        raise Unusable("has no recorded vehicle" if ego == "recorded" else "has no task and no recorded vehicle")
    results = [builder.attempt(task) for task in own]
    yield from results
    # A recording car that gives no drive, as when it is parked, sets no task.
    if not any(isinstance(task, Task) for task in own) and all(isinstance(item, Skipped) for item in results):
        yield from map(builder.attempt, vehicles)


def time_limit(log_steps: int) -> int:
    """The steps that an episode may take: a quarter longer than its log, and two seconds more."""
    return int(1.25 * log_steps) + 20


class Builder:
    """What the scenarios of one recording share."""

    def __init__(self, recording: Recording, built: Built):
        self.recording = recording
        self.scene, self.graph, self.rows = built
        self.has_heights = len(self.scene.road_z) > 0
        self.row_ends = self.rows[:, USER].searchsorted(np.arange(len(recording.tracks) + 1))

    def attempt(self, task: Task | int, allowed: int = 0) -> Scenario | Skipped:
        """The scenario of a task, or of a recorded vehicle that is `allowed` so many steps; or the reason for none."""
        name = f"{self.recording.name}/{(task if isinstance(task, Task) else self.recording.tracks[task]).name}"
        try:
            return self.planned(name, task) if isinstance(task, Task) else self.recorded(name, task, allowed)
        except Unusable as error:
            return Skipped(name, str(error))

    def recorded(self, name: str, user: int, allowed: int = 0) -> Scenario:
        """The scenario of driving what a recorded vehicle drove, from where it comes onto the map's lanes."""
        rows, size = self.rows[self.row_ends[user] : self.row_ends[user + 1]], self.recording.tracks[user].size
        if not _drives(rows[:, X:]):
            raise Unusable(f"parked: moves less than {MIN_DRIVE_M:.0f} m")
        steps = np.arange(rows[0, STEP], rows[-1, STEP] + 1)
        log = np.column_stack([rows[:, X : YAW + 1], norm(rows[:, VX : VY + 1]), rows[:, Z]])
        log = interpolate(steps, rows[:, STEP], log)
        log, z = log[:, :4], log[:, 4]
        driven = self._on_lanes(log, z, size[1])
        log, z = log[driven], z[driven]
        if norm(np.diff(log, axis=0)).max() > MAX_LOG_SPEED_M_S * STEP_S:
            raise Unusable(f"the track jumps at over {MAX_LOG_SPEED_M_S:.0f} m/s")
        level = z if self.has_heights else None
        on_route, off_route = routes.derive_paths(self.graph, routes.match(self.graph, log, level))
        on_route += detours.for_log(self.graph, on_route, log, level)
        plan = tasks.Plan(on_route, off_route, np.empty((0, 4)), log, z)
        return self._scenario(plan, allowed, name=name, sdc_user=user, size=size, first_step=int(steps[driven][0]))

    def _on_lanes(self, log: np.ndarray, z: np.ndarray, width: float) -> slice:
        """The steps of a log from where it first drives along a lane to where it last does."""

        def on_the_road(i: int, ahead: float = 0.0) -> bool:
            x, y, yaw, _ = log[i]
            return on_road(self.scene, np.array([x + ahead * np.cos(yaw), y + ahead * np.sin(yaw), yaw]), width, z[i])

        def within_the_map(i: int, sides: tuple[int, ...] = (1, -1)) -> bool:
            clear = [side * ahead for side in sides for ahead in _CLEAR_M] if self.recording.edges else []
            return all(on_the_road(i, ahead) for ahead in (0.0, *clear))

        def along_a_lane(i: int) -> bool:
            return len(self.graph.near(log[i, :2], _ON_LANE_M, log[i, 2], z[i] if self.has_heights else None)[0]) > 0

        if all(along_a_lane(i) and within_the_map(i) for i in (0, -1)):
            return slice(0, len(log))
        near = np.flatnonzero(self.graph.tree.query(log[:, :2])[0] <= _ON_LANE_M).tolist()
        first = next((i for i in near if along_a_lane(i) and within_the_map(i, sides=(1,))), 0)
        last = next((i for i in near[::-1] if along_a_lane(i) and within_the_map(i)), 0)
        if _drives(log[first : last + 1]):
            return slice(first, last + 1)
        if _drives(log[list(filter(within_the_map, near))]):
            raise Unusable("drives across or against the lanes")
        raise Unusable(f"off the map: drives less than {MIN_DRIVE_M:.0f} m on its lanes")

    def planned(self, name: str, task: Task) -> Scenario:
        """The scenario of a task that has no recorded drive."""
        if not np.isfinite([*task.pose, task.duration]).all() or not 0 <= task.time < MAX_STEPS * STEP_S:
            raise Unusable("the task's start is not finite, or its time is out of range")
        pose, first_step = task.pose - [*self.scene.origin, 0, 0], round(task.time / STEP_S)
        pose[3] = np.clip(pose[3], 0, MAX_LOG_SPEED_M_S)
        plan = tasks.plan(self.recording, self.graph, self.scene, task, pose, first_step)
        # Some files also list the planned car among their obstacles.
        same = (self.rows[:, STEP] == first_step) & (norm(self.rows[:, X : Y + 1] - pose[:2]) < 0.1)
        same &= abs(self.rows[:, Z] - plan.log_z[0]) < 1
        user = int(self.rows[same.argmax(), USER]) if same.any() else -1
        allowed = min(math.ceil(task.duration / STEP_S - 1e-6), MAX_TIME_LIMIT)
        return self._scenario(plan, allowed, name=name, sdc_user=user, size=CAR_SIZE_M, first_step=first_step)

    def _scenario(self, plan: tasks.Plan, allowed: int = 0, *, size: tuple[float, float], **fields: Any) -> Scenario:
        on_route = tuple(line.astype(np.float32) for line in plan.on_route)
        off_route = tuple(line.astype(np.float32) for line in plan.off_route)
        log = plan.log.astype(np.float32)
        span = routes.spans(list(on_route), log)
        if np.diff(span).min() < MIN_DRIVE_M / 2:
            raise Unusable("makes no headway along the lanes")
        if OffRouteMetric().value(distance_to(on_route, log[0]), distance_to(off_route, log[0])):
            raise Unusable("starts off its route")
        scenario = Scenario(
            scene=self.scene,
            size=(float(np.float32(size[0])), float(np.float32(size[1]))),
            time_limit=max(time_limit(len(log)), allowed),
            log=log,
            on_route=on_route,
            off_route=off_route,
            span=span.astype(np.float32),
            goal_region=plan.goal_region.astype(np.float32),
            log_z=plan.log_z[: len(log) * self.has_heights].astype(np.float32),
            **fields,
        )
        return dataclasses.replace(scenario, **rules_on(scenario, self.recording, self.graph))


def _drives(log: np.ndarray) -> bool:
    return bool(norm(log - log[:1]).max(initial=0) >= MIN_DRIVE_M)
