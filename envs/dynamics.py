"""The SDC's motion: by default, a kinematic bicycle whose tyres have limited grip."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from routegym.arrays import Array, namespace
from routegym.scenarios.scenario import GRIP_M_S2, MAX_ACCELERATION_M_S2, MAX_CURVATURE, MAX_SPEED_M_S, STEP_S

REAR_AXLE_M = 1.35  # behind the centre


class Pose(NamedTuple):
    """Where the SDC's centre is, and how it moves."""

    x: jax.Array
    y: jax.Array
    yaw: jax.Array
    speed: jax.Array


def full_steering(speed: Array, acceleration: Array) -> Array:
    """The curvature of the tightest turn that the lock, and the grip left by `acceleration`, allow."""
    xp = namespace(speed)
    cornering = xp.sqrt(GRIP_M_S2**2 - acceleration**2)
    return xp.minimum(MAX_CURVATURE, cornering / xp.maximum(speed * speed, 1.0))


def bicycle(pose: Pose, action: jax.Array) -> Pose:
    """One step. `action` (..., 2) is acceleration and steering to the left, as shares of what the car can do."""
    throttle, steering = action[..., 0], action[..., 1]
    before = jnp.minimum(pose.speed, MAX_SPEED_M_S)
    speed = jnp.clip(before + throttle * MAX_ACCELERATION_M_S2 * STEP_S, 0, MAX_SPEED_M_S)
    mean = (before + speed) / 2
    curvature = steering * full_steering(mean, (speed - before) / STEP_S)
    turn = curvature * mean * STEP_S
    # The centre's path is at a slip angle to the heading, whose sine is this curvature times the axle's distance.
    course = pose.yaw + turn / 2 + curvature * REAR_AXLE_M
    x = pose.x + mean * STEP_S * jnp.cos(course)
    y = pose.y + mean * STEP_S * jnp.sin(course)
    return Pose(x, y, pose.yaw + turn, speed)


def action_for(speed: Array, acceleration: Array, curvature: Array) -> Array:
    """The bicycle's action (..., 2) that comes closest to an acceleration and a curvature."""
    xp = namespace(speed, acceleration, curvature)
    acceleration = xp.clip(acceleration, -MAX_ACCELERATION_M_S2, MAX_ACCELERATION_M_S2)
    shares = acceleration / MAX_ACCELERATION_M_S2, curvature / full_steering(speed, acceleration)
    return xp.stack(shares, axis=-1).clip(-1, 1).astype(xp.float32)


def pure_pursuit(ahead: Array, left: Array) -> Array:
    """The curvature that takes the bicycle's centre through a point in its own frame."""
    return 2 * left / namespace(ahead).maximum(ahead * ahead + left * left + 2 * REAR_AXLE_M * ahead, 1)
