"""The reader of CommonRoad XML, versions 2018b and 2020a."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from routegym.geometry import arc_lengths, interpolate
from routegym.scenarios.formats.commonroad_lanes import Lanelets
from routegym.scenarios.formats.commonroad_rules import lights, limited_lanes
from routegym.scenarios.formats.commonroad_shapes import Trailer, boxes, middle, outlines, point, turned
from routegym.scenarios.formats.markup import child, number, parse
from routegym.scenarios.recording import Recording, Task, Track
from routegym.scenarios.scenario import Kind, Unusable

_VEHICLES = {"car", "truck", "bus", "motorcycle", "taxi", "priorityVehicle"}
_KINDS = {
    **dict.fromkeys([*_VEHICLES, "train", "parkedVehicle"], Kind.VEHICLE),
    **dict.fromkeys(["constructionZone", "roadBoundary", "building", "pillar", "median_strip"], Kind.OBSTACLE),
    "pedestrian": Kind.PEDESTRIAN,
    "bicycle": Kind.CYCLIST,
}
_OBSTACLES = {"obstacle", "dynamicObstacle", "staticObstacle", "environmentObstacle"}
_ROUND_A_POINT_M = np.array([[1.0, 0], [0, 1], [-1, 0], [0, -1]])  # the region of a goal that is a point


class _State(NamedTuple):
    """One state, or a column of many. What a file leaves out is NaN."""

    time: Any
    x: Any
    y: Any
    z: Any
    yaw: Any
    speed: Any
    hitch_angle: Any


def read(path: Path) -> Iterator[Recording]:
    """The file's one recording."""
    if path.suffix.lower() == ".pb":
        raise Unusable(
            "CommonRoad protobuf is not read: convert it with commonroad-io, by CommonRoadFileWriter(scenario, "
            "problems, tags=set(), file_format=FileFormat.XML).write_to_file(name), as docs/scenarios.md shows"
        )
    root = parse(path, "commonRoad", "a CommonRoad scenario")
    step = number(root.get("timeStepSize"), "timeStepSize")
    if step <= 0:
        raise Unusable(f"timeStepSize must be above 0, not {step:g}")
    lanelets = Lanelets.of(root)
    tasks = [_task(problem, step, lanelets) for problem in root.findall("planningProblem")]
    tracks = [track for element in root if element.tag in _OBSTACLES for track in _tracks(element, step, lanelets)]
    end = max((track.times.max() for track in tracks if track.times is not None), default=0)
    # A benchmark ID is country_place-number_configuration_prediction; one map's configurations share a recording.
    group = "_".join(root.get("benchmarkID", path.stem).removeprefix("C-").split("_")[:2])
    yield Recording(
        name=path.stem,
        group=group,
        lanes=limited_lanes(root, lanelets),
        tracks=[_coasting(track, end) for track in tracks],
        tasks=tasks,
        place=re.sub(r"-\d.*", "", group),
        kerbs=lanelets.kerbs,
        lights=list(lights(root, lanelets, step)),
    )


def _value(state: Element, tag: str) -> float:
    """An exact value, the middle of an interval, or NaN if the state has none."""
    element = state.find(tag)
    if element is None:
        return np.nan
    if (exact := element.findtext("exact")) is not None:
        return number(exact, tag)
    return (number(element.findtext("intervalStart"), tag) + number(element.findtext("intervalEnd"), tag)) / 2


def _position(element: Element, lanelets: Lanelets) -> tuple[float, float, float]:
    """A point, or the middle of a region or of a lanelet, and its height."""
    if (exact := element.find("point")) is not None:
        return point(exact)
    if (lanelet := element.find("lanelet")) is not None:
        if (lane := lanelets.ground.get(lanelet.get("ref"))) is None:
            raise Unusable(f"a <{element.tag}> names lanelet {lanelet.get('ref')}, which the file does not have")
        arc = arc_lengths(lane.centre)
        x, y = interpolate(arc[-1] / 2, arc, lane.centre)
    elif shapes := outlines(element):
        x, y = middle(np.concat(shapes))
    else:
        raise Unusable(f"a <{element.tag}> holds no point, rectangle, circle, polygon or lanelet")
    return x, y, np.nan


def _state(state: Element, step: float, lanelets: Lanelets) -> _State:
    x, y, z = _position(child(state, "shape" if state.tag == "occupancy" else "position"), lanelets)
    child(state, "time")
    yaw, speed = _value(state, "orientation"), _value(state, "velocity")
    return _State(_value(state, "time") * step, x, y, z, yaw, speed, _value(state, "hitchAngle"))


