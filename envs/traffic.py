"""The other road users: where they are at a step, who is nearest to each SDC, and who touches it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from routegym.arrays import Array
from routegym.envs.car import Car
from routegym.envs.crowd import Traffic
from routegym.envs.engine.bank import HELD, RoadUser
from routegym.envs.engine.lookup import Body, Lookup
from routegym.envs.engine.nearest import nearest
from routegym.envs.reactions import a_step_later, react
from routegym.geometry import boxes_overlap, to_frame
from routegym.scenarios.delays import NOBODY, UNSEEN, Delays
from routegym.scenarios.scenario import MAX_CROWD

RANGE_M = 80.0  # road users farther away are not seen


class Neighbours(NamedTuple):
    """The nearest road users in the SDC's frame; each field is (envs, k)."""

    users: RoadUser
    present: Array
    touching: Array
    index: Array  # among the road users of the step, under replay

    def first(self, k: int) -> "Neighbours":
        users = RoadUser(*(field[:, :k] if jnp.ndim(field) else field for field in self.users))
        return Neighbours(users, self.present[:, :k], self.touching[:, :k], self.index[:, :k])


def move_traffic(world: Lookup, delays: Delays | None, car: Car) -> Traffic:
    """The traffic after the SDC's move. With no `delays`, it replays its logs."""
    if delays is None:
        return Traffic.at(world, car.timestep, None)
    return react(world, Traffic.at(world, car.timestep, a_step_later(delays, car.moved)), car)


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
    layout, body, late = world.layout, body.across(), traffic.late

    def squared_gaps(inputs: tuple[Traffic, Body, Array], fields: list[Array], first: Array) -> Array:
        traffic, body, elsewhere = inputs
        users = traffic.moved_on(RoadUser(*fields))
        absent, count = users.user == traffic.sdc_user[:, None], users.x.shape[1]
        if elsewhere is not None:
            absent |= lax.dynamic_slice_in_dim(jnp.pad(elsewhere, ((0, 0), (0, count))), first, count, axis=1) > 0
        return jnp.where(absent, jnp.inf, _squared_gaps(body, users, layout.heights))

    records, limit = world.road_users(traffic.step), 2 * MAX_CROWD
    inputs = traffic._replace(delays=None, late=None), body, late and late.elsewhere
    to_late = None
    if late and traffic.delays:
        seen = (traffic.delays.user != NOBODY) & (traffic.delays.pace != UNSEEN)
        to_late = jnp.where(seen, _squared_gaps(body, late.users, layout.heights), jnp.inf)
    found = nearest(records, squared_gaps, inputs, k, RANGE_M, layout.users, layout.crowd, limit, ordered, to_late)
    place = found.index - (limit - HELD)  # among those who are held up, unless it is negative
    users = traffic.moved_on(RoadUser(*found.fields(records)))
    if late:
        held = late.at(jnp.maximum(place, 0))
        users = jax.tree.map(lambda on_log, held: jnp.where(place < 0, on_log, held), users, held)
    users = seen_from(body, users)
    return Neighbours(users._replace(z=0 * users.x + users.z), found.present, found.at_zero, found.index)


def _squared_gaps(body: Body, users: RoadUser, heights: bool) -> Array:
    """From the body's centre to each box: 0 if they touch, and infinite if they are on different levels."""
    other = seen_from(body, users)
    along, across = to_frame(other.x, other.y, other.cos, other.sin)
    gap = jnp.maximum(abs(along) - other.length / 2, 0) ** 2 + jnp.maximum(abs(across) - other.width / 2, 0) ** 2
    sizes = (body.length, body.width), (other.length, other.width)
    gap = jnp.where(boxes_overlap(other.x, other.y, other.cos, other.sin, *sizes), 0, gap + 1e-6)
    return jnp.where(body.on_a_level_with(other.z, gap), gap, jnp.inf) if heights else gap
