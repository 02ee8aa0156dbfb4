"""What a step earns and how it ends, once the car has been found on its route."""

import enum
from typing import Any, NamedTuple

from routegym.arrays import Array, across, elementwise, pick
from routegym.following import Span
from routegym.metrics import OffRouteMetric, ProgressionMetric
from routegym.reward.config import GOAL_TOLERANCE_M, Limits, RewardConfig
from routegym.reward.pace import Pace
from routegym.reward.tracking import Course, Location

MAX_SKIPPED_SHARE = 0.1  # a car that left out more of the route than this has not driven it
_DRIVEN_SHARE = 1 - MAX_SKIPPED_SHARE - 1e-6  # less rounding
_FREE_SAVING_M = 4.0  # scaled: a fifth of the shortest whole route, so it matters only to a start near the goal


class Outcome(enum.IntEnum):
    """How an episode stands. Of several endings on one step, the first here counts, but `RED_LIGHT` before `GOAL`."""

    RUNNING = 0
    COLLISION = 1
    OFF_ROAD = 2
    OFF_ROUTE = 3
    GOAL = 4
    ENV_ENDED = 5
    TIME_LIMIT = 6
    RED_LIGHT = 7  # only in the simulator, under `rules=True`


_RUNNING, _COLLISION, _OFF_ROAD, _OFF_ROUTE, _GOAL, _ENV_ENDED, _TIME_LIMIT, _ = map(int, Outcome)


class Progress(NamedTuple):
    """How far an episode has come."""

    cursor: Array  # (..., lanes): the arc length on each lane when the car was last on route
    frontier: Array  # (...): the greatest share of the route reached
    skipped: Array  # (...): the share of the route passed while off it, or in a jump
    off_route: Array  # (...): the off-route metric


class Events(NamedTuple):
    """What the environment reports of a step, each of shape (...)."""

    collided: Array
    off_road: Array
    terminated: Array
    truncated: Array
    reward: Array
    in_goal: Array = True  # see `SimulatorState`
    arrived: Array = False  # by the env's own judgement


class RewardTerms(NamedTuple):
    """The weighted parts of a step's reward, which is their sum."""

    progress: Array
    goal: Array
    failure: Array
    off_route: Array
    env: Array


def off_route_distance(route: Course, limits: Limits, location: Location) -> Array:
    """The off-route metric at a location."""
    distance = location.distance
    limit = limits.at(location.edge)
    in_doubt = (distance > limits.max_relative_distance) & (distance <= limit)
    to_off_route = route.to_off_route(location.x, location.y, in_doubt)
    return OffRouteMetric.beyond(distance, to_off_route, limit, limits.max_relative_distance)


class Claim(NamedTuple):
    """What a location is worth, however the car got there. Each field is (...)."""

    off_route: Array  # the off-route metric
    share: Array  # of the way
    way: Array  # the metres from the start to the goal, on the car's lane
    goal: Array  # arc length

    @classmethod
    def at(cls, route: Course, limits: Limits, span: Span, location: Location) -> "Claim":
        start, goal = pick(span.start, location.lane), pick(span.goal, location.lane)
        share = elementwise(location.arc).minimum(ProgressionMetric.share(location.arc, start, goal), 1.0)
        return cls(off_route_distance(route, limits, location), share, goal - start, goal)


def pay(
    route: Course,
    config: RewardConfig,
    limits: Limits,
    before: Progress,
    location: Location,
    claim: Claim,
    jumped: Array,
    undriven: Array,
    pace: Pace | None,
    events: Events,
) -> tuple[Progress, RewardTerms, Array]:
    """Pay for one step. Returns the new progress, the reward's terms and the `Outcome`."""
    xp = elementwise(location.distance)
    off_route, share, way, goal = claim
    on_route = off_route == 0

    reached = xp.where(on_route, xp.maximum(before.frontier, share), before.frontier)
    missed = ((before.off_route > 0) | undriven) * (reached - before.frontier)
    skipped = before.skipped + missed

    near_goal = location.arc >= goal - limits.goal_tolerance
    at_goal = near_goal | (events.arrived & (reached - skipped >= _DRIVEN_SHARE))
    arrived = on_route & at_goal & events.in_goal & (jumped == 0)
    cut_short = skipped > MAX_SKIPPED_SHARE
    if pace is not None and arrived is not False:
        paid = xp.minimum(reached * way + GOAL_TOLERANCE_M * route.scale, way) - skipped * way
        least = xp.minimum(route.least_share * paid, paid - _FREE_SAVING_M * route.scale)
        # Between edges, or within a limit that the user chose, any line is fair.
        cut_short = cut_short | (limits.built_in & (route.half_width == 0) & (pace.driven < least))
    strayed = (arrived & cut_short) | (config.terminate_off_route & (off_route != 0))
    crashed = events.collided | events.off_road
    failed = crashed | strayed
    reported = env_outcome(events)
    outcome = xp.where(crashed, reported, xp.where(strayed, _OFF_ROUTE, xp.where(arrived, _GOAL, reported)))

    frontier = xp.where(failed, before.frontier, xp.where(arrived, 1.0, reached))
    missed = missed * (failed == 0)
    terms = RewardTerms(
        config.progress_weight * (frontier - before.frontier - missed),
        config.goal_bonus * (outcome == _GOAL),
        0.0 - config.failure_penalty * failed,
        xp.where(failed, 0.0, config.off_route_weight * (before.off_route - off_route)),
        config.env_reward_weight * xp.where(config.env_reward_weight == 0, 0.0, events.reward),  # which may be NaN
    )
    cursor = xp.where(across(on_route), location.cursor, before.cursor)
    return Progress(cursor, frontier, before.skipped + missed, off_route), terms, outcome


def env_outcome(events: Events) -> Array:
    """The `Outcome` by the environment's own report, without the route."""
    if events.collided is events.off_road is events.terminated is events.truncated is False:
        return _RUNNING  # as on most steps of a single env
    xp = elementwise(events.collided)
    outcome = xp.where(events.terminated, _ENV_ENDED, xp.where(events.truncated, _TIME_LIMIT, _RUNNING))
    return xp.where(events.collided, _COLLISION, xp.where(events.off_road, _OFF_ROAD, outcome))


def endings(outcome: Array) -> tuple[Array, Array]:
    """Gymnasium's `terminated` and `truncated` for an `Outcome`."""
    return (outcome != _RUNNING) & (outcome != _TIME_LIMIT), outcome == _TIME_LIMIT


def reward_info(progress: Array, off_route: Array, terms: Any, outcome: Array) -> dict[str, Any]:
    """The entries that the reward adds to `info`, from plain numbers or from arrays."""
    paid, goal, failure, straying, env = terms
    return {
        "route_progress": progress,
        "off_route_distance": off_route,
        "reward_terms": {"progress": paid, "goal": goal, "failure": failure, "off_route": straying, "env": env},
        "is_success": outcome == _GOAL,
        "outcome": outcome,
    }
