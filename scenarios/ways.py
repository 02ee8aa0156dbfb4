"""The speed limits and the stop lines along walks on a map."""

import copy
from collections.abc import Sequence

import numpy as np
from scipy.spatial import cKDTree

from routegym.geometry import arc_lengths, directions, norm
from routegym.scenarios import signage
from routegym.scenarios.maps import Map
from routegym.scenarios.phases import heading_at, with_cycles
from routegym.scenarios.recording import Light
from routegym.scenarios.stopping import Stop
from routegym.scenarios.traffic import Way

_TOP_SPEED_M_S = 27.0  # of made-up traffic, whatever the limit
_AT_THE_LINE_M = 3.0  # a node this close to a stop line's middle is at that line
_NODES_BEFORE = 30  # how far before its own lane a light's stop line is looked for
_SAMPLE_POINTS = 4
_BESIDE_M = 40.0  # across the lanes of one direction
_FACING_COS = 0.5
_LIT_SHARE = 0.25  # of the junctions on a map with no lights of its own


class Ways:
    """Turns nodes of a map's lane graph into ways.

    Every lane gets a limit. A map with no lights gets some, and lights that have no cycle get one.
    """

    def __init__(self, map: Map):
        self._graph, self._origin = map.graph, map.scene.origin
        self.lanes = signage.with_limits(map.lanes)
        self.limits = np.array([lane.speed_limit for lane in self.lanes], float)[map.graph.lane]  # at each node
        made_up = [] if map.lights else signage.junction_lights(map.graph, self._origin)
        self._junction = np.repeat(np.arange(len(made_up)), np.array([len(lights) for lights in made_up], int))
        lights = map.lights or [light for lights in made_up for light in lights]
        self._lights = with_cycles(np.random.default_rng(0), lights, map.lanes)
        self._headings = np.reshape([heading_at(light, map.lanes) for light in lights], (-1, 2))
        self._on = np.ones(len(lights), bool)
        self._of_lane: dict[int, list[int]] = {}
        for index, light in enumerate(lights):
            self._of_lane.setdefault(light.lane, []).append(index)
        self._stops = cKDTree(np.reshape([light.stop for light in lights], (-1, 2)) - self._origin)
        self.lit = self._stops.query(map.graph.xy, distance_upper_bound=_AT_THE_LINE_M)[0] < np.inf  # at each node

    def for_one_drive(self, rng: np.random.Generator) -> "Ways":
        """These ways, with made-up lights at only some of the junctions. A map's own lights are always on."""
        if not len(self._junction):
            return self
        ways = copy.copy(self)
        ways._on = (rng.random(self._junction[-1] + 1) < _LIT_SHARE)[self._junction]
        return ways

    def along(self, nodes: np.ndarray, line: np.ndarray | None = None) -> Way:
        """The way through `nodes`, or along a `line` with a point near each."""
        line = self._graph.xy[nodes] if line is None else line
        return Way(line, np.minimum(self.limits[nodes], _TOP_SPEED_M_S), self._stops_on(nodes, line))

    def _stops_on(self, nodes: np.ndarray, line: np.ndarray) -> list[Stop]:
        if not self.lit[nodes].any():
            return []
        lanes, arc, heading = self._graph.lane[nodes], arc_lengths(line), directions(line)
        firsts = [0, *(np.flatnonzero(lanes[1:] != lanes[:-1]) + 1).tolist()]
        stops = []
        for first, end in zip(firsts, [*firsts[1:], len(nodes)], strict=True):
            for light in self._that_are_on(self._of_lane.get(lanes.item(first), ())):
                begin = max(first - _NODES_BEFORE, 0)
                gaps = light.stop - self._origin - line[begin:end]
                nearest = int(norm(gaps).argmin())
                at = float(arc[begin + nearest] + gaps[nearest] @ heading[begin + nearest])
                if norm(gaps[nearest]) < _AT_THE_LINE_M and at > 0:
                    stops.append(Stop(at, light))
        return sorted(stops, key=lambda stop: stop.arc)

    def lights_along(self, line: np.ndarray) -> list[Light]:
        """The lights that face a line, whose points are a metre apart, on its lane or on any beside it."""
        if not self._lights:
            return []
        points, heading = line[::_SAMPLE_POINTS], directions(line)[::_SAMPLE_POINTS]
        pairs = cKDTree(points).sparse_distance_matrix(self._stops, _BESIDE_M, output_type="ndarray")
        point, light = pairs["i"], pairs["j"]
        ahead = ((self._stops.data[light] - points[point]) * heading[point]).sum(axis=1)
        faces = (self._headings[light] * heading[point]).sum(axis=1) > _FACING_COS
        return self._that_are_on(np.unique(light[faces & (abs(ahead) < _SAMPLE_POINTS)]).tolist())

    def _that_are_on(self, indices: Sequence[int]) -> list[Light]:
        return [self._lights[index] for index in indices if self._on[index]]

    @staticmethod
    def smoothed(way: Way, line: np.ndarray) -> Way:
        """The rules of `way` on another line, whose points stand for evenly spaced ones of its own."""
        arc = arc_lengths(way.line)
        before, after = np.linspace(0, arc[-1], len(line)), arc_lengths(line)
        limits = way.limits[np.minimum(arc.searchsorted(before), len(arc) - 1)]
        return Way(line, limits, [stop._replace(arc=float(np.interp(stop.arc, before, after))) for stop in way.stops])
