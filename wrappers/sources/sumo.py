"""The built-in source for SUMO. It imports nothing of SUMO's before the first reset."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from routegym.route import Route
from routegym.state import SimulatorState
from routegym.wrappers.sources.reading import Reading
from routegym.wrappers.sources.simulator import SimulatorSource

if TYPE_CHECKING:
    from routegym.wrappers.sources.sumo_trip import Trip


class SumoSource(SimulatorSource):
    """One vehicle of a SUMO simulation, on the route that it has at reset, or when it departs if that is later.

    Args:
        vehicle: The vehicle's id, or a function of the env that returns it, called at each reset.
        sumo: The module `traci` or `libsumo`, a TraCI connection, or a function of the env that returns one, called
            at each reset. By default, whichever of the two modules is running a simulation.
    """

    def __init__(self, vehicle: str | Callable[[Any], str], sumo: Any = None):
        if not (isinstance(vehicle, str) or callable(vehicle)):
            raise TypeError(f"vehicle must be an id as a string, or a function of the env, not {vehicle!r}")
        if not (sumo is None or callable(sumo)):
            _check_connection(sumo)
        self.vehicle, self.sumo = vehicle, sumo
        self._trip: Trip | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy watches no trip yet."""
        return type(self), (self.vehicle, self.sumo)

    def __deepcopy__(self, memo: dict[int, Any]) -> "SumoSource":
        """A module or a connection cannot be copied."""
        return type(self)(self.vehicle, self.sumo)

    def start(self, env: Any, max_distance: float | None) -> tuple[Route, SimulatorState]:
        sumo = self._connection(env)
        from routegym.wrappers.sources.sumo_trip import Trip  # loads traci and SciPy

        if self._trip is not None:
            self._trip.retire()
        self._trip = Trip(sumo, self.vehicle(env) if callable(self.vehicle) else self.vehicle)
        route, self._reading = self._trip.start()
        self._take(route, self._reading.xy)
        return route, self.state

    def read(self, env: Any, info: dict[str, Any]) -> Reading:
        assert self._trip is not None
        self._reading = self._trip.read()
        amendment = self._reading.amendment
        if amendment is not None and amendment.new_route is not None:
            self._take(amendment.new_route.route, amendment.new_route.xy)
        return self._reading

    def _connection(self, env: Any) -> Any:
        if self.sumo is not None:
            return _check_connection(self.sumo(env) if callable(self.sumo) else self.sumo)
        for module in map(sys.modules.get, ("libsumo", "traci")):
            if module is not None and module.isLoaded():
                return module
        raise RuntimeError("sumo is not given, and neither traci nor libsumo runs a simulation after the env's reset")


def _check_connection(sumo: Any) -> Any:
    if not hasattr(sumo, "simulationStep"):
        raise TypeError(f"sumo must be traci, libsumo, a connection, or a function that gives one, not {sumo!r}")
    return sumo
