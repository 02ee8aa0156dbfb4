"""The built-in observations. Each is a function of the public `StepContext` alone, as a user's own would be."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from routegym import checks
from routegym.arrays import Array, namespace
from routegym.envs.context import StepContext
from routegym.geometry import to_frame
from routegym.scenarios.outline import EDGE_RANGE_M
from routegym.scenarios.scenario import STEP_S, Signal
from routegym.wrappers.observation import (
    BOUND,
    DISTANCE_SCALE_M,
    LOOKAHEAD_M,
    POINT_SCALE_M,
    ROOM_SCALE_M,
    ROUTE_FEATURES,
    route_blocks,
)

ROUTE_AT = LOOKAHEAD_M  # the metres ahead of the points in `View.route`
_USERS = 8
_OWN_SCALE = np.array([20, 1, 15, 3], np.float32)  # speed, yaw rate, length, width
_USER_SCALE = np.array([40, 40, 20, 20, 1, 1, 15, 3], np.float32)  # x, y, vx, vy, cos, sin, length, width
OWN_FEATURES = len(_OWN_SCALE) + ROUTE_FEATURES
OBSERVATION_SIZE = OWN_FEATURES + _USERS * len(_USER_SCALE)
_RULE_SCALE = np.array([20, 50], np.float32)  # the speed limit, and the distance to the stop line
_COLOURS = np.array([Signal.GREEN, Signal.YELLOW, Signal.RED], np.int32)
RULE_FEATURES = len(_RULE_SCALE) + len(_COLOURS)
_NO_RULES = np.array([BOUND, BOUND, 0, 0, 0], np.float32)


def default(context: StepContext) -> jax.Array:
    """87 floats from -2 to 2: the car's own motion, the route, and the 8 nearest road users. See `View`."""
    speed = context.pose.speed
    yaw_rate = (context.pose.yaw - context.previous_pose.yaw) / STEP_S
    own = jnp.stack([speed, yaw_rate, *_parts(context.size)], axis=-1) / _OWN_SCALE

    ahead, left = _parts(context.route_ahead(LOOKAHEAD_M))
    route = route_blocks(ahead, left, _parts(context.room), context.distance_to_goal)

    near = context.road_users(_USERS)
    vx, vy = _parts(near.velocity)
    relative_vx = jnp.where(near.valid, vx - speed[:, None], 0)
    fields = *_parts(near.xy), relative_vx, vy, *_parts(near.heading), *_parts(near.size)
    users = [field / scale for field, scale in zip(fields, _USER_SCALE, strict=True)]
    return jnp.concat([jnp.clip(block, -BOUND, BOUND) for block in (own, *route, *users)], axis=-1)


def rules(context: StepContext) -> jax.Array:
    """The 5 floats that `rules=True` appends: the speed limit, and the next stop line's distance and light.

    The limit is divided by 20 m/s and the distance by 50 m; each is 2 if it is greater, or there is none. Then come
    flags for green, yellow and red, which are all 0 if the light is unknown or over 100 m away.
    """
    scaled = jnp.stack([context.speed_limit, context.stop_line_distance], axis=-1) / _RULE_SCALE
    flags = (context.light[:, None] == _COLOURS) & (scaled[:, 1:] < BOUND)
    return jnp.concat([jnp.minimum(scaled, BOUND), flags.astype(scaled.dtype)], axis=-1)


def road_edges(context: StepContext, count: int = 16) -> jax.Array:
    """The `count` nearest pieces of the road's edge, as (envs, count, 4) from -1 to 1, and 0 for none.

    Each has the x and y of its closest point, divided by 50 m, and the cos and sin of its direction.
    """
    edges = context.road_edges(count)
    step = edges.end - edges.start
    direction = step / jnp.maximum(jnp.linalg.norm(step, axis=-1, keepdims=True), 1e-6)
    return jnp.concat([edges.xy / EDGE_RANGE_M, direction], axis=-1)


def lidar(
    context: StepContext, rays: int = 32, max_distance: float = 40.0, users: int = 64, edges: int = 256
) -> jax.Array:
    """How far each ray gets from the car's centre before it meets a road user or the road's edge, as (envs, rays).

    Rays go anticlockwise from straight ahead. Distances are shares of `max_distance`, which is at most 50 m, so a ray
    that meets nothing gives 1. It looks at the nearest `users` road users and `edges` pieces of edge.
    """
    if not 0 < checks.non_negative("max_distance", max_distance) <= EDGE_RANGE_M:
        raise ValueError(f"max_distance must be above 0 and at most {EDGE_RANGE_M:g}, not {max_distance}")
    angles = np.linspace(0, 2 * np.pi, checks.whole_number("rays", rays, minimum=1), endpoint=False, dtype=np.float32)
    ray = np.cos(angles)[:, None, None], np.sin(angles)[:, None, None]  # against (envs, k)
    distance = jnp.minimum(_to_users(context, users, ray), _to_edges(context, edges, ray))
    return jnp.minimum(distance.T / max_distance, 1)


