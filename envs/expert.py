"""A driver that knows the log, and follows its line and its timing from wherever the car is."""

import jax
import jax.numpy as jnp

from routegym.arrays import pick
from routegym.envs.dynamics import Pose, action_for, pure_pursuit
from routegym.envs.engine.bank import Log
from routegym.envs.engine.lookup import Lookup
from routegym.geometry import project, to_frame
from routegym.scenarios.scenario import STEP_S

_PREVIEW_STEPS = 5  # over which the log's speed is taken
_RESPONSE_S = 0.25  # in which the car takes up the speed that it wants
_CATCH_UP_S = 0.7  # in which it would make up its lag behind the log
_CATCH_UP_M_S = 4.0  # the most by which it is faster than the log was
_FINISH_M_S = 2.0  # the least at which it drives on once the log has ended
_LOOK_AHEAD_S, _LOOK_AHEAD_M = 0.35, 2.5
_LAP_WEIGHT = 1e-3  # squared metres for each metre along the log: of two passes, the one nearer in time wins


def action(world: Lookup, pose: Pose, timestep: jax.Array) -> jax.Array:
    """The bicycle's action (envs, 2) for a flat batch."""
    log = world.log()
    due = _arc_when(log, timestep)
    here, step = _closest(log, pose, due)

    logged_speed = (_arc_when(log, timestep + _PREVIEW_STEPS) - due) / (_PREVIEW_STEPS * STEP_S)
    wanted = jnp.minimum(logged_speed + (due - here) / _CATCH_UP_S, pick(log.speed, step) + _CATCH_UP_M_S)
    acceleration = (jnp.maximum(wanted, 0) - pose.speed) / _RESPONSE_S

    off_line = jnp.hypot(*(a - b for a, b in zip(_point_at(log, here), (pose.x, pose.y), strict=True)))
    x, y = _point_at(log, here + _LOOK_AHEAD_M + _LOOK_AHEAD_S * pose.speed + 2 * off_line)
    ahead, left = to_frame(x - pose.x, y - pose.y, jnp.cos(pose.yaw), jnp.sin(pose.yaw))
    return action_for(pose.speed, acceleration, pure_pursuit(ahead, left))


def _arc_when(log: Log, timestep: jax.Array) -> jax.Array:
    """How far the log has come at a timestep. After its end, it drives on."""
    step = jnp.minimum(timestep, log.steps - 1)
    return pick(log.arc, step) + (timestep - step) * STEP_S * jnp.maximum(pick(log.speed, step), _FINISH_M_S)


def _closest(log: Log, pose: Pose, due: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The arc length of the log's point that is closest to the car, and the log's step before it."""
    x, y, arc = log.x[:, :-1], log.y[:, :-1], log.arc[:, :-1]
    share, squared = project(pose.x[:, None] - x, pose.y[:, None] - y, jnp.diff(log.x), jnp.diff(log.y))
    step = (squared + _LAP_WEIGHT * abs(arc - due[:, None])).argmin(axis=1)
    return pick(arc + share * jnp.diff(log.arc), step), step


def _point_at(log: Log, arc: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The log's position at an arc length. Past its end, it goes straight on."""
    step = jnp.maximum((log.arc <= arc[:, None]).sum(axis=1) - 1, 0)
    after = jnp.minimum(step + 1, log.arc.shape[1] - 1)
    beyond, length = arc - pick(log.arc, step), pick(log.arc, after) - pick(log.arc, step)
    yaw = pick(log.yaw, step)
    x, y = pick(log.x, step), pick(log.y, step)
    dx = jnp.where(length > 0, (pick(log.x, after) - x) / jnp.maximum(length, 1e-6), jnp.cos(yaw))
    dy = jnp.where(length > 0, (pick(log.y, after) - y) / jnp.maximum(length, 1e-6), jnp.sin(yaw))
    return x + beyond * dx, y + beyond * dy
