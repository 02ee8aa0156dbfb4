"""The route reward as one pure function, shared by the wrappers and the JAX simulator."""

import dataclasses
import enum
import functools
from typing import Any, NamedTuple

import numpy as np

from routegym import checks
from routegym.arrays import Array, across, elementwise, pick
from routegym.metrics import OffRouteMetric, ProgressionMetric
from routegym.reward.tracking import Fix, Route, track

MAX_SKIPPED_SHARE = 0.1  # a car that left out more of the route than this has not driven it


class Outcome(enum.IntEnum):
    """How an episode stands. Of several endings on one step, the first here counts."""

    RUNNING = 0
    COLLISION = 1
    OFF_ROAD = 2
    OFF_ROUTE = 3
    GOAL = 4
    ENV_ENDED = 5
    TIME_LIMIT = 6


_RUNNING, _COLLISION, _OFF_ROAD, _OFF_ROUTE, _GOAL, _ENV_ENDED, _TIME_LIMIT = map(int, Outcome)


@dataclasses.dataclass(frozen=True)
class RewardConfig:
    """The reward's settings. Distances are in metres.

    Attributes:
        progress_weight: What the whole route is worth.
        goal_bonus: Paid once, on `GOAL`.
        failure_penalty: Charged once, on `COLLISION`, `OFF_ROAD` or `OFF_ROUTE`.
        off_route_weight: Charged for each metre that the off-route metric rises; refunded as it falls.
        env_reward_weight: The share of the wrapped env's own reward that is kept.
        goal_tolerance: The arc length before the goal that counts as reaching it.
        terminate_off_route: Whether leaving the route ends the episode.
        max_distance: See `OffRouteMetric`.
        max_relative_distance: See `OffRouteMetric`.
    """

    progress_weight: float = 1.0
    goal_bonus: float = 1.0
    failure_penalty: float = 1.0
    off_route_weight: float = 0.01
    env_reward_weight: float = 0.0
    goal_tolerance: float = 1.0
    terminate_off_route: bool = True
    max_distance: float = OffRouteMetric.MAX_DISTANCE_TO_ROUTE_PATH
    max_relative_distance: float = OffRouteMetric.MAX_RELATIVE_DISTANCE_TO_OFF_ROUTE_PATH

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            if name != "terminate_off_route":
                object.__setattr__(self, name, checks.non_negative(name, value))
        if not isinstance(self.terminate_off_route, bool | np.bool_):
            raise ValueError(f"terminate_off_route must be True or False, not {self.terminate_off_route!r}")
        if self.max_distance == 0:
            raise ValueError("max_distance must be above 0, or every position is off route")

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> "RewardConfig":
        """The config for keyword arguments, with the valid names listed if one is unknown."""
        names = [field.name for field in dataclasses.fields(cls)]
        if unknown := sorted(settings.keys() - names):
            raise TypeError(f"unknown reward setting {unknown[0]!r}; the settings are {', '.join(names)}")
        return cls(**settings)

    @functools.cached_property
    def off_route_metric(self) -> OffRouteMetric:
        return OffRouteMetric(self.max_distance, self.max_relative_distance)


class Progress(NamedTuple):
    """What the reward remembers of an episode."""

    cursor: Array  # (..., paths): the arc length on each on-route path when the car was last on route
    frontier: Array  # (...): the greatest share of the route reached
    skipped: Array  # (...): the share of the route passed while off it
    off_route: Array  # (...): the off-route metric


class Events(NamedTuple):
    """What the environment reports of a step, each of shape (...)."""

    collided: Array
    off_road: Array
    terminated: Array
    truncated: Array
    reward: Array
    in_goal: Array = True  # see `SimulatorState`


class RewardTerms(NamedTuple):
    """The weighted parts of a step's reward, which is their sum."""

    progress: Array
    goal: Array
    failure: Array
    off_route: Array
    env: Array


def locate(config: RewardConfig, route: Route, memory: Progress, before: Array, now: Array) -> Fix:
    """Find the car on its route after a step between two positions, each a pair of x and y."""
    lost = None if config.terminate_off_route else memory.off_route > 0
    return track(route, memory.cursor, before, now, config.max_distance, lost)


def route_reward(
    config: RewardConfig, route: Route, memory: Progress, fix: Fix, events: Events
) -> tuple[Progress, RewardTerms, Array]:
    """Pay for one step. Returns the new memory, the reward's terms and the `Outcome`."""
    xp = elementwise(fix.distance)
    in_doubt = (fix.distance > config.max_relative_distance) & (fix.distance <= config.max_distance)
    off_route = config.off_route_metric.value(fix.distance, route.to_off_route(fix.x, fix.y, in_doubt))
    on_route = off_route == 0

    start, goal = pick(route.start, fix.path), pick(route.goal, fix.path)
    share = xp.minimum(ProgressionMetric.share(fix.arc, start, goal), 1.0)
    reached = xp.where(on_route, xp.maximum(memory.frontier, share), memory.frontier)
    jumped = xp.where(memory.off_route > 0, reached - memory.frontier, 0.0)
    arrived = on_route & (fix.arc >= goal - config.goal_tolerance) & events.in_goal

    strayed = arrived & (memory.skipped + jumped > MAX_SKIPPED_SHARE)
    if config.terminate_off_route:
        strayed = strayed | (off_route != 0)
    outcome = xp.where(arrived, _GOAL, env_outcome(events))
    outcome = xp.where(strayed, _OFF_ROUTE, outcome)
    outcome = xp.where(events.collided | events.off_road, env_outcome(events), outcome)
    failed = events.collided | events.off_road | strayed

    frontier = xp.where(failed, memory.frontier, xp.where(arrived, 1.0, reached))
    jumped = xp.where(failed, 0.0, jumped)
    terms = RewardTerms(
        progress=config.progress_weight * (frontier - memory.frontier - jumped),
        goal=xp.where(outcome == _GOAL, config.goal_bonus, 0.0),
        failure=xp.where(failed, -config.failure_penalty, 0.0),
        off_route=xp.where(failed, 0.0, config.off_route_weight * (memory.off_route - off_route)),
        env=config.env_reward_weight * events.reward,
    )
    cursor = xp.where(across(on_route), fix.cursor, memory.cursor)
    return Progress(cursor, frontier, memory.skipped + jumped, off_route), terms, outcome


def env_outcome(events: Events) -> Array:
    """The `Outcome` by the environment's own report, without the route."""
    xp = elementwise(events.collided)
    outcome = xp.where(events.terminated, _ENV_ENDED, xp.where(events.truncated, _TIME_LIMIT, _RUNNING))
    return xp.where(events.collided, _COLLISION, xp.where(events.off_road, _OFF_ROAD, outcome))


def endings(outcome: Array) -> tuple[Array, Array]:
    """Gymnasium's `terminated` and `truncated` for an `Outcome`."""
    return (outcome != _RUNNING) & (outcome != _TIME_LIMIT), outcome == _TIME_LIMIT


def reward_info(progress: Array, off_route: Array, terms: Any, outcome: Array) -> dict[str, Any]:
    """The entries that the reward adds to `info`, from plain numbers or from arrays."""
    return {
        "route_progress": progress,
        "off_route_distance": off_route,
        "reward_terms": dict(zip(RewardTerms._fields, terms, strict=True)),
        "is_success": outcome == _GOAL,
        "outcome": outcome,
    }
