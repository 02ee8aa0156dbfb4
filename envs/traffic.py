"""The other road users: where they are at a step, who is nearest to each SDC, and who touches it."""

from typing import Any, NamedTuple

import jax.numpy as jnp

from routegym.arrays import Array
from routegym.envs.car import Car
from routegym.envs.crowd import Crowd, Traffic
from routegym.envs.engine.bank import RoadUser
from routegym.envs.engine.lookup import Body, Lookup
from routegym.envs.engine.nearest import nearest
from routegym.envs.engine.ragged import Records, select, sweep
from routegym.envs.reactions import a_step_later, react
from routegym.geometry import boxes_overlap, to_frame
from routegym.scenarios.delays import NOBODY, Delays
from routegym.scenarios.scenario import MAX_CROWD

RANGE_M = 80.0  # road users farther away are not seen


class Neighbours(NamedTuple):
    """The nearest road users in the SDC's frame; each field is (envs, k)."""

    users: RoadUser
    present: Array
    touching: Array
    index: Array  # among the road users of the step

    def first(self, k: int) -> "Neighbours":
        users = RoadUser(*(field[:, :k] if jnp.ndim(field) else field for field in self.users))
        return Neighbours(users, self.present[:, :k], self.touching[:, :k], self.index[:, :k])


def move_traffic(world: Lookup, delays: Delays | None, car: Car) -> Traffic:
    """The traffic after the SDC's move. With no `delays`, it replays its logs."""
    if delays is None:
        return Traffic.at(world, car.timestep, None)
    traffic = Traffic.at(world, car.timestep, a_step_later(delays, car.moved))
    return traffic._replace(delays=react(world, traffic, car))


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
    layout = world.layout

    def search(records: Records, traffic: Traffic, body: Body, usual: int, most: int, limit: int) -> Neighbours:
        found = nearest(
            records, _squared_gaps(layout.heights), (traffic, body.across()), k, RANGE_M, usual, most, limit, ordered
        )
        users = seen_from(body.across(), traffic.moved_on(RoadUser(*records.at(found.index))))
        return Neighbours(users._replace(z=0 * users.x + users.z), found.present, found.at_zero, found.index)

    def among_the_held(on_logs: Neighbours, inputs: tuple[Traffic, Body], _: Array) -> Neighbours:
        traffic, body = inputs
        records, count = Crowd.of(world, traffic).as_seen(traffic.delays), layout.crowd_places
        moved = traffic._replace(overtime=0 * traffic.overtime, delays=None)
        return select(traffic.held > 0, search(records, moved, body, count, count, 2 * MAX_CROWD), on_logs)

    near = search(
        world.road_users(traffic.step), traffic._replace(delays=None), body, layout.users, layout.crowd, MAX_CROWD
    )
    if traffic.delays is None:
        return near
    return sweep(among_the_held, near, (traffic, body), jnp.minimum(traffic.held, 1), seldom=True)


def _squared_gaps(heights: bool) -> Any:
    def squared_gaps(inputs: tuple[Traffic, Body], fields: Any) -> Array:
        traffic, body = inputs
        other = seen_from(body, traffic.moved_on(RoadUser(*fields)))
        along, across = to_frame(other.x, other.y, other.cos, other.sin)
        gap = jnp.maximum(abs(along) - other.length / 2, 0) ** 2 + jnp.maximum(abs(across) - other.width / 2, 0) ** 2
        sizes = (body.length, body.width), (other.length, other.width)
        touches = boxes_overlap(other.x, other.y, other.cos, other.sin, *sizes)
        gap = jnp.where(touches, 0, gap + 1e-6)
        seen = (other.user != traffic.sdc_user[:, None]) & (other.user != NOBODY)
        if heights:
            seen &= body.on_a_level_with(other.z, gap)
        return jnp.where(seen, gap, jnp.inf)

    return squared_gaps
