"""The speed limits and the stop lines that hold on a scenario's on-route paths."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from routegym.geometry import arc_lengths, directions, interpolate, norm, project, to_frame
from routegym.scenarios.lanes import NODE_SPACING_M, LaneGraph
from routegym.scenarios.recording import Light, Recording
from routegym.scenarios.scenario import CREEP_M, LEVEL_M, PATH_SPACING_M, STEP_S, Scenario, Signal
from routegym.scenarios.tracks import MAX_STEPS

DRIFT_M = 60.0  # by which the arc lengths of one place can differ between two ways along a route
_ALONG_COS = 0.8  # a lane within 37 degrees of a path runs along it
_ON_PATH_M = 2.0  # over half a lane, as a path may be changing lanes
_SAME_LANE_M = 0.5  # sideways
_BESIDE_M = 8.0  # a lane this near lends its limit to a path that has none, as on a detour by the oncoming lane
_NODES_TRIED = 12
_FORK_M = 40.0  # after a stop line, in which the lanes that it serves have parted
_TURN_M = 30.0  # and in which a turn at its junction is made
_STAGGER_M = 12.0  # the most by which the lines of one junction's lanes lie apart
_NEXT_LINE_M = 3.0  # a line this far on in the same lane is another line
_RIGHT_TURN_RAD = np.radians(45)
_FIRM_BRAKING_M_S2 = 4.0  # the most that a light may ask for; the car can do 6
_REACTION_S = 0.3
_WARNING_STEPS = 20  # a red that comes into view may have been yellow, unseen
_WAITING_M_S = 1.0  # recorded cars that wait still creep, or seem to
_MAX_OVERRUN_M = 10.0  # farther over its line than this, a car is in the junction
_OF_ONE_LANE = Signal.GREEN, Signal.YELLOW, Signal.RED  # a dark arrow leaves the word to the light beside it
_OF_SEVERAL_LANES = Signal.GREEN, Signal.UNKNOWN, Signal.YELLOW, Signal.RED  # the route may take any of them


def rules_on(scenario: Scenario, recording: Recording, graph: LaneGraph) -> dict[str, Any]:
    """The fields of `Scenario` that hold its rules, by name. Those that would be empty are left out."""
    fields: dict[str, Any] = {}
    limits = tuple(_limits_on(path, scenario, recording, graph) for path in scenario.on_route)
    if np.isfinite(np.concat(limits)).any():
        fields["speed_limits"] = limits
    if junctions := _junctions(_stops(scenario, recording.lights, graph)):
        fields |= _stop_lines(scenario, junctions)
    return fields


def _on_the_level(scenario: Scenario, xy: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Whether heights (n, k) at places (n, 2) on the route are those of its road, and not of a bridge over it."""
    if not len(scenario.log_z):
        return np.ones(z.shape, bool)
    every = len(scenario.log) // 256 + 1
    closest = norm(xy[:, None] - scenario.log[::every, :2]).argmin(axis=1)
    return abs(z - scenario.log_z[::every][closest, None]) < LEVEL_M


def _limits_on(path: np.ndarray, scenario: Scenario, recording: Recording, graph: LaneGraph) -> np.ndarray:
    """The limit at each point of a path: that of the closest lane that runs along it and has one."""
    distance, nodes = graph.tree.query(path, _NODES_TRIED, distance_upper_bound=_BESIDE_M)
    nodes = np.where(distance < np.inf, nodes, 0)
    lanes, lane = np.unique(graph.source[nodes], return_inverse=True)
    limit = np.array([recording.lanes[i].speed_limit for i in lanes.tolist()], float)[lane]
    if not (limit > 0).any():
        return np.full(len(path), np.inf, np.float32)
    heading, direction = directions(path)[:, None], graph.direction[nodes]
    step = graph.xy[nodes] - path[:, None]
    ahead, left = to_frame(step[..., 0], step[..., 1], direction[..., 0], direction[..., 1])
    usable = (distance < np.inf) & (limit > 0) & (abs(ahead) <= 0.75 * NODE_SPACING_M) & graph.routable[nodes]
    usable &= ((heading * direction).sum(axis=-1) > _ALONG_COS) & _on_the_level(scenario, path, graph.z[nodes])
    aside = np.where(usable, abs(left), np.inf)
    # Where lanes overlap, as at a fork, the highest of their limits holds.
    closest = usable & (aside <= aside.min(axis=1, keepdims=True) + _SAME_LANE_M)
    return np.where(usable.any(axis=1), np.where(closest, limit, 0).max(axis=1), np.inf).astype(np.float32)


