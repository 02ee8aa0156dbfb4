"""The route of a SUMO vehicle, from the lanes that the running simulation has along it."""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from routegym.geometry import arc_lengths, interpolate, norm
from routegym.route import Route
from routegym.scenarios.formats.sumo import across_junction
from routegym.scenarios.lanes import Lane
from routegym.span import passes
from routegym.wrappers.sources.roads import Link, route_along

_WAITING_M = 100.0  # the length of the route that is shown before departure


class _Connection(NamedTuple):
    """The first fields of an entry of `lane.getLinks`."""

    lane: str
    has_priority: bool
    is_open: bool
    has_foe: bool
    via: str  # an internal lane, or empty


def is_internal(edge: str) -> bool:
    return edge.startswith(":")


class Network:
    """The lanes that one vehicle may use. A road is an edge's id or, within a junction, the ids of two edges."""

    def __init__(self, sumo: Any, vehicle: str):
        self._sumo = sumo
        self._class = sumo.vehicle.getVehicleClass(vehicle)

    def route(self, edges: Sequence[str], xy: np.ndarray, in_junction: bool) -> Route:
        """The route along `edges` from `xy`, which is on the first of them or in the junction after it."""
        roads: dict[Hashable, list[Lane]] = {}
        links: list[Link] = []
        for edge in dict.fromkeys(edges):
            junction = self._sumo.edge.getToJunction(edge)
            for nearby in [edge, *self._sumo.junction.getOutgoingEdges(junction)]:
                if nearby not in roads and not is_internal(nearby) and (lanes := self._lanes(nearby)):
                    roads[nearby] = [self._lane(lane) for lane in lanes]
            for onward, turn in self._turns(edge).items():
                roads[edge, onward] = turn
                links += [(edge, (edge, onward)), ((edge, onward), onward)]
        way: list[Hashable] = [edges[0]]
        for edge, onward in itertools.pairwise(edges):
            way += [(edge, onward), onward]
        for road in way:
            if road not in roads:
                raise ValueError(f"the vehicle's route takes {road!r}, which has no lane for class {self._class!r}")
        return route_along(roads, links, way[in_junction:], xy, roads[edges[-1]][0].centre[-1])

    def entrance(self, edge: str) -> tuple[Route, np.ndarray]:
        """A route straight into an edge, and where it begins."""
        centre = self._lane(f"{edge}_0").centre
        step = centre[-1] - centre[0]
        heading = step / norm(step) if step.any() else np.array([1.0, 0.0])
        return Route.from_points([centre[0], centre[0] + _WAITING_M * heading]), centre[0]

    def abreast(self, edge: str, xy: np.ndarray) -> np.ndarray:
        """The point abreast of `xy` on the lane of an edge that is next to the oncoming ones."""
        centre = self._lane(self._lanes(edge)[-1]).centre
        arc = arc_lengths(centre)
        _, closest = passes(np.column_stack([centre, arc]), xy, margin=0.0)
        return interpolate(closest[0], arc, centre)

    def _turns(self, edge: str) -> dict[str, list[Lane]]:
        """The lanes through the junction after an edge, by the edge that they lead to."""
        turns: dict[str, list[Lane]] = {}
        for lane in self._lanes(edge):
            for connection in self._connections(lane):
                if self._allows(connection.lane) and not is_internal(connection.lane):
                    onward = self._sumo.lane.getEdgeID(connection.lane)
                    turns.setdefault(onward, []).append(self._turn(lane, connection))
        return turns

    def _turn(self, lane: str, connection: _Connection) -> Lane:
        pieces, via = [], connection.via
        while via:
            pieces.append(self._lane(via))
            via = self._connections(via)[0].via
        if not pieces:
            return across_junction(self._lane(lane), self._lane(connection.lane))
        return pieces[0]._replace(centre=np.concat([piece.centre for piece in pieces]))

    def _connections(self, lane: str) -> list[_Connection]:
        return [_Connection._make(link[: len(_Connection._fields)]) for link in self._sumo.lane.getLinks(lane)]

    def _lanes(self, edge: str) -> list[str]:
        lanes = (f"{edge}_{index}" for index in range(self._sumo.edge.getLaneNumber(edge)))
        return [lane for lane in lanes if self._allows(lane)]

    def _allows(self, lane: str) -> bool:
        return self._class not in self._sumo.lane.getDisallowed(lane)

    def _lane(self, lane: str) -> Lane:
        return Lane(np.array(self._sumo.lane.getShape(lane)), self._sumo.lane.getWidth(lane) / 2)
