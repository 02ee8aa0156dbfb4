"""The reader of Lanelet2 maps, with the library's own traffic rules for a car."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from routegym.geometry import arc_lengths
from routegym.scenarios.formats import map_name
from routegym.scenarios.formats.lanelet2_osm import Line, Osm, tags
from routegym.scenarios.formats.markup import parse, speed
from routegym.scenarios.formats.stop_lines import stop_point
from routegym.scenarios.lanes import Lane, check_lanes
from routegym.scenarios.recording import Light, Recording
from routegym.scenarios.scenario import Unusable

_FOR_CARS = {"", "road", "highway", "play_street", "exit"}
_RESERVED = {"bus_lane", "emergency_lane", "road_shoulder", "parking"}
_ROAD = _FOR_CARS | _RESERVED | {"bicycle_lane"}
_YES = {"yes", "true", "1"}
_ZONE_SIGNS_KM_H = {"de274": "30", "de274_1": "30", "de310": "50"}  # German signs whose code has no number


class _Directed(NamedTuple):
    """A lanelet in one direction. It follows another if it begins at the two nodes at which that ends."""

    lane: Lane
    start: tuple[str | None, str | None]  # left and right
    end: tuple[str | None, str | None]


def read(path: Path, origin: tuple[float, float] | None = None) -> Iterator[Recording]:
    """The file's one map, in metres from `origin`, a latitude and a longitude."""
    osm = Osm(parse(path, "osm", "a Lanelet2 map"), origin)
    found: list[_Directed] = []
    lights, metres = [], 0.0
    for lanelet in osm.lanelets:
        rules = osm.members(lanelet, "relation", "regulatory_element")
        if not (directed := _directed(osm, lanelet, rules)):
            continue
        lane = directed[0].lane
        metres += arc_lengths(lane.centre)[-1]
        check_lanes(len(found), metres)
        for rule in rules:
            if tags(rule).get("subtype") == "traffic_light" and lane.routable:
                lines = [osm.line(way).points for way in osm.members(rule, "way", "ref_line")]
                lights.append(Light(len(found), stop_point(lane.centre, lines[0] if lines else None)))
        found += directed
    starting = defaultdict(list)
    for index, each in enumerate(found):
        starting[each.start].append(index)
    lanes = [each.lane._replace(successors=starting[each.end]) for each in found]
    name = map_name(path)
    yield Recording(name, name, lanes, (), place=name, lights=lights)


def _directed(osm: Osm, lanelet: Element, rules: list[Element]) -> list[_Directed]:
    """A lanelet in each direction that it is driven; in none if it is no road."""
    values = tags(lanelet)
    subtype = values.get("subtype", "")
    users = {key: value in _YES for key, value in values.items() if key.startswith("participant:")}
    if users:
        for_cars = users.get("participant:vehicle:car", users.get("participant:vehicle", False))
        routable = any(allowed for key, allowed in users.items() if key.startswith("participant:vehicle"))
    else:
        for_cars, routable = subtype in _FOR_CARS, subtype in _FOR_CARS | _RESERVED
    if not routable and subtype not in _ROAD:
        return []
    left, right = _aligned(_bound(osm, lanelet, "left"), _bound(osm, lanelet, "right"))
    lane = Lane.between(left.points, right.points, routable=routable, reserved=routable and not for_cars)
    lane = lane._replace(speed_limit=_limit(osm, values, rules))
    directed = [_Directed(lane, (left.ids[0], right.ids[0]), (left.ids[-1], right.ids[-1]))]
    one_way = next((values[key] for key in ("one_way", "one_way:vehicle:car", "one_way:vehicle") if key in values), "1")
    if routable and one_way not in _YES:
        directed.append(_Directed(lane.reversed(), (right.ids[-1], left.ids[-1]), (right.ids[0], left.ids[0])))
    return directed


def _bound(osm: Osm, lanelet: Element, side: str) -> Line:
    ways = osm.members(lanelet, "way", side)
    if len(ways) != 1:
        raise Unusable(f"lanelet {lanelet.get('id')} has {len(ways)} {side} bounds, and needs one")
    return osm.line(ways[0])


def _aligned(left: Line, right: Line) -> tuple[Line, Line]:
    """Bounds in the direction of travel. Ways are shared, so a file gives that only by which of them is on the left."""
    a, b = left.points[:, :2], right.points[:, :2]
    along, against = (np.linalg.norm(a[[0, -1]] - b[ends], axis=1).sum() for ends in ([0, -1], [-1, 0]))
    if against < along:
        right = right.reversed()
    x, y = (np.concat([right.points, left.points[::-1]]) - left.points[0])[:, :2].T
    anticlockwise = x @ np.roll(y, -1) >= y @ np.roll(x, -1)
    return (left, right) if anticlockwise else (left.reversed(), right.reversed())


def _limit(osm: Osm, values: dict[str, str], rules: list[Element]) -> float:
    """The limit of a lanelet's sign, or else of its tag."""
    texts = []
    for rule in rules:
        if tags(rule).get("subtype") == "speed_limit":
            texts += [tags(sign).get("subtype") for sign in osm.members(rule, "way", "refers")]
            texts.append(tags(rule).get("sign_type"))
    texts = [_ZONE_SIGNS_KM_H.get(text, re.sub(r"^de274(_1)?-", "", text)) for text in texts if text]
    texts += [values.get(key) for key in ("speed_limit:vehicle:car", "speed_limit:vehicle", "speed_limit")]
    return next((limit for text in texts if (limit := speed(text, "km/h")) > 0), np.nan)
