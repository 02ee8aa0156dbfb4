"""What the sources for MetaDrive and SUMO share."""

import abc
from typing import Any

import numpy as np

from routegym.route import Route
from routegym.state import SimulatorState
from routegym.wrappers.sources.reading import Reading


class SimulatorSource(abc.ABC):
    """A source that is its own `Reader`, for a simulator that has one car's route."""

    _first: SimulatorState | None = None
    _reading: Reading

    @abc.abstractmethod
    def start(self, env: Any, max_distance: float | None) -> tuple[Route, SimulatorState]:
        """See `Reader`."""

    @abc.abstractmethod
    def read(self, env: Any, info: dict[str, Any]) -> Reading:
        """See `Reader`."""

    def reset(self, env: Any) -> None:
        self.start(env, None)

    def __call__(self, env: Any) -> SimulatorState:
        if self._first is None:
            self.reset(env)
        self.read(env, {})
        return self.state

    @property
    def state(self) -> SimulatorState:
        assert self._first is not None
        return self._reading.applied_to(self._first)

    def _take(self, route: Route, xy: np.ndarray) -> None:
        """Make `route` the one that states show, from `xy` on."""
        self._first = SimulatorState.from_positions(xy, [xy, route.goal], route.paths)
