"""A task that comes with no recorded drive: its route, its paths, and a made-up log that avoids the traffic."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from routegym.geometry import arc_lengths, directions, interpolate, norm, smoothstep
from routegym.scenarios import detours, goals, routes, timing
from routegym.scenarios.lanes import LaneGraph
from routegym.scenarios.motion import Drive
from routegym.scenarios.recording import Task
from routegym.scenarios.road import on_road
from routegym.scenarios.scenario import CAR_SIZE_M, MIN_DRIVE_M, PATH_SPACING_M, Scene, Unusable

_TOWN_SPEED_M_S = 8.0
_FOLLOW_M = 20.0  # the least that "follow the lane" asks for
_IN_REGION_M = 1.2  # a lane that runs through a region has a node this close to it
_DEPTH_M = 0.4  # how far into its region a goal is put
_VEER_M = 20.0  # in which a path leaves its lane's centre for a region beside it
_LANE_CHANGE_S = 2.5
_CHANGE_AT = (0.0, 0.3, 0.6)  # shares of the way
_MAX_LINES = 13  # tried for a log
_IN_COMFORT_M = (CAR_SIZE_M[0] + 1.5, CAR_SIZE_M[1] + 0.4)  # the box that a log keeps clear
_AT_A_PINCH_M = (CAR_SIZE_M[0] + 0.1, CAR_SIZE_M[1] + 0.05)
_BLOCKED_M = 12.0  # obstacles in different lanes leave no way through if they are closer together than this


class Plan(NamedTuple):
    """What a task lacks."""

    on_route: list[np.ndarray]
    off_route: list[np.ndarray]
    goal_region: np.ndarray
    log: np.ndarray  # rows of x, y, yaw and speed
    log_z: np.ndarray


def plan(graph: LaneGraph, scene: Scene, task: Task, pose: np.ndarray, first_step: int) -> Plan:
    """Plan a task that starts at `pose` (x, y, yaw and speed)."""
    areas = [outline - scene.origin for outline in task.goal_areas]
    goal_lanes = np.isin(graph.lane, task.goal_lanes) & graph.routable
    route = _route(graph, task, pose, areas, goal_lanes, task.z if len(scene.road_z) else None)
    way = np.column_stack([graph.xy[route], graph.z[route] * (len(scene.road_z) > 0)])
    if not on_road(scene, pose, CAR_SIZE_M[1], way[0, 2]):
        raise Unusable("starts off the road")
    if len(route) < 2 or arc_lengths(way)[-1] < MIN_DRIVE_M:
        raise Unusable(f"the goal is less than {MIN_DRIVE_M:.0f} m ahead")

    region = goals.region_of(areas + goals.lane_outlines(graph, goal_lanes, way[-1, :2]))
    on_route, off_route = routes.derive_paths(graph, route, ends=_ends(graph, region, route[-1]))
    way[0, :2] = pose[:2]
    if len(region):
        way[-1, :2] += _into(region, way[-1, :2])
        spans = routes.spans(on_route, way)
        on_route = [_veering_into(region, path, goal) for path, (_, goal) in zip(on_route, spans, strict=True)]
    traffic = timing.Traffic.around(scene, first_step, np.array([*pose[:3], way[0, 2]]))
    blocked = _blocked(traffic, _stretches(on_route, way))
    on_route += detours.round_obstacles(graph, on_route, blocked[:, :3], _lane_heights(graph, scene, blocked))
    log, log_z = _log(traffic, _stretches(on_route, way), pose, region)
    return Plan(on_route, off_route, region, log, log_z)


def _lane_heights(graph: LaneGraph, scene: Scene, poses: np.ndarray) -> np.ndarray:
    return poses[:, 3] if len(scene.road_z) else graph.z[graph.tree.query(poses[:, :2])[1]]


def _route(
    graph: LaneGraph, task: Task, pose: np.ndarray, areas: list[np.ndarray], goal_lanes: np.ndarray, z: float | None
) -> np.ndarray:
    wanted = max(pose[3] * task.duration, _FOLLOW_M)
    start = graph.near(pose[:2], routes.SNAP_M, pose[2], z)
    if not len(start[0]):
        in_a_lane = len(graph.near(pose[:2], routes.SNAP_M / 2, z=z)[0])
        raise Unusable("starts against the direction of the lanes" if in_a_lane else "starts off the road")
    if not areas and not task.goal_lanes:
        node = start[0][start[1].argmin()]
        return np.array([node, *graph.walk(node, wanted)])

    candidates = [_nodes_at(graph, area) for area in areas]
    candidates.append((np.flatnonzero(goal_lanes), np.zeros(goal_lanes.sum()), np.zeros(goal_lanes.sum())))
    nodes, outside, off_centre = map(np.concat, zip(*candidates, strict=True))
    if not len(nodes):
        raise Unusable("the goal is off the lanes")
    # A lane that only passes the region counts if no lane through it can be reached.
    route = routes.plan(graph, start, (nodes, off_centre**2 + 1e6 * np.maximum(outside - _IN_REGION_M, 0)))

    # A goal lane is driven into, not just touched. It is followed if the car starts in it, or changes into it.
    driven = arc_lengths(graph.xy[route])[-1]
    alongside = driven < _FOLLOW_M or len(graph.swept(route[-2:])) > 2
    onward = np.array(graph.walk(route[-1], max((wanted - driven) * alongside, _FOLLOW_M / 2)), int)
    return np.concat([route, onward[np.logical_and.accumulate(goal_lanes[onward])]])


def _nodes_at(graph: LaneGraph, area: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nodes in or near a polygon, how far outside it each is, and how far from its middle."""
    middle = (area.min(axis=0) + area.max(axis=0)) / 2
    nodes, _ = graph.near(middle, norm(area - middle).max() + routes.SNAP_M)
    outside = norm(goals.way_in(goals.region_of([area]), graph.xy[nodes]))
    near = outside <= routes.SNAP_M - _IN_REGION_M
    return nodes[near], outside[near], norm(graph.xy[nodes[near]] - middle)


