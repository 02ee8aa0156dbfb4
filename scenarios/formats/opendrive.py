"""The reader of OpenDRIVE maps: their roads' lanes, and the links between them."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from routegym.geometry import directions, interpolate, norm
from routegym.scenarios.formats import map_name
from routegym.scenarios.formats.markup import attribute, parse
from routegym.scenarios.formats.opendrive_lanes import Road, Section, Strip, sections
from routegym.scenarios.formats.opendrive_signals import faces, names_lane, vehicle_lights
from routegym.scenarios.lanes import MAX_LANES_M, Lane, check_lanes
from routegym.scenarios.recording import Light, Recording
from routegym.scenarios.scenario import Unusable

_LINKS = {"predecessor": "start", "successor": "end"}  # the end of a road or section at which each link holds
_MEET_M = 1.0  # where a file does not say which ends are linked, those that are this close are
_MAX_ANY_LANES_M = 4 * MAX_LANES_M  # with pavements, verges and the like


class _End(NamedTuple):
    """One end of a lane in a section, or a place partway along a road where a virtual junction meets it."""

    road: str | None
    lane: int
    section: int | None  # `None` partway
    at: str | float  # "start" or "end", or s


def read(path: Path) -> Iterator[Recording]:
    """The file's one map."""
    root = parse(path, "OpenDRIVE", "an OpenDRIVE map")
    roads = sorted(root.findall("road"), key=lambda road: road.get("id", ""))
    network = _Network(roads)
    for road in roads:
        with _naming(road):
            network.link_road(road)
    for junction in root.findall("junction"):
        with _naming(junction):
            network.link_junction(junction)
    lanes, lights = network.lanes(), list(network.lights(roads))
    name = map_name(path)
    yield Recording(name, name, lanes, (), place=name, lights=lights)


@contextlib.contextmanager
def _naming(element: Element) -> Iterator[None]:
    try:
        yield
    except Unusable as error:
        raise Unusable(f"{element.tag} {element.get('id', '')[:40]}: {error}") from None