def _to_users(context: StepContext, count: int, ray: tuple[Array, Array]) -> jax.Array:
    """(rays, envs). A ray is in a box where it is between both pairs of its sides."""
    near = context.road_users(count, ordered=False)
    centre = to_frame(*_parts(near.xy), *_parts(near.heading))
    direction = to_frame(*ray, *_parts(near.heading))
    enters, leaves = jnp.float32(0), jnp.float32(jnp.inf)
    for middle, step, side in zip(centre, direction, _parts(near.size), strict=True):
        slope = 1 / jnp.where(abs(step) < 1e-9, 1e-9, step)
        enters = jnp.maximum(enters, middle * slope - side / 2 * abs(slope))
        leaves = jnp.minimum(leaves, middle * slope + side / 2 * abs(slope))
    return jnp.where(near.valid & (enters <= leaves), enters, jnp.inf).min(axis=-1)


def _to_edges(context: StepContext, count: int, ray: tuple[Array, Array]) -> jax.Array:
    """(rays, envs). In a ray's own frame, an edge crosses it where its y changes sign."""
    edges = context.road_edges(count, ordered=False)
    x0, y0 = to_frame(*_parts(edges.start), *ray)
    x1, y1 = to_frame(*_parts(edges.end), *ray)
    crosses = edges.valid & ((y0 > 0) != (y1 > 0))
    distance = x0 + (x1 - x0) * y0 / jnp.where(crosses, y0 - y1, 1)
    return jnp.where(crosses & (distance >= 0), distance, jnp.inf).min(axis=-1)


def _parts(pairs: jax.Array) -> tuple[jax.Array, jax.Array]:
    return pairs[..., 0], pairs[..., 1]


class View(NamedTuple):
    """The default observation in metres and seconds, in the car's frame: x is ahead and y is to the left."""

    speed: Array  # (...)
    yaw_rate: Array
    length: Array
    width: Array
    route: Array  # (..., 8, 2): points of the closest on-route path, 0 to 70 m ahead
    room: Array  # (..., 2): to the left and right edges of the on-route lanes
    distance_left: Array  # (...)
    users: Array  # (..., 8, 8): x, y, relative vx and vy, cos, sin, length, width; all 0 for nobody
    speed_limit: Array  # (...): inf if unknown. This and the next two are unknown without `rules=True`.
    stop_line_distance: Array  # (...): from the front bumper; inf if none is within 100 m
    light: Array  # (...): that line's `Signal`

    @classmethod
    def of(cls, observation: Array) -> "View":
        """Read a NumPy or JAX observation (..., 87), or (..., 92) under `rules=True`."""
        xp = namespace(observation)
        observation, appended = observation[..., :OBSERVATION_SIZE], observation[..., OBSERVATION_SIZE:]
        if appended.shape[-1] not in (0, RULE_FEATURES) or observation.shape[-1] < OBSERVATION_SIZE:
            raise ValueError(
                f"observation must be the default one, of {OBSERVATION_SIZE} floats or {RULE_FEATURES} more under "
                f"rules=True, not of {observation.shape[-1] + appended.shape[-1]}"
            )
        if not appended.shape[-1]:
            appended = xp.broadcast_to(_NO_RULES, (*observation.shape[:-1], RULE_FEATURES))
        scaled, flags = appended[..., : len(_RULE_SCALE)], appended[..., len(_RULE_SCALE) :]
        speed_limit, stop_line_distance = _parts(xp.where(scaled < BOUND, scaled * _RULE_SCALE, xp.inf))
        shape, own = observation.shape[:-1], observation[..., :4] * _OWN_SCALE
        route = observation[..., 4 : OWN_FEATURES - 3].reshape(*shape, 2, -1) * POINT_SCALE_M
        return cls(
            speed=own[..., 0],
            yaw_rate=own[..., 1],
            length=own[..., 2],
            width=own[..., 3],
            route=route.swapaxes(-1, -2),
            room=observation[..., OWN_FEATURES - 3 : OWN_FEATURES - 1] * ROOM_SCALE_M,
            distance_left=observation[..., OWN_FEATURES - 1] * DISTANCE_SCALE_M,
            users=observation[..., OWN_FEATURES:].reshape(*shape, -1, _USERS).swapaxes(-1, -2) * _USER_SCALE,
            speed_limit=speed_limit,
            stop_line_distance=stop_line_distance,
            light=((flags > 0) * _COLOURS).sum(axis=-1, dtype=xp.int32),
        )
