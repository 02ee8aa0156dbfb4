"""Whether the SDC is to blame for touching a road user that replays its log, and so cannot react."""

import functools
import operator
from typing import Any, NamedTuple

import jax.numpy as jnp

from routegym.arrays import Array
from routegym.envs.bank import LOOK_BACK_STEPS, Traffic
from routegym.envs.lookup import Lookup
from routegym.envs.ragged import settled, sweep
from routegym.envs.traffic import Neighbours
from routegym.envs.vehicle import Pose
from routegym.geometry import project, to_frame
from routegym.scenarios.scenario import STEP_S

_STANDING_M_S = 0.2  # logs of standing cars show up to this
_SAME_WAY_COS = 0.85  # 32 degrees, by which a car and its follower differ in the tightest bend
_GRAZE_M = 0.5  # boxes that overlap by less than this do not meet squarely
_HALF_LANE_M = 1.75
_TRAIL_POINTS, _TRAIL_STEPS = 3, 10  # so a lane is just entered for two to three seconds
_LOOKS_BACK = _TRAIL_POINTS * _TRAIL_STEPS // LOOK_BACK_STEPS + 1


class Trail(NamedTuple):
    """Where the SDC was at each of its last whole seconds; each field is (envs, 3)."""

    x: Array
    y: Array

    @classmethod
    def at(cls, pose: Pose) -> "Trail":
        return cls(jnp.tile(pose.x[:, None], _TRAIL_POINTS), jnp.tile(pose.y[:, None], _TRAIL_POINTS))

    def extended(self, pose: Pose, timestep: Array) -> "Trail":
        due = timestep[:, None] % (_TRAIL_POINTS * _TRAIL_STEPS) == jnp.arange(_TRAIL_POINTS) * _TRAIL_STEPS
        return Trail(jnp.where(due, pose.x[:, None], self.x), jnp.where(due, pose.y[:, None], self.y))


class Contacts(NamedTuple):
    """What comes of the road users that touch each SDC."""

    contact: Array  # (envs,): whether there is any
    collided: Array  # (envs,): whether the SDC is to blame for one
    judged: Array  # (envs, NEIGHBOURS): those who are not judged again while they touch it; -1 in unused places


def judge(
    lookup: Lookup, near: Neighbours, judged: Array, trail: Trail, speeds: tuple[Array, Array], timestep: Array
) -> Contacts:
    """Judge the contacts after a step that took the SDC from one of `speeds` to the other.

    The SDC is excused only if it is appeared on, is hit squarely from behind in a lane that it has not just
    entered, or stands still. The last excuse ends when it moves, so that it cannot drive through what hit it.
    """
    other, user = near.traffic, near.traffic.user.astype(jnp.int32)
    new = functools.reduce(operator.and_, (user != earlier[:, None] for earlier in judged.T), near.touching)
    appeared = (other.appears > 0) | (timestep[:, None] == 0)

    speed = jnp.maximum(*speeds)[:, None]
    standing = (speed < _STANDING_M_S) & (speed * speed <= other.vx**2 + other.vy**2)

    closing = other.vx - speeds[1][:, None]
    front_before = other.x + other.length / 2 - closing * STEP_S
    from_behind = (other.cos > _SAME_WAY_COS) & (front_before < _GRAZE_M - lookup.values.length[:, None] / 2)
    # In a bend, each of the two is off the other's axis, but they are in line along their mean heading.
    sideways = to_frame(other.x, other.y, 1 + other.cos, other.sin)[1] / 2
    squarely = abs(sideways) < (other.width + lookup.values.width[:, None]) / 2 - _GRAZE_M
    rear_ended = new & from_behind & squarely & ~appeared & ~standing
    follower = jnp.where(rear_ended, near.index, -1).max(axis=1)
    rear_ended &= _kept_its_lane(lookup, near.step, follower, trail)[:, None]

    collided = new & ~(appeared | rear_ended | standing)
    provisional = new & standing & ~(appeared | from_behind)
    return Contacts(near.touching.any(axis=1), collided.any(axis=1), jnp.where(near.touching & ~provisional, user, -1))


def _kept_its_lane(lookup: Lookup, step: Array, follower: Array, trail: Trail) -> Array:
    """Whether the SDC's whole trail lies on the way that a road user has come, or on the line that it drives.

    `follower` is that road user's index among those of `step`, or -1 where the answer is not needed.
    """

    def state_of(step: Array, index: Array) -> Traffic:
        return Traffic(*(field[:, None] for field in lookup.road_user(step, index)))

    def look_back(carry: Any, trail: Trail, _: Array) -> Any:
        step, index, squared = carry
        now = state_of(step, index)
        earlier = now.earlier[:, 0].astype(jnp.int32)
        step = jnp.where(earlier >= 0, step - LOOK_BACK_STEPS, step)
        index = jnp.where(earlier >= 0, earlier, index)
        then, x, y = state_of(step, index), trail.x - now.x, trail.y - now.y
        to_way = project(x, y, then.x - now.x, then.y - now.y)[1]
        to_line = to_frame(x, y, now.cos, now.sin)[1] ** 2
        return step, index, jnp.minimum(jnp.where(squared == jnp.inf, to_line, squared), to_way)

    follower = settled(follower)
    start = step, jnp.maximum(follower, 0), jnp.full_like(trail.x, jnp.inf)
    *_, squared = sweep(look_back, start, trail, jnp.where(follower >= 0, _LOOKS_BACK, 0))
    return (squared < _HALF_LANE_M**2).all(axis=1)
