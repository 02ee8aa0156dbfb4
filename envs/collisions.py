"""Which contacts are collisions: all new ones if the traffic reacts, and otherwise those that are the SDC's fault."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from routegym.arrays import Array
from routegym.envs.crowd import Traffic
from routegym.envs.engine.bank import LOOK_BACK_STEPS, NEIGHBOURS, RoadUser
from routegym.envs.engine.lookup import Body, Lookup
from routegym.envs.engine.ragged import settled, sweep
from routegym.envs.state import TRAIL_POINTS, TRAIL_STEPS, Trail
from routegym.envs.traffic import Neighbours, seen_from
from routegym.geometry import project, to_frame
from routegym.scenarios.scenario import STEP_S

_STANDING_M_S = 0.2  # logs of standing cars show up to this
_CREEPING_M_S = 0.01
_SAME_WAY_COS = 0.85  # 32 degrees, by which a car and its follower differ in the tightest bend
_GRAZE_M = 0.5  # boxes that overlap by less than this do not meet squarely
_BRAKING_M_S2 = 1.0
_FOLLOWER = 2**23  # added to the number of a judged road user that came from behind; above any road user's own
_HALF_LANE_M = 1.75
_LOOKS_BACK = TRAIL_POINTS * TRAIL_STEPS // LOOK_BACK_STEPS + 1


class Contacts(NamedTuple):
    """What comes of the road users that touch each SDC."""

    contact: Array  # (envs,): whether there is any
    collided: Array  # (envs,): whether the SDC is to blame for one
    judged: Array  # (envs, NEIGHBOURS): those who are not judged again while they touch it; -1 in unused places


class _Step(NamedTuple):
    """What a judgement looks at."""

    body: Body
    traffic: Traffic
    index: Array  # (envs, NEIGHBOURS): of those who touch the SDC, among the road users of that step; then -1
    judged: Array
    trail: Trail
    speed_before: Array
    speed: Array
    timestep: Array


def new_contacts(near: Neighbours, judged: Array, timestep: Array) -> Contacts:
    """Judge the contacts with road users that react. Only one that has lasted since the reset is no collision."""
    user = jnp.where(near.touching, near.users.user.astype(jnp.int32), -1)
    lasts = (timestep == 0)[:, None] | (user[..., None] == judged[:, None]).any(axis=-1)
    return Contacts(near.touching[:, 0], (near.touching & ~lasts).any(axis=1), jnp.where(lasts, user, -1))


def judge(
    lookup: Lookup,
    traffic: Traffic,
    body: Body,
    near: Neighbours,
    judged: Array,
    trail: Trail,
    speeds: tuple[Array, Array],
    timestep: Array,
) -> Contacts:
    """Judge the contacts with replayed road users, after a step that took the SDC from one of `speeds` to the other."""

    def next_contact(carry: Any, now: _Step, place: Array) -> Any:
        collided, judged = carry
        index = lax.dynamic_index_in_dim(now.index, place, axis=1, keepdims=False)
        blamed, user = _judge_one(lookup, now, index)
        return collided | blamed, jnp.where(jnp.arange(NEIGHBOURS) == place, user[:, None], judged)

    now = _Step(body, traffic, jnp.where(near.touching, near.index, -1), judged, trail, *speeds, timestep)
    nobody = jnp.zeros_like(timestep, bool), jnp.full_like(judged, -1)
    return Contacts(near.touching[:, 0], *sweep(next_contact, nobody, now, near.touching.sum(axis=1)))


def _judge_one(lookup: Lookup, now: _Step, index: Array) -> tuple[Array, Array]:
    """Whether the SDC is to blame for touching a road user, and that road user if this settles the matter, or -1.

    The SDC is excused only if it is appeared on, is hit squarely from behind in a lane that it has not just
    entered, or stands still. The last excuse ends when it moves, so that it cannot drive through what hit it.
    """
    car, traffic = now.body, now.traffic
    other = seen_from(car, traffic.moved_on(RoadUser(*lookup.road_users(traffic.step).at(jnp.maximum(index, 0)))))
    user = jnp.where(index >= 0, other.user.astype(jnp.int32), -1)
    follower = (user[:, None] + _FOLLOWER == now.judged).any(axis=1) & (index >= 0)
    new = (index >= 0) & ~follower & (user[:, None] != now.judged).all(axis=1)
    appeared = ((other.appears > 0) & (traffic.overtime == 0)) | (now.timestep == 0)

    speed = jnp.maximum(abs(now.speed_before), abs(now.speed))
    standing = (speed < _STANDING_M_S) & (speed * speed <= other.vx**2 + other.vy**2)

    front_before = other.x + other.length / 2 - (other.vx - now.speed) * STEP_S
    from_behind = (other.cos > _SAME_WAY_COS) & (front_before < _GRAZE_M - car.length / 2)
    # In a bend, each of the two is off the other's axis, but they are in line along their mean heading.
    sideways = to_frame(other.x, other.y, 1 + other.cos, other.sin)[1] / 2
    squarely = abs(sideways) < (other.width + car.width) / 2 - _GRAZE_M
    rear_ended = new & from_behind & squarely & ~appeared & ~standing
    rear_ended &= _kept_its_lane(lookup, traffic.step, jnp.where(rear_ended, index, -1), now.trail)

    # A follower that has run through the SDC and is now ahead of it is as solid as anyone, to a car that could brake.
    gains = (other.x > 0) & (now.speed > other.vx + _STANDING_M_S)
    pushes_through = follower & gains & (now.speed > now.speed_before - _BRAKING_M_S2 * STEP_S)
    follower |= new & from_behind & ~appeared
    while_it_stands = new & standing & ~(appeared | from_behind)
    backs_into = (new | follower) & ~appeared & (now.speed < -_CREEPING_M_S) & (other.x < 0)
    blamed = pushes_through | backs_into | (new & ~(appeared | rear_ended | standing))
    return blamed, jnp.where(while_it_stands, -1, user + _FOLLOWER * follower)


def _kept_its_lane(lookup: Lookup, step: Array, follower: Array, trail: Trail) -> Array:
    """Whether the SDC's whole trail lies on the way that a road user has come, or on the line that it drives.

    `follower` is that road user's index among those of `step`, or -1 where the answer is not needed.
    """

    def state_of(step: Array, index: Array) -> RoadUser:
        return RoadUser(*(field[:, None] for field in lookup.road_users(step).at(index)))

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
