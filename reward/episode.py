"""An episode's start and its step, on arguments that are already in order."""

import functools
import operator
from typing import NamedTuple

import numpy as np

from routegym.arrays import Array, elementwise, namespace, pick
from routegym.following import Span
from routegym.reward.config import Limits, RewardConfig
from routegym.reward.pace import Pace, ShortCuts, Stride
from routegym.reward.payment import Claim, Events, Progress, RewardTerms, endings, off_route_distance, pay
from routegym.reward.tracking import Course, Location, Move, Overshoot, locate, turned_at_crossing
from routegym.span import PARKED_M
from routegym.table import if_any
from routegym.trees import select

_WIDE_STEP = 3.0  # times `max_distance`: a shorter step saves no more than keeping to the inside does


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
    short_cuts: ShortCuts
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
    pace = Pace.at_start(zero + _way_left(span, cursor))
    return Memory(x, y, span, pace, ShortCuts(zero, zero, zero), Progress(cursor, zero, zero, zero), outcome)


def _way_left(span: Span, cursor: Array) -> Array:
    if isinstance(cursor, tuple):
        return min(map(operator.sub, span.goal, cursor))
    return (span.goal - cursor).min(axis=-1)


def standing(route: Course, memory: Memory, limits: Limits) -> Location:
    """Where the cars are, between two steps."""
    move = Move.between(memory.x, memory.y, memory.x, memory.y)
    return locate(route, memory.span, memory.progress.cursor, move, limits.max_distance)


def cannot_start(memory: Memory, limits: Limits, off_route: Array) -> Array:
    """Whether cars that have not moved yet are off route, or have no way to go."""
    way = _way_left(memory.span, memory.progress.cursor)
    return (off_route > 0) | (way <= limits.goal_tolerance) | (way <= PARKED_M)


def refusals(route: Course, memory: Memory, limits: Limits) -> dict[tuple[int, ...], str]:
    """Why cars cannot start an episode where they are, by their index. It needs plain numbers or NumPy."""
    location = standing(route, memory, limits)
    off_route = off_route_distance(route, limits, location)
    unusable = np.asarray(cannot_start(memory, limits, off_route))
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
    stride = None
    if pace is not None:
        driven = move.length if overshoot is None else overshoot.driven(move.length, pace.allowed, limits.max_distance)
        too_long, sudden = driven > pace.allowed, driven > pace.usual
        if too_long is not False:
            move, jumped = _jump(memory, move, too_long, events)
            anywhere = (jumped | anywhere if lenient else jumped) & running
        wide = (move.length > _WIDE_STEP * limits.max_distance) & (before.off_route == 0)
        if (sudden | wide) is not False:
            stride = Stride(move.length, pace.usual, sudden, jumped, wide)
        pace = pace.after(driven, too_long, route.scale)

    location = locate(route, span, cursor, move, limits.max_distance, anywhere, overshoot)
    claim = Claim.at(route, limits, span, location)
    short_cuts, so_far, undriven = memory.short_cuts, before, False
    if stride is not None:
        review = functools.partial(_reviewed, route, short_cuts, before, stride, claim)
        unusual = stride.sudden | stride.wide
        short_cuts, so_far, undriven = if_any(unusual, review, (short_cuts, before, unusual & False))
    progress, terms, outcome = pay(route, config, limits, so_far, location, claim, jumped, undriven, pace, events)
    if running is not True:
        progress, outcome = select(running, (progress, outcome), (before, memory.outcome))
        terms = RewardTerms(*(xp.where(running, term, 0.0) for term in terms))

    terminated, truncated = endings(outcome)
    paid = progress.frontier - progress.skipped
    result = Result(sum(terms), terminated, truncated, outcome, paid, progress.off_route, terms, location)
    return Memory(move.x, move.y, span, pace, short_cuts, progress, outcome), result


def _reviewed(
    route: Course, short_cuts: ShortCuts, before: Progress, stride: Stride, claim: Claim
) -> tuple[ShortCuts, Progress, Array]:
    """The short cuts after a stride, the progress that it goes on from, and whether it has not driven its claim."""
    xp, on_route = elementwise(claim.share), claim.off_route == 0
    way = xp.maximum(claim.way, PARKED_M)
    short_cuts, reopened = short_cuts.taken_back(stride, before.frontier, xp.where(on_route, claim.share, 1.0), way)
    frontier, skipped = before.frontier - reopened, before.skipped - reopened
    gained = on_route * xp.maximum(claim.share - frontier, 0.0)
    short_cuts, undriven = short_cuts.after(stride, frontier, gained, frontier - skipped, way, route.least_share)
    return short_cuts, Progress(before.cursor, frontier, skipped, before.off_route), undriven


def _jump(memory: Memory, move: Move, too_long: Array, events: Events) -> tuple[Move, Array]:
    """The move with no length where it is not driving, and whether the car is now somewhere else.

    An env that ends on such a step has reset itself, so the car's last real position stands.
    """
    xp = elementwise(move.length)
    stands = too_long & (events.terminated | events.truncated | events.collided | events.off_road | events.arrived)
    x, y = xp.where(stands, memory.x, move.x), xp.where(stands, memory.y, move.y)
    return Move(x, y, move.dx, move.dy, xp.where(too_long, 0.0, move.length)), too_long ^ stands
