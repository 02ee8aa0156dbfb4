"""A made-up log for a task: a line along and between its paths, driven lawfully and so as to meet nobody."""

import itertools
from collections.abc import Iterator

import numpy as np
from scipy.spatial import cKDTree

from routegym.geometry import arc_lengths, directions, norm, offset, smoothstep
from routegym.scenarios import goals, timing
from routegym.scenarios.motion import Drive
from routegym.scenarios.road import all_on_road
from routegym.scenarios.scenario import CAR_SIZE_M, MAX_SPEED_M_S, Scene, Unusable
from routegym.scenarios.task_rules import TaskRules

AT_A_PINCH_M = (CAR_SIZE_M[0] + 0.1, CAR_SIZE_M[1] + 0.05)  # the box that a log keeps clear, if it cannot keep more
_IN_COMFORT_M = (CAR_SIZE_M[0] + 1.5, CAR_SIZE_M[1] + 0.4)
_CRUISE_M_S = (8.0, MAX_SPEED_M_S)  # the least and the most
_LANE_CHANGE_S = 2.5
_SHORTEST_CHANGE_M = 12.0
_CHANGE_AT = (0.0, 0.3, 0.6)  # shares of the way
_NUDGES_M = (0.7, -0.7, 1.3, -1.3)  # to the left, to pass an obstacle within a lane
_MAX_LINES = 13  # timed against the traffic
_MAX_SWERVES = 200  # tried round standing obstacles
_ARRIVED_M = 0.4
_IN_LANE_M = 2.5


def poses_on(line: np.ndarray) -> np.ndarray:
    """Rows of x, y, yaw and height, for a line (n, 3)."""
    heading = directions(line)
    return np.column_stack([line[:, :2], np.arctan2(heading[:, 1], heading[:, 0]), line[:, 2]])


def log_among(
    traffic: timing.Traffic, rules: TaskRules, paths: np.ndarray, pose: np.ndarray, region: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A log from `pose` to the goal and its heights. `paths` (paths, points, 3) run there, about a metre a point."""
    on_route = cKDTree(np.concat(paths)[:, :2])

    def usable(line: np.ndarray) -> bool:
        arrives = not len(region) or norm(goals.way_in(region, line[-1:]))[0] < _ARRIVED_M
        in_lane = on_route.query(line[len(line) // 4 :, :2])[0].max() < _IN_LANE_M
        return arrives and in_lane and _keeps_to_the_road(traffic.scene, line)

    def drive_along(line: np.ndarray, rules: TaskRules) -> Drive:
        return Drive(line, float(np.clip(pose[3], *_CRUISE_M_S)), pose[3], rules.limits(line))

    own = paths[norm(paths[:, 0, :2] - pose[:2]).round(1).argmin()]
    along = arc_lengths(own)
    change = min(max(_LANE_CHANGE_S * pose[3], _SHORTEST_CHANGE_M), along[-1])
    ease = 1 - smoothstep(along / min(max(2 * pose[3], 10), along[-1]))
    from_the_start = ease[:, None] * [*(pose[:2] - own[0, :2]), 0]
    plain = [line + from_the_start for line in _lane_changes(own, paths, change)[:_MAX_LINES]]

    def attempts() -> Iterator[tuple[np.ndarray, tuple[float, float]]]:
        """Lines, each with the box to keep clear on it. The best come first."""
        for size in (_IN_COMFORT_M, AT_A_PINCH_M):
            unblocked = (line for line in plain if not traffic.blocks(poses_on(line), size).any())
            swerving = itertools.islice(filter(usable, _swerves(traffic, own + from_the_start, paths, change, size)), 4)
            yield from ((line, size) for line in itertools.chain(filter(usable, unblocked), swerving))
        # One that comes to stand in the way may still be passed before it gets there.
        yield from ((line, AT_A_PINCH_M) for line in filter(usable, plain))

    # Recorded traffic does not wait for the car, so breaking a rule may be the only way to keep clear of it.
    for kept in [rules] if rules.draft is None else [rules, TaskRules()]:
        for line, size in attempts():
            drive = drive_along(line, kept)
            if found := timing.among(traffic, drive, size, kept.lights(line)):
                return _rows(drive, *found, pose)
    if (first := next(filter(usable, plain), None)) is None:
        raise Unusable("no way to the goal keeps to the road")
    drive = drive_along(first, rules)
    return _rows(drive, *timing.unhindered(drive), pose)


def _blended(line: np.ndarray, other: np.ndarray, begin: float, end: float) -> np.ndarray:
    """`line` up to the arc length `begin`, and `other` from `end` on."""
    return line + smoothstep((arc_lengths(line) - begin) / (end - begin))[:, None] * (other - line)


def _lane_changes(own: np.ndarray, paths: np.ndarray, change: float) -> list[np.ndarray]:
    """The car's own path, and changes from it to each other one. Smooth ones come first."""
    lines, room = [own], arc_lengths(own)[-1] - change
    for other, share in itertools.product(paths, _CHANGE_AT):
        if norm(other - own).max() > 1:
            lines.append(_blended(own, other, share * room, share * room + change))
    roughness = [(np.diff(line[:, :2], 2, axis=0) ** 2).sum() for line in lines]
    roughness[0] /= 2
    return [lines[number] for number in np.argsort(roughness, kind="stable")]


def _swerves(
    traffic: timing.Traffic, own: np.ndarray, paths: np.ndarray, change: float, size: tuple[float, float]
) -> Iterator[np.ndarray]:
    """Lines that get round each standing obstacle in turn, by another path or within their lane."""
    pending = [(own, -1)]  # with the point at which each was blocked before its last swerve
    for _ in range(_MAX_SWERVES):
        if not pending:
            return
        line, passed = pending.pop()
        blocked = traffic.blocks(poses_on(line), size)
        first, along = int(blocked.argmax()), arc_lengths(line)
        if not blocked.any():
            yield from [line] if passed >= 0 else []
            continue
        end = along[first] - 1
        begin = max(end - change, along[passed] if passed >= 0 else 0)
        if first <= passed or end - begin < _SHORTEST_CHANGE_M / 2:
            continue
        clear = along[first + int(np.append(blocked[first:], False).argmin()) - 1]
        nudged = [np.column_stack([offset(line, left), line[:, 2]]) for left in _NUDGES_M]
        others = [*sorted(paths, key=lambda path: norm(path[first] - line[first]))]
        others += [_blended(beside, line, clear, clear + change) for beside in nudged]
        pending += [(_blended(line, other, begin, end), first) for other in others[::-1]]


def _keeps_to_the_road(scene: Scene, line: np.ndarray) -> bool:
    blocks = np.array_split(poses_on(line), 1 + len(line) // 100)
    return all(all_on_road(scene, poses, CAR_SIZE_M[1]) for poses in blocks)


def _rows(drive: Drive, arc: np.ndarray, speed: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    places = drive.places(arc)
    log = np.column_stack([places[:, :3], speed])
    log[:, 2] += 2 * np.pi * np.round((start[2] - log[0, 2]) / (2 * np.pi))
    log[0] = start
    return log, places[:, 3]
