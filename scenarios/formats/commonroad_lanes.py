"""The lanelets of CommonRoad XML."""

from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from routegym.scenarios.formats.commonroad_shapes import points
from routegym.scenarios.formats.markup import child
from routegym.scenarios.lanes import Lane

_PAVEMENT = {"sidewalk", "crosswalk"}
_RESERVED = {"shoulder", "border", "parking", "restricted", "busLane", "busStop"}
_CARS = {"vehicle", "car"}
_UNMOTORISED = {"bicycle", "pedestrian"}


class Lanelets(NamedTuple):
    """A file's map. Lanelets are known by their ids."""

    lanes: list[Lane]
    kerbs: list[np.ndarray]
    indices: dict[str | None, list[int]]  # in `lanes`: none for a pavement, two for a two-way lanelet
    ground: dict[str | None, Lane]  # pavements too

    @classmethod
    def of(cls, root: Element) -> "Lanelets":
        found, elements = cls([], [], {}, {}), root.findall("lanelet")
        for lanelet in elements:
            found._add(lanelet)
        for lanelet in elements:
            for other in lanelet.findall("successor"):
                found._link(lanelet.get("id"), other.get("ref"))
            for other in lanelet.findall("predecessor"):
                found._link(other.get("ref"), lanelet.get("id"))
        return found

    def _add(self, lanelet: Element) -> None:
        types = _words(lanelet, "laneletType")
        both_ways = _words(lanelet, "userBidirectional")
        users = _words(lanelet, "userOneWay") | both_ways
        bounds = [child(lanelet, tag) for tag in ("leftBound", "rightBound")]
        left, right = (np.nan_to_num(points(bound)) for bound in bounds)
        routable = "bicycleLane" not in types and not (users and users <= _UNMOTORISED)
        reserved = bool(types & _RESERVED or (users and not users & _CARS))
        lane = Lane.between(left, right, routable=routable, reserved=reserved)

        for bound, line in zip(bounds, (left, right), strict=True):
            if types == {"sidewalk"} or _words(bound, "lineMarking") == {"curb"}:
                self.kerbs.append(line)
        lanes = [lane, lane.reversed()] if both_ways & _CARS else [lane]
        if types and types <= _PAVEMENT:
            lanes = []
        self.ground[lanelet.get("id")] = lane
        self.indices[lanelet.get("id")] = list(range(len(self.lanes), len(self.lanes) + len(lanes)))
        self.lanes.extend(each._replace(successors=[]) for each in lanes)

    def _link(self, before: str | None, after: str | None) -> None:
        """Join two lanelets. A two-way one is joined in whichever of its directions meet the other."""
        first, second = self.indices.get(before, []), self.indices.get(after, [])
        pairs = [(a, b) for a in first for b in second]
        if len(pairs) > 1:
            ends = {i: self.lanes[i].centre[[0, -1]] for i in first + second}
            pairs = [(a, b) for a, b in pairs + [(b, a) for a, b in pairs] if np.hypot(*ends[a][1] - ends[b][0]) < 3]
        for a, b in pairs:
            self.lanes[a] = self.lanes[a]._replace(successors=[*self.lanes[a].successors, b])


def _words(element: Element, tag: str) -> set[str]:
    return {(each.text or "").strip() for each in element.findall(tag)}
