"""The reader of SUMO networks."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from routegym.geometry import norm
from routegym.scenarios.formats import map_name
from routegym.scenarios.formats.markup import attribute, parse, quantity, speed
from routegym.scenarios.lanes import Lane
from routegym.scenarios.recording import Light, Recording
from routegym.scenarios.scenario import Unusable

_DEFAULT_WIDTH_M = "3.2"
_ROAD_FUNCTIONS = {"normal", "internal"}  # other edges are crossings, walking areas and connectors of districts
_OTHER_VEHICLES = {
    "private", "emergency", "authority", "army", "vip", "hov", "taxi", "bus", "coach", "delivery", "truck", "trailer",
    "motorcycle", "evehicle", "tram", "custom1", "custom2",
}  # fmt: skip
_CLASSES = {"passenger", "bicycle", "pedestrian", *_OTHER_VEHICLES}
_COLOURS = {"G": "green", "g": "green", "y": "yellow", "Y": "yellow", "r": "red", "u": "red"}
_GAP_M = 0.5  # between connected lanes that are farther apart than this, the network has left out an internal lane
_CURVE_POINTS = 16


class _Program(NamedTuple):
    """The phases of a junction's lights; none if they depend on the traffic."""

    phases: list[tuple[float, str]]  # seconds, and a letter for each link
    offset: float

    @classmethod
    def of(cls, logic: Element) -> "_Program":
        phases = logic.findall("phase")
        if logic.get("type", "static") != "static" or any("next" in phase.attrib for phase in phases):
            return cls([], 0.0)
        offset = logic.get("offset", "0")
        timed = [(_seconds(phase.get("duration"), "a phase's duration"), phase.get("state", "")) for phase in phases]
        return cls(timed, 0.0 if offset == "begin" else _seconds(offset, "a program's offset"))

    def cycle(self, link: int) -> list[tuple[float, str]]:
        return [(time, _COLOURS.get(state[link : link + 1], "unknown")) for time, state in self.phases if time > 0]


def read(path: Path) -> Iterator[Recording]:
    """The file's one map."""
    root = parse(path, "net", "a SUMO network")
    lanes: list[Lane] = []
    by_id: dict[str | None, int] = {}
    by_place: dict[tuple[str | None, str | None], int] = {}
    for edge in sorted(root.findall("edge"), key=lambda edge: edge.get("id", "")):
        if edge.get("function", "normal") not in _ROAD_FUNCTIONS:
            continue
        for element in sorted(edge.findall("lane"), key=lambda lane: attribute(lane, "index")):
            if (lane := _lane(element)) is not None:
                by_id[element.get("id")] = by_place[edge.get("id"), element.get("index")] = len(lanes)
                lanes.append(lane)

    programs = {logic.get("id"): _Program.of(logic) for logic in root.findall("tlLogic")}  # SUMO runs the last
    lights = []
    for connection in sorted(root.findall("connection"), key=lambda connection: sorted(connection.items())):
        before = by_place.get((connection.get("from"), connection.get("fromLane")))
        after = by_place.get((connection.get("to"), connection.get("toLane")))
        if "via" in connection.attrib:
            after = by_id.get(connection.get("via"))
        if before is None or after is None:
            continue
        gap = norm(lanes[before].centre[-1] - lanes[after].centre[0])
        if "via" not in connection.attrib and (gap > _GAP_M or "tl" in connection.attrib):
            lanes.append(across_junction(lanes[before], lanes[after])._replace(successors=[after]))
            after = len(lanes) - 1
        lanes[before] = lanes[before]._replace(successors=[*lanes[before].successors, after])
        link = int(attribute(connection, "linkIndex", "-1"))
        if "tl" in connection.attrib and link >= 0 and lanes[after].routable:
            program = programs.get(connection.get("tl"), _Program([], 0.0))
            lights.append(Light(after, lanes[after].centre[0], program.cycle(link), program.offset))
    name = map_name(path)
    yield Recording(name, name, lanes, (), place=name, lights=lights)


def _lane(element: Element) -> Lane | None:
    """A lane, or `None` if it is no road: a pavement, a railway, or closed to all."""
    users = _users(element)
    routable = bool(users - {"bicycle", "pedestrian"})
    if not routable and users != {"bicycle"}:
        return None
    shape = _shape(element)
    return Lane(
        centre=shape[:, :2],
        half_width=abs(attribute(element, "width", _DEFAULT_WIDTH_M)) / 2,
        routable=routable,
        reserved=routable and "passenger" not in users,
        z=shape[:, 2],
        speed_limit=speed(element.get("speed"), "m/s"),
    )


def _users(lane: Element) -> set[str]:
    allow, disallow = (set(lane.get(name, "").split()) for name in ("allow", "disallow"))
    if allow:
        return _CLASSES if "all" in allow else allow & _CLASSES
    return set() if "all" in disallow else _CLASSES - disallow


def _shape(lane: Element) -> np.ndarray:
    """A lane's points (n, 3). Any of them may leave out its height."""
    what = f"the shape of lane {lane.get('id')}"
    points = [[quantity(text, what) for text in point.split(",")] for point in lane.get("shape", "").split()]
    if not points or not all(len(point) in (2, 3) for point in points):
        raise Unusable(f"{what} is not a list of x,y or x,y,z")
    return np.array([[*point, 0.0][:3] for point in points])


def across_junction(before: Lane, after: Lane) -> Lane:
    """The way through a junction that has no internal lanes: a Bézier curve that is tangent to both lanes."""
    start, end = before.centre[-1], after.centre[0]
    handle = norm(end - start) / 2.5
    controls = [start, start - handle * _heading(before.centre[::-1]), end - handle * _heading(after.centre), end]
    t = np.linspace(0, 1, _CURVE_POINTS)
    weights = np.column_stack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
    return after._replace(
        centre=weights @ controls,
        routable=before.routable and after.routable,
        reserved=before.reserved or after.reserved,
        z=np.linspace(np.ravel(before.z)[-1], np.ravel(after.z)[0], _CURVE_POINTS),
    )


def _heading(line: np.ndarray) -> np.ndarray:
    """The unit vector along which a line sets out."""
    steps = line - line[0]
    step = steps[(norm(steps) > 0).argmax()]
    return step / max(norm(step), 1e-9)


def _seconds(text: str | None, what: str) -> float:
    """A time in seconds, or as hours:minutes:seconds with or without days before them."""
    parts = [quantity(part, what) for part in (text or "").split(":")]
    return sum(part * unit for part, unit in zip(parts[::-1], (1, 60, 3600, 86400), strict=False))
