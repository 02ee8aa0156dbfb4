"""One SUMO vehicle's trip, watched after every step of the simulation, however many an env's step takes."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
from traci import StepListener
from traci.constants import INVALID_DOUBLE_VALUE

from routegym.route import Route
from routegym.wrappers.amendments import Amendment, NewRoute
from routegym.wrappers.sources.reading import Reading
from routegym.wrappers.sources.sumo_roads import Network, is_internal

_ACCELERATION_M_S2 = 10.0  # more than any of SUMO's vehicle classes has
_LANE_CHANGE_M = 5.0  # sideways, in one step


class _Place(NamedTuple):
    """Where a vehicle was seen."""

    xy: np.ndarray  # of its front bumper
    yaw: float
    speed: float
    time: float
    edges: tuple[str, ...]  # its route at that time
    edge_number: int  # in `edges`, of the edge that it is on or has just left
    in_junction: bool
    lane_position: float
    odometer: float


@dataclasses.dataclass
class _Events:
    """What has happened since the last reading."""

    collided: bool = False
    arrived: bool = False
    jumped: bool | None = False  # see `Amendment`
    new_route: NewRoute | None = None


class Trip(StepListener):
    """Follows a vehicle from now until it leaves the simulation."""

    def __init__(self, sumo: Any, vehicle: str):
        if vehicle not in sumo.vehicle.getLoadedIDList():
            raise ValueError(f"vehicle is {vehicle!r}, which SUMO has not loaded by the end of the env's reset")
        self._sumo, self._vehicle = sumo, vehicle
        self._network = Network(sumo, vehicle)
        self._leaps_junctions = not any(map(is_internal, sumo.edge.getIDList()))
        self._destination = sumo.vehicle.getRoute(vehicle)[-1]
        self._events = _Events()
        self._watching = True
        self._teleporting = self._overtaking = self._unseen = False
        self._edges: tuple[str, ...] = ()  # those of the route that is paid for
        self._place: _Place | None = None  # the last one seen
        self._last_read: _Place | None = None

    def start(self) -> tuple[Route, Reading]:
        """The route and the vehicle now. One that has not departed waits at the beginning of its first edge."""
        if self._is_on_map():
            self._see()
        reading = self.read()
        self._sumo.addStepListener(self)
        if reading.amendment is not None and reading.amendment.new_route is not None:
            return reading.amendment.new_route.route, reading
        route, xy = self._network.entrance(self._sumo.vehicle.getRoute(self._vehicle)[0])
        return route, reading._replace(xy=xy, valid=True)

    def read(self) -> Reading:
        """The vehicle where it was last seen, and what has happened since the last reading."""
        events, place = self._events, self._place
        self._events, self._last_read = _Events(), place
        return Reading(
            xy=np.full(2, np.nan) if place is None else place.xy,
            valid=place is not None,
            collided=events.collided,
            off_road=False,
            arrived=events.arrived,
            in_goal=True,
            yaw=None if place is None else place.yaw,
            amendment=Amendment(events.new_route, events.jumped, at_goal=events.arrived),
        )

    def retire(self) -> None:
        self._watching = False

    def step(self, t: float = 0) -> bool:
        """Called by TraCI after each step, until it returns false."""
        if not self._watching:
            return False
        simulation, vehicle = self._sumo.simulation, self._vehicle
        self._events.collided |= vehicle in simulation.getCollidingVehiclesIDList()
        self._teleporting |= vehicle in simulation.getStartingTeleportIDList()
        if vehicle in simulation.getArrivedIDList():
            self._events.arrived = self._drove_to_destination()
            return False
        if vehicle not in self._sumo.vehicle.getLoadedIDList():
            return False
        if self._is_on_map() and not self._sumo.vehicle.isStoppedParking(vehicle):
            self._see()
        return True

    def _is_on_map(self) -> bool:
        return self._sumo.vehicle.getPosition(self._vehicle)[0] != INVALID_DOUBLE_VALUE

    def _see(self) -> None:
        place, before = self._look(), self._place
        if place is None:
            self._unseen = True
            return
        if self._teleporting:
            self._events.jumped = True
        elif before is not None and not self._events.jumped and not self._drove(before, place):
            self._events.jumped = True if self._too_fast(before, place) else None
        if before is None:
            self._follow(self._to_first_destination(place))
        elif place.edges != before.edges and self._was_rerouted(before, place):
            self._follow(self._on_new_edges(self._last_read, place))
        elif self._doubled_back(place):
            self._follow(place)
        self._place = place
        self._teleporting = self._unseen = False

    def _drove(self, before: _Place, place: _Place) -> bool:
        """Whether a move is surely driving, though it may be sudden: a flying start, or a leap across a junction."""
        if self._unseen or (self._leaps_junctions and place.edge_number != before.edge_number):
            return True
        return math.dist(place.xy, before.xy) <= place.speed * (place.time - before.time) + _LANE_CHANGE_M

    def _too_fast(self, before: _Place, place: _Place) -> bool:
        """Whether a move is surely not driving."""
        farthest = self._sumo.vehicle.getMaxSpeed(self._vehicle) * (place.time - before.time)
        return math.dist(place.xy, before.xy) > farthest + _LANE_CHANGE_M

    def _to_first_destination(self, place: _Place) -> _Place:
        """A departure, on a route to where the vehicle was bound at reset: an agent cannot choose a nearer goal."""
        if place.edges[-1] == self._destination:
            return place
        kind = self._sumo.vehicle.getTypeID(self._vehicle)
        edges = self._sumo.simulation.findRoute(place.edges[place.edge_number], self._destination, kind).edges
        return place._replace(edges=tuple(edges), edge_number=0) if edges else place

    def _look(self) -> _Place | None:
        """The vehicle's place. On the oncoming side, that is abreast in its own lane, or `None` in a junction."""
        api, vehicle = self._sumo.vehicle, self._vehicle
        xy, road = np.array(api.getPosition(vehicle)), api.getRoadID(vehicle)
        edges, index = tuple(api.getRoute(vehicle)), api.getRouteIndex(vehicle)
        if is_internal(road):
            if self._overtaking:
                return None
        else:
            self._overtaking = road not in ("", edges[index])
        return _Place(
            xy=self._network.abreast(edges[index], xy) if self._overtaking else xy,
            yaw=math.remainder(math.radians(90 - api.getAngle(vehicle)), math.tau),  # from compass degrees
            speed=api.getSpeed(vehicle),
            time=self._sumo.simulation.getTime(),
            edges=edges,
            edge_number=index,
            in_junction=is_internal(road),
            lane_position=api.getLanePosition(vehicle),
            odometer=api.getDistance(vehicle),
        )

    def _follow(self, place: _Place) -> None:
        """Pay for the vehicle's own route from `place` on."""
        self._edges = place.edges
        route = self._network.route(place.edges[place.edge_number :], place.xy, place.in_junction)
        self._events.new_route = NewRoute(route, place.xy)

    def _doubled_back(self, place: _Place) -> bool:
        """Whether one step of the env has gone so far round a U-turn on the route that the reward would lose track."""
        earlier = self._last_read
        if earlier is None or place.edges != self._edges or self._events.jumped is not False:
            return False
        return place.odometer - earlier.odometer > 2 * math.dist(place.xy, earlier.xy) + _LANE_CHANGE_M

    def _was_rerouted(self, before: _Place, place: _Place) -> bool:
        """Whether a change of route is SUMO's own. It does not say, so this asks whether it has the means."""
        if before.edges != self._edges or place.edges[-1] != self._edges[-1]:
            return False
        if self._sumo.rerouter.getIDCount():
            return True
        api, vehicle = self._sumo.vehicle, self._vehicle
        has_device = api.getParameter(vehicle, "has.rerouting.device") == "true"
        return has_device and float(api.getParameter(vehicle, "device.rerouting.period")) > 0

    @staticmethod
    def _on_new_edges(earlier: _Place | None, place: _Place) -> _Place:
        """An earlier place on the route of a later one, which keeps the edges that were passed; or else the later."""
        if earlier is None:
            return place
        passed = slice(earlier.edge_number + 1)
        return earlier._replace(edges=place.edges) if place.edges[passed] == earlier.edges[passed] else place

    def _drove_to_destination(self) -> bool:
        """SUMO also lists a vehicle as arrived that is removed, is teleported past its end, or was sent elsewhere."""
        place = self._place
        if place is None or self._teleporting or place.edges[place.edge_number :] != self._edges[place.edge_number :]:
            return False
        before_last = place.edges[place.edge_number + place.in_junction : -1]
        left = sum(self._sumo.lane.getLength(f"{edge}_0") for edge in before_last)
        left -= 0 if place.in_junction else place.lane_position
        seconds = self._sumo.simulation.getTime() - place.time
        return left <= seconds * (place.speed + _ACCELERATION_M_S2 * seconds)
