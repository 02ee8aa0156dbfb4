"""An episode's start and its step, on arguments that are already in order."""

from typing import NamedTuple

import numpy as np

from routegym.arrays import Array, elementwise, namespace, pick
from routegym.following import Span
from routegym.reward.config import Limits, RewardConfig
from routegym.reward.payment import Events, Progress, RewardTerms, endings, off_route_distance, pay
from routegym.reward.tracking import Course, Location, Move, Overshoot, Pace, locate, turned_at_crossing
from routegym.span import PARKED_M
from routegym.trees import select

_ANY_STEP_M = 1e30  # a first step has none to be compared with


class UnusableStart(ValueError):
    """Some cars cannot start an episode where they are. `reasons` says why, by their index."""

    def __init__(self, reasons: dict[tuple[int, ...], str]):
        super().__init__(reasons)
        self.reasons = reasons

    def __str__(self) -> str:
        car, why = next(iter(self.reasons.items()))
        return f"xy{list(car)}: {why}" if car else why


class Memory(NamedTuple):
    """What the reward remembers of an episode. Every field has the cars' batch shape first."""

    x: Array  # the last real position, relative to the route's origin
    y: Array
    span: Span
    pace: Pace | None  # `None` if the cars cannot jump
    progress: Progress
    outcome: Array


class Result(NamedTuple):
    """What a step earned and how it ended. Every field has the cars' batch shape first."""

    reward: Array
    terminated: Array
    truncated: Array
    outcome: Array  # an `Outcome`
    route_progress: Array
    off_route_distance: Array
    reward_terms: RewardTerms
    location: Location  # relative to the route's origin


def first_memory(route: Course, x: Array, y: Array, limits: Limits, wanted: Array = True) -> Memory:
    """The memory of cars that start at (x, y)."""
    span, cursor = route.begin(x, y, limits.max_distance, wanted)
    zero = 0 * abs(x)
    outcome = 0 if isinstance(x, float) else namespace(x).zeros(x.shape, np.int32)
    return Memory(x, y, span, Pace(zero - 1, zero + _ANY_STEP_M, zero), Progress(cursor, zero, zero, zero), outcome)


def standing(route: Course, memory: Memory, limits: Limits) -> Location:
    """Where the cars are, between two steps."""
    move = Move.between(memory.x, memory.y, memory.x, memory.y)
    return locate(route, memory.span, memory.progress.cursor, move, limits.max_distance)


def starts_at_goal(memory: Memory, limits: Limits) -> Array:
    """Whether cars that have not moved yet have no way to go."""
    way = namespace(memory.x).subtract(memory.span.goal, memory.progress.cursor).min(axis=-1)
    return (way <= limits.goal_tolerance) | (way <= PARKED_M)


def refusals(route: Course, memory: Memory, limits: Limits) -> dict[tuple[int, ...], str]:
    """Why cars cannot start an episode where they are, by their index. It needs plain numbers or NumPy."""
    location = standing(route, memory, limits)
    off_route = off_route_distance(route, limits, location)
    unusable = np.asarray((off_route > 0) | starts_at_goal(memory, limits))
    if not unusable.any():
        return {}
    way = pick(memory.span.goal, location.lane) - location.arc
    limit = limits.at(location.edge)
    way, off_route, limit, by_edges = (
        np.broadcast_to(a, unusable.shape) for a in (way, off_route, limit, limits.by_edges)
    )
    reasons = {}
    for car in map(tuple, np.argwhere(unusable).tolist()):
        if not off_route[car]:
            why = f"is already at the goal, which is {way[car]:.1f} m ahead (is the route in driving order?)"
        elif off_route[car] <= limit[car]:
            why = f"starts off route, {off_route[car]:.1f} m from it and closer to an off-route path"
        else:
            name = "the road's edge is at" if by_edges[car] else "max_distance is"
            why = f"starts off route, {off_route[car]:.1f} m from it ({name} {limit[car]:.3g})"
        reasons[car] = f"the car {why}"
    return reasons


def advance(
    route: Course, memory: Memory, x: Array, y: Array, events: Events, config: RewardConfig, limits: Limits
) -> tuple[Memory, Result]:
    """Move the cars to (x, y), find them on the route, and pay them."""
    xp, before, pace = elementwise(x), memory.progress, memory.pace
    running = memory.outcome == 0
    move = Move.between(memory.x, memory.y, x, y)
    span, cursor = memory.span, before.cursor
    if span.crossing is not None:
        span, cursor = turned_at_crossing(span, cursor, move)
        before = before._replace(cursor=cursor)
    overshoot = Overshoot.of(route, span, cursor, move, limits.max_distance)

    lenient = config.terminate_off_route is not True
    anywhere = xp.where(config.terminate_off_route, False, before.off_route > 0) if lenient else None
    jumped: Array = False
    if pace is not None:
        driven = move.length if overshoot is None else move.length * overshoot.share_driven(limits.max_distance)
        too_long = driven > pace.allowed
        pace = pace.after(driven, too_long, route.scale)
        if too_long is not False:
            move, jumped = _jump(memory, move, too_long, events)
            anywhere = (jumped | anywhere if lenient else jumped) & running

    location = locate(route, span, cursor, move, limits.max_distance, anywhere, overshoot)
    progress, terms, outcome = pay(route, config, limits, span, before, location, jumped, pace, events)
    if running is not True:
        progress, outcome = select(running, (progress, outcome), (before, memory.outcome))
        terms = RewardTerms(*(xp.where(running, term, 0.0) for term in terms))

    terminated, truncated = endings(outcome)
    paid = progress.frontier - progress.skipped
    result = Result(sum(terms), terminated, truncated, outcome, paid, progress.off_route, terms, location)
    return Memory(move.x, move.y, span, pace, progress, outcome), result


def _jump(memory: Memory, move: Move, too_long: Array, events: Events) -> tuple[Move, Array]:
    """The move with no length where it is not driving, and whether the car is now somewhere else.

    An env that ends on such a step has reset itself, so the car's last real position stands.
    """
    xp = elementwise(move.length)
    stands = too_long & (events.terminated | events.truncated | events.collided | events.off_road | events.arrived)
    x, y = xp.where(stands, memory.x, move.x), xp.where(stands, memory.y, move.y)
    return Move(x, y, move.dx, move.dy, xp.where(too_long, 0.0, move.length)), too_long ^ stands
