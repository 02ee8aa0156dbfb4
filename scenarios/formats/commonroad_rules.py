"""The speed limits and traffic lights of CommonRoad XML."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

import numpy as np

from routegym.geometry import directions, to_frame
from routegym.scenarios.formats.commonroad_lanes import Lanelets
from routegym.scenarios.formats.commonroad_shapes import measure, points
from routegym.scenarios.formats.markup import speed
from routegym.scenarios.formats.stop_lines import stop_point
from routegym.scenarios.lanes import Lane
from routegym.scenarios.recording import Light

_LIMIT_SIGNS = {"274", "274.1", "R2-1", "r301", "3.24", "B14", "B31", "C43", "R15", "\N{GREEK CAPITAL LETTER RHO}-32"}
_COLOURS = {"green": "green", "yellow": "yellow", "red": "red", "redYellow": "red"}
_TURNS = ("left", "straight", "right")
_STRAIGHT_RAD = np.radians(30)


def limited_lanes(root: Element, lanelets: Lanelets) -> list[Lane]:
    """The lanes, each with the lowest of its lanelet's limits."""
    signs = {sign.get("id"): _posted(sign) for sign in root.findall("trafficSign")}
    lanes = list(lanelets.lanes)
    for lanelet in root.findall("lanelet"):
        limits = [limit for sign in lanelet.findall("trafficSignRef") for limit in signs.get(sign.get("ref"), ())]
        limits.append(speed(lanelet.findtext("speedLimit"), "m/s"))
        for index in lanelets.indices[lanelet.get("id")]:
            lanes[index] = lanes[index]._replace(speed_limit=float(np.fmin.reduce(limits)))
    return lanes


def _posted(sign: Element) -> list[float]:
    return [
        speed(element.findtext("additionalValue"), "m/s")
        for element in sign.findall("trafficSignElement")
        if element.findtext("trafficSignID", "").strip() in _LIMIT_SIGNS
    ]


def lights(root: Element, lanelets: Lanelets, step: float) -> Iterator[Light]:
    """The active lights. One that holds for some directions only binds the lanes that lead on in those."""
    active = {
        light.get("id"): light
        for light in root.findall("trafficLight")
        if light.findtext("active", "true").strip() not in ("false", "0")
    }
    turns = _listed_turns(root, lanelets)
    in_the_usa = root.get("benchmarkID", "").removeprefix("C-").startswith("USA_")
    for lanelet in root.findall("lanelet"):
        names = dict.fromkeys(each.get("ref") for each in lanelet.iter("trafficLightRef"))
        own = [active[name] for name in names if name in active]
        if not own or not (indices := lanelets.indices[lanelet.get("id")]):
            continue
        lane, line = lanelets.lanes[indices[0]], lanelet.find("stopLine[point]")
        stop = stop_point(lane.centre, None if line is None else points(line))
        for light in own:
            direction, bound = light.findtext("direction", "all").strip().lower(), indices[:1]
            if direction != "all" and lane.successors:
                onward = sorted(set(lane.successors))
                bound = [i for i in onward if (turns.get(i) or _turn(lanelets.lanes[i])) in direction]
            cycle = [
                (measure(element, "duration") * step, _COLOURS.get(element.findtext("color", "").strip(), "unknown"))
                for element in light.findall("cycle/cycleElement")
            ]
            offset = measure(light, "cycle/timeOffset", "0") * step
            right_on_red = in_the_usa and direction != "right"
            yield from (Light(index, stop, cycle, offset, right_on_red) for index in bound)


def _listed_turns(root: Element, lanelets: Lanelets) -> dict[int, str]:
    """The direction of each lane that an intersection lists, as <successorsLeft> or <outgoingLeft> and so on."""
    return {
        index: turn
        for element in root.findall("intersection/incoming/*")
        for turn in _TURNS
        if element.tag.lower().endswith(turn)
        for index in lanelets.indices.get(element.get("ref"), ())
    }


def _turn(lane: Lane) -> str:
    if len(lane.centre) < 2:
        return "straight"
    first, last = directions(lane.centre)[[0, -1]]
    ahead, left = to_frame(*last, *first)
    angle = np.arctan2(left, ahead)
    return "straight" if abs(angle) < _STRAIGHT_RAD else "left" if angle > 0 else "right"
