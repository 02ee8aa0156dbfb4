"""The `Route` of a simulator that names the roads to take, from its lanes."""

import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np

from routegym.geometry import norm
from routegym.route import Route
from routegym.scenarios.lanes import Lane, LaneGraph
from routegym.scenarios.routing import route_past
from routegym.scenarios.snapping import Stop

Roads = Mapping[Hashable, Sequence[Lane]]
"""Each road's lanes, which lie side by side and have no successors."""

Link = tuple[Hashable, Hashable]
"""A road, and one that follows it."""


def route_along(
    roads: Roads, links: Iterable[Link], way: Sequence[Hashable], start: np.ndarray, goal: np.ndarray
) -> Route:
    """The route over all lanes of the roads in `way`, from `start` on the first to `goal` on the last."""
    graph = _RoadGraph(roads, links, way)
    middles = [graph.middle(road) for road in way[1:-1]]
    places = [graph.closest(way[0], start), *middles, graph.closest(way[-1], goal)]
    stops = [Stop(i, graph.xy[nodes[0]], nodes, np.zeros(len(nodes)), -1) for i, nodes in enumerate(places)]
    return route_past(graph, np.zeros(2), stops, np.array([start, goal]))


class _RoadGraph(LaneGraph):
    """A lane graph in which a car may use any lane of a road on its way, up to that road's very end."""

    def __init__(self, roads: Roads, links: Iterable[Link], way: Sequence[Hashable]):
        lanes = [lane for road in roads.values() for lane in road]
        numbers = itertools.count()
        self._lanes = {name: np.array([next(numbers) for _ in road]) for name, road in roads.items()}
        starts = np.array([lane.centre[0] for lane in lanes])
        ends = np.array([lane.centre[-1] for lane in lanes])
        successors: list[list[int]] = [[] for _ in lanes]
        taken = set(itertools.pairwise(way))
        for link in {*links, *taken}:
            before, after = self._lanes[link[0]], self._lanes[link[1]]
            gaps = norm(ends[before, None] - starts[after])
            joins = list(zip(before[gaps.argmin(axis=0)], after, strict=True))
            if link in taken:
                joins += zip(before, after[gaps.argmin(axis=1)], strict=True)
            for lane, successor in joins:
                successors[lane].append(successor)
        super().__init__([lane._replace(successors=onward) for lane, onward in zip(lanes, successors, strict=True)])
        # Where lanes merge or fan out, they are too askew to be found abreast from their shapes.
        pairs = [pair for road in set(way) for pair in itertools.combinations(self._lanes[road], 2)]
        self.left = np.concat([self.left, *(self._abreast(*pair) for pair in pairs)], axis=1)

    def middle(self, road: Hashable) -> np.ndarray:
        """The node halfway along each of a road's lanes."""
        lanes = self._lanes[road]
        return (self.first[lanes] + self.last[lanes]) // 2

    def closest(self, road: Hashable, xy: np.ndarray) -> np.ndarray:
        """The node closest to `xy` on each of a road's lanes."""
        lanes = self._lanes[road]
        spans = zip(self.first[lanes], self.last[lanes], strict=True)
        return np.array([first + norm(self.xy[first : last + 1] - xy).argmin() for first, last in spans])

    def _abreast(self, lane: int, other: int) -> np.ndarray:
        """Pairs of nodes that are the same share of the way along two lanes."""
        first, last = self.first[[lane, other]], self.last[[lane, other]]
        return np.linspace(first, last, (last - first).max() + 1, axis=1).round().astype(int)
