"""The speed limits and the stop lines along walks on a map."""

import numpy as np
from scipy.spatial import cKDTree

from routegym.geometry import arc_lengths, directions, norm
from routegym.scenarios.maps import Map
from routegym.scenarios.phases import with_cycles
from routegym.scenarios.recording import Light
from routegym.scenarios.stopping import Stop
from routegym.scenarios.traffic import Way

_TOP_SPEED_M_S = 27.0  # of made-up traffic, whatever the limit
_AT_THE_LINE_M = 3.0  # a node this close to a stop line's middle is at that line
_NODES_BEFORE = 30  # how far before its own lane a light's stop line is looked for
_SAMPLE_POINTS = 50


class Ways:
    """Turns nodes of a map's lane graph into ways. Lights that have no cycle get one, the same for every drive."""

    def __init__(self, map: Map):
        self._graph, self._origin = map.graph, map.scene.origin
        limits = np.array([lane.speed_limit for lane in map.lanes], float)
        self.limits = np.where(limits > 0, limits, np.nan)[map.graph.lane]  # at each node
        self.lights = with_cycles(np.random.default_rng(0), map.lights, map.lanes)
        self._of_lane: dict[int, list[Light]] = {}
        for light in self.lights:
            self._of_lane.setdefault(light.lane, []).append(light)
        self._stops = cKDTree(np.reshape([light.stop for light in self.lights], (-1, 2)) - self._origin)
        self.lit = self._stops.query(map.graph.xy, distance_upper_bound=_AT_THE_LINE_M)[0] < np.inf  # at each node

    def along(self, nodes: np.ndarray, usual: float, line: np.ndarray | None = None) -> Way:
        """The way through `nodes`, or along a `line` with a point near each.

        Where no limit is known, the last known one holds; and `usual`, if none is known anywhere.
        """
        line = self._graph.xy[nodes] if line is None else line
        limits = self.limits[nodes]
        known = np.flatnonzero(limits > 0)
        if not len(known):
            limits[:] = usual
        elif len(known) < len(nodes):
            limits = limits[known[np.maximum(known.searchsorted(np.arange(len(nodes)), "right") - 1, 0)]]
        return Way(line, np.minimum(limits, _TOP_SPEED_M_S), self._stops_on(nodes, line))

    def _stops_on(self, nodes: np.ndarray, line: np.ndarray) -> list[Stop]:
        if not self.lit[nodes].any():
            return []
        lanes, arc, heading = self._graph.lane[nodes], arc_lengths(line), directions(line)
        firsts = np.flatnonzero(np.diff(lanes, prepend=-1)).tolist()
        stops = []
        for first, end in zip(firsts, [*firsts[1:], len(nodes)], strict=True):
            for light in self._of_lane.get(lanes.item(first), ()):
                begin = max(first - _NODES_BEFORE, 0)
                gaps = light.stop - self._origin - line[begin:end]
                nearest = int(norm(gaps).argmin())
                at = float(arc[begin + nearest] + gaps[nearest] @ heading[begin + nearest])
                if norm(gaps[nearest]) < _AT_THE_LINE_M and at > 0:
                    stops.append(Stop(at, light))
        return sorted(stops, key=lambda stop: stop.arc)

    def lights_near(self, line: np.ndarray, metres: float) -> list[Light]:
        """The lights within about so far of a line whose points are a metre apart."""
        near = self._stops.query_ball_point(line[::_SAMPLE_POINTS], metres)
        return [self.lights[index] for index in sorted(set().union(*near))]

    @staticmethod
    def smoothed(way: Way, line: np.ndarray) -> Way:
        """The rules of `way` on another line, whose points stand for evenly spaced ones of its own."""
        arc = arc_lengths(way.line)
        before, after = np.linspace(0, arc[-1], len(line)), arc_lengths(line)
        limits = way.limits[np.minimum(arc.searchsorted(before), len(arc) - 1)]
        return Way(line, limits, [stop._replace(arc=float(np.interp(stop.arc, before, after))) for stop in way.stops])
