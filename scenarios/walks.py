"""Random ways through a lane graph that a car can drive."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from routegym.geometry import arc_lengths, directions, interpolate, norm, smoothstep
from routegym.scenarios.lanes import NODE_SPACING_M, LaneGraph
from routegym.scenarios.scenario import MAX_CURVATURE

_MAX_CURVATURE = MAX_CURVATURE - 0.03  # per metre: the car needs some to spare
_HOPELESS_CURVATURE = 0.3  # no cutting of the corner brings this within the car's
_SMOOTHING_M = (1.5, 3.0)  # the second cuts a tight corner by up to 0.8 m, as drivers do
_CRAWL_M_S = 1.3  # a lane with a limit below walking pace is as good as closed
_PAST_THE_LINE_NODES = 5  # by when a car is on the lane that an arrow binds
_LANE_CHANGE_NODES = 22
_LANE_CHANGE_CHANCE = 0.012  # at each node that has a lane beside it


class Walks:
    """Walks over the lanes that are open to all cars.

    Args:
        graph: The lanes.
        limits: The speed limit at each node.
        lit: Whether each node is at a stop line. Nobody changes lane there, nor between lanes of different limits.
    """

    def __init__(self, graph: LaneGraph, limits: np.ndarray, lit: np.ndarray):
        self.graph, self.open = graph, graph.routable & ~graph.reserved & (limits >= _CRAWL_M_S)
        self._limits, self._lit = limits, lit
        self.open &= ~np.isin(graph.lane, _too_tight(graph))
        self._onward, self._back = (self._choices(pairs) for pairs in (graph.joins, graph.joins[::-1]))
        beside = np.concat([graph.left, graph.left[::-1]], axis=1)
        beside = beside[:, self.open[beside].all(axis=0)]
        self._beside = np.ascontiguousarray(
            beside[:, beside[0].argsort(kind="stable")]
        )  # pairs of a node and one on the next lane
        self.forks = graph.mask([node for node, choices in self._onward.items() if len(choices) > 1])
        second = np.minimum(graph.first + 1, graph.last)
        self._spacing = norm(graph.xy[second] - graph.xy[graph.first])  # of each lane's nodes

    def _choices(self, pairs: np.ndarray) -> dict[int, list[int]]:
        choices: dict[int, list[int]] = {}
        for node, other in pairs[:, self.open[pairs].all(axis=0)].T.tolist():
            choices.setdefault(node, []).append(other)
        return choices

    def nodes(self, rng: np.random.Generator, node: int, metres: float, backwards: bool = False) -> np.ndarray:
        """The nodes of a walk from `node` with no lane change, until `metres`, a dead end or a lane that it has had."""
        graph, step = self.graph, -1 if backwards else 1
        choices, ends = (self._back, graph.first) if backwards else (self._onward, graph.last)
        nodes: list[int] = []
        had = set()
        while (lane := graph.lane.item(node)) not in had:
            had.add(lane)
            end, spacing = ends.item(lane), self._spacing.item(lane)
            count = min(abs(end - node), int(metres / max(spacing, 0.01)) + 1)
            nodes += range(node, node + step * (count + 1), step)
            metres -= count * spacing
            if metres <= 0 or end not in choices:
                break
            node = choices[end][rng.integers(len(choices[end]))]
        return np.array(nodes)

    def through(self, rng: np.random.Generator, node: int, before: float, after: float) -> np.ndarray:
        """The nodes of a walk that passes `node`. It does not end at a stop line, where no one light would bind it."""
        nodes = np.concat([self.nodes(rng, node, before, backwards=True)[:0:-1], self.nodes(rng, node, after)])
        while len(nodes) > 1 and self._lit[nodes[-_PAST_THE_LINE_NODES:]].any():
            nodes = nodes[:-1]
        return nodes

    def with_lane_changes(
        self, rng: np.random.Generator, nodes: np.ndarray, metres: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """A walk of `metres` that begins as `nodes` and may change lanes: its line, and the nodes that it passes."""
        line, at = self.graph.xy[nodes], _LANE_CHANGE_NODES
        while (at := at + rng.geometric(_LANE_CHANGE_CHANCE)) + _LANE_CHANGE_NODES < len(nodes):
            first, end = self._beside[0].searchsorted([nodes[at], nodes[at] + 1])
            if not (beside := self._beside[1, first:end].tolist()):
                continue
            other = self.nodes(rng, beside[rng.integers(len(beside))], metres - arc_lengths(line[: at + 1])[-1])
            blended = self._blended(line[at:], self.graph.xy[other])
            if blended is not None and self._same_rules(nodes[at:], other):
                line, nodes = np.concat([line[:at], blended]), np.concat([nodes[:at], other])
                at += _LANE_CHANGE_NODES
        return line, nodes

    def _same_rules(self, own: np.ndarray, other: np.ndarray) -> bool:
        """Whether a car that changes from one walk to another is bound by the same rules on either."""
        both = np.concat([own[: _LANE_CHANGE_NODES + 1], other[: _LANE_CHANGE_NODES + 1]])
        return not self._lit[both].any() and np.ptp(self._limits[both]) == 0

    def _blended(self, own: np.ndarray, other: np.ndarray) -> np.ndarray | None:
        """The line `other`, eased into from `own`, if the two run side by side for long enough."""
        if len(other) < 2 * _LANE_CHANGE_NODES:
            return None
        along = arc_lengths(other[: _LANE_CHANGE_NODES + 1])
        own = interpolate(along, arc_lengths(own), own)
        gap = own - other[: len(along)]
        if along[-1] < 0.7 * _LANE_CHANGE_NODES * NODE_SPACING_M or np.ptp(norm(gap)) > 0.7:
            return None
        eased = other[: len(along)] + (1 - smoothstep(along / along[-1]))[:, None] * gap
        return np.concat([eased, other[len(along) :]])


def drivable_line(line: np.ndarray) -> np.ndarray | None:
    """A line with its points a metre apart, rounded off until the car can turn as tightly; or `None`."""
    arc = arc_lengths(line)
    even = interpolate(np.linspace(0, arc[-1], int(arc[-1]) + 2), arc, line)
    for smoothing in _SMOOTHING_M:
        margin = int(4 * smoothing)
        padded = np.pad(even, ((margin, margin), (0, 0)), "reflect", reflect_type="odd")
        smooth = gaussian_filter1d(padded, smoothing, axis=0)[margin:-margin]
        curvature = norm(np.diff(directions(smooth), axis=0)) / np.maximum(norm(np.diff(smooth, axis=0)), 1e-6)
        if curvature.max() <= _MAX_CURVATURE:
            return smooth
    return None


def _too_tight(graph: LaneGraph) -> np.ndarray:
    """The lanes that turn right round, or part of the way round, in less room than a car needs."""
    turn = norm(graph.direction[graph.last] - graph.direction[graph.first])
    chord = norm(graph.xy[graph.last] - graph.xy[graph.first])
    u_turn = (turn > 1.6) & (chord < 1.6 / _MAX_CURVATURE)
    return np.flatnonzero(u_turn | ((turn > 0.7) & (turn > _HOPELESS_CURVATURE * chord)))
