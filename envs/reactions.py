"""Traffic that reacts: who brakes for the SDC, or for someone whom it has held up, and who drives on."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from routegym.arrays import Array, pick
from routegym.envs.car import Car
from routegym.envs.crowd import Crowd, Late, Traffic
from routegym.envs.encounters import ON_LOG_M, ON_LOG_M_S, ROOM_M, ROOM_S, Status, speed_limits
from routegym.envs.engine.bank import HELD, Intent, RoadUser
from routegym.envs.engine.lookup import Lookup
from routegym.envs.engine.ragged import PIECE, fill, only_for, pieces, repeat, row_min, select, settled
from routegym.envs.yielding import STANDING_M_S, look_ahead, obstruction, seen_by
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


class _Sdc(NamedTuple):
    """The SDC as the traffic sees it. Each field is (envs, 1)."""

    user: RoadUser
    on_log: Array
    moved: Array


def react(world: Lookup, traffic: Traffic, car: Car) -> Traffic:
    """The traffic, once it is decided who is held up now, and at what pace each drives in the next step."""

    assert traffic.delays is not None
    sdc, unchanged = _sdc(world, car), (traffic.delays, Late.nobody(world.layout, len(car.moved)))
    to_look = car.moved & (traffic.held == 0) & _worth_a_look(world, traffic, sdc, car.timestep)
    inputs = traffic._replace(delays=None), sdc
    first_held = only_for(functools.partial(_holds_anyone_up, world), 0 * traffic.held, inputs, to_look)
    cost = traffic.held + first_held
    delays, late = only_for(functools.partial(_decided, world), unchanged, (traffic, sdc), cost)
    return traffic._replace(delays=delays, late=late)


def _sdc(world: Lookup, car: Car) -> _Sdc:
    body, speed, logged = car.body, car.speed, world.logged_pose(car.timestep)
    on_log = (jnp.hypot(body.x - logged.x, body.y - logged.y) < ON_LOG_M) & (abs(speed - logged.speed) < ON_LOG_M_S)
    on_log &= (abs(jnp.sin(body.yaw - logged.yaw)) * body.length / 2 < ON_LOG_M) & (
        car.timestep < world.places.clear_steps
    )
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
    user, on_log, moved = jax.tree.map(lambda field: settled(field)[:, None], (user, 1 * on_log, 1 * car.moved))
    return _Sdc(user, on_log > 0, moved > 0)


def _worth_a_look(world: Lookup, traffic: Traffic, sdc: _Sdc, timestep: Array) -> Array:
    """Whether to look for a first road user to hold up: when one may appear, and else on every other step."""
    layout, runs = world.layout, world.road_users(traffic.step).runs
    (appears,) = runs.window(world.bank.traffic, 1, layout.stored.index("appears") * runs.length, layout.users)
    appears = jnp.where(jnp.arange(layout.users) < runs.length[:, None], appears, 0).astype(jnp.int32).max(axis=1)
    may_appear = (traffic.overtime == 0) & ((appears > 0) | (runs.length > layout.users))
    return may_appear | (~sdc.on_log[:, 0] & (timestep % 2 == 1))


def _holds_anyone_up(world: Lookup, traffic: Traffic, sdc: _Sdc) -> Array:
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


def _brakes(users: RoadUser, intent: Intent, sdc: _Sdc) -> Array:
    speed = jnp.sqrt(users.vx**2 + users.vy**2)
    safe_speed = obstruction(users, intent.way, seen_by(users, sdc.user)).safe_speed
    return ~sdc.on_log & (speed > STANDING_M_S) & (safe_speed < speed)


def _appears_near(users: RoadUser, sdc: _Sdc) -> Array:
    """It errs on the side of yes."""
    car = sdc.user
    speeds = abs(users.vx) + abs(users.vy) + abs(car.vx) + abs(car.vy)
    reach = (users.length + users.width + car.length + car.width) / 2 + ROOM_M + ROOM_S * speeds
    return (users.appears > 0) & ((users.x - car.x) ** 2 + (users.y - car.y) ** 2 < reach**2)


def _decided(world: Lookup, traffic: Traffic, sdc: _Sdc) -> tuple[Delays, Late]:
    assert traffic.delays is not None
    crowd = _with_sdc(Crowd.of(world, traffic), sdc.user)
    users, intent = crowd.fields()
    lag, pace = crowd.in_places(traffic.delays.lag, 0), crowd.in_places(traffic.delays.pace, 1)
    held = jnp.arange(crowd.layout.crowd_places) > crowd.layout.sdc_place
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
    intent = Intent(reach / 4, zero, reach / 2, zero, reach, zero, waits=zero, parked=zero)
    row = jnp.concat([*sdc[: crowd.layout.user_fields], *intent], axis=1)
    return crowd._replace(table=lax.dynamic_update_index_in_dim(crowd.table, row, crowd.layout.sdc_place, axis=2))


def _listed(crowd: Crowd, lag: Array, pace: Array) -> tuple[Delays, Late]:
    """Those who are held up, in the order in which they first were, as far as there are places."""
    layout, count = crowd.layout, crowd.layout.crowd_places
    places, never = jnp.arange(count, dtype=jnp.int32), 2 * count
    chosen = (crowd.user != NOBODY) & ((lag > 0) | (pace < 1))
    turn = settled(jnp.where(chosen, jnp.where(places > layout.sdc_place, places, places + count), never))
    unused = no_delays(len(lag))

    def one_more(slot: Array, so_far: tuple[Array, Array]) -> tuple[Array, Any, tuple[Array, Array]]:
        last, elsewhere = so_far
        now = row_min(jnp.where(turn > last, turn, never))
        place, found = now[:, 0] % count, now < never
        one = crowd.only(place)
        entry = Delays(one.user, pick(lag, place)[:, None], pick(pace, place)[:, None])
        entry = select(found[:, 0], entry, Delays(*(field[:, :1] for field in unused)))
        row = jnp.stack(one.as_seen(entry.pace)[: layout.user_fields], axis=1)
        return slot, (entry, row), (now, elsewhere | (found & (crowd.logged == one.user)))

    nobody, most = Late.nobody(layout, len(lag)), jnp.minimum((turn < never).sum(axis=1, dtype=jnp.int32).max(), HELD)
    start = jnp.full_like(turn[:, :1], -1), nobody.elsewhere
    (delays, table), (_, elsewhere) = fill(one_more, (unused, nobody.table), start, most, axis=-1)
    return delays, Late(table, elsewhere)
