"""On-route paths that leave their lane for a stretch, where the log does so or a standing obstacle forces it."""

import numpy as np
from scipy.spatial import cKDTree

from routegym.geometry import arc_lengths, directions, interpolate, norm, offset, smoothstep, to_frame
from routegym.scenarios.lanes import PARALLEL_COS, LaneGraph
from routegym.scenarios.scenario import PATH_SPACING_M

OUT_OF_LANE_M = 2.3  # from the closest point of any path
_MAX_SIDEWAYS_M = 12.0
_NEXT_LANE_M = 7.0
_ROUGHLY_COS = 0.7  # how well a lane must line up with a swerving log
_RAMP_M = 12.0  # to change lane in
_LOG_MARGIN_M = 10.0  # how much sooner than the log a driver may pull out, and how much later pull in
_OBSTACLE_MARGIN_M = 18.0


def evenly(line: np.ndarray) -> np.ndarray:
    """A line with its points `PATH_SPACING_M` apart."""
    arc = arc_lengths(line)
    return interpolate(np.arange(0, arc[-1], PATH_SPACING_M), arc, line)


def for_log(graph: LaneGraph, paths: list[np.ndarray], log: np.ndarray, z: np.ndarray | None) -> list[np.ndarray]:
    """The paths that let a log (rows of x, y and yaw) use the oncoming and reserved lanes that it does use."""
    to_route = cKDTree(np.concat(paths), balanced_tree=False).query(log[:, :2])[0]
    used = []
    for step in np.flatnonzero(to_route > OUT_OF_LANE_M):
        nodes, distance = _other_lanes(graph, log[step], to_route[step], None if z is None else z[step], _ROUGHLY_COS)
        if len(nodes) and distance.min() < graph.half_width[nodes[distance.argmin()]] + 0.5:
            used.append(nodes[distance.argmin()])
    return through(graph.xy[used], paths, _LOG_MARGIN_M)


def round_obstacles(graph: LaneGraph, paths: list[np.ndarray], blocked: np.ndarray, z: np.ndarray) -> list[np.ndarray]:
    """The paths that pass the poses (x, y, yaw) at which the way is blocked: by the oncoming lane, if there is one."""
    used = []
    for pose, height in zip(blocked, z, strict=True):
        nodes, distance = _other_lanes(graph, pose, _NEXT_LANE_M, height, PARALLEL_COS)
        misfit = np.where(distance > OUT_OF_LANE_M, distance + _NEXT_LANE_M * graph.reserved[nodes], np.inf)
        if np.isfinite(misfit).any():
            used.append(nodes[misfit.argmin()])
    return through(graph.xy[used], paths, _OBSTACLE_MARGIN_M)


def _other_lanes(
    graph: LaneGraph, pose: np.ndarray, radius: float, z: float | None, cos: float
) -> tuple[np.ndarray, np.ndarray]:
    """The nodes near a pose on oncoming lanes and on reserved ones, and the distance to each."""
    nodes, _ = graph.near(pose[:2], radius, z=z)
    agree = graph.direction[nodes] @ [np.cos(pose[2]), np.sin(pose[2])]
    nodes = nodes[(agree < -cos) | (graph.reserved[nodes] & (agree > cos))]
    return nodes, norm(graph.xy[nodes] - pose[:2])


def through(points: np.ndarray, paths: list[np.ndarray], margin: float) -> list[np.ndarray]:
    """The paths closest to these points, each moved sideways to pass through them."""
    if not len(points):
        return []
    closest = np.argmin([cKDTree(path).query(points)[0].round(1) for path in paths], axis=0)
    detours = []
    for number in np.unique(closest):
        path, own = paths[number], points[closest == number]
        gap = own[cKDTree(own).query(path)[1]] - path
        ahead, left = to_frame(*gap.T, *directions(path).T)
        abreast = (abs(ahead) < PATH_SPACING_M) & (abs(left) < _MAX_SIDEWAYS_M)
        for side in (left > 0, left < 0):
            if len(stretch := np.flatnonzero(abreast & side)):
                index = np.arange(len(path))
                away = cKDTree(stretch[:, None]).query(index[:, None])[0] * PATH_SPACING_M
                share = smoothstep((margin + _RAMP_M - away) / _RAMP_M)
                detours.append(evenly(offset(path, share * np.interp(index, stretch, left[stretch]))))
    return detours