class _Stop(NamedTuple):
    """One pass of the route over a light's stop line."""

    light: Light
    xy: np.ndarray
    arc: float  # on the first path
    left: float  # of the first path
    is_arrow: bool  # whether the light is for one way on from the line, and not for all


class _Foot(NamedTuple):
    """The point of a path that is abreast of another point."""

    arc: float
    left: float


def _abreast(path: np.ndarray, xy: np.ndarray, near: float) -> _Foot:
    """Project a point on the stretch of a path around the arc length `near`, as a route may pass a place twice."""
    start, step = path[:-1], np.diff(path, axis=0)
    share, squared = project(*(xy - start).T, *step.T)
    arc = (np.arange(len(step)) + share) * PATH_SPACING_M
    best = (squared + 1e3 * np.maximum(abs(arc - near) - DRIFT_M, 0)).argmin()
    _, left = to_frame(*(xy - start[best]), *(step[best] / PATH_SPACING_M))
    return _Foot(float(arc[best]), float(left))


def _same_place(scenario: Scenario, arc: float, path: int, other: int) -> float:
    """About where an arc length of one path is on another."""
    (start, goal), (other_start, other_goal) = scenario.span[[path, other]].tolist()
    return other_start + (arc - start) * (other_goal - other_start) / (goal - start)