def _ends(graph: LaneGraph, region: np.ndarray, goal: int) -> np.ndarray | None:
    """The nodes abreast of the goal whose lanes run through its region."""
    if not len(region):
        return None
    abreast = np.flatnonzero(graph.across(goal))
    return graph.mask([goal, *abreast[norm(goals.way_in(region, graph.xy[abreast])) <= _IN_REGION_M]])


def _into(region: np.ndarray, point: np.ndarray) -> np.ndarray:
    """The step that takes a point a little way into a region, or 0 if it is inside."""
    step = goals.way_in(region, point[None])[0]
    return step * (1 + _DEPTH_M / (norm(step) + 1e-9))


def _veering_into(region: np.ndarray, path: np.ndarray, goal: float) -> np.ndarray:
    """A path that is in the region at the arc length `goal`."""
    arc = np.arange(len(path)) * PATH_SPACING_M
    step = _into(region, interpolate(np.array(goal), arc, path))
    return detours.evenly(path + smoothstep((arc - goal + 2) / _VEER_M + 1)[:, None] * step) if step.any() else path


def _stretches(paths: list[np.ndarray], way: np.ndarray) -> np.ndarray:
    """Each path from the start of `way` to its end: (paths, points, 3), at equal shares and with its heights."""
    along = arc_lengths(way)
    share = np.linspace(0, 1, int(along[-1]) + 3)
    z = np.interp(share * along[-1], along, way[:, 2])
    lines = [
        interpolate(start + share * (goal - start), np.arange(len(path)) * PATH_SPACING_M, path)
        for path, (start, goal) in zip(paths, routes.spans(paths, way), strict=True)
    ]
    return np.array([np.column_stack([line, z]) for line in lines])


def _poses(line: np.ndarray) -> np.ndarray:
    """Rows of x, y, yaw and height."""
    heading = directions(line)
    return np.column_stack([line[:, :2], np.arctan2(heading[:, 1], heading[:, 0]), line[:, 2]])


def _blocked(traffic: timing.Traffic, lines: np.ndarray) -> np.ndarray:
    """The poses on these lines at which a standing obstacle is in the way, and in that of all the other lines too."""
    poses = np.array([_poses(line) for line in lines])
    blocked = np.array([traffic.blocks(own, _AT_A_PINCH_M) for own in poses])
    within = np.ones(2 * int(_BLOCKED_M) + 1)
    near = [np.convolve(row, within)[int(_BLOCKED_M) :][: len(row)] > 0 for row in blocked]
    return poses[blocked & np.all(near, axis=0)]


def _lines(lines: np.ndarray, pose: np.ndarray) -> Iterator[np.ndarray]:
    """Lines from `pose` to the goal: the car's own path, and changes from it to each other one. Smooth ones first."""
    own = lines[norm(lines[:, 0, :2] - pose[:2]).round(1).argmin()]
    along = arc_lengths(own)
    change = min(max(_LANE_CHANGE_S * pose[3], 12), along[-1])
    found = [own]
    for other, share in itertools.product(lines, _CHANGE_AT):
        if norm(other - own).max() > 1:
            blend = smoothstep((along - share * (along[-1] - change)) / change)
            found.append(own + blend[:, None] * (other - own))
    roughness = [(np.diff(line[:, :2], 2, axis=0) ** 2).sum() for line in found]
    roughness[0] /= 2
    ease = 1 - smoothstep(along / min(max(2 * pose[3], 10), along[-1]))
    for number in np.argsort(roughness, kind="stable"):
        yield found[number] + ease[:, None] * [*(pose[:2] - own[0, :2]), 0]


def _log(
    traffic: timing.Traffic, lines: np.ndarray, pose: np.ndarray, region: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A log along or between these lines that meets nobody, if any is found, and its heights."""
    on_route = cKDTree(np.concat(lines)[:, :2])

    def lawful(line: np.ndarray) -> bool:
        arrives = not len(region) or norm(goals.way_in(region, line[-1:]))[0] < _DEPTH_M
        in_lane = on_route.query(line[len(line) // 4 :, :2])[0].max() < 2.5
        return arrives and in_lane and all(on_road(traffic.scene, p, CAR_SIZE_M[1], p[3]) for p in _poses(line)[::3])

    def drive_along(line: np.ndarray) -> Drive:
        return Drive(line, max(pose[3], _TOWN_SPEED_M_S), pose[3])

    candidates = list(itertools.islice(_lines(lines, pose), _MAX_LINES))
    if not any(map(lawful, candidates)) and len(region) and not _ends_on_road(traffic.scene, candidates[0]):
        raise Unusable("the goal is off the road")
    for size in (_IN_COMFORT_M, _AT_A_PINCH_M):
        for drive in map(drive_along, filter(lawful, candidates)):
            if found := timing.among(traffic, drive, size):
                return _rows(drive, *found, pose)
    drive = drive_along(next(filter(lawful, candidates), candidates[0]))
    return _rows(drive, *timing.unhindered(drive), pose)


def _ends_on_road(scene: Scene, line: np.ndarray) -> bool:
    end = _poses(line)[-1]
    return on_road(scene, end, CAR_SIZE_M[1], end[3])


def _rows(drive: Drive, arc: np.ndarray, speed: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    places = drive.places(arc)
    log = np.column_stack([places[:, :3], speed])
    log[:, 2] += 2 * np.pi * np.round((start[2] - log[0, 2]) / (2 * np.pi))
    log[0] = start
    return log, places[:, 3]
