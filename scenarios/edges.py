"""A source's own road edges, as kerbs and as the surface that they enclose."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import Delaunay, cKDTree

from routegym.arrays import ranges
from routegym.geometry import arc_lengths, directions, norm, simplify, to_frame
from routegym.scenarios.lanes import MAX_LANES_M, NODE_SPACING_M, LaneGraph
from routegym.scenarios.scenario import LEVEL_M, Unusable

_SPACING_M = 2.0
_MAX_RADIUS_M = 100.0  # edges that are farther apart than twice this do not enclose one road
_COVERED_M = 0.15  # a disc that comes this close to a point of an edge covers the road there
_IN_LANE_M = 0.3


class Edges(NamedTuple):
    """Polylines end to end, with their points at most 2 m apart."""

    points: np.ndarray  # (n, 3)
    left: np.ndarray  # (n, 2): the unit normal
    joined: np.ndarray  # (n,): whether the edge goes on to the next point

    @classmethod
    def of(cls, lines: Sequence[np.ndarray], origin: np.ndarray) -> "Edges":
        """From lines (n, 3) in map coordinates."""
        if not sum(arc_lengths(line)[-1] for line in lines) <= 2 * MAX_LANES_M:
            raise Unusable(f"the map is over the limit of {2 * MAX_LANES_M / 1000:,.0f} km of road edges")
        dense = [line for line in (_subdivided(line - [*origin, 0]) for line in lines) if len(line) > 1]
        points = np.concat([np.empty((0, 3)), *dense])
        left = np.concat([np.empty((0, 2)), *map(directions, dense)])[:, ::-1] * [-1, 1]
        joined = np.ones(len(points), bool)
        joined[np.cumsum([len(line) for line in dense], dtype=int) - 1] = False
        return cls(points, left, joined)

    def outside(self, graph: LaneGraph) -> "Edges":
        """Without the stretches that lie in a lane, as where a driveway crosses a pavement."""
        middle = (self.points + np.roll(self.points, -1, axis=0)) / 2
        nodes = graph.tree.query(middle[:, :2], k=range(1, min(8, len(graph.xy)) + 1))[1]
        gap, heading = middle[:, None, :2] - graph.xy[nodes], graph.direction[nodes]
        ahead, left = to_frame(gap[..., 0], gap[..., 1], heading[..., 0], heading[..., 1])
        inside = (abs(ahead) <= NODE_SPACING_M) & (abs(left) < graph.half_width[nodes] - _IN_LANE_M)
        inside &= abs(graph.z[nodes] - middle[:, 2:]) < LEVEL_M
        return self._replace(joined=self.joined & ~inside.any(axis=1))

    def kerbs(self) -> tuple[np.ndarray, np.ndarray]:
        """Rows of x and y at both ends of each straight piece, and the height of each."""
        if not self.joined.any():
            return np.empty((0, 4)), np.empty(0)
        ends = ~self.joined | ~np.roll(self.joined, 1)
        a_metre_higher = np.diff(np.floor(self.points[:, 2]), prepend=np.inf) != 0
        kept = np.flatnonzero(simplify(self.points[:, :2], ends | a_metre_higher, tolerance=0.05))
        a, b = self.points[np.stack([kept[:-1], kept[1:]])[:, self.joined[kept[:-1]]]]
        return np.column_stack([a[:, :2], b[:, :2]]), (a[:, 2] + b[:, 2]) / 2

    def surface(self) -> tuple[np.ndarray, np.ndarray]:
        """The road to the left of the edges, as pieces of `Scene.road` that are discs, and their heights.

        An area is the union of the greatest discs that fit in it, which are circumcircles of Delaunay triangles.
        """
        if not len(self.points):
            return np.empty((0, 6)), np.empty((0, 2))
        xy = self.points[:, :2]
        low, high = xy.min(axis=0) - 3 * _MAX_RADIUS_M, xy.max(axis=0) + 3 * _MAX_RADIUS_M
        frame = [low, (high[0], low[1]), high, (low[0], high[1])]  # so that one straight edge can be triangulated
        triangles = Delaunay(np.concat([xy, frame])).simplices
        triangles = triangles[(triangles < len(xy)).all(axis=1)]
        centre, radius = _circumcircles(xy[triangles])
        inwards = ((centre[:, None] - xy[triangles]) * self.left[triangles]).sum(axis=2).mean(axis=1)
        fitting = np.flatnonzero((inwards > 0.3 * radius) & (radius < _MAX_RADIUS_M))

        tree, kept = cKDTree(xy), []
        covered: set[int] = set()
        fitting = fitting[np.argsort(-radius[fitting])]
        for disc, corners in zip(fitting.tolist(), triangles[fitting].tolist(), strict=True):
            if not covered.issuperset(corners):
                covered.update(tree.query_ball_point(centre[disc], radius[disc] + _COVERED_M))
                kept.append(disc)
        discs, z = np.column_stack([centre, radius])[kept], self.points[triangles[kept], 2].mean(axis=1)
        return np.tile(discs, 2), np.column_stack([z, z])


def _subdivided(line: np.ndarray) -> np.ndarray:
    step = np.diff(line, axis=0)
    parts = np.ceil(norm(step) / _SPACING_M).astype(int)
    segment, place = ranges(parts)
    return np.concat([line[segment] + step[segment] * (place / parts[segment])[:, None], line[-1:]])


def _circumcircles(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre and radius of the circle through each triangle's corners (n, 3, 2)."""
    b, c = corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]
    twice_cross = 2 * (b[:, 0] * c[:, 1] - b[:, 1] * c[:, 0])
    normal = (b * b).sum(axis=1, keepdims=True) * c - (c * c).sum(axis=1, keepdims=True) * b
    to_centre = normal[:, ::-1] * [1, -1] / np.where(twice_cross == 0, 1e-12, twice_cross)[:, None]
    return corners[:, 0] + to_centre, norm(to_centre)
