"""Traffic that reacts: who brakes for the SDC, or for someone whom it has held up, and who drives on."""

import functools
from typing import Any

import jax.numpy as jnp
from jax import lax

from routegym.arrays import Array, pick
from routegym.envs.car import Car
from routegym.envs.crowd import Crowd, Late, Traffic
from routegym.envs.encounters import Status, speed_limits
from routegym.envs.engine.bank import HELD, Intent, RoadUser
from routegym.envs.engine.lookup import Lookup
from routegym.envs.engine.ragged import fill, only_for, row_min, select, settled
from routegym.envs.noticing import Sdc, first_to_react, sdc_of
from routegym.envs.yielding import STANDING_M_S, look_ahead
from routegym.scenarios.delays import NOBODY, UNSEEN, Delays
from routegym.scenarios.scenario import STEP_S

_HARDEST_BRAKING_M_S2 = 6.0
_SPEEDING_UP_M_S2 = 2.0
_FASTEST_WAIT = 10.0  # steps of its logged wait that a late road user gets through in one


def no_delays(envs: int) -> Delays:
    """Nobody is held up."""
    zero = jnp.zeros((envs, HELD), jnp.float32)
    return Delays(user=zero + NOBODY, lag=zero, pace=zero)


def a_step_later(delays: Delays, moves: Array) -> Delays:
    """The same road users, after a step at their pace in the envs for which `moves` is true."""
    lost = jnp.where(moves[:, None] & (delays.user != NOBODY), 1 - jnp.maximum(delays.pace, 0), 0)
    return delays._replace(lag=jnp.maximum(delays.lag + lost, 0))


def react(world: Lookup, traffic: Traffic, car: Car) -> Traffic:
    """The traffic, once it is decided who is held up now, and at what pace each drives in the next step."""
    assert traffic.delays is not None
    sdc = sdc_of(world, car)
    involved = traffic.held + first_to_react(world, traffic, sdc, car.timestep)
    undisturbed = traffic.delays, Late.nobody(world.layout, len(involved))
    delays, late = only_for(functools.partial(_decided, world), undisturbed, (traffic, sdc), involved)
    return traffic._replace(delays=delays, late=late)


def _decided(world: Lookup, traffic: Traffic, sdc: Sdc) -> tuple[Delays, Late]:
    assert traffic.delays is not None
    crowd = _with_sdc(Crowd.of(world, traffic), sdc.user)
    users, intent = crowd.fields()
    lag, pace = crowd.in_places(traffic.delays.lag, 0), crowd.in_places(traffic.delays.pace, 1)
    held = jnp.arange(crowd.layout.crowd_places) > crowd.sdc_place
    new = ((users.appears > 0) & (traffic.overtime == 0)[:, None]) | crowd.returns
    entering = jnp.where(held, pace == UNSEEN, new)
    status = Status(lag, jnp.where(entering, 1, jnp.clip(pace, 0, 1)), entering)
    limit = speed_limits(crowd, status, traffic, sdc.on_log)

    logged = jnp.sqrt(users.vx**2 + users.vy**2)
    speed = logged * jnp.clip(pace, 0, 1)
    wanted = jnp.clip(limit, speed - _HARDEST_BRAKING_M_S2 * STEP_S, speed + _SPEEDING_UP_M_S2 * STEP_S)
    wanted = jnp.where(entering, limit, wanted)
    free = (wanted >= logged) | (~held & (logged <= STANDING_M_S))
    # Whatever it waited for in its log has passed, so it waits only until it has caught up.
    hurry = jnp.clip(jnp.minimum(intent.waits - 1, 1 + lag), 1, _FASTEST_WAIT)
    decided = jnp.where(limit == UNSEEN, UNSEEN, jnp.where(free, hurry, wanted / jnp.maximum(logged, 1e-6)))
    return _listed(crowd, lag, jnp.where(sdc.moved, decided, pace))


def _with_sdc(crowd: Crowd, sdc: RoadUser) -> Crowd:
    """The crowd with the SDC in its place. Its way is straight on."""
    reach, zero = look_ahead(jnp.sqrt(sdc.vx**2 + sdc.vy**2)) + sdc.length / 2, jnp.zeros_like(sdc.x)
    intent = Intent(reach / 4, zero, reach / 2, zero, reach, zero, waits=zero, parked=zero, arrivals=zero)
    row = jnp.concat([*sdc[: crowd.layout.user_fields], *intent], axis=1)
    return crowd._replace(table=lax.dynamic_update_index_in_dim(crowd.table, row, crowd.sdc_place, axis=2))


def _listed(crowd: Crowd, lag: Array, pace: Array) -> tuple[Delays, Late]:
    """Those who are held up, in the order in which they first were, as far as there are places."""
    layout, count = crowd.layout, crowd.layout.crowd_places
    places, never = jnp.arange(count, dtype=jnp.int32), 2 * count
    chosen = (crowd.user != NOBODY) & ((lag > 0) | (pace < 1))
    turn = settled(jnp.where(chosen, jnp.where(places > crowd.sdc_place, places, places + count), never))
    unused = no_delays(len(lag))

    def one_more(slot: Array, so_far: tuple[Array, Array]) -> tuple[Array, Any, tuple[Array, Array]]:
        last, elsewhere = so_far
        now = row_min(jnp.where(turn > last, turn, never))
        place, found = now[:, 0] % count, now < never
        one = crowd.only(place)
        entry = Delays(one.user, pick(lag, place)[:, None], pick(pace, place)[:, None])
        entry = select(found[:, 0], entry, Delays(*(field[:, :1] for field in unused)))
        row = jnp.stack(one.as_seen(entry.pace)[: layout.user_fields], axis=2)
        return slot, (entry, row), (now, elsewhere | (found & (crowd.logged == one.user)))

    nobody, most = Late.nobody(layout, len(lag)), jnp.minimum((turn < never).sum(axis=1, dtype=jnp.int32).max(), HELD)
    start = jnp.full_like(turn[:, :1], -1), nobody.elsewhere
    (delays, table), (_, elsewhere) = fill(one_more, (unused, nobody.table), start, most, axis=1)
    return delays, Late(table, elsewhere)