def _heights(z: np.ndarray) -> np.ndarray | None:
    """Heights that say something: writers fill in 0 where they know none."""
    return z if np.nan_to_num(z).any() else None


def _tracks(obstacle: Element, step: float, lanelets: Lanelets) -> list[Track]:
    name, shape = obstacle.get("id", "?"), child(obstacle, "shape")
    if not (parts := outlines(shape)):
        raise Unusable(f"obstacle {name} has no rectangle, circle, polygon or truck as its shape")
    recorded = obstacle.findall("trajectory/state")
    if obstacle.tag == "environmentObstacle":  # whose shape is in map coordinates
        table = [_State(time=0, x=0, y=0, z=np.nan, yaw=0, speed=0, hitch_angle=0)]
    else:
        states = [child(obstacle, "initialState"), *(recorded or obstacle.findall("occupancySet/occupancy"))]
        table = [_state(state, step, lanelets) for state in states]
    state = _State(*np.array(table).T)
    xy, yaw = np.column_stack([state.x, state.y]), np.nan_to_num(state.yaw)
    velocity = state.speed[:, None] * np.column_stack([np.cos(state.yaw), np.sin(state.yaw)])
    written = obstacle.findtext("type", "").strip()
    track = Track(name, state.time, xy, state.yaw, velocity, is_vehicle=False, z=_heights(state.z), lapses=False)
    track = track._replace(kind=_KINDS.get(written, Kind.UNKNOWN))

    if obstacle.tag in ("staticObstacle", "environmentObstacle") or obstacle.findtext("role", "").strip() == "static":
        xy, yaw, state = xy[:1], yaw[:1], _State(*(column[:1] for column in state))
        track = track._replace(times=None, velocity=np.zeros((1, 2)), z=_heights(state.z))
        tracks = [
            track._replace(xy=xy + turned(box.centre, yaw), yaw=yaw + box.yaw, size=box.size)
            for part in parts
            for box in boxes(part)
        ]
    else:
        corners = np.concat(parts)
        is_vehicle = bool(recorded) and written in _VEHICLES
        size = tuple(np.ptp(corners, axis=0))
        tracks = [track._replace(xy=xy + turned(middle(corners), yaw), size=size, is_vehicle=is_vehicle)]
    if (truck := shape.find(".//semiTrailerTruckShape")) is None:
        return tracks
    # The trailer is a road user of its own. The SDC has none, so it cannot take the tractor's place.
    trailer, swung = Trailer.of(truck), yaw + _hitch_angles(state.hitch_angle)
    centre = xy + turned(np.array([trailer.hitch, 0]), yaw) + turned(np.array([trailer.centre, 0]), swung)
    tracks.append(track._replace(xy=centre, yaw=swung, size=trailer.size))
    return [each._replace(is_vehicle=False) for each in tracks]


def _hitch_angles(given: np.ndarray) -> np.ndarray:
    """The angles of a trailer. An initial state cannot hold one, so it takes that of the next state."""
    known = np.flatnonzero(~np.isnan(given))
    return np.interp(np.arange(len(given)), known, given[known]) if len(known) else np.zeros(len(given))


def _coasting(track: Track, end: float) -> Track:
    """A moving obstacle that has no trajectory keeps its velocity."""
    if track.times is None or len(track.times) > 1 or not track.times[0] < end:
        return track
    times = np.array([track.times[0], end])
    velocity = np.repeat(np.nan_to_num(track.velocity), 2, axis=0)
    xy = track.xy + velocity * (times - times[0])[:, None]
    z = None if track.z is None else np.repeat(track.z, 2)
    return track._replace(times=times, xy=xy, yaw=np.repeat(track.yaw, 2), velocity=velocity, z=z)


def _task(problem: Element, step: float, lanelets: Lanelets) -> Task:
    start = _state(child(problem, "initialState"), step, lanelets)
    places = problem.findall("goalState/position")
    areas = [outline for place in places for outline in outlines(place)]
    areas += [_ROUND_A_POINT_M + point(exact)[:2] for place in places for exact in place.findall("point")]
    names = [lanelet.get("ref") for place in places for lanelet in place.findall("lanelet")]
    goals = problem.findall("goalState")
    ends = [goal.findtext("time/intervalEnd") or goal.findtext("time/exact") or "0" for goal in goals]
    return Task(
        name=f"task-{problem.get('id', '?')}",
        time=start.time,
        pose=np.array([start.x, start.y, start.yaw, np.nan_to_num(start.speed)]),
        duration=max((number(end, "the goal's time") for end in ends), default=0) * step - start.time,
        goal_areas=areas,
        goal_lanes=[index for name in names for index in lanelets.indices.get(name) or [-1]],
        z=None if _heights(start.z) is None else start.z,
    )
