"""Heights, which matter only where one road or road user is above another."""

import numpy as np

from routegym.scenarios.lanes import LaneGraph
from routegym.scenarios.scenario import LEVEL_M

_CELL_M = 12.0
_ON_LANE_M = 2.5  # from a node, the farthest that a road user in its lane can be


def stacked(points: np.ndarray) -> bool:
    """Whether any of these points (n, 3) is above another, on a different level."""
    if np.ptp(points[:, 2]) < LEVEL_M:
        return False
    for shift in (0, 1 / 3, 2 / 3):  # any crossing lies well inside a cell of one of these grids
        column, row = np.floor(points[:, :2] / _CELL_M + shift).T
        cell = column * 2**20 + row
        order = np.lexsort([points[:, 2], cell])
        if (np.diff(points[order, 2])[np.diff(cell[order]) == 0] > LEVEL_M / 2).any():
            return True
    return False


def off_the_ground(z: np.ndarray) -> np.ndarray:
    """What a lane's height adds to its misfit for something of no height, which files write as 0 or not at all."""
    return 7.0 * (abs(z) > LEVEL_M)


def ground_heights(graph: LaneGraph, poses: np.ndarray) -> np.ndarray:
    """The height of the lanes under a track (rows of x, y and yaw), for a source that gives it none.

    Where lanes lie above each other, it keeps to the level that it is on before and after, or else to its heading.
    """
    distance, nodes = graph.tree.query(poses[:, :2], k=range(1, min(12, len(graph.xy)) + 1))
    z, near = graph.z[nodes], distance <= np.maximum(distance[:, :1], _ON_LANE_M)
    clear = np.flatnonzero(~(near & (abs(z - z[:, :1]) > LEVEL_M / 2)).any(axis=1))
    if len(clear):
        misfit = abs(z - np.interp(np.arange(len(poses)), clear, z[clear, 0])[:, None]) + distance / 2
    else:
        heading = np.column_stack([np.cos(poses[:, 2]), np.sin(poses[:, 2])])
        misfit = distance**2 + 10 * (1 - (graph.direction[nodes] * heading[:, None]).sum(axis=2))
        misfit += off_the_ground(z)
    return z[np.arange(len(poses)), np.where(near, misfit, np.inf).argmin(axis=1)]
