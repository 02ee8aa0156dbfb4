"""The nodes, ways and relations of a Lanelet2 file, in metres."""

from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from routegym import checks
from routegym.scenarios.formats.markup import quantity
from routegym.scenarios.scenario import Unusable

_UTM_LATITUDES = (-80.0, 84.0)


class Line(NamedTuple):
    """A way's nodes."""

    ids: list[str | None]
    points: np.ndarray  # (n, 3)

    def reversed(self) -> "Line":
        return Line(self.ids[::-1], self.points[::-1])


class Osm:
    """A file's elements by their ids, less those that an editor has marked as deleted."""

    def __init__(self, root: Element, origin: tuple[float, float] | None):
        nodes, self.ways, self.relations = (
            {each.get("id"): each for each in root.findall(tag) if each.get("action") != "delete"}
            for tag in ("node", "way", "relation")
        )
        self.lanelets = [each for each in self.relations.values() if tags(each).get("type") == "lanelet"]
        self.lanelets.sort(key=lambda lanelet: lanelet.get("id", ""))
        if not self.lanelets:
            raise Unusable("not a Lanelet2 map: it has no lanelet. SUMO's netconvert makes a network of OpenStreetMap")
        self._rows = {name: row for row, name in enumerate(nodes)}
        self._points = _points(list(nodes.values()), origin)

    def line(self, way: Element) -> Line:
        ids = [node.get("ref") for node in way.findall("nd")]
        if missing := [name for name in ids if name not in self._rows]:
            raise Unusable(f"way {way.get('id')} names node {missing[0]}, which the file does not have")
        if not ids:
            raise Unusable(f"way {way.get('id')} has no node")
        return Line(ids, self._points[[self._rows[name] for name in ids]])

    def members(self, relation: Element, kind: str, role: str) -> list[Element]:
        """The ways or the relations, by `kind`, that have a role in a relation."""
        known = self.ways if kind == "way" else self.relations
        names = [each.get("ref") for each in relation.findall(f"member[@type='{kind}'][@role='{role}']")]
        if missing := [name for name in names if name not in known]:
            raise Unusable(f"relation {relation.get('id')} names {kind} {missing[0]}, which the file does not have")
        return [known[name] for name in names]


def tags(element: Element) -> dict[str, str]:
    return {tag.get("k", ""): tag.get("v", "") for tag in element.findall("tag")}


def _points(nodes: list[Element], origin: tuple[float, float] | None) -> np.ndarray:
    if not nodes:
        raise Unusable("the map has no nodes")
    values = [{"ele": "0", **node.attrib, **tags(node)} for node in nodes]

    def column(name: str) -> np.ndarray:
        return np.array([quantity(node.get(name), f"{name} of node {node.get('id')}") for node in values])

    if origin is None and all("local_x" in node for node in values):  # as Autoware's maps have
        return np.column_stack([column("local_x"), column("local_y"), column("ele")])
    return np.column_stack([_projected(column("lat"), column("lon"), origin), column("ele")])


def _projected(latitude: np.ndarray, longitude: np.ndarray, origin: tuple[float, float] | None) -> np.ndarray:
    """Metres east and north of `origin`, in its UTM zone."""
    if not _in_utm(latitude, longitude):
        raise Unusable("a node's latitude is not within -80 and 84, or its longitude within -180 and 180")
    if origin is None:
        origin = _middle(latitude), _middle(longitude)
    elif np.shape(origin) != (2,) or np.asarray(origin).dtype.kind not in "if" or not _in_utm(*np.asarray(origin)):
        raise Unusable(f"origin must be a latitude within -80 and 84 and a longitude, in degrees, not {origin!r}")
    project = checks.extra("pyproj", "lanelet2").Proj(proj="utm", zone=_zone(*origin), ellps="WGS84")
    points = np.column_stack(project(longitude, latitude)) - project(origin[1], origin[0])
    if not abs(points).max() < 1e6:
        raise Unusable(f"a node is over 1,000 km from the origin, latitude {origin[0]:g} and longitude {origin[1]:g}")
    return points


def _in_utm(latitude: np.ndarray, longitude: np.ndarray) -> bool:
    return bool(np.all((latitude >= _UTM_LATITUDES[0]) & (latitude <= _UTM_LATITUDES[1]) & (abs(longitude) <= 180)))


def _middle(degrees: np.ndarray) -> float:
    return round(float(degrees.min() + degrees.max()) / 2, 1)


def _zone(latitude: float, longitude: float) -> int:
    """The standard UTM zone, which is wider over south-west Norway and Svalbard."""
    if 56 <= latitude < 64 and 3 <= longitude < 12:
        return 32
    if latitude >= 72 and 0 <= longitude < 42:
        return 31 + 2 * int((longitude + 3) // 12)
    return int((longitude + 180) // 6) % 60 + 1
