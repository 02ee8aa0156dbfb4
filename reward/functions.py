"""`init`, `step` and `restart`: the reward's public face, which checks its arguments and puts them in order."""

import functools
import sys
from typing import Any

import numpy as np

from routegym import checks
from routegym.arrays import Array, namespace
from routegym.reward.config import Limits, RewardConfig
from routegym.reward.episode import (
    Memory,
    Result,
    UnusableStart,
    advance,
    cannot_start,
    first_memory,
    refusals,
    standing,
)
from routegym.reward.payment import Events, off_route_distance
from routegym.reward.tracking import Course
from routegym.route import Route
from routegym.table import if_any
from routegym.trees import mapped, select

_DEFAULTS = RewardConfig()


def init(route: Course, xy: Any, config: RewardConfig | None = None) -> Memory:
    """The memory of cars that start an episode at `xy` (..., 2), in map coordinates.

    The batch shapes of `route` and `xy` broadcast, so that many cars can share a route. On NumPy, a start that is
    off route, at the goal or not finite raises `ValueError`. On JAX it cannot, and such a car never earns the goal.
    """
    limits = _limits(route, config)
    if isinstance(route, Route):
        xy = _relative(route, xy)
        if namespace(xy, route.scale, *limits) is not np:
            return _compiled(_init_on_jax)(route, xy, limits, True)
        xy = _coordinates(xy)
    memory = first_memory(route, xy[0], xy[1], limits)
    if namespace(memory.x) is np:
        _refuse(refusals(route, memory, limits))
    return memory


def restart(route: Route, memory: Memory, xy: Any, where: Any, config: RewardConfig | None = None) -> Memory:
    """`init` for the cars for which `where` (...) is true, such as those whose episode has ended."""
    limits, xy = _limits(route, config), _relative(route, xy, memory)
    where = _each("where", where, memory, bool)
    if namespace(xy, where, route.scale, memory.x, *limits) is not np:
        return _compiled(_restart_on_jax)(route, memory, xy, limits, where)
    if not where.any():
        return memory

    def chosen(array: Array, batch_axes: int) -> Array:
        return np.broadcast_to(array, where.shape + np.shape(array)[batch_axes:])[where] if batch_axes else array

    route = mapped(lambda array: chosen(array, len(route.shape)), route)
    limits = mapped(lambda array: chosen(array, np.ndim(array)), limits)
    try:
        fresh = first_memory(route, *_coordinates(xy[where]), limits)
        _refuse(refusals(route, fresh, limits))
    except UnusableStart as error:
        cars = np.argwhere(where).tolist()
        raise UnusableStart({tuple(cars[i]): why for (i,), why in error.reasons.items()}) from None

    def merged(old: Array, new: Array) -> Array:
        old = np.array(old)
        old[where] = new
        return old[()]

    return mapped(merged, memory, fresh)


def step(
    route: Course,
    memory: Memory,
    xy: Any,
    *,
    collided: Any = False,
    off_road: Any = False,
    arrived: Any = False,
    terminated: Any = False,
    truncated: Any = False,
    in_goal: Any = True,
    env_reward: Any = 0.0,
    config: RewardConfig | None = None,
) -> tuple[Memory, Result]:
    """Pay the cars for a step to `xy` (..., 2). One whose episode has ended repeats its ending, and earns nothing.

    Args:
        route: The one that `init` was given.
        memory: From `init` or the last step.
        xy: In map coordinates. If it is `None`, or on JAX not finite, the last position stands.
        collided: Whether each car has crashed. This and the next six are one value, or one for each car.
        off_road: Whether it has left the road.
        arrived: Whether the env reports success.
        terminated: Whether the env has ended the episode itself.
        truncated: Whether the env's time is up.
        in_goal: False while the car is outside a goal region that it has to enter.
        env_reward: The env's own reward, for `env_reward_weight`.
        config: The settings.
    """
    config = _DEFAULTS if config is None else config
    limits = _limits(route, config)
    events = Events(collided, off_road, terminated, truncated, env_reward, in_goal, arrived)
    if not isinstance(route, Route):  # ours, which are given x and y apart and relative to their origin
        return advance(route, memory, xy[0], xy[1], events, config, limits)
    if not isinstance(memory, Memory):
        raise TypeError(f"memory must come from reward.init or reward.step, not be a {type(memory).__name__}")
    if (lanes := memory.progress.cursor.shape[-1]) != route.lanes.goal.shape[-1]:
        raise ValueError(f"memory is of a route with {lanes} lanes, and route has {route.lanes.goal.shape[-1]}")
    xy = namespace(memory.x).stack([memory.x, memory.y], axis=-1) if xy is None else _relative(route, xy, memory)
    kinds = (float if name == "reward" else bool for name in Events._fields)
    events = Events(*map(_each, Events._fields, events, [memory] * len(events), kinds))
    if namespace(xy, route.scale, memory.x, *events, *config) is not np:
        return _compiled(_step_on_jax)(route, memory, xy, events, config, limits)
    return advance(route, memory, *_coordinates(xy), events, config, limits)


