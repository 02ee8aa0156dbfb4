"""What the wrappers need of an env at each step, and how they get it from a source that gives states."""

import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from routegym.arrays import Array
from routegym.route import Route
from routegym.state import SimulatorState
from routegym.trees import leaves
from routegym.wrappers.amendments import Amendment

Source = Callable[[Any], Any]
"""`source(env)` gives the env's state. A `reset(env)` method, if there is one, is called after each reset."""

SEVERAL_AGENTS = "the wrappers serve one agent in each env: for several agents, call routegym.reward.init and step"
NO_POSITION_AT_RESET = "the car has no position at reset: the source gave None, or one that is not valid"
_CACHED_ROUTES = 256


class Reading(NamedTuple):
    """An env after a step. For a vector env, each field is one value, or has one for each sub-env."""

    xy: np.ndarray  # in map coordinates
    valid: Array
    collided: Array
    off_road: Array
    arrived: Array
    in_goal: Array
    yaw: Array
    amendment: Amendment | None = None  # for one env only

    def applied_to(self, first: SimulatorState) -> SimulatorState:
        """An episode's first state, with the car as it is now."""
        xy = self.xy - first.origin
        return first._replace(xy=xy, valid=self.valid, collided=self.collided, off_road=self.off_road, yaw=self.yaw)


class Reader(Protocol):
    """A source, as `RouteReward` uses it."""

    def start(self, env: Any, max_distance: float | None) -> tuple[Route, SimulatorState]:
        """The route and the state of an env that has just been reset."""

    def read(self, env: Any, info: dict[str, Any]) -> Reading: ...

    @property
    def state(self) -> SimulatorState:
        """The state at the last `start` or `read`."""


class VectorReader(Protocol):
    """A source, as `VectorRouteReward` uses it."""

    @property
    def fixed_route(self) -> Route | None:
        """The route, or batch of routes, if it is the same in every episode."""

    def routes(self, envs: Any, indices: list[int], max_distance: float | None) -> list[Route | ValueError]:
        """The route of each of these sub-envs, which have just been reset, or why it has none."""

    def read_all(self, envs: Any, info: dict[str, Any] | None) -> Reading:
        """`info` is that of a step, or `None` between steps."""


class StateReader:
    """Reads a source that gives `SimulatorState`s, of one env or of a vector env.

    A source for a vector env may offer `starts(envs, indices)` and `poses(envs)`, which save building whole states.
    """

    fixed_route = None
    state: SimulatorState

    def __init__(self, source: Any):
        self.source = source
        self._routes: dict[tuple[bytes, float | None], Route] = {}

    def start(self, env: Any, max_distance: float | None) -> tuple[Route, SimulatorState]:
        self.state = self._after_reset(env)
        return self._route(self.state, max_distance), self.state

    def read(self, env: Any, info: dict[str, Any]) -> Reading:
        self.state = self._state(env)
        return _reading(self.state)

    def routes(self, envs: Any, indices: list[int], max_distance: float | None) -> list[Route | ValueError]:
        if hasattr(self.source, "starts"):
            states = self.source.starts(envs, np.array(indices))
        else:
            batch = self._after_reset(envs).map_fields(lambda array, _: np.asarray(array)).broadcast()
            if batch.shape != (envs.num_envs,):
                raise TypeError(f"the source must give a state of shape {(envs.num_envs,)}, not {batch.shape}")
            states = [batch.map_fields(lambda array, _, i=i: array[i]) for i in indices]  # type: ignore[misc]
        return [attempt(self._route, state, max_distance) for state in states]

    def read_all(self, envs: Any, info: dict[str, Any] | None) -> Reading:
        state = self.source.poses(envs) if hasattr(self.source, "poses") else self._state(envs)
        if state.xy.shape != (envs.num_envs, 2):
            raise ValueError(f"the source must give positions of shape {envs.num_envs, 2}, not {state.xy.shape}")
        return _reading(state)

    def _after_reset(self, env: Any) -> SimulatorState:
        if hasattr(self.source, "reset"):
            self.source.reset(env)
        return self._state(env)

    def _state(self, env: Any) -> SimulatorState:
        state = self.source(env)
        return state if isinstance(state, SimulatorState) else SimulatorState.from_logged(state)

    def _route(self, state: SimulatorState, max_distance: float | None) -> Route:
        """`Route.from_state`, which takes as long as dozens of steps, once for each task that an env comes back to."""
        if state.shape:
            raise ValueError(f"expected the state of one env, not a batch of shape {state.shape}: {SEVERAL_AGENTS}")
        if not state.valid:
            raise ValueError("the car's position is not valid at reset")
        if not np.isfinite(state.map_xy).all():
            raise ValueError(f"the car's position is not finite: {state.map_xy.tolist()}")
        key = digest(*leaves((state.xy, state.log_xy, state.log_valid, state.sdc_paths, state.origin))), max_distance
        if key not in self._routes:
            if len(self._routes) >= _CACHED_ROUTES:
                del self._routes[next(iter(self._routes))]
            self._routes[key] = Route.from_state(state, max_distance)
        return self._routes[key]


def _reading(state: SimulatorState) -> Reading:
    return Reading(state.map_xy, state.valid, state.collided, state.off_road, False, state.in_goal, state.yaw)


def attempt(build: Callable[..., Route], *arguments: Any) -> Route | ValueError:
    """A route, or the error that building it raised."""
    try:
        return build(*arguments)
    except ValueError as error:
        return error


def digest(*arrays: Array) -> bytes:
    """What tells these arrays from any others."""
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(repr(np.shape(array)).encode())
        hashed.update(np.ascontiguousarray(array).data)
    return hashed.digest()
