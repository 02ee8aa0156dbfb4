"""The lane graph that every source becomes: lanes cut into short edges, with lane changes between them."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import cKDTree

from routegym.arrays import Array, ranges
from routegym.geometry import arc_lengths, interpolate, norm, to_frame
from routegym.scenarios.bounds import centre_line
from routegym.scenarios.scenario import LEVEL_M, Unusable

NODE_SPACING_M = 2.0
PARALLEL_COS = 0.94  # lanes within 20 degrees of each other run the same way
MPH_M_S = 0.44704
MAX_LANES_M = 500_000.0  # of all lanes in one map together
MAX_LANES = 250_000
MAX_HALF_WIDTH_M = 25.0
MAX_NEIGHBOURS = 8_000_000  # pairs of nodes within a lane's width of each other; 500 km of motorway have 3 million
_SMALL_MAP_NODES = 8000  # it is quicker to search all of such a map than to cut out a part
_MAX_HEIGHT_M = 1e7
_MAX_JOIN_M = 12.0  # a successor farther away than this is a mistake in the map
_MEET_M = 0.05  # one that turns back is too, unless it begins this close, as at the end of a cul-de-sac
_MAX_GAP_M = 1.0  # lanes with more than this between their edges are not beside each other
_ABREAST_M = 0.75 * NODE_SPACING_M  # over half, as the inner lane's nodes fan out across a tight bend
_SAME_LANE_M = 1.5  # centre lines closer than this overlap, as at a fork
_LANE_CHANGE_NODES = 5
_LANE_CHANGE_COST_M = 5.0
_ANY_COST = 1e300  # but an infinite one, so that a search keeps off closed edges


class Lane(NamedTuple):
    """A lane as a source gives it. Neighbours are found from the geometry, so it lists none."""

    centre: Array  # (n, 2), in the direction of travel
    half_width: float | Array = 1.75  # one value, or one for each point
    successors: Sequence[int] = ()  # indices into the list of lanes
    routable: bool = True  # false for road that cars may touch but not follow, such as a bike lane
    reserved: bool = False  # a shoulder, or a parking, bus or tram lane: route only where the task or log uses it
    z: float | np.ndarray = 0.0  # one height, or one for each point
    speed_limit: float = np.nan  # in m/s; NaN where unknown

    @classmethod
    def between(cls, left: np.ndarray, right: np.ndarray, successors: Sequence[int] = (), **use: bool) -> "Lane":
        """The lane between two boundaries (n, 2 or 3). `use` is `routable` and `reserved`."""
        centre, half_width = centre_line(left, right)
        return cls(centre[:, :2], half_width, successors, **use, z=centre[:, 2] if centre.shape[1] > 2 else 0.0)

    def reversed(self) -> "Lane":
        """The same ground, driven the other way, with no successors."""
        return self._replace(
            centre=self.centre[::-1], half_width=np.flip(self.half_width), successors=(), z=np.flip(self.z)
        )


class Search(NamedTuple):
    """The cheapest ways to the nodes of a graph. They all begin at one more node, which leads to the sources."""

    total: np.ndarray  # the cost of reaching each node, or infinity
    before: np.ndarray

    def way_to(self, node: int) -> np.ndarray:
        """The nodes from a source to `node`, which has been reached."""
        nodes, root = [node], len(self.total) - 1
        while (node := self.before.item(node)) != root:
            nodes.append(node)
        return np.array(nodes[::-1])


def quick_tree(points: np.ndarray) -> cKDTree:
    """A tree that is quick to build, for points that are searched only a few times."""
    return cKDTree(points, balanced_tree=False)


def check_lanes(count: int = 0, metres: float = 0.0, half_width: float = 0.0) -> None:
    """Refuse a map with so many lanes, so many metres of them, or such a wide one."""
    if metres > MAX_LANES_M or half_width > MAX_HALF_WIDTH_M:
        raise Unusable(
            f"the map is over the limit of {MAX_LANES_M / 1000:.0f} km of lanes, "
            f"each at most {2 * MAX_HALF_WIDTH_M:.0f} m wide"
        )
    if count > MAX_LANES:
        raise Unusable(f"the map is over the limit of {MAX_LANES:,} lanes")


class LaneGraph:
    """Nodes along each lane's centre line, numbered lane by lane, and directed edges between them."""

    def __init__(self, lanes: Sequence[Lane]):
        self._place_nodes(lanes)
        self.tree = quick_tree(self.xy)
        self._join_lanes(lanes)
        self._pair_nodes()
        self._add_edges()

    def _place_nodes(self, lanes: Sequence[Lane]) -> None:
        if not lanes:
            raise Unusable("the map has no lanes")
        sizes = np.array([len(lane.centre) for lane in lanes])
        rows = np.empty((sizes.sum(), 4))
        for lane, end in zip(lanes, np.cumsum(sizes), strict=True):
            rows[end - len(lane.centre) : end, :2] = lane.centre
            rows[end - len(lane.centre) : end, 2] = lane.half_width
            rows[end - len(lane.centre) : end, 3] = lane.z
        if not np.isfinite(rows).all():
            raise Unusable("a lane has a coordinate that is not finite")
        if abs(rows[:, 3]).max() > _MAX_HEIGHT_M:
            raise Unusable(f"a lane's height is beyond {_MAX_HEIGHT_M / 1000:,.0f} km")
        arc = arc_lengths(rows)
        begin, end = arc[np.cumsum(sizes) - sizes], arc[np.cumsum(sizes) - 1]
        check_lanes(len(lanes), (end - begin).sum(), rows[:, 2].max())
        counts = np.ceil((end - begin) / NODE_SPACING_M).astype(int) + 1
        self.lane, place = ranges(counts)
        self.source = self.lane  # each node's lane in the whole map, which a part keeps
        self.whole = np.arange(len(place))  # and its number there
        self.first, self.last = np.cumsum(counts) - counts, np.cumsum(counts) - 1
        at = begin[self.lane] + place * ((end - begin) / np.maximum(counts - 1, 1))[self.lane]
        nodes = interpolate(at, arc, rows)
        self.xy, self.half_width, self.z = nodes[:, :2], nodes[:, 2], nodes[:, 3]
        index = np.arange(len(at))
        step = self.xy[np.minimum(index + 1, self.last[self.lane])]
        step = step - self.xy[np.maximum(index - 1, self.first[self.lane])]
        self.direction = step / np.maximum(norm(step), 1e-9)[:, None]
        self.routable = np.array([lane.routable for lane in lanes])[self.lane]
        self.reserved = np.array([lane.reserved for lane in lanes])[self.lane]

    def _join_lanes(self, lanes: Sequence[Lane]) -> None:
        """Edges along lanes and into their successors, and the straightest way on from each node."""
        joins = np.array([(a, b) for a, lane in enumerate(lanes) for b in set(lane.successors)], int)
        before, after = joins.reshape(-1, 2).T
        tail, head = self.last[before], self.first[after]
        meet = norm(self.xy[head] - self.xy[tail]) <= _MEET_M
        for _ in range(3):  # lanes can overlap at a join: enter the successor where it is ahead
            ahead = ((self.xy[head] - self.xy[tail]) * self.direction[tail]).sum(axis=1)
            head = np.minimum(head + (ahead < -0.1), self.last[after])
        sound = (norm(self.xy[head] - self.xy[tail]) <= _MAX_JOIN_M) & (head != tail)
        in_line = (self.direction[tail] * self.direction[head]).sum(axis=1) > -0.5
        head = np.where(in_line, head, self.first[after])
        sound &= in_line | meet
        tail, head = tail[sound], head[sound]
        self.joins = np.stack([tail, head])
        if (abs(self.z[head] - self.z[tail]) > LEVEL_M).any():  # a cliff in a road: some lanes were given no heights
            self.z = np.zeros_like(self.z)

        node = np.arange(len(self.xy))
        self.next = np.minimum(node + 1, self.last[self.lane])
        self.previous = np.maximum(node - 1, self.first[self.lane])
        inside = node[self.next != node]
        self.along = np.concat([[inside, inside + 1], self.joins], axis=1)
        self.along = self.along[:, self.routable[self.along].all(axis=0)]
        tail, head = self.joins[:, self.routable[self.joins].all(axis=0)]
        for pointer, near, far in (
            (self.next, (tail, head), np.minimum(head + 8, self.last[self.lane[head]])),
            (self.previous, (head, tail), np.maximum(tail - 8, self.first[self.lane[tail]])),
        ):
            straightness = (self.direction[near[0]] * self.direction[far]).sum(axis=1)
            order = (straightness - 2 * self.reserved[far]).argsort(kind="stable")
            pointer[near[0][order]] = near[1][order]  # the straightest is written last

    def _pair_nodes(self) -> None:
        """Nodes abreast of each other on touching lanes of one direction, as rows of (from, to)."""
        widest = min(2 * self.half_width.max(), 9.0) + _MAX_GAP_M
        radius = np.hypot(widest, _ABREAST_M)
        if len(self.xy) ** 2 > 2 * MAX_NEIGHBOURS < self.tree.count_neighbors(self.tree, radius):
            raise Unusable(f"too many lanes overlap: over the limit of {MAX_NEIGHBOURS:,} pairs of close points")
        a, b = self.tree.query_pairs(radius, output_type="ndarray").T
        (x, y), (cos, sin) = self.xy.T, self.direction.T
        agree = cos[a] * cos[b] + sin[a] * sin[b]
        keep = (agree > PARALLEL_COS) & self.routable[a] & self.routable[b] & (abs(self.z[a] - self.z[b]) < LEVEL_M)
        keep &= (self.lane[a] != self.lane[b]) | (abs(a - b) > 5)
        a, b = a[keep], b[keep]
        ahead, left = to_frame(x[b] - x[a], y[b] - y[a], (cos[a] + cos[b]) / 2, (sin[a] + sin[b]) / 2)
        touch = abs(left) <= self.half_width[a] + self.half_width[b] + _MAX_GAP_M
        keep = touch & (abs(ahead) <= _ABREAST_M)
        pairs, left = np.stack([a, b])[:, keep], left[keep]
        self.left = np.concat([pairs[:, left >= _SAME_LANE_M], pairs[::-1, left <= -_SAME_LANE_M]], axis=1)
        overlapping = pairs[:, abs(left) < _SAME_LANE_M]
        self.overlapping = np.concat([overlapping, overlapping[::-1]], axis=1)

    def _add_edges(self) -> None:
        tail, via = np.concat([self.left, self.left[::-1], self.overlapping], axis=1)
        head, stayed = via, tail
        for _ in range(_LANE_CHANGE_NODES):
            head, stayed = self.next[head], self.next[stayed]
        # The lanes must still touch where the change ends, or it would cut across the grass between them.
        (x, y), ends = (self.xy[stayed] - self.xy[head]).T, self.direction[[head, stayed]]
        apart = abs(to_frame(x, y, ends[..., 0], ends[..., 1])[1]).max(axis=0)
        touch = apart <= self.half_width[head] + self.half_width[stayed] + _MAX_GAP_M
        chord = self.xy[head] - self.xy[tail]
        forward = (chord * self.direction[tail]).sum(axis=1) > 0.5 * norm(chord)
        changes = np.stack([tail, head, via])[:, forward & touch]
        edges = np.concat([np.concat([self.along, self.along[1:]]), changes], axis=1)
        self._keys, kept = np.unique(edges[0] * len(self.xy) + edges[1], return_index=True)
        self.tail, self.head, self._via = edges[:, kept]
        self.changes_lane = kept >= self.along.shape[1]
        self.length = norm(self.xy[self.head] - self.xy[self.tail]) + _LANE_CHANGE_COST_M * self.changes_lane

    def around(self, xy: np.ndarray, metres: float) -> "LaneGraph":
        """A graph with the lanes within so far of some points. A search of it takes no longer on a larger map."""
        if len(self.xy) < _SMALL_MAP_NODES:
            return self
        near = self.tree.query_ball_point(xy, metres)
        return self._part(np.flatnonzero(np.bincount(self.lane[np.concat(near).astype(int)])))

    def _part(self, lanes: np.ndarray) -> "LaneGraph":
        """The graph of only some lanes, given in order."""
        counts = self.last[lanes] - self.first[lanes] + 1
        part = object.__new__(LaneGraph)
        part.lane, place = ranges(counts)
        part.first, part.last = np.cumsum(counts) - counts, np.cumsum(counts) - 1
        nodes, own = self.first[lanes][part.lane] + place, np.arange(len(place))
        for name in ("xy", "half_width", "z", "direction", "routable", "reserved", "source", "whole"):
            setattr(part, name, getattr(self, name)[nodes])
        part.tree = quick_tree(part.xy)

        number = np.full(len(self.xy), -1)
        number[nodes] = own
        inside = number >= 0
        part.next, part.previous = (
            np.where(inside[to], number[to], own) for to in (self.next[nodes], self.previous[nodes])
        )
        for name in ("joins", "along", "left", "overlapping"):
            pairs = getattr(self, name)
            pairs = pairs[:, np.flatnonzero(inside[pairs[0]])]
            setattr(part, name, number[pairs[:, inside[pairs[1]]]])
        kept = np.flatnonzero(inside[self.tail])
        kept = kept[inside[self.head[kept]] & inside[self._via[kept]]]
        part.tail, part.head, part._via = (number[ends[kept]] for ends in (self.tail, self.head, self._via))
        part._keys = part.tail * len(own) + part.head
        part.changes_lane, part.length = self.changes_lane[kept], self.length[kept]
        return part

    def cheapest(
        self, costs: np.ndarray, sources: np.ndarray, source_costs: Sequence[float] | np.ndarray,
        targets: np.ndarray, target_costs: float | np.ndarray = 0.0,
    ) -> np.ndarray | None:  # fmt: skip
        """The nodes of the cheapest way from any source to any target. Edges of infinite cost are closed."""
        search = self.search(costs, sources, source_costs)
        total = search.total[targets] + target_costs
        if not len(total) or total.min() == np.inf:
            return None
        return search.way_to(int(targets[total.argmin()]))

    def search(
        self, costs: np.ndarray, sources: np.ndarray, source_costs: Sequence[float] | np.ndarray, limit: float = np.inf
    ) -> Search:
        """The cheapest ways from any source to all nodes that cost no more than `limit` to reach."""
        count = len(self.xy)
        rows = np.append(self._first_edges, np.int32(len(costs) + len(sources)))
        data = np.concat([costs, source_costs])
        data += 1e-6
        columns = np.concat([self.head, sources], dtype=np.int32)
        graph = csr_array((data, columns, rows), shape=(count + 1, count + 1))
        return Search(*dijkstra(graph, indices=count, return_predecessors=True, limit=min(limit, _ANY_COST)))

    @functools.cached_property
    def _first_edges(self) -> np.ndarray:
        """The first edge from each node, and the end of the last node's."""
        return np.append(0, np.bincount(self.tail, minlength=len(self.xy)).cumsum()).astype(np.int32)

    def swept(self, nodes: np.ndarray) -> np.ndarray:
        """The nodes of a way through the graph, and those that its lane changes pass on the new lane."""
        via = self._via[self._keys.searchsorted(nodes[:-1] * len(self.xy) + nodes[1:])]
        via, parts = via[via != nodes[1:]], [nodes]
        for _ in range(_LANE_CHANGE_NODES):
            parts.append(via)
            via = self.next[via]
        return np.concat(parts)

    def mask(self, nodes: np.ndarray | Sequence[int]) -> np.ndarray:
        """True at `nodes`."""
        mask = np.zeros(len(self.xy), bool)
        mask[nodes] = True
        return mask

    def spread(self, mask: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        """The nodes that `pairs` leads to from those in `mask`."""
        return self.mask(pairs[1][mask[pairs[0]]])

    def abreast(self, mask: np.ndarray) -> np.ndarray:
        """`mask` and the nodes beside it on same-direction lanes, however many lanes across."""
        mask = mask | self.spread(mask, self.overlapping)
        whole = mask.copy()
        for pairs in (self.left, self.left[::-1]):
            side = edge = mask
            while (edge := self.spread(edge, pairs) & ~side).any():
                side = side | edge
            whole |= side
        return whole

    def across(self, node: int) -> np.ndarray:
        """A node and those beside it, however many lanes across."""
        return self.abreast(self.mask([node]))

    def oncoming(self, mask: np.ndarray, within: float) -> np.ndarray:
        """The nodes of opposite lanes that touch those in `mask`, or whose edge is `within` so far of their centre."""
        nodes = np.flatnonzero(mask)
        radius = min(max(within, self.half_width[nodes].max() + _MAX_GAP_M) + self.half_width.max(), 12) + _ABREAST_M
        pairs = quick_tree(self.xy[nodes]).sparse_distance_matrix(self.tree, radius, output_type="ndarray")
        a, b = nodes[pairs["i"]], pairs["j"]
        (x, y), (cos, sin) = self.xy.T, self.direction.T
        opposite = cos[a] * cos[b] + sin[a] * sin[b] < -PARALLEL_COS
        a, b = a[opposite], b[opposite]
        ahead, left = to_frame(x[b] - x[a], y[b] - y[a], (cos[a] - cos[b]) / 2, (sin[a] - sin[b]) / 2)
        near = abs(left) - self.half_width[b] <= np.maximum(within, self.half_width[a] + _MAX_GAP_M)
        near &= (abs(ahead) <= _ABREAST_M) & (abs(self.z[a] - self.z[b]) < LEVEL_M)
        return self.mask(b[near & self.routable[b]])

    def walk(self, node: int, metres: float, backwards: bool = False) -> list[int]:
        """The nodes after `node`, or before it, by the straightest way, until `metres`, a dead end or a loop."""
        pointer, nodes, at = self.previous if backwards else self.next, {int(node): None}, int(node)
        while metres > 0 and (node := pointer.item(at)) not in nodes:
            dx, dy = (self.xy[node] - self.xy[at]).tolist()
            metres, at, nodes[node] = metres - (dx * dx + dy * dy) ** 0.5, node, None
        return list(nodes)[1:]

    def near(
        self, xy: np.ndarray, radius: float, yaw: float | None = None, z: float | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The routable nodes within `radius` roughly along `yaw` and on the level of `z`; and the misfit of each."""
        nodes = np.array(self.tree.query_ball_point(xy, radius, return_sorted=True), int)
        agree = np.ones(len(nodes)) if yaw is None else self.direction[nodes] @ [np.cos(yaw), np.sin(yaw)]
        fits = self.routable[nodes] & (agree > 0.1)
        if z is not None:
            fits &= abs(self.z[nodes] - z) < LEVEL_M
        return nodes[fits], (norm(self.xy[nodes] - xy) ** 2 + 10 * (1 - agree))[fits]
