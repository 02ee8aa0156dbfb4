"""Where a wrapper gets its `SimulatorState` from."""

import copy
import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from routegym.state import SimulatorState
from routegym.wrappers.sources.highway import HighwaySource, is_highway_env
from routegym.wrappers.sources.waypoints import Waypoints

Source = Callable[[Any], Any]
"""`source(env)` gives the env's state. A `reset(env)` method, if there is one, is called after each reset."""


def resolve(env: gym.Env, source: Source | None) -> Source:
    """The source to use for `env`."""
    if source is None:
        source = HighwaySource() if is_highway_env(env) else _own_state
    check(source)
    if isinstance(source, HighwaySource):
        source.check(env)
    # Ours hold one episode's route, and users hand the same one to many envs.
    return copy.copy(source) if isinstance(source, Waypoints | HighwaySource) else source


def check(source: Any) -> None:
    """Raise unless `source` can be a source."""
    if not callable(source):
        raise TypeError(f"source must be callable, such as Waypoints(route, position), not {type(source)}")


def _own_state(env: gym.Env) -> Any:
    try:
        return env.get_wrapper_attr("simulator_state")
    except AttributeError:
        raise ValueError(
            f"{type(env.unwrapped).__name__} has no simulator_state and no built-in source: "
            "pass source=Waypoints(route, position)"
        ) from None


def read(source: Source, env: Any) -> SimulatorState:
    """The state that `source` gives for `env`."""
    state = source(env)
    return state if isinstance(state, SimulatorState) else SimulatorState.from_logged(state)


def position(state: SimulatorState, origin: np.ndarray) -> np.ndarray:
    """The SDC's position (..., 2) relative to `origin`, in float64. Raises if a valid one is not finite."""
    xy = np.asarray(state.xy, np.float64)
    if state.origin is not origin:
        xy = xy + (np.asarray(state.origin, np.float64) - origin)
    finite = math.isfinite(sum(xy.tolist())) if xy.ndim == 1 else np.isfinite(xy).all()  # NumPy is slow for one
    if not finite and (bad := ~np.isfinite(xy).all(axis=-1) & np.asarray(state.valid)).any():
        where = f" in env {bad.argmax()}" if bad.ndim else ""
        raise ValueError(f"the car's position is not finite{where}: {xy[bad][0].tolist()}")
    return xy
