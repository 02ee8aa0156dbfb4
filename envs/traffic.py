"""The road users around each SDC: who is nearest, and who touches it."""

from typing import Any, NamedTuple

import jax.numpy as jnp

from routegym.arrays import Array
from routegym.envs.engine.bank import NEIGHBOURS, Traffic
from routegym.envs.engine.lookup import Lookup
from routegym.envs.engine.ragged import Runs, ranked, row_min, settled, sweep
from routegym.geometry import boxes_overlap, to_frame
from routegym.scenarios.scenario import LEVEL_M, MAX_CROWD, STEP_S

RANGE_M = 80.0  # road users farther away are not seen
_BITS = (MAX_CROWD - 1).bit_length()
_STEEPEST = 0.15  # of roads: a road user farther above or below than this slope explains is on another level


class Car(NamedTuple):
    """The SDC as others meet it."""

    x: Array
    y: Array
    cos: Array
    sin: Array
    z: Array
    length: Array
    width: Array
    user: Array
    overtime: Array  # seconds since the recording's last step

    def sees(self, other: Traffic) -> Traffic:
        """Road users in this car's frame."""
        x, y = other.x + other.vx * self.overtime - self.x, other.y + other.vy * self.overtime - self.y
        x, y = to_frame(x, y, self.cos, self.sin)
        vx, vy = to_frame(other.vx, other.vy, self.cos, self.sin)
        cos, sin = to_frame(other.cos, other.sin, self.cos, self.sin)
        return other._replace(x=x, y=y, vx=vx, vy=vy, cos=cos, sin=sin)


class Neighbours(NamedTuple):
    """The nearest road users in the SDC's frame, nearest first; each field is (envs, NEIGHBOURS)."""

    traffic: Traffic
    present: Array
    touching: Array
    index: Array  # among the road users of `step`
    step: Array  # (envs,): in the bank
    car: Car  # each field is (envs, 1)


def _smallest(keys: Array) -> Array:
    """The `NEIGHBOURS` least of each row's distinct keys, in order. Repeated minima beat `top_k` fourfold."""
    keys = settled(keys)
    found = [row_min(keys)]
    for _ in range(NEIGHBOURS - 1):
        found.append(row_min(jnp.where(keys > found[-1], keys, 2**31 - 1)))
    return settled(jnp.concat(found, axis=1))


def neighbours(lookup: Lookup, timestep: Array, x: Array, y: Array, cos: Array, sin: Array, z: Array) -> Neighbours:
    """The road users whose boxes are nearest to the SDC's centre. Any that touch the SDC come first."""
    bank, places, width = lookup.bank, lookup.places, lookup.layout.users
    wanted = places.first_step + timestep
    step = jnp.minimum(wanted, places.last_step)
    fields = lookup.layout.traffic_fields
    users = Runs.listed(bank.starts, step, fields)
    own = (x, y, cos, sin, z, lookup.values.length, lookup.values.width, places.sdc_user, (wanted - step) * STEP_S)
    car = Car(*(field[:, None].astype(jnp.float32) for field in own))

    def keys(car: Car, users: Runs, skipped: Array) -> Array:
        o = car.sees(Traffic(*users.window(bank.traffic, fields, jnp.minimum(skipped, users.length), width)))
        along, across = to_frame(o.x, o.y, o.cos, o.sin)
        gap = jnp.maximum(abs(along) - o.length / 2, 0) ** 2 + jnp.maximum(abs(across) - o.width / 2, 0) ** 2
        touch = boxes_overlap(o.x, o.y, o.cos, o.sin, (car.length, car.width), (o.length, o.width))
        index = skipped + jnp.arange(width)
        seen = (index < users.length[:, None]) & (o.user != car.user)
        if lookup.layout.heights:
            seen &= abs(o.z - car.z) < LEVEL_M + _STEEPEST * jnp.sqrt(gap) * ~touch
        # XLA keeps the result of a square root, and so reads the bank in this same loop without a copy.
        distance = jnp.sqrt(jnp.where(seen, jnp.where(touch, 0, gap + 1e-6), jnp.inf))
        return ranked(distance, index & (MAX_CROWD - 1), _BITS)

    def visit(best: Array, inputs: Any, round_: Array) -> Array:
        return _smallest(jnp.concat([best, keys(inputs[0], inputs[1], (round_ + 1) * width)], axis=1))

    best = _smallest(keys(car, users, 0))
    if lookup.layout.crowded:
        best = sweep(visit, best, (car, users), jnp.maximum(users.length - 1, 0) // width)
    present = best < ranked(jnp.float32(RANGE_M), 0, _BITS)
    index = settled(jnp.where(present, best & (MAX_CROWD - 1), 0))
    nearest = Traffic(*lookup.road_user(step, index))
    return Neighbours(car.sees(nearest), present, best < MAX_CROWD, index, step, car)
