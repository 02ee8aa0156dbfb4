"""Seeded drives on a given map: a route through its junctions, and traffic that crosses, joins and leads."""

import dataclasses

import numpy as np
from scipy.spatial import cKDTree

from routegym.arrays import ranges
from routegym.geometry import arc_lengths, directions, norm, to_frame
from routegym.scenarios import stopping, walks
from routegym.scenarios.builder import Builder
from routegym.scenarios.lanes import quick_tree
from routegym.scenarios.maps import Map
from routegym.scenarios.phases import started_at
from routegym.scenarios.road import meets_a_kerb
from routegym.scenarios.scenario import LEVEL_M, Scenario, Scene, Unusable
from routegym.scenarios.scenes import with_traffic
from routegym.scenarios.tracks import resample
from routegym.scenarios.traffic import Way, traffic_on
from routegym.scenarios.ways import Ways

ROUTE_M = (150.0, 600.0)
_UNDRIVEN_M = (30.0, 50.0)  # the least and the most of a line that lies before the start and after the goal
_ATTEMPTS = 400  # routes tried for a drive. The first half must pass a junction, and the first tenth turn too.
_TURN_M = 15.0  # a route that gets this far to one side of where it sets off towards cannot be coasted
_STREAM_M = 90.0  # that other cars drive before they come near the route, and after
_NEAR_M = 5.0
_SAME_PLACE_M = 12.0  # across a road of several lanes
_SHOWN_M = 100.0  # a drive's scene has the road within this of its route
_SEARCHED_M = 60.0  # and its paths and wrong branches lie within this
_SAMPLE_M = 20.0
_PACE = (0.65, 1.0)  # the share of the limit at which the log cruises


class Drives:
    """Makes scenarios on one map."""

    def __init__(self, map: Map):
        self.map, self.graph, self.ways = map, map.graph, Ways(map)
        self.walks = walks.Walks(map.graph, self.ways.limits, self.ways.lit)
        self._open, self._forks = np.flatnonzero(self.walks.open), np.flatnonzero(self.walks.forks)
        self._road, self._kerbs = _Near(map.scene.road[:, [0, 1, 3, 4]]), _Near(map.scene.kerbs)

    def scenario(self, seed: int, index: int) -> Scenario:
        """The drive that `seed` and `index` stand for."""
        rng = np.random.default_rng([seed, index])
        ways = self.ways.for_one_drive(rng)
        for attempt in range(_ATTEMPTS if len(self._open) else 0):
            if (route := self._route(rng, ways, attempt / _ATTEMPTS)) is None:
                continue
            made = self._driven(rng, ways, *route, name=f"drive-{seed}-{index}")
            if made is not None and ROUTE_M[0] <= arc_lengths(made.log)[-1] <= ROUTE_M[1]:
                return made
        reason = f"no route of {ROUTE_M[0]:.0f} m or more that a car can drive was found in {_ATTEMPTS} tries"
        if closed := [light for light in self.map.lights if stopping.lets_nobody_pass(light)]:
            x, y = closed[0].stop[:2]
            reason += f": the light at ({x:.1f}, {y:.1f}) is always red, or never green for long enough to pass"
            reason += f", as are {len(closed) - 1} more" * (len(closed) > 1)
        raise Unusable(reason)

    def _route(self, rng: np.random.Generator, ways: Ways, patience_used: float) -> tuple[Way, np.ndarray] | None:
        """A smooth way to drive, and the nodes that it passes; or `None`, if this one will not do."""
        metres = rng.uniform(ROUTE_M[0] + _UNDRIVEN_M[1], ROUTE_M[1] + _UNDRIVEN_M[0])
        at_a_junction = patience_used < 0.5 and len(self._forks) > 0
        node = int(rng.choice(self._forks if at_a_junction else self._open))
        before = self.walks.nodes(rng, node, rng.uniform(40, metres - 70), backwards=True)
        after = self.walks.nodes(rng, node, metres - arc_lengths(self.graph.xy[before])[-1])
        line, nodes = self.walks.with_lane_changes(rng, np.concat([before[:0:-1], after]), metres)
        if arc_lengths(line)[-1] < ROUTE_M[0] + _UNDRIVEN_M[0]:
            return None
        if at_a_junction and not self.walks.forks[nodes[12:-18]].any():
            return None
        smooth = walks.drivable_line(line)
        if smooth is None or (patience_used < 0.75 and _meets_itself(smooth)):
            return None
        if at_a_junction and patience_used < 0.1 and not _turns(smooth):
            return None
        return ways.smoothed(ways.along(nodes, line), smooth), nodes

    def _driven(
        self, rng: np.random.Generator, ways: Ways, route: Way, nodes: np.ndarray, name: str
    ) -> Scenario | None:
        streams = [ways.along(stream) for stream in self._streams(rng, nodes)]
        if (traffic := traffic_on(rng, route, streams, pace=rng.uniform(*_PACE))) is None:
            return None
        if arc_lengths(traffic.tracks[0].xy)[-1] < ROUTE_M[0]:
            return None
        line, origin = route.line, self.map.scene.origin
        sdc, *others = (track._replace(xy=track.xy + origin) for track in traffic.tracks)
        lights = started_at(ways.lights_along(line), traffic.clock)
        tracks = [sdc._replace(name=name), *others]
        recording = self.map.recording._replace(lanes=ways.lanes, tracks=tracks, lights=lights)
        rows = resample(recording.tracks, origin)
        graph = self.graph.around(line[:: int(_SAMPLE_M)], _SEARCHED_M)
        built = with_traffic(self._scene_around(line), graph, recording.tracks, rows)
        made = Builder(recording, built).attempt(0, traffic.time_limit)
        return made if isinstance(made, Scenario) and _clear_of_kerbs(made) else None

    def _streams(self, rng: np.random.Generator, route: np.ndarray) -> list[np.ndarray]:
        """The nodes of walks for other cars, through places near the route: mostly where lanes cross or join it."""
        graph = self.graph
        pairs = cKDTree(graph.xy[route]).sparse_distance_matrix(graph.tree, _NEAR_M, output_type="ndarray")
        own, other = route[pairs["i"]], pairs["j"]
        usable = self.walks.open[other] & (abs(graph.z[own] - graph.z[other]) < LEVEL_M)
        agree = (graph.direction[own] * graph.direction[other]).sum(axis=1)
        crosses = (pairs["v"] < 2) & (agree < 0.95) & ~np.isin(graph.lane[other], graph.lane[route])
        weight = usable * (1 + 60 * crosses)
        streams = []
        for node in rng.choice(other, 6, p=weight / weight.sum()).tolist():
            nodes = self.walks.through(rng, node, _STREAM_M, _STREAM_M)
            if arc_lengths(graph.xy[nodes])[-1] > _SAMPLE_M:
                streams.append(nodes)
        return streams

    def _scene_around(self, line: np.ndarray) -> Scene:
        scene, road, kerbs = self.map.scene, self._road.to(line), self._kerbs.to(line)
        heights = {"road_z": scene.road_z[road], "kerb_z": scene.kerb_z[kerbs]} if len(scene.road_z) else {}
        return dataclasses.replace(scene, road=scene.road[road], kerbs=scene.kerbs[kerbs], **heights)


