"""The SDC as the traffic sees it, and whether traffic that is all on its logs has to react to it."""

import functools
from typing import NamedTuple

import jax.numpy as jnp

from routegym.arrays import Array
from routegym.envs.car import Car
from routegym.envs.crowd import Traffic
from routegym.envs.encounters import ON_LOG_M, ON_LOG_M_S, ROOM_M, ROOM_S
from routegym.envs.engine.bank import Intent, RoadUser
from routegym.envs.engine.lookup import Lookup
from routegym.envs.engine.ragged import PIECE, only_for, pieces, repeat, settled
from routegym.envs.yielding import STANDING_M_S, obstruction, seen_by


class Sdc(NamedTuple):
    """The car as a road user."""

    row: Array  # (envs, fields): those of `RoadUser`
    on_log: Array  # (envs, 1)
    moved: Array  # (envs, 1)

    @property
    def user(self) -> RoadUser:
        """Each field is (envs, 1)."""
        return RoadUser(*jnp.split(self.row, self.row.shape[1], axis=1))


def sdc_of(world: Lookup, car: Car) -> Sdc:
    body, speed = car.body, car.speed
    zero = jnp.zeros_like(body.x)
    user = RoadUser(
        x=body.x,
        y=body.y,
        vx=speed * body.cos,
        vy=speed * body.sin,
        cos=body.cos,
        sin=body.sin,
        length=body.length,
        width=body.width,
        user=zero,
        yaw=body.yaw,
        kind=zero,
        appears=zero,
        earlier=zero,
        z=body.z,
    )
    row = jnp.stack(user[: world.layout.user_fields], axis=1)
    return Sdc(row, settled(_on_log(world, car).astype(jnp.int32))[:, None] > 0, car.moved[:, None])


def _on_log(world: Lookup, car: Car) -> Array:
    """Whether the car is where the others' logs expect it, and those logs keep clear of it."""
    body, logged = car.body, world.logged_pose(car.timestep)
    aside = jnp.hypot(body.x - logged.x, body.y - logged.y)
    askew = abs(jnp.sin(body.yaw - logged.yaw)) * body.length / 2
    close = (jnp.maximum(aside, askew) < ON_LOG_M) & (abs(car.speed - logged.speed) < ON_LOG_M_S)
    return close & (car.timestep < world.places.clear_steps)


def first_to_react(world: Lookup, traffic: Traffic, sdc: Sdc, timestep: Array) -> Array:
    """1 in the envs where nobody is held up yet but someone may be now, and 0 in the others."""
    to_look = sdc.moved[:, 0] & (traffic.held == 0) & _worth_a_look(world, traffic, sdc, timestep)
    inputs = traffic._replace(delays=None), sdc
    return only_for(functools.partial(_holds_anyone_up, world), jnp.zeros_like(timestep), inputs, to_look)


def _worth_a_look(world: Lookup, traffic: Traffic, sdc: Sdc, timestep: Array) -> Array:
    """Whether to look for a first road user to hold up: when one may appear, and else on every other step."""
    runs = world.road_users(traffic.step).runs
    (arrivals,) = runs.at(world.bank.traffic, 1, world.layout.stored.index("arrivals") * runs.length)
    may_appear = (traffic.overtime == 0) & (runs.length > 0) & (arrivals > 0)
    return may_appear | (~sdc.on_log[:, 0] & (timestep % 2 == 1))


def _holds_anyone_up(world: Lookup, traffic: Traffic, sdc: Sdc) -> Array:
    """1 if a road user that is on its log has to brake for the SDC, or is about to appear near it, and else 0."""
    layout, runs = world.layout, world.road_users(traffic.step).runs

    def one_more(piece: Array, found: Array) -> Array:
        first = jnp.minimum(piece * PIECE, runs.length)
        fields = runs.window(world.bank.traffic, len(layout.stored), first, PIECE)
        users, intent = traffic.moved_on(RoadUser(*fields[: layout.user_fields])), Intent(*fields[layout.user_fields :])
        real = (jnp.arange(PIECE) < (runs.length - first)[:, None]) & (users.user != traffic.sdc_user[:, None])
        appears_near = (traffic.overtime == 0)[:, None] & _appears_near(users, sdc)
        return found | (real & (_brakes(users, intent, sdc) | appears_near))

    return repeat(one_more, jnp.zeros((len(runs.length), PIECE), jnp.int32), pieces(runs.length)).max(axis=1)


def _brakes(users: RoadUser, intent: Intent, sdc: Sdc) -> Array:
    speed = jnp.sqrt(users.vx**2 + users.vy**2)
    safe_speed = obstruction(users, intent.way, seen_by(users, sdc.user)).safe_speed
    return ~sdc.on_log & (speed > STANDING_M_S) & (safe_speed < speed)


def _appears_near(users: RoadUser, sdc: Sdc) -> Array:
    """It errs on the side of yes."""
    car = sdc.user
    speeds = abs(users.vx) + abs(users.vy) + abs(car.vx) + abs(car.vy)
    reach = (users.length + users.width + car.length + car.width) / 2 + ROOM_M + ROOM_S * speeds
    return (users.appears > 0) & ((users.x - car.x) ** 2 + (users.y - car.y) ** 2 < reach**2)
