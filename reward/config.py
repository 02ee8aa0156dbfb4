"""The reward's settings, and the distances that they come to on a route."""

import numbers
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypedDict

import numpy as np

from routegym import checks
from routegym.arrays import Array, elementwise
from routegym.metrics import OffRouteMetric
from routegym.projection import MAX_DISTANCE_M

GOAL_TOLERANCE_M = 1.0
_MAX_RELATIVE_DISTANCE_M = OffRouteMetric.MAX_RELATIVE_DISTANCE_TO_OFF_ROUTE_PATH
_DISTANCES = "goal_tolerance", "max_distance", "max_relative_distance"


class Limits(NamedTuple):
    """The distances in force on a route, in metres."""

    max_distance: Array  # where the edges decide, the farthest that one is
    by_edges: Array
    max_relative_distance: Array
    goal_tolerance: Array
    built_in: Array  # whether the user has left `max_distance` alone

    def at(self, edge: Array) -> Array:
        """How far a car may be from its lane's centre, where the edge on its side is this far."""
        if self.by_edges is False:
            return self.max_distance
        return elementwise(self.by_edges).where(self.by_edges, edge, self.max_distance)


class RewardSettings(TypedDict, total=False):
    """The fields of `RewardConfig`, as keyword arguments."""

    progress_weight: float
    goal_bonus: float
    failure_penalty: float
    off_route_weight: float
    env_reward_weight: float
    goal_tolerance: float | None
    terminate_off_route: bool
    max_distance: float | None
    max_relative_distance: float | None


class _Settings(NamedTuple):
    progress_weight: Array = 1.0
    goal_bonus: Array = 1.0
    failure_penalty: Array = 1.0
    off_route_weight: Array = 0.01
    env_reward_weight: Array = 0.0
    goal_tolerance: Array = None
    terminate_off_route: Array = True
    max_distance: Array = None
    max_relative_distance: Array = None


class RewardConfig(_Settings):
    """The reward's settings, as an immutable pytree: a jitted function that takes one compiles once for all values.

    Distances are in metres. One that is `None` takes its default, which shrinks on a small or tight route.

    Attributes:
        progress_weight: What the whole route is worth.
        goal_bonus: Paid once, on `GOAL`.
        failure_penalty: Charged once, on `COLLISION`, `OFF_ROAD`, `OFF_ROUTE` or `RED_LIGHT`.
        off_route_weight: Charged for each metre that the off-route metric rises; refunded as it falls.
        env_reward_weight: The share of the wrapped env's own reward that is kept.
        goal_tolerance: The arc length before the goal that counts as reaching it; by default, 1.
        terminate_off_route: Whether leaving the route ends the episode.
        max_distance: By default, the route's edges, or else the limit of `OffRouteMetric`.
        max_relative_distance: By default, the limit of `OffRouteMetric`.
    """

    __slots__ = ()

    def _new(cls: Any, *values: Any, **settings: Any) -> Any:
        if unknown := sorted(settings.keys() - cls._fields):
            raise TypeError(f"unknown reward setting {unknown[0]!r}; the settings are {', '.join(cls._fields)}")
        given = _Settings(*values, **settings)
        return _Settings.__new__(cls, *map(_checked, cls._fields, given))

    if not TYPE_CHECKING:  # a checker is better served by the fields than by this signature
        __new__ = _new

    @classmethod
    def _make(cls, values: Iterable[Any]) -> Self:  # type: ignore[override]
        return cls(*values)  # so that `_replace` checks too

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "RewardConfig":
        """The config for an env's keyword arguments, each of which must be one plain value."""
        config = cls(**settings)
        for name, value in config._asdict().items():
            if not isinstance(value, float | bool | None):
                raise ValueError(f"{name} must be one plain number or flag, not {value!r}")
        return config

    def limits(self, scale: Array = 1.0, half_width: Array = 0.0) -> Limits:
        """The limits on a route of this `scale` and `half_width`; by default, on a full-sized road."""
        distance, relative, tolerance = self.max_distance, self.max_relative_distance, self.goal_tolerance
        by_edges = distance is None and half_width > 0
        built_in = distance is None and OffRouteMetric.MAX_DISTANCE_TO_ROUTE_PATH == MAX_DISTANCE_M
        if distance is None:
            distance = _default(OffRouteMetric.MAX_DISTANCE_TO_ROUTE_PATH, MAX_DISTANCE_M, scale)
            if by_edges is not False:
                distance = elementwise(half_width).where(by_edges, half_width, distance)
        if relative is None:
            relative = _default(OffRouteMetric.MAX_RELATIVE_DISTANCE_TO_OFF_ROUTE_PATH, _MAX_RELATIVE_DISTANCE_M, scale)
        if tolerance is None:
            tolerance = GOAL_TOLERANCE_M * scale
        return Limits(distance, by_edges, relative, tolerance, built_in)

    def full_sized(self) -> "RewardConfig":
        """The same settings with every distance spelled out as it is now, for roads of full size and no width."""
        limits = self.limits()
        return self._replace(**{name: getattr(limits, name) for name in _DISTANCES})


def _default(limit: float, built_in: float, scale: Array) -> Array:
    """A limit of `OffRouteMetric`. One that a user has set there is kept as it is."""
    return limit * scale if limit == built_in else limit


def _checked(name: str, value: Any) -> Any:
    """A setting, checked. JAX also rebuilds a pytree from tracers and placeholders, which pass as they are."""
    if value is None and name in _DISTANCES:
        return None
    if isinstance(value, np.ndarray):
        for entry in np.unique(value):
            _checked(name, entry)
        return value if value.ndim else _checked(name, value[()])
    if not isinstance(value, numbers.Number | np.generic | str | list | tuple | dict | None):
        return value
    if name == "terminate_off_route":
        if not isinstance(value, bool | np.bool_):
            raise ValueError(f"terminate_off_route must be True or False, not {value!r}")
        return bool(value)
    if name == "max_distance" and value == 0:
        raise ValueError("max_distance must be above 0, or every position is off route")
    return checks.non_negative(name, value)
