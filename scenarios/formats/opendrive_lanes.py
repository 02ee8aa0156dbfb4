"""The lanes of one OpenDRIVE road."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from routegym.scenarios.formats.markup import attribute
from routegym.scenarios.formats.opendrive_geometry import Cubics, ReferenceLine
from routegym.scenarios.formats.opendrive_signals import Limits
from routegym.scenarios.lanes import Lane
from routegym.scenarios.scenario import Unusable

_STEP_M = 0.5  # along the reference line; a lane of 3 m radius is then right to a centimetre
_INSIDE_M = 1e-7  # a section is sampled this far within its ends, where the records of its neighbours do not hold
_MIN_CAR_LANE_M = 1.8  # a reserved lane that never gets this wide is only a margin
_PLACEHOLDER_WIDTH_M, _PLACEHOLDER_LENGTH_M = 0.1, 10.0  # a lane that stays so narrow for so long is not there

_DRIVING = {
    "driving", "bidirectional", "entry", "exit", "onramp", "offramp", "connectingramp", "mwyentry", "mwyexit",
    "sliplane",
}  # fmt: skip
_RESERVED = {"shoulder", "stop", "parking", "restricted", "bus", "taxi", "hov", "tram", "roadworks", "shared"}
_ROAD = _DRIVING | _RESERVED | {"border", "biking"}
_CARS = {"passengerCar", "simulator", "autonomousTraffic", "throughTraffic"}


class Section(NamedTuple):
    """One side of a <laneSection>."""

    side: int  # 1 on the left of the reference line, and -1 on its right
    start: float
    end: float
    lanes: list[Element]  # from the centre outwards

    @property
    def road_lanes(self) -> int:
        return sum(_kind(lane) in _ROAD for lane in self.lanes)


class Strip(NamedTuple):
    """A stretch of a <lane> with one speed limit, as it is driven in one direction."""

    element: Element
    id: int
    section: int  # its place among those of its side of the road
    s: np.ndarray  # of each point, in the direction of travel
    forward: bool  # whether that is the road's direction
    lane: Lane


def sections(road: Element, side: int) -> list[Section]:
    """The sections of one side of a road. A single-sided one leaves the other side as it is."""
    tag = "left" if side > 0 else "right"
    lanes = road.find("lanes[@layer='permanent']")
    found = road.findall("lanes/laneSection") if lanes is None else lanes.findall("laneSection")
    found = [each for each in found if each.get("singleSide") != "true" or each.find(tag) is not None]
    found.sort(key=lambda each: attribute(each, "s"))
    if any(attribute(lane, "id") * side < 0 for each in found for lane in each.findall(f"{tag}/lane")):
        advice = "netconvert needs --opendrive-output.lefthand-left for a left-hand network"
        raise Unusable(f"a lane under <{tag}> has an id of the other side's sign; {advice}")
    length = max(attribute(road, "length"), 0)
    bounds = [*(min(max(attribute(each, "s"), 0), length) for each in found), length]
    return [
        Section(side, start, end, sorted(each.findall(f"{tag}/lane"), key=lambda lane: abs(attribute(lane, "id"))))
        for each, (start, end) in zip(found, itertools.pairwise(bounds), strict=True)
    ]


class Road:
    """What the lanes of a <road> share. They are cut where a limit changes, and at `junctions`, given by their s."""

    def __init__(self, road: Element, junctions: Sequence[float]):
        self._line = ReferenceLine(road)
        self._offset = Cubics.of(road.findall("lanes/laneOffset"))
        self._forward_side = 1 if road.get("rule") == "LHT" else -1
        self._limits = Limits.of_road(road)
        self._signs = {forward: Limits.of_signs(road, forward) for forward in (True, False)}
        signs = [abs(s) for limits in self._signs.values() for s in limits.starts]
        self._cuts = sorted({*junctions, *self._limits.starts, *signs})

    def cuts(self, section: Section) -> list[float]:
        """The ends of a section, and the places between them where its lanes are cut."""
        cuts = self._cuts[bisect.bisect_left(self._cuts, section.start) : bisect.bisect_left(self._cuts, section.end)]
        cuts += [s for lane in section.lanes for s in Limits.of_lane(lane, section.start).starts]
        inside = {s for s in cuts if section.start + 1e-3 < s < section.end - 1e-3}
        return [section.start, *sorted(inside), section.end]

    def strips(self, section: Section, number: int) -> Iterator[Strip]:
        """The lanes of a section that are road."""
        if not section.road_lanes:
            return
        stretches = [
            np.linspace(start, end, int((end - start) / _STEP_M) + 2)
            for start, end in itertools.pairwise(self.cuts(section))
        ]
        s = np.concat(stretches)
        runs = np.split(np.arange(len(s)), np.cumsum([len(stretch) for stretch in stretches[:-1]], dtype=int))
        within = np.maximum(np.minimum(s, section.end - _INSIDE_M), section.start + _INSIDE_M)
        line, left = self._line.frames(within)
        one_way_lanes = any(_kind(lane) == "driving" for lane in section.lanes)
        for element, inner, outer in self._borders(section, within):
            if _kind(element) not in _ROAD:
                continue
            centre, width = line + left * ((inner + outer) / 2)[:, None], abs(outer - inner)
            routable, reserved = _use(element, width.max(), section.end - section.start, one_way_lanes)
            own_limits = Limits.of_lane(element, section.start)
            for run, forward in itertools.product(runs, self._directions(element, section.side)):
                run = run if forward else run[::-1]
                limit = self._limit(own_limits, s[run].mean(), forward)
                lane = Lane(centre[run, :2], width[run] / 2, (), routable, reserved, centre[run, 2], limit)
                yield Strip(element, int(attribute(element, "id")), number, s[run], forward, lane)

    def _borders(self, section: Section, s: np.ndarray) -> Iterator[tuple[Element, np.ndarray, np.ndarray]]:
        """Each lane, with how far its inner and its outer border are to the left of the reference line."""
        inner = centre = self._offset(s)
        for lane in section.lanes:
            widths, borders = (Cubics.of(lane.findall(tag), "sOffset", section.start) for tag in ("width", "border"))
            if len(borders.starts) and not len(widths.starts):
                outer = centre + borders(s)
            else:
                outer = inner + section.side * np.maximum(widths(s), 0)
            yield lane, inner, outer
            inner = outer

    def _directions(self, lane: Element, side: int) -> list[bool]:
        """For each way that a lane is driven, whether it is the road's direction."""
        if _kind(lane) == "bidirectional" or lane.get("direction") == "both":
            return [True, False]
        return [(side == self._forward_side) != (lane.get("direction") == "reversed")]

    def _limit(self, own: Limits, s: float, forward: bool) -> float:
        """A sign overrules the lane's own limit, and that the road's."""
        limits = self._signs[forward].at(s if forward else -s), own.at(s), self._limits.at(s)
        return next((limit for limit in limits if limit > 0), np.nan)


def _kind(lane: Element) -> str:
    return lane.get("type", "").lower()


def _use(lane: Element, width: float, length: float, beside_one_way_lanes: bool) -> tuple[bool, bool]:
    """Whether a lane of at most this width is routable, and whether it is reserved."""
    kind = _kind(lane)
    if kind not in _DRIVING:
        fits_a_car = kind in _RESERVED and bool(width >= _MIN_CAR_LANE_M)
        return fits_a_car, fits_a_car
    placeholder = width < _PLACEHOLDER_WIDTH_M and length > _PLACEHOLDER_LENGTH_M
    turning_lane = kind == "bidirectional" and beside_one_way_lanes
    return not placeholder, turning_lane or _bars_cars(lane)


def _bars_cars(lane: Element) -> bool:
    allowed, denied = set[str | None](), set[str | None]()
    for access in lane.findall("access"):
        users = {access.get("restriction"), *(each.get("type") for each in access.findall("restriction"))}
        (allowed if access.get("rule") == "allow" else denied).update(users - {None, "none"})
    return "passengerCar" in denied or bool(allowed and not allowed & _CARS)
