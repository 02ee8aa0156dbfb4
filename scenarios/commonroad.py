"""The reader of CommonRoad XML, versions 2018b and 2020a."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

import defusedxml
import defusedxml.ElementTree
import numpy as np

from routegym.geometry import norm, to_frame
from routegym.scenarios.lanes import Lane
from routegym.scenarios.recording import Recording, Task, Track, check_size
from routegym.scenarios.scenario import Unusable

_VEHICLES = {"car", "truck", "bus", "motorcycle", "taxi", "priorityVehicle"}
_NOT_ROAD = {"sidewalk", "crosswalk"}
_NOT_ROUTABLE = {"bicycleLane"}
_WALL_M = 0.1  # the thickness of the boxes along a concave obstacle's outline


def read(path: Path) -> Iterator[Recording]:
    """The file's one recording."""
    check_size(path)
    try:
        root = defusedxml.ElementTree.parse(path).getroot()
    except defusedxml.DefusedXmlException:
        raise Unusable("the XML declares entities, which are refused") from None
    except (ParseError, LookupError, ValueError) as error:
        raise Unusable(f"not well-formed XML, or cut off: {error}") from None
    if root.tag.rpartition("}")[2] != "commonRoad":
        raise Unusable(f"not a CommonRoad scenario: the root element is <{root.tag}>")
    if root.tag != "commonRoad":
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
    step = _number(root.get("timeStepSize"), "timeStepSize")
    if step <= 0:
        raise Unusable(f"timeStepSize must be above 0, not {step:g}")
    lanelets = [e for e in root.findall("lanelet") if not _types(e) & _NOT_ROAD or _types(e) - _NOT_ROAD]
    index = {lanelet.get("id"): i for i, lanelet in enumerate(lanelets)}
    lanes = _lanes(lanelets, index)
    tasks = [_task(problem, step, index) for problem in root.findall("planningProblem")]
    obstacles = [e for e in root if e.tag in ("obstacle", "dynamicObstacle", "staticObstacle")]
    tracks = [track for obstacle in obstacles for track in _tracks(obstacle, step)]
    end = max((track.times.max() for track in tracks if track.times is not None), default=0)
    # A benchmark ID is country_map_configuration_prediction; one map's configurations share a recording.
    group = "_".join(root.get("benchmarkID", path.stem).removeprefix("C-").split("_")[:2])
    yield Recording(path.stem, group, lanes, [_coasting(track, end) for track in tracks], tasks)


def _number(text: str | None, what: str) -> float:
    try:
        value = float(text or "")
    except ValueError:
        value = np.nan
    if not abs(value) < np.inf:
        raise Unusable(f"{what} is missing" if text is None else f"{what} is not a finite number: {text[:40]!r}")
    return value


def _child(element: Element, tag: str) -> Element:
    child = element.find(tag)
    if child is None:
        raise Unusable(f"<{element.tag}> {element.get('id', '')} has no <{tag}>".replace("  ", " "))
    return child


def _value(state: Element, tag: str) -> float:
    """An exact value, the middle of an interval, or NaN if the state has none."""
    element = state.find(tag)
    if element is None:
        return np.nan
    if (exact := element.findtext("exact")) is not None:
        return _number(exact, tag)
    return (_number(element.findtext("intervalStart"), tag) + _number(element.findtext("intervalEnd"), tag)) / 2


def _point(element: Element) -> tuple[float, float]:
    return _number(element.findtext("x"), "a point's x"), _number(element.findtext("y"), "a point's y")


def _points(element: Element) -> np.ndarray:
    points = [_point(point) for point in element.findall("point")]
    if len(points) < 2:
        raise Unusable(f"a <{element.tag}> has fewer than two points")
    return np.array(points)


def _types(lanelet: Element) -> set[str]:
    return {(element.text or "").strip() for element in lanelet.findall("laneletType")}


def _refs(element: Element, tag: str, index: dict[str | None, int]) -> list[int]:
    return [index[ref] for child in element.findall(tag) if (ref := child.get("ref")) in index]


def _lanes(lanelets: list[Element], index: dict[str | None, int]) -> list[Lane]:
    successors = [_refs(lanelet, "successor", index) for lanelet in lanelets]
    for i, lanelet in enumerate(lanelets):
        for before in _refs(lanelet, "predecessor", index):
            successors[before].append(i)
    lanes = []
    for lanelet, after in zip(lanelets, successors, strict=True):
        left, right = (_points(_child(lanelet, tag)) for tag in ("leftBound", "rightBound"))
        lanes.append(Lane.between(left, right, after, routable=not _types(lanelet) & _NOT_ROUTABLE))
    return lanes


def _outlines(parent: Element) -> list[np.ndarray]:
    """The corners of each rectangle, circle and polygon in `parent`."""
    outlines = []
    for shape in parent:
        if shape.tag == "polygon":
            outlines.append(_points(shape))
        elif shape.tag in ("rectangle", "circle"):
            sides = ("length", "width") if shape.tag == "rectangle" else ("radius", "radius")
            half = np.array([_number(shape.findtext(side), side) for side in sides]) / len(set(sides))
            centre, yaw = shape.find("center"), _number(shape.findtext("orientation", "0"), "orientation")
            corners = _turned(half * [[1, 1], [-1, 1], [-1, -1], [1, -1]], yaw)
            outlines.append(corners + ((0, 0) if centre is None else _point(centre)))
    return outlines