def _turns(line: np.ndarray) -> bool:
    driven = line[int(_UNDRIVEN_M[0] / 2) : -int(_UNDRIVEN_M[0])]
    _, left = to_frame(*(driven - driven[0]).T, *directions(driven[:2])[0])
    return bool(abs(left).max() > _TURN_M)


def _meets_itself(line: np.ndarray) -> bool:
    """Whether a line comes back to where it has been. The metrics could not tell the two visits apart."""
    pairs = quick_tree(line).query_pairs(_SAME_PLACE_M, output_type="ndarray")
    return bool((pairs[:, 1] - pairs[:, 0] > 2 * _SAME_PLACE_M).any())


class _Near:
    """Segments (n, 4), to be found by where they lie."""

    def __init__(self, segments: np.ndarray):
        a, step = segments[:, :2], segments[:, 2:] - segments[:, :2]
        counts = (norm(step) // _SAMPLE_M).astype(int) + 1
        self._segment, place = ranges(counts)
        self._tree = cKDTree(a[self._segment] + step[self._segment] * ((place + 0.5) / counts[self._segment])[:, None])

    def to(self, line: np.ndarray) -> np.ndarray:
        """The indices of those near a line whose points are a metre apart."""
        near = self._tree.query_ball_point(line[:: int(_SHOWN_M / 2)], _SHOWN_M)
        return np.unique(self._segment[np.concat([[], *near]).astype(int)])


def _clear_of_kerbs(scenario: Scenario) -> bool:
    if not len(scenario.scene.kerbs):
        return True
    z = scenario.log_z if len(scenario.log_z) else np.zeros(len(scenario.log))
    return not meets_a_kerb(scenario.scene, scenario.log, scenario.size[1], z).any()