class _Network:
    """The strips of all roads. A link makes two ends meet, and what arrives there leads to what leaves."""

    def __init__(self, roads: list[Element]):
        self._roads = {road.get("id"): road for road in roads}
        if len(self._roads) < len(roads):
            twice = next(road for road in roads if self._roads[road.get("id")] is not road)
            raise Unusable(f"two roads have the id {twice.get('id')!r}")
        self._strips: list[Strip] = []
        self._of_road: dict[str | None, list[int]] = defaultdict(list)
        self._arriving: dict[_End, list[int]] = defaultdict(list)
        self._leaving: dict[_End, list[int]] = defaultdict(list)
        self._successors: dict[int, set[int]] = defaultdict(set)
        self._sections: dict[tuple[str | None, int], list[Section]] = {}
        partway = defaultdict(list)
        for road in roads:
            with _naming(road):
                self._sections |= {(road.get("id"), side): sections(road, side) for side in (1, -1)}
                for link in road.findall("link/*[@elementS]"):
                    partway[link.get("elementId")].append(attribute(link, "elementS"))
        self._check_size()
        for road in roads:
            with _naming(road):
                self._add(road.get("id"), Road(road, partway[road.get("id")]))

    def _check_size(self) -> None:
        """A few bytes can describe any length of road, so the limit is tested before a point is computed."""
        every = [section for side in self._sections.values() for section in side]
        check_lanes(metres=sum((each.end - each.start) * each.road_lanes for each in every))
        if sum((each.end - each.start) * len(each.lanes) for each in every) > _MAX_ANY_LANES_M:
            raise Unusable(f"the map is over the limit of {_MAX_ANY_LANES_M / 1000:,.0f} km of lanes of any type")

    def _add(self, name: str | None, road: Road) -> None:
        for side in (1, -1):
            for number, section in enumerate(self._sections[name, side]):
                cuts = road.cuts(section)
                check_lanes(count=len(self._strips) + section.road_lanes * (len(cuts) - 1))
                for strip in road.strips(section, number):
                    self._add_strip(name, strip, section.start, section.end)

    def _add_strip(self, road: str | None, strip: Strip, start: float, end: float) -> None:
        index = len(self._strips)
        self._strips.append(strip)
        self._of_road[road].append(index)
        entry, exit_ = (("start", start), ("end", end))[:: 1 if strip.forward else -1]
        for ends, s, (bound, bound_s) in ((self._leaving, strip.s[0], entry), (self._arriving, strip.s[-1], exit_)):
            ends[_End(road, strip.id, None, float(s))].append(index)
            if s == bound_s:
                ends[_End(road, strip.id, strip.section, bound)].append(index)

    def link_road(self, road: Element) -> None:
        """Link a road's strips to each other, and to those of the roads that it names."""
        name = road.get("id")
        links = {tag: road.find(f"link/{tag}[@elementId]") for tag in _LINKS}
        for index in self._of_road[name]:
            strip = self._strips[index]
            onward = self._leaving[_End(name, strip.id, None, float(strip.s[-1]))]
            self._successors[index].update(other for other in onward if self._continues(index, other))
        for side in (1, -1):
            own = self._sections[name, side]
            for (number, section), (tag, end) in itertools.product(enumerate(own), _LINKS.items()):
                beyond = number + (1 if end == "end" else -1)
                for lane in section.lanes:
                    for other in lane.findall(f"link/{tag}"):
                        other_id = int(attribute(other, "id"))
                        if 0 <= beyond < len(own):
                            theirs = [_End(name, other_id, beyond, "start" if end == "end" else "end")]
                        else:
                            theirs = self._linked_ends(links[tag], other_id)
                        self._join([_End(name, int(attribute(lane, "id")), number, end)], theirs)

    def _continues(self, index: int, other: int) -> bool:
        before, after = self._strips[index], self._strips[other]
        return index != other and before.element is after.element and before.forward == after.forward

    def _linked_ends(self, link: Element | None, lane: int) -> list[_End]:
        if link is None or link.get("elementType") == "junction":
            return []
        if "elementS" in link.attrib:
            return [_End(link.get("elementId"), lane, None, attribute(link, "elementS"))]
        return self._road_ends(link.get("elementId"), lane, link.get("contactPoint"))

    def _road_ends(self, road: str | None, lane: int, contact: str | None) -> list[_End]:
        """A lane's end at the `contact` end of a road, or both if that is not known."""
        last = len(self._sections.get((road, 1 if lane > 0 else -1), ())) - 1
        ends = [_End(road, lane, 0, "start"), _End(road, lane, last, "end")]
        return [end for end in ends if end.at == contact] or ends

    def link_junction(self, junction: Element) -> None:
        """Link the roads that enter a junction to its connecting roads or, in a direct one, to each other."""
        for connection in junction.findall("connection"):
            incoming = connection.get("incomingRoad")
            onward = connection.get("connectingRoad", connection.get("linkedRoad"))
            contact = self._end_at(junction, incoming)
            for link in connection.findall("laneLink"):
                self._join(
                    self._road_ends(incoming, int(attribute(link, "from")), contact),
                    self._road_ends(onward, int(attribute(link, "to")), connection.get("contactPoint")),
                )

    def _end_at(self, junction: Element, road: str | None) -> str | None:
        """The end of a road that lies at a junction, if just one does."""
        ends = [
            _LINKS.get(link.tag)
            for link in (self._roads[road].findall("link/*") if road in self._roads else ())
            if link.get("elementType") == "junction" and link.get("elementId") == junction.get("id")
        ]
        return ends[0] if len(ends) == 1 else None

    def _join(self, ours: list[_End], theirs: list[_End]) -> None:
        certain = len(ours) == len(theirs) == 1 and theirs[0].section is not None
        for a, b in [*itertools.product(ours, theirs), *itertools.product(theirs, ours)]:
            for before, after in itertools.product(self._arriving[a], self._leaving[b]):
                if certain or _meet(self._strips[before].lane, self._strips[after].lane):
                    self._successors[before].add(after)

    def lanes(self) -> list[Lane]:
        return [strip.lane._replace(successors=sorted(self._successors[i])) for i, strip in enumerate(self._strips)]

    def lights(self, roads: list[Element]) -> Iterator[Light]:
        """One light for each place where a lane has to stop, however many signals show it."""
        seen = set()
        spans = np.sort([strip.s[[0, -1]] for strip in self._strips]).reshape(-1, 2)
        of_road = {name: np.array(self._of_road[name], int) for name in self._roads}
        for road, signal in vehicle_lights(roads):
            with _naming(road):
                s = min(max(attribute(signal, "s"), 0), attribute(road, "length"))
                own = of_road[road.get("id")]
                first, last = spans[own].T
                bound = self._bound_by(signal, own[(first <= s) & (s <= last)].tolist())
            for index in bound:
                if (index, s) not in seen:
                    seen.add((index, s))
                    strip = self._strips[index]
                    order = strip.s.argsort()
                    yield Light(index, interpolate(np.array(s), strip.s[order], strip.lane.centre[order]))

    def _bound_by(self, signal: Element, abreast: list[int]) -> list[int]:
        """Those of the strips `abreast` of a signal that it binds. Where a lane is cut there, it binds one piece."""
        here: dict[tuple[int, bool], int] = {}
        for index in abreast:
            strip = self._strips[index]
            if strip.lane.routable:
                here.setdefault((strip.id, strip.forward), index)
        named = [index for (lane, _), index in here.items() if names_lane(signal, lane)]
        facing = [index for index in named if faces(signal, self._strips[index].forward)]
        # Some editors give the way that a signal is turned, and leave it to its validity to say whom it binds.
        return facing or (named if signal.find("validity") is not None else [])


def _meet(before: Lane, after: Lane) -> bool:
    in_line = directions(before.centre[-2:])[0] @ directions(after.centre[:2])[0] >= 0
    return bool(in_line and norm(before.centre[-1] - after.centre[0]) < _MEET_M)
