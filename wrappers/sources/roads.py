"""The `Route` of a simulator that names the roads to take, so that nothing has to be searched for."""

import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from routegym.geometry import norm
from routegym.route import Route
from routegym.scenarios.lanes import Lane, LaneGraph
from routegym.scenarios.routes import paths_along
from routegym.scenarios.routing import route_of

Roads = Mapping[Hashable, Sequence[Lane]]
"""Each road's lanes, which lie side by side and have no successors."""

Link = tuple[Hashable, Hashable]
"""A road, and one that follows it."""


def route_along(
    roads: Roads, links: Iterable[Link], taken: Sequence[Hashable], start: np.ndarray, goal: np.ndarray
) -> Route:
    """The route over every lane of the roads `taken`, from `start` on the first to `goal` on the last."""
    numbers = itertools.count()
    lanes = {name: np.array([next(numbers) for _ in road]) for name, road in roads.items()}
    graph = _graph(roads, [(lanes[before], lanes[after]) for before, after in links])
    ways = [_nodes(graph, chain, start, goal) for chain in _chains(graph, [lanes[road] for road in taken])]
    return route_of(*paths_along(graph, ways), np.zeros(2), np.array([start, goal]))


def _graph(roads: Roads, links: list[tuple[np.ndarray, np.ndarray]]) -> LaneGraph:
    """The lane graph in which each lane follows the closest one of the road before it. Links are of lane numbers."""
    lanes = [lane for road in roads.values() for lane in road]
    ends = np.array([lane.centre[-1] for lane in lanes])
    for before, after in links:
        for successor in after:
            closest = before[norm(ends[before] - lanes[successor].centre[0]).argmin()]
            lanes[closest] = lanes[closest]._replace(successors=[*lanes[closest].successors, successor])
    return LaneGraph(lanes)


def _chains(graph: LaneGraph, roads: list[np.ndarray]) -> np.ndarray:
    """Rows with one lane of each road, that between them hold every lane and step sideways as little as they can."""
    widest = int(np.argmax([len(lanes) for lanes in roads]))
    starts, ends = graph.xy[graph.first], graph.xy[graph.last]
    columns = [roads[widest]]
    for lanes in roads[widest + 1 :]:
        columns.append(lanes[_matched(ends[columns[-1]], starts[lanes])])
    for lanes in reversed(roads[:widest]):
        columns.insert(0, lanes[_matched(starts[columns[0]], ends[lanes])])
    return np.column_stack(columns)


def _matched(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The closest target for each point, except that none is left out."""
    costs = norm(points[:, None] - targets) ** 2
    choices = costs.argmin(axis=1)
    rows, columns = linear_sum_assignment(costs)
    choices[rows] = columns
    return choices


def _nodes(graph: LaneGraph, chain: np.ndarray, start: np.ndarray, goal: np.ndarray) -> np.ndarray:
    """The nodes of a chain of lanes, from abreast of `start` on the first to abreast of `goal` on the last."""
    pieces = [np.arange(graph.first[lane], graph.last[lane] + 1) for lane in chain]
    pieces[0] = pieces[0][norm(graph.xy[pieces[0]] - start).argmin() :]
    pieces[-1] = pieces[-1][: norm(graph.xy[pieces[-1]] - goal).argmin() + 1]
    return np.concat(pieces)
