"""The SDC's motion: a kinematic bicycle whose tyres have limited grip."""

from typing import NamedTuple

import jax.numpy as jnp

from routegym.arrays import Array, namespace
from routegym.scenarios.scenario import STEP_S

MAX_SPEED_M_S = 40.0
MAX_ACCELERATION_M_S2 = 6.0
GRIP_M_S2 = 8.0  # shared between braking or driving and cornering
MAX_CURVATURE = 0.22  # per metre, at full lock: a 4.5 m turning radius
REAR_AXLE_M = 1.35  # behind the centre


class Pose(NamedTuple):
    """Where the SDC's centre is, and how it moves."""

    x: Array
    y: Array
    yaw: Array
    speed: Array


def full_steering(speed: Array, acceleration: Array) -> Array:
    """The curvature of the tightest turn that the lock, and the grip left by `acceleration`, allow."""
    xp = namespace(speed)
    cornering = xp.sqrt(GRIP_M_S2**2 - acceleration**2)
    return xp.minimum(MAX_CURVATURE, cornering / xp.maximum(speed * speed, 1.0))


def drive(pose: Pose, action: Array) -> Pose:
    """One step. `action` (..., 2) is acceleration and steering to the left, as shares of what the car can do."""
    throttle, steering = (jnp.clip(action[..., i], -1, 1) for i in (0, 1))
    before = jnp.minimum(pose.speed, MAX_SPEED_M_S)
    speed = jnp.clip(before + throttle * MAX_ACCELERATION_M_S2 * STEP_S, 0, MAX_SPEED_M_S)
    mean = (before + speed) / 2
    curvature = steering * full_steering(mean, (speed - before) / STEP_S)
    turn = curvature * mean * STEP_S
    # The centre's path is at a slip angle to the heading, whose sine is this curvature times the axle's distance.
    course = pose.yaw + turn / 2 + curvature * REAR_AXLE_M
    x, y = pose.x + mean * STEP_S * jnp.cos(course), pose.y + mean * STEP_S * jnp.sin(course)
    return Pose(x, y, pose.yaw + turn, speed)