def _turned(points: np.ndarray, yaw: float | np.ndarray) -> np.ndarray:
    return np.stack(to_frame(points[..., 0], points[..., 1], np.cos(yaw), -np.sin(yaw)), axis=-1)


def _middle(points: np.ndarray) -> np.ndarray:
    return (points.min(axis=0) + points.max(axis=0)) / 2


def _position(element: Element) -> tuple[float, float] | np.ndarray:
    """A point, or the middle of a region."""
    if (point := element.find("point")) is not None:
        return _point(point)
    if not (outlines := _outlines(element)):
        raise Unusable(f"a <{element.tag}> holds no point, rectangle, circle or polygon")
    return _middle(np.concat(outlines))


def _state(state: Element, step: float) -> tuple[float, ...]:
    """Time, x, y, yaw and speed."""
    xy = _position(_child(state, "shape" if state.tag == "occupancy" else "position"))
    _child(state, "time")
    return _value(state, "time") * step, *xy, _value(state, "orientation"), _value(state, "velocity")


def _boxes(outline: np.ndarray) -> list[tuple[np.ndarray, float, tuple[float, float]]]:
    """Boxes (centre, yaw, size) that stand for a polygon: its tightest box, or walls if that is a poor fit."""
    edges = np.roll(outline, -1, axis=0) - outline
    yaws = np.arctan2(edges[:, 1], edges[:, 0])
    tried = yaws[np.argsort(-norm(edges))[:32]]
    turned = _turned(outline, -tried[:, None])
    sizes = np.ptp(turned, axis=1)
    best = sizes.prod(axis=1).argmin()
    area = abs((outline[:, 0] * edges[:, 1] - outline[:, 1] * edges[:, 0]).sum()) / 2
    if sizes[best].prod() - area < 2.0:
        return [(_turned(_middle(turned[best]), tried[best]), tried[best], tuple(sizes[best]))]
    walls = zip(outline + edges / 2, yaws, norm(edges), strict=True)
    return [(centre, yaw, (length, _WALL_M)) for centre, yaw, length in walls if length > 0]


def _tracks(obstacle: Element, step: float) -> list[Track]:
    name, outlines = obstacle.get("id", "?"), _outlines(_child(obstacle, "shape"))
    if not outlines:
        raise Unusable(f"obstacle {name} has no rectangle, circle or polygon as its shape")
    recorded = obstacle.findall("trajectory/state")
    states = [_child(obstacle, "initialState"), *(recorded or obstacle.findall("occupancySet/occupancy"))]
    table = np.array([_state(state, step) for state in states])
    times, xy, yaw, speed = table[:, 0], table[:, 1:3], table[:, 3], table[:, 4]
    if obstacle.tag == "staticObstacle" or obstacle.findtext("role", "").strip() == "static":
        turn = np.nan_to_num(yaw[:1])
        return [
            Track(name, None, xy[:1] + _turned(centre, turn), turn + angle, np.zeros((1, 2)), size, False)
            for outline in outlines
            for centre, angle, size in _boxes(outline)
        ]
    corners = np.concat(outlines)
    xy = xy + _turned(_middle(corners), np.nan_to_num(yaw))
    velocity = speed[:, None] * np.column_stack([np.cos(yaw), np.sin(yaw)])
    is_vehicle = bool(recorded) and obstacle.findtext("type", "").strip() in _VEHICLES
    return [Track(name, times, xy, yaw, velocity, tuple(np.ptp(corners, axis=0)), is_vehicle)]


def _coasting(track: Track, end: float) -> Track:
    """A moving obstacle that has no trajectory keeps its velocity."""
    if track.times is None or len(track.times) > 1 or not track.times[0] < end:
        return track
    times = np.linspace(track.times[0], end, min(int(end), 3600) + 2)
    velocity = np.repeat(np.nan_to_num(track.velocity), len(times), axis=0)
    xy = track.xy + velocity * (times - times[0])[:, None]
    return track._replace(times=times, xy=xy, yaw=np.repeat(track.yaw, len(times)), velocity=velocity)


def _task(problem: Element, step: float, index: dict[str | None, int]) -> Task:
    time, x, y, yaw, speed = _state(_child(problem, "initialState"), step)
    goals = problem.findall("goalState")
    outlines = [outline for place in problem.findall("goalState/position") for outline in _outlines(place)]
    areas = [(_middle(outline), float(norm(outline - _middle(outline)).max())) for outline in outlines]
    areas += [(np.array(_point(point)), 0.0) for point in problem.findall("goalState/position/point")]
    ends = [goal.findtext("time/intervalEnd") or goal.findtext("time/exact") or "0" for goal in goals]
    duration = max((_number(end, "the goal's time") for end in ends), default=0) * step - time
    lanes = [index.get(lanelet.get("ref"), -1) for lanelet in problem.findall("goalState/position/lanelet")]
    pose = np.array([x, y, yaw, np.nan_to_num(speed)])
    return Task(f"task-{problem.get('id', '?')}", time, pose, duration, areas, lanes)