class _Segments(NamedTuple):
    """The segments of all on-route paths. Each field is (segments, ...)."""

    start: np.ndarray
    step: np.ndarray
    path: np.ndarray
    arc: np.ndarray

    @classmethod
    def of(cls, paths: Sequence[np.ndarray]) -> "_Segments":
        return cls(
            start=np.concat([path[:-1] for path in paths]),
            step=np.concat([np.diff(path, axis=0) for path in paths]),
            path=np.repeat(np.arange(len(paths)), [len(path) - 1 for path in paths]),
            arc=np.concat([np.arange(len(path) - 1) * PATH_SPACING_M for path in paths]),
        )

    def under(self, xy: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """(n, segments): which of them each point (n, 2) of a lane lies on and runs along."""
        offset = xy[:, None] - self.start
        _, squared = project(offset[..., 0], offset[..., 1], *self.step.T)
        return (squared < _ON_PATH_M**2) & (direction @ self.step.T > _ALONG_COS * PATH_SPACING_M)


def _stops(scenario: Scenario, lights: Sequence[Light], graph: LaneGraph) -> list[_Stop]:
    """The lights of the lanes that the route takes."""
    if not lights:
        return []
    points = np.array([light.stop for light in lights]) - scenario.origin
    segments, stops = _Segments.of(scenario.on_route), []
    low, high = segments.start.min(axis=0) - _BESIDE_M, segments.start.max(axis=0) + _BESIDE_M
    for index in np.flatnonzero(((points > low) & (points < high)).all(axis=1)).tolist():
        light, xy = lights[index], points[index]
        nodes = np.arange(*graph.source.searchsorted([light.lane, light.lane + 1]))
        if not len(nodes) or norm(segments.start - xy).min() > PATH_SPACING_M + _ON_PATH_M:
            continue
        nodes = nodes[norm(graph.xy[nodes] - xy).argmin() :]
        is_arrow = bool(norm(graph.xy[nodes[-1]] - xy) > _NEXT_LINE_M)
        nodes = _up_to_a_fork(graph, nodes)
        if not graph.routable[nodes[0]] or not _on_the_level(scenario, xy[None], graph.z[nodes[None, :1]]).all():
            continue
        onward = segments.under(graph.xy[nodes], graph.direction[nodes])
        metres_on = arc_lengths(np.vstack([xy, graph.xy[nodes]]))[1:]
        feet: list[_Foot] = []
        for segment in np.flatnonzero(segments.under(xy[None], graph.direction[nodes[:1]])[0]).tolist():
            near = _same_place(scenario, segments.arc[segment], segments.path[segment], 0)
            if any(abs(near - foot.arc) < DRIFT_M for foot in feet):
                continue
            feet.append(foot := _abreast(scenario.on_route[0], xy, near))
            this_pass = abs(segments.arc - foot.arc - _FORK_M / 2) < DRIFT_M + _FORK_M / 2
            # Beyond the goal, the paths say nothing of which way the route takes.
            matters = foot.arc + metres_on <= scenario.span[0, 1]
            if (onward & this_pass).any(axis=1)[matters].all():
                stops.append(_Stop(light, xy, *foot, is_arrow))
    return stops


def _up_to_a_fork(graph: LaneGraph, nodes: np.ndarray) -> np.ndarray:
    """A lane's nodes and those that it has to lead on to, as a turning lane may go straight for a while."""
    way = np.array([*nodes, *graph.walk(nodes[-1], _FORK_M)])
    way = way[arc_lengths(graph.xy[way]) <= _FORK_M]
    forks = (graph.joins[0] == way[:, None]).sum(axis=1) > 1
    return way[: forks.argmax() + 1] if forks.any() else way


def _junctions(stops: list[_Stop]) -> list[list[_Stop]]:
    """The stops in order along the route, with those of lanes abreast together."""
    junctions: list[list[_Stop]] = []
    for stop in sorted(stops, key=lambda stop: stop.arc):
        last = junctions[-1] if junctions else []
        in_line = any(abs(stop.left - s.left) < _ON_PATH_M and stop.arc - s.arc > _NEXT_LINE_M for s in last)
        if last and not in_line and stop.arc - last[0].arc <= _STAGGER_M:
            last.append(stop)
        else:
            junctions.append([stop])
    return junctions


class _Line(NamedTuple):
    """The stop line of one path at one junction."""

    arc: float
    signals: np.ndarray  # (timesteps,)
    free_turn: bool  # whether the path turns right, where that is allowed on red


def _stop_lines(scenario: Scenario, junctions: list[list[_Stop]]) -> dict[str, np.ndarray]:
    """Every path gets a line at every junction, so that none leads round a light."""
    paths = range(len(scenario.on_route))
    lines = [[_line(scenario, path, stops) for stops in junctions] for path in paths]
    overrun = [_overrun(scenario, abreast) for abreast in zip(*lines, strict=True)]
    arcs = np.maximum.accumulate(np.array([[line.arc for line in own] for own in lines]) + overrun, axis=1)
    rooms = arcs - scenario.span[:, :1] - scenario.size[0] / 2
    numbers: dict[bytes, int] = {}
    rows, tables = [], []
    for line, room in zip(itertools.chain(*lines), rooms.flat, strict=True):
        binding = np.zeros_like(line.signals) if line.free_turn else _binding(line.signals, room, scenario.log[0, 3])
        tables.append(np.stack([line.signals, binding]))
        rows.append(numbers.setdefault(tables[-1].tobytes(), len(numbers)))
    signals, binding = np.stack(tables, axis=1)[:, np.unique(rows, return_index=True)[1]]
    return {
        "stop_arcs": arcs.astype(np.float32),
        "stop_lights": np.array(rows, np.int32).reshape(arcs.shape),
        "signals": signals,
        "binding_signals": binding,
    }


def _line(scenario: Scenario, index: int, stops: list[_Stop]) -> _Line:
    """A path has the line of the closest lane, and its arrows before any light that is for all ways on."""
    path = scenario.on_route[index]
    feet = [_abreast(path, stop.xy, _same_place(scenario, stop.arc, 0, index)) for stop in stops]
    closest = min(feet, key=lambda foot: abs(foot.left))
    own = [stop for stop, foot in zip(stops, feet, strict=True) if abs(foot.left - closest.left) < _SAME_LANE_M]
    times = (scenario.first_step + np.arange(min(scenario.time_limit, MAX_STEPS) + 1)) * STEP_S
    arrows, rounds = ([stop.light for stop in own if stop.is_arrow == wanted] for wanted in (True, False))
    signals = _mildest([light.signals(times) for light in rounds], _OF_ONE_LANE, len(times))
    if arrows:
        lanes = [[light.signals(times) for light in arrows if light.lane == lane] for lane in {a.lane for a in arrows}]
        lit = _mildest([_mildest(lane, _OF_ONE_LANE, len(times)) for lane in lanes], _OF_SEVERAL_LANES, len(times))
        signals = np.where(lit == Signal.UNKNOWN, signals, lit)
    free_turn = any(light.right_on_red for light in arrows or rounds) and _turns_right(path, closest.arc)
    return _Line(closest.arc, signals, free_turn)


def _mildest(signals: list[np.ndarray], order: Sequence[Signal], steps: int) -> np.ndarray:
    """At each step, the first signal in `order` that any of some lights shows."""
    found = np.full(steps, Signal.UNKNOWN, np.int8)
    for signal in reversed(order) if signals else ():
        found[(np.array(signals) == signal).any(axis=0)] = signal
    return found


def _overrun(scenario: Scenario, abreast: Sequence[_Line]) -> float:
    """How far over a junction's lines the log waits for green, if that would count as running the light.

    Maps often put a line metres before where drivers stop. The line is then moved up to there.
    """
    steps = min(len(scenario.log), len(abreast[0].signals))
    log, found = scenario.log[:steps], []
    if not (log[:, 3] < _WAITING_M_S).any():
        return 0.0
    for path, line in zip(scenario.on_route, abreast, strict=True):
        x, y, cos, sin = _pose_at(path, line.arc)
        ahead, left = to_frame(log[:, 0] - x, log[:, 1] - y, cos, sin)
        over, red = ahead + scenario.size[0] / 2, line.signals[:steps] == Signal.RED
        at_the_line = (over > 0) & (over < _MAX_OVERRUN_M) & (abs(left) < _ON_PATH_M)
        phase = np.cumsum(~red)
        for number in np.unique(phase[red & at_the_line & (log[:, 3] < _WAITING_M_S)]):
            found.append(over[red & (phase == number)].max())
    return float(max((over for over in found if CREEP_M / 2 < over < _MAX_OVERRUN_M), default=0))


def _pose_at(path: np.ndarray, arc: float) -> np.ndarray:
    """The x and y, and the heading's cos and sin, at an arc length."""
    knots = np.arange(len(path)) * PATH_SPACING_M
    return interpolate(np.array(arc), knots, np.column_stack([path, directions(path)]))


def _turns_right(path: np.ndarray, arc: float) -> bool:
    before, after = (_pose_at(path, at)[2:] for at in (arc, arc + _TURN_M))
    ahead, left = to_frame(*after, *before)
    return bool(np.arctan2(left, ahead) < -_RIGHT_TURN_RAD)


def _binding(signals: np.ndarray, room: float, speed: float) -> np.ndarray:
    """A light's signals, with `UNKNOWN` for any red that a car starting `room` metres before it could not obey."""
    red, step = signals == Signal.RED, np.arange(len(signals))
    last_unknown = np.maximum.accumulate(np.where(signals == Signal.UNKNOWN, step, -_WARNING_STEPS - 1))
    excused = step - last_unknown <= _WARNING_STEPS
    if speed * _REACTION_S + speed**2 / (2 * _FIRM_BRAKING_M_S2) > room:
        crossing = step * STEP_S <= max(room + CREEP_M, 0) / max(speed, CREEP_M)
        phase = np.cumsum(~red)
        excused |= np.isin(phase, phase[crossing & red])
    return np.where(red & excused, Signal.UNKNOWN, signals).astype(np.int8)
