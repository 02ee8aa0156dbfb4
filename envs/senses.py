"""The third part of a step: what has happened to the SDC, and what there is to see around it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from routegym.envs.car import Car
from routegym.envs.collisions import Contacts, judge, new_contacts
from routegym.envs.context import NearbyEdges, NearbyUsers
from routegym.envs.crowd import Traffic
from routegym.envs.engine.bank import EDGES_AT_ONCE, MAX_EDGES_IN_RANGE, NEIGHBOURS
from routegym.envs.engine.lookup import Body, Lookup
from routegym.envs.engine.nearest import nearest
from routegym.envs.state import EnvState
from routegym.envs.traffic import Neighbours, neighbours
from routegym.geometry import project, to_frame
from routegym.reward.tracking import Location
from routegym.scenarios.outline import EDGE_RANGE_M
from routegym.wrappers.observation import points_ahead


class Senses(NamedTuple):
    """Each field is (envs, ...)."""

    body: Body  # at the height of the road that it is now on
    near: Neighbours
    contacts: Contacts
    off_road: jax.Array
    in_goal: jax.Array
    late: jax.Array


def sense(world: Lookup, state: EnvState, car: Car, traffic: Traffic, users: int) -> Senses:
    """What comes of the SDC's move from `state`. The nearest `users` road users, at least, are kept for later use."""
    off_road, z = world.ground(car.body)
    body = car.body._replace(z=z)
    near = neighbours(world, traffic, body, max(users, NEIGHBOURS))
    closest = near.first(NEIGHBOURS)
    if state.trail is None:
        contacts = new_contacts(closest, state.touching, car.timestep)
    else:
        speeds = state.pose.speed, car.speed
        contacts = judge(world, traffic, body, closest, state.touching, state.trail, speeds, car.timestep)
    enters_goal = world.in_goal((state.pose.x, state.pose.y), (body.x, body.y), car.moved)
    return Senses(
        body=body,
        near=near,
        contacts=contacts,
        off_road=off_road | car.out_of_control,
        in_goal=jnp.where(car.moved, enters_goal, state.in_goal),
        late=(car.timestep >= world.places.time_limit) | traffic.is_jammed,
    )


class Sight(NamedTuple):
    """The `Surroundings` of a `StepContext`."""

    world: Lookup
    traffic: Traffic
    senses: Senses
    location: Location

    def road_users(self, k: int, ordered: bool) -> NearbyUsers:
        near = self.senses.near
        if k <= near.index.shape[1]:
            near = near.first(k)
        else:
            near = neighbours(self.world, self.traffic, self.senses.body, k, ordered)
        users, valid = near.users, near.present
        return NearbyUsers(
            xy=_pair(valid, users.x, users.y),
            yaw=jnp.where(valid, users.yaw, 0),
            heading=_pair(valid, users.cos, users.sin),
            velocity=_pair(valid, users.vx, users.vy),
            size=_pair(valid, users.length, users.width),
            kind=jnp.where(valid, users.kind, 0).astype(jnp.int32),
            id=jnp.where(valid, users.user, 0).astype(jnp.int32),
            valid=valid,
        )

    def road_edges(self, k: int, ordered: bool) -> NearbyEdges:
        layout = self.world.layout

        def squared_distances(body: Body, fields: Any, _: jax.Array) -> jax.Array:
            x, y, dx, dy, *level = fields
            _, squared = project(body.x - x, body.y - y, dx, dy)
            if not layout.heights:
                return squared
            z, stacked = level
            # Where two roads cross, a slope could explain the height of either, and the wrong one would be a wall.
            return jnp.where(body.on_a_level_with(z, jnp.where(stacked > 0, 0, squared)), squared, jnp.inf)

        records, body = self.world.road_edges(self.senses.body), self.senses.body.across()
        usual, most = EDGES_AT_ONCE, MAX_EDGES_IN_RANGE
        found = nearest(records, squared_distances, body, k, EDGE_RANGE_M, usual, most, most, ordered)
        x, y, dx, dy, *_ = found.fields(records)
        x, y = body.sees(x, y)
        dx, dy = to_frame(dx, dy, body.cos, body.sin)
        share, _ = project(-x, -y, dx, dy)
        return NearbyEdges(
            xy=_pair(found.present, x + share * dx, y + share * dy),
            start=_pair(found.present, x, y),
            end=_pair(found.present, x + dx, y + dy),
            valid=found.present,
        )

    def route_ahead(self, distances: jax.Array) -> jax.Array:
        body = self.senses.body
        car = body.x, body.y, body.cos, body.sin
        return jnp.stack(points_ahead(self.world, self.location, car, distances), axis=-1)


def _pair(valid: jax.Array, first: jax.Array, second: jax.Array) -> jax.Array:
    return jnp.stack([jnp.where(valid, first, 0), jnp.where(valid, second, 0)], axis=-1)
