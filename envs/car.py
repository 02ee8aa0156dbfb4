"""The first part of a step: moving the SDC."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from routegym.envs import expert
from routegym.envs.dynamics import Pose, action_for, bicycle
from routegym.envs.engine.lookup import Body, Lookup
from routegym.envs.engine.ragged import in_32_bits, select
from routegym.envs.parts import Parts
from routegym.envs.state import EnvState
from routegym.scenarios.scenario import STEP_S


class Car(NamedTuple):
    """The SDCs of a flat batch after they have moved. Each field is (envs, ...)."""

    pose: Pose
    body: Body
    speed: jax.Array  # at which it has moved, whatever a user's dynamics put in the pose; negative in reverse
    action: jax.Array
    timestep: jax.Array
    moved: jax.Array  # false at a reset and after an ending, where the step only looks
    out_of_control: jax.Array


def move_car(parts: Parts, world: Lookup, state: EnvState, action: jax.Array, moves: jax.Array) -> Car:
    """Drive each SDC for which `moves` is true.

    Compiled code cannot raise, so a car is out of control, and has left the road, if its action is not finite, or if
    the dynamics put it somewhere that it cannot be.
    """
    if parts.driver == "expert":
        action = expert.action(world, state.pose, state.timestep)
    out_of_control = ~jnp.isfinite(action).all(axis=-1)
    action = jnp.clip(jnp.where((moves & ~out_of_control)[:, None], action, 0), -1, 1)

    if parts.driver == "log":
        pose = world.logged_pose(state.timestep + 1)
        action = moves[:, None] * _action_between(state.pose, pose)
    else:
        pose = Pose(*(jnp.asarray(field, jnp.float32) for field in parts.dynamics(state.pose, action)))
        if parts.dynamics is not bicycle:
            within_reach = jnp.hypot(pose.x - state.pose.x, pose.y - state.pose.y) <= parts.max_step
            out_of_control |= ~(within_reach & jnp.isfinite(pose.x + pose.y + pose.yaw + pose.speed))
            pose = select(out_of_control, state.pose, pose)

    pose = in_32_bits(select(moves, pose, state.pose))
    body = world.body(pose, state.z)
    speed = pose.speed if parts.dynamics is bicycle else _speed_from(state.pose, body)
    return Car(pose._replace(x=body.x, y=body.y), body, speed, action, state.timestep + moves, moves, out_of_control)


def _speed_from(before: Pose, body: Body) -> jax.Array:
    ahead, left = body.sees(before.x, before.y)
    return jnp.where(ahead > 0, -1, 1) * jnp.hypot(ahead, left) / STEP_S


def _action_between(before: Pose, after: Pose) -> jax.Array:
    speed = (before.speed + after.speed) / 2
    curvature = (after.yaw - before.yaw) / jnp.maximum(speed * STEP_S, 0.01)
    return action_for(speed, (after.speed - before.speed) / STEP_S, curvature)