def _limits(route: Course, config: RewardConfig | None) -> Limits:
    try:
        scale, half_width = route.scale, route.half_width
    except AttributeError:
        raise TypeError(f"route must be a Route, from Route.from_points, not a {type(route).__name__}") from None
    if config is None:
        config = _DEFAULTS
    elif not isinstance(config, RewardConfig):
        raise TypeError(f"config must be a RewardConfig, not a {type(config).__name__}")
    return config.limits(scale, half_width)


def _relative(route: Route, xy: Any, memory: Memory | None = None) -> Array:
    """Positions relative to the route's origin, with the whole batch shape."""
    xp = namespace(xy, *(xy if isinstance(xy, tuple | list) else ()))
    try:
        xy = xp.asarray(xy, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"xy must hold (x, y) positions: {error}") from None
    if xy.shape[-1:] not in ((2,), (3,)):
        raise ValueError(f"xy must have shape (..., 2), not {xy.shape}")
    try:
        shape = np.broadcast_shapes(xy.shape[:-1], route.shape)
    except ValueError:
        raise ValueError(f"xy has shape {xy.shape}, which does not fit a batch of routes {route.shape}") from None
    if memory is not None and shape != np.shape(memory.x):
        raise ValueError(f"xy must have shape {(*np.shape(memory.x), 2)}, as it had for init, not {xy.shape}")
    return xy[..., :2] - route.origin


def _each(name: str, value: Any, memory: Memory, kind: type) -> Array:
    """An argument with a value for each car."""
    xp, shape = namespace(value), np.shape(memory.x)
    try:
        if isinstance(value, dict):
            raise TypeError
        each = xp.broadcast_to(xp.asarray(value, kind), shape)[()]
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be one value or have shape {shape}, not {np.shape(value) or value!r}") from None
    if xp is np:
        checks.no_text(name, value)
    return each


def _coordinates(xy: np.ndarray) -> tuple[Array, Array]:
    if not np.isfinite(xy).all():
        cars = map(tuple, np.argwhere(~np.isfinite(xy).all(axis=-1)).tolist())
        _refuse(dict.fromkeys(cars, "the car's position is not finite"))
    return xy[..., 0][()], xy[..., 1][()]


def _refuse(reasons: dict[tuple[int, ...], str]) -> None:
    if reasons:
        raise UnusableStart(reasons)


@functools.cache
def _compiled(function: Any) -> Any:
    """Op by op, a search would compile its loops again on every call."""
    return sys.modules["jax"].jit(function)


def _init_on_jax(route: Route, xy: Array, limits: Limits, wanted: Array) -> Memory:
    xp = namespace(xy)
    known = xp.isfinite(xy).all(axis=-1)
    x, y = xp.where(known, xy[..., 0], 0), xp.where(known, xy[..., 1], 0)
    memory = first_memory(route, x, y, limits, xp.broadcast_to(wanted, x.shape))
    # With nothing to raise, an unusable start counts as having skipped the whole route.
    off_route = off_route_distance(route, limits, standing(route, memory, limits))
    unusable = ~known | cannot_start(memory, limits, off_route)
    skipped = unusable.astype(x.dtype)
    return memory._replace(progress=memory.progress._replace(frontier=skipped, skipped=skipped))


def _restart_on_jax(route: Route, memory: Memory, xy: Array, limits: Limits, where: Array) -> Memory:
    def restarted() -> Memory:
        return _typed_like(memory, select(where, _init_on_jax(route, xy, limits, where), memory))

    return if_any(where, restarted, memory)


def _step_on_jax(
    route: Route, memory: Memory, xy: Array, events: Events, config: RewardConfig, limits: Limits
) -> tuple[Memory, Result]:
    xp = namespace(xy)
    known = xp.isfinite(xy).all(axis=-1)
    x, y = xp.where(known, xy[..., 0], memory.x), xp.where(known, xy[..., 1], memory.y)
    following, result = advance(route, memory, x, y, events, config, limits)
    return _typed_like(memory, following), result


def _typed_like(model: Memory, memory: Memory) -> Memory:
    """`scan` needs a carry that keeps its types, whatever those of the positions and the settings."""
    return sys.modules["jax"].tree.map(lambda old, new: new.astype(old.dtype), model, memory)
