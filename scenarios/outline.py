"""The edge of a scene's road, for observations. It is worked out only if one asks for it."""

import weakref
from typing import Any, NamedTuple

import numpy as np

from routegym.arrays import ranges
from routegym.scenarios.road import piece_outlines
from routegym.scenarios.scenario import LEVEL_M, Scene

EDGE_RANGE_M = 50.0  # pieces of edge that are farther from the car are not seen
_CRACK_M = 0.3  # narrower gaps between lanes are road
_TOLERANCE_M = 0.05


class Outline(NamedTuple):
    """Straight pieces of edge, with the road on their left."""

    ends: np.ndarray  # (pieces, 4): x and y at both ends
    z: np.ndarray  # (pieces,), if the scene has heights
    stacked: np.ndarray | None = None  # (pieces,): whether each lies over or under a road on another level


_outlines: weakref.WeakKeyDictionary[Scene, Outline] = weakref.WeakKeyDictionary()


def outline(scene: Scene) -> Outline:
    """The source's own road edges if it has them, and else the outline of all the lanes together."""
    if (scene.road[:, :3] == scene.road[:, 3:]).all(axis=1).any() and len(scene.kerbs):  # discs lie between edges
        return Outline(scene.kerbs, scene.kerb_z)
    if scene not in _outlines:
        found = _by_level(scene) if len(scene.road_z) else Outline(_pieces(_united(scene.road).boundary), np.empty(0))
        _outlines[scene] = found._replace(ends=found.ends.astype(np.float32), z=found.z.astype(np.float32))
    return _outlines[scene]


def _united(road: np.ndarray) -> Any:
    import shapely  # on use, as it takes a tenth of a second

    widened = road + np.array([0, 0, _CRACK_M / 2] * 2)
    whole = shapely.union_all(shapely.convex_hull(shapely.linestrings(piece_outlines(widened, corners=9))))
    return shapely.orient_polygons(whole.buffer(-_CRACK_M / 2, quad_segs=2).simplify(_TOLERANCE_M))


def _pieces(lines: Any) -> np.ndarray:
    import shapely

    points, line = shapely.get_coordinates(shapely.get_parts(lines), return_index=True)
    return np.column_stack([points[:-1], points[1:]])[line[:-1] == line[1:]]


def _by_level(scene: Scene) -> Outline:
    """The edges of each metre of height: those of all the road on a level with it, where they lie along it."""
    import shapely

    counts = abs(np.diff(scene.road_z)[:, 0]).astype(int) + 1
    piece, part = ranges(counts)
    first, step = scene.road[piece, :3], (scene.road[piece, 3:] - scene.road[piece, :3]) / counts[piece, None]
    road = np.column_stack([first + part[:, None] * step, first + (part[:, None] + 1) * step])
    z = scene.road_z[piece, 0] + (part + 0.5) / counts[piece] * np.diff(scene.road_z)[piece, 0]

    found, heights = [], []
    for floor in np.unique(np.floor(z)):
        level, own = abs(z - floor - 0.5) < LEVEL_M, np.floor(z) == floor
        edges = _pieces(_united(road[level]).boundary.segmentize(EDGE_RANGE_M / 10))
        centres = shapely.STRtree(shapely.linestrings(road[level][:, [0, 1, 3, 4]].reshape(-1, 2, 2)))
        closest = centres.nearest(shapely.points((edges[:, :2] + edges[:, 2:]) / 2))
        found.append(edges[own[level][closest]])
        heights.append(np.full(len(found[-1]), floor + 0.5))
    ends, edge_z = np.concat(found), np.concat(heights)
    return Outline(ends, edge_z, _stacked(ends, edge_z, road, z))


def _stacked(ends: np.ndarray, edge_z: np.ndarray, road: np.ndarray, road_z: np.ndarray) -> np.ndarray:
    import shapely

    surfaces = shapely.STRtree(shapely.convex_hull(shapely.linestrings(piece_outlines(road, corners=9))))
    edge, piece = surfaces.query(shapely.linestrings(ends.reshape(-1, 2, 2)), "intersects")
    return np.isin(np.arange(len(ends)), edge[abs(edge_z[edge] - road_z[piece]) >= LEVEL_M])
