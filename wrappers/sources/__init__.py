"""Where a wrapper gets the route and the car from."""

import copy
from typing import Any

import gymnasium as gym

from routegym.wrappers.sources.highway import HighwaySource, is_highway_env
from routegym.wrappers.sources.metadrive import MetaDriveSource, is_metadrive_env
from routegym.wrappers.sources.reading import Reader, Source, StateReader, VectorReader
from routegym.wrappers.sources.simulator import SimulatorSource
from routegym.wrappers.sources.waypoints import Waypoints


def resolve(env: gym.Env, source: Source | None) -> Source:
    """The source to use for `env`."""
    if source is None and is_metadrive_env(env):
        return MetaDriveSource(env)
    if source is None:
        source = HighwaySource() if is_highway_env(env) else _own_state
    check(source)
    if isinstance(source, HighwaySource):
        source.check(env)
    # Ours hold one episode's route, and users hand the same one to many envs.
    return copy.copy(source) if isinstance(source, Waypoints | HighwaySource | SimulatorSource) else source


def check(source: Any) -> None:
    """Raise unless `source` can be a source."""
    if not callable(source) or isinstance(source, type):
        wanted = "callable, such as Waypoints(route, position) or SumoSource(vehicle)"
        raise TypeError(f"source must be {wanted}, not {source!r:.80}")


def reader(source: Any) -> Reader:
    """A source as `RouteReward` uses it."""
    return source if isinstance(source, Waypoints | SimulatorSource) else StateReader(source)


def vector_reader(source: Any) -> VectorReader:
    """A source as `VectorRouteReward` uses it."""
    if isinstance(source, SimulatorSource):
        raise TypeError(f"source is a {type(source).__name__}, which serves one env: wrap each sub-env in RouteReward")
    return source if isinstance(source, Waypoints) else StateReader(source)


def _own_state(env: gym.Env) -> Any:
    try:
        return env.get_wrapper_attr("simulator_state")
    except AttributeError:
        raise ValueError(
            f"{type(env.unwrapped).__name__} has no simulator_state and no built-in source: "
            "pass source=Waypoints(route, position), or SumoSource(vehicle) for SUMO"
        ) from None
