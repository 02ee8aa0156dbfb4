"""A task that comes with no recorded drive: its route, its paths, and a made-up log that avoids the traffic."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from routegym.geometry import arc_lengths, interpolate, norm, smoothstep
from routegym.scenarios import detours, goals, levels, made_logs, routes, timing
from routegym.scenarios.lanes import LaneGraph
from routegym.scenarios.recording import Recording, Task
from routegym.scenarios.road import on_road
from routegym.scenarios.scenario import CAR_SIZE_M, MIN_DRIVE_M, PATH_SPACING_M, Scene, Unusable
from routegym.scenarios.task_rules import TaskRules

_FOLLOW_M = 20.0  # the least that "follow the lane" asks for
_IN_REGION_M = 1.2  # a lane that runs through a region has a node this close to it
_DEPTH_M = 0.4  # how far into its region a goal is put
_VEER_M = 20.0  # in which a path leaves its lane's centre for a region beside it
_TO_STOP_IN_M = (CAR_SIZE_M[0] + 4, CAR_SIZE_M[1])  # the room that a goal needs clear of standing obstacles
_BLOCKED_M = 12.0  # obstacles in different lanes leave no way through if they are closer together than this


class Plan(NamedTuple):
    """What a task lacks."""

    on_route: list[np.ndarray]
    off_route: list[np.ndarray]
    goal_region: np.ndarray
    log: np.ndarray  # rows of x, y, yaw and speed
    log_z: np.ndarray


def plan(recording: Recording, graph: LaneGraph, scene: Scene, task: Task, pose: np.ndarray, first_step: int) -> Plan:
    """Plan a task that starts at `pose` (x, y, yaw and speed)."""
    areas = [outline - scene.origin for outline in task.goal_areas]
    goal_lanes = np.isin(graph.lane, task.goal_lanes) & graph.routable
    start = _start(graph, pose, task.z, has_heights=len(scene.road_z) > 0)
    z = graph.z * (len(scene.road_z) > 0)
    start_z = z[start[0][start[1].argmin()]]
    if not on_road(scene, pose, CAR_SIZE_M[1], start_z):
        raise Unusable("starts off the road")
    traffic = timing.Traffic.around(scene, first_step, np.array([*pose[:3], start_z]))

    def taken(nodes: np.ndarray) -> np.ndarray:
        yaw = np.arctan2(graph.direction[nodes, 1], graph.direction[nodes, 0])
        return traffic.blocks(np.column_stack([graph.xy[nodes], yaw, z[nodes]]), _TO_STOP_IN_M)

    route = _route(graph, task, max(pose[3] * task.duration, _FOLLOW_M), start, areas, goal_lanes, taken)
    way = np.column_stack([graph.xy[route], z[route]])
    way[0, :2] = pose[:2]
    if len(route) < 2 or arc_lengths(way)[-1] < MIN_DRIVE_M:
        raise Unusable(f"the goal is less than {MIN_DRIVE_M:.0f} m ahead")

    region = goals.region_of(areas + goals.lane_outlines(graph, goal_lanes, way[-1, :2]))
    on_route, off_route = routes.derive_paths(graph, route, ends=_ends(graph, region, route[-1]))
    if len(region):
        way[-1, :2] += _into(region, way[-1, :2])
        spans = routes.spans(on_route, way)
        on_route = [_veering_into(region, path, goal) for path, (_, goal) in zip(on_route, spans, strict=True)]
    blocked = _blocked(traffic, _stretches(on_route, way))
    on_route += detours.round_obstacles(graph, on_route, blocked[:, :3], _lane_heights(graph, scene, blocked))
    rules = TaskRules.on(recording, graph, scene, first_step, on_route, way, speed=pose[3])
    log, log_z = made_logs.log_among(traffic, rules, _stretches(on_route, way), pose, region)
    return Plan(on_route, off_route, region, log, log_z)


def _lane_heights(graph: LaneGraph, scene: Scene, poses: np.ndarray) -> np.ndarray:
    return poses[:, 3] if len(scene.road_z) else graph.z[graph.tree.query(poses[:, :2])[1]]


def _start(graph: LaneGraph, pose: np.ndarray, z: float | None, has_heights: bool) -> tuple[np.ndarray, np.ndarray]:
    """The nodes at which a route can begin, and how badly each fits."""
    z = z if has_heights else None
    nodes, misfit = graph.near(pose[:2], routes.SNAP_M, pose[2], z)
    if not len(nodes):
        in_a_lane = len(graph.near(pose[:2], routes.SNAP_M / 2, z=z)[0])
        raise Unusable("starts against the direction of the lanes" if in_a_lane else "starts off the road")
    if has_heights and z is None:
        misfit += levels.off_the_ground(graph.z[nodes])
    ahead = ((graph.xy[nodes] - pose[:2]) * graph.direction[nodes]).sum(axis=1) > 0.05  # or a lap could be left out
    return (nodes[ahead], misfit[ahead]) if ahead.any() else (nodes, misfit)


def _route(
    graph: LaneGraph,
    task: Task,
    wanted: float,
    start: tuple[np.ndarray, np.ndarray],
    areas: list[np.ndarray],
    goal_lanes: np.ndarray,
    taken: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """The nodes from the start to the nearest goal. A lane is followed for `wanted` metres."""
    if not areas and not task.goal_lanes:
        node = start[0][start[1].argmin()]
        return np.array([node, *graph.walk(node, wanted)])

    candidates = [_nodes_at(graph, area) for area in areas]
    candidates.append((np.flatnonzero(goal_lanes), np.zeros(goal_lanes.sum()), np.zeros(goal_lanes.sum())))
    nodes, outside, off_centre = map(np.concat, zip(*candidates, strict=True))
    if not len(nodes):
        raise Unusable("the goal is off the lanes")
    # A lane that only passes the region counts if no lane through it can be reached.
    route = routes.plan(
        graph, start, (nodes, off_centre**2 + 1e5 * taken(nodes) + 1e6 * np.maximum(outside - _IN_REGION_M, 0))
    )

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


def _blocked(traffic: timing.Traffic, lines: np.ndarray) -> np.ndarray:
    """The poses on these lines at which a standing obstacle is in the way, and in that of all the other lines too."""
    poses = np.array([made_logs.poses_on(line) for line in lines])
    blocked = np.array([traffic.blocks(own, made_logs.AT_A_PINCH_M) for own in poses])
    within = np.ones(2 * int(_BLOCKED_M) + 1)
    near = [np.convolve(row, within)[int(_BLOCKED_M) :][: len(row)] > 0 for row in blocked]
    return poses[blocked & np.all(near, axis=0)]
