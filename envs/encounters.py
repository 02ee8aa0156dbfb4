"""What two road users, of which one is the SDC or is held up, mean for each other's speed."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from routegym.arrays import Array
from routegym.envs.crowd import Crowd, Traffic
from routegym.envs.engine.bank import Intent, RoadUser
from routegym.envs.engine.lookup import on_one_level
from routegym.envs.engine.ragged import in_pieces, repeat, row_min
from routegym.envs.yielding import STANDING_M_S, STANDSTILL_GAP_M, Obstruction, obstruction, seen_by, touches
from routegym.scenarios.delays import NOBODY, UNSEEN
from routegym.scenarios.scenario import STEP_S

ON_LOG_M, ON_LOG_M_S = 0.3, 0.4  # whoever is this close to its log is where the others' logs expect it
ROOM_M, ROOM_S = STANDSTILL_GAP_M + 1, 1.0  # that one needs, ahead and behind, to come into the scene
_CLEAR_M = 0.3  # and all round
_FORESIGHT_S = 3.0  # in which a late road user looks out for crossing ones, who do not expect it

# Limits are 15-bit integers, so that both of a pair's fit in one result. XLA would work out the pair again for each.
_BITS, _UNITS_PER_M_S = 15, 256
_KEPT_OUT, _NO_LIMIT = 0, 2**_BITS - 1


class Status(NamedTuple):
    """How each road user of a `Crowd` stands to its log. Each field is (envs, places)."""

    lag: Array
    pace: Array  # from 0 to 1
    entering: Array  # whether it is about to come into the scene


class _Party(NamedTuple):
    """Some places of a crowd. Each field is (envs, n)."""

    place: Array
    present: Array
    user: RoadUser  # at the speed that it drives
    intent: Intent
    logged_speed: Array
    status: Status

    @classmethod
    def of(cls, crowd: Crowd, status: Status, first: Array, count: int) -> "_Party":
        places = jnp.arange(crowd.layout.crowd_places, dtype=jnp.int32)[None]
        wholes = places, crowd.user, status
        place, ids, status = jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, first, count, axis=1), wholes)
        user, intent = crowd.fields(first, count)
        return cls(
            place=place,
            present=ids != NOBODY,
            user=user._replace(vx=user.vx * status.pace, vy=user.vy * status.pace),
            intent=intent,
            logged_speed=jnp.sqrt(user.vx**2 + user.vy**2),
            status=status,
        )

    @property
    def speed(self) -> Array:
        return self.logged_speed * self.status.pace


def speed_limits(crowd: Crowd, status: Status, traffic: Traffic, sdc_on_log: Array) -> Array:
    """The speed that the others leave each road user, or `UNSEEN` if they leave it no room in the scene.

    The SDC, and then each road user that is held up, is set against everyone else.
    """
    sdc_place, places = crowd.sdc_place, jnp.arange(crowd.layout.crowd_places)
    none = jnp.full(status.lag.shape, _NO_LIMIT, jnp.int32)
    occupied = sdc_place + 1 + traffic.held.max()

    def with_one_more(number: Array, limits: Array) -> Array:
        def against(first: Array, count: int) -> Array:
            one, others = _Party.of(crowd, status, sdc_place + number, 1), _Party.of(crowd, status, first, count)
            own, theirs = _encounter(crowd, one, others, traffic.overtime[:, None], sdc_on_log)
            return own << _BITS | theirs

        both = in_pieces(against, none << _BITS | none, occupied)
        return jnp.minimum(limits, jnp.where(places == sdc_place + number, row_min(both) >> _BITS, both & _NO_LIMIT))

    limits = repeat(with_one_more, none, 1 + traffic.held)
    speed = jnp.where(limits == _NO_LIMIT, jnp.inf, (limits - 1).astype(jnp.float32) / _UNITS_PER_M_S)
    return jnp.where(limits == _KEPT_OUT, UNSEEN, speed)


def _encounter(crowd: Crowd, one: _Party, others: _Party, overtime: Array, sdc_on_log: Array) -> tuple[Array, Array]:
    """The limit that each of `others` sets for `one`, and the limit that `one` sets for each of them."""
    sdc_place = crowd.sdc_place
    is_sdc, held = one.place == sdc_place, others.place > sdc_place
    seen = seen_by(one.user, others.user)
    behind = obstruction(others.user, others.intent.way, seen_by(others.user, one.user))
    # It gives way to crossing traffic, unless it is in that traffic's way already.
    gives_way = ~is_sdc & (behind.gap == jnp.inf)
    ahead = obstruction(one.user, one.intent.way, seen, jnp.where(gives_way, _FORESIGHT_S, 0))

    pairs = (one.present | is_sdc) & others.present & (others.place != one.place)
    if crowd.layout.heights:
        pairs &= on_one_level(others.user.z - one.user.z, seen.x**2 + seen.y**2)
    expected = ~held & jnp.where(is_sdc, sdc_on_log, _near_its_log(one) & (overtime == 0))
    passed = ~held & ~is_sdc & _got_past(one, others, overtime)
    enters, they_enter = one.status.entering, others.status.entering
    they_heed = pairs & ~expected & ~enters
    heeds = pairs & ~expected & ~they_enter & ~passed

    overlap = touches(one.user, _a_while_later(one, seen, jnp.where(is_sdc, 0, STEP_S)))
    cramped = _cramped(behind, others.speed) | _cramped(ahead, one.speed) | touches(one.user, seen, _CLEAR_M)
    cramped = pairs & ~passed & jnp.where(expected & ~enters, overlap & is_sdc, cramped)
    stuck = (jnp.maximum(one.speed, others.speed) < STANDING_M_S) & (jnp.maximum(ahead.gap, behind.gap) < ROOM_M)
    # The last resort against a lock or an overlap: the one that was held up later waits out of the scene.
    clash = heeds & they_heed & ~is_sdc & (stuck | overlap) & (others.place < one.place)
    stays_out = jnp.where(enters, cramped & ~they_enter, clash)
    they_stay_out = they_enter & cramped & (~held | (others.place > one.place) | ~enters)
    return _limit(stays_out, heeds, ahead), _limit(they_stay_out, they_heed, behind)


def _a_while_later(one: _Party, seen: RoadUser, seconds: Array) -> RoadUser:
    """Where road users that are in the frame of `one` will be in it."""
    return seen._replace(x=seen.x + (seen.vx - one.speed) * seconds, y=seen.y + seen.vy * seconds)


def _near_its_log(one: _Party) -> Array:
    behind_by = one.status.lag * STEP_S * one.logged_speed
    return (behind_by < ON_LOG_M) & (one.logged_speed - one.speed < ON_LOG_M_S)


def _got_past(one: _Party, others: _Party, overtime: Array) -> Array:
    """Whether they have been parked since before its log came this way, so that it gets past however close they are."""
    parked, lag = others.intent.parked, one.status.lag
    return (parked > 0) & (parked + overtime > lag) & (overtime <= lag)


def _cramped(found: Obstruction, speed: Array) -> Array:
    return found.gap < ROOM_M + ROOM_S * jnp.maximum(speed - found.speed, 0)


def _limit(stays_out: Array, heeds: Array, found: Obstruction) -> Array:
    units = jnp.minimum(1 + found.safe_speed * _UNITS_PER_M_S, _NO_LIMIT).astype(jnp.int32)
    return jnp.where(stays_out, _KEPT_OUT, jnp.where(heeds, units, _NO_LIMIT))
