"""The other road users: where they are at a step, who is nearest to each SDC, and who touches it."""

from typing import Any, NamedTuple

import jax.numpy as jnp

from routegym.arrays import Array
from routegym.envs.engine.bank import RoadUser
from routegym.envs.engine.lookup import Body, Lookup
from routegym.envs.engine.nearest import nearest
from routegym.geometry import boxes_overlap, to_frame
from routegym.scenarios.scenario import MAX_CROWD, STEP_S

RANGE_M = 80.0  # road users farther away are not seen


class Traffic(NamedTuple):
    """The road users of a flat batch of envs, at one step of their recordings. Each field is (envs,)."""

    step: Array  # in the bank
    overtime: Array  # seconds since the recording's last step, for which everyone has kept their velocity
    sdc_user: Array  # the road user whose place the SDC takes

    def moved_on(self, users: RoadUser) -> RoadUser:
        """Road users (envs, ...) of `step`, where they are now."""
        overtime = self.overtime.reshape(-1, *[1] * (users.x.ndim - 1))
        return users._replace(x=users.x + users.vx * overtime, y=users.y + users.vy * overtime)


class Neighbours(NamedTuple):
    """The nearest road users in the SDC's frame; each field is (envs, k)."""

    users: RoadUser
    present: Array
    touching: Array
    index: Array  # among the road users of the step

    def first(self, k: int) -> "Neighbours":
        users = RoadUser(*(field[:, :k] if jnp.ndim(field) else field for field in self.users))
        return Neighbours(users, self.present[:, :k], self.touching[:, :k], self.index[:, :k])


def move_traffic(world: Lookup, timestep: Array) -> Traffic:
    """The traffic, which replays its logs, `timestep` steps into each episode."""
    wanted = world.places.first_step + timestep
    step = jnp.minimum(wanted, world.places.last_step)
    return Traffic(step, ((wanted - step) * STEP_S).astype(jnp.float32), world.places.sdc_user.astype(jnp.float32))


def seen_from(body: Body, users: RoadUser) -> RoadUser:
    """Road users in the frame of a body, whose fields broadcast against theirs."""
    x, y = body.sees(users.x, users.y)
    vx, vy = to_frame(users.vx, users.vy, body.cos, body.sin)
    cos, sin = to_frame(users.cos, users.sin, body.cos, body.sin)
    turn = users.yaw - body.yaw
    yaw = turn - 2 * jnp.pi * jnp.floor(turn / (2 * jnp.pi) + 0.5)
    return users._replace(x=x, y=y, vx=vx, vy=vy, yaw=yaw, cos=cos, sin=sin)


def neighbours(world: Lookup, traffic: Traffic, body: Body, k: int, ordered: bool = True) -> Neighbours:
    """The `k` road users whose boxes are nearest to the SDC's centre. In order, any that touch the SDC come first."""

    def squared_gaps(inputs: tuple[Traffic, Body], fields: Any) -> Array:
        traffic, body = inputs
        other = seen_from(body, traffic.moved_on(RoadUser(*fields)))
        along, across = to_frame(other.x, other.y, other.cos, other.sin)
        gap = jnp.maximum(abs(along) - other.length / 2, 0) ** 2 + jnp.maximum(abs(across) - other.width / 2, 0) ** 2
        sizes = (body.length, body.width), (other.length, other.width)
        touches = boxes_overlap(other.x, other.y, other.cos, other.sin, *sizes)
        gap = jnp.where(touches, 0, gap + 1e-6)
        seen = other.user != traffic.sdc_user[:, None]
        if world.layout.heights:
            seen &= body.on_a_level_with(other.z, gap)
        return jnp.where(seen, gap, jnp.inf)

    layout, body = world.layout, body.across()
    records = world.road_users(traffic.step)
    found = nearest(records, squared_gaps, (traffic, body), k, RANGE_M, layout.users, layout.crowd, MAX_CROWD, ordered)
    users = traffic.moved_on(RoadUser(*records.at(found.index)))
    return Neighbours(seen_from(body, users), found.present, found.at_zero, found.index)
