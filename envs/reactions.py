"""Traffic that reacts: who brakes for the SDC, or for someone whom it has held up, and who drives on."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from routegym.arrays import Array
from routegym.envs.car import Car
from routegym.envs.crowd import Crowd, Traffic
from routegym.envs.encounters import ON_LOG_M, ON_LOG_M_S, ROOM_M, ROOM_S, Status, speed_limits
from routegym.envs.engine.bank import HELD, Intent, RoadUser
from routegym.envs.engine.lookup import Lookup
from routegym.envs.engine.ragged import fill, row_min, select, settled, sweep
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


def react(world: Lookup, traffic: Traffic, car: Car) -> Delays:
    """Who is held up now, and at what pace each drives in the next step."""

    def decide(delays: Delays, inputs: tuple[Traffic, _Sdc, Array], _: Array) -> Delays:
        traffic, sdc, needed = inputs
        return select(needed, _decided(world, traffic, sdc), delays)

    assert traffic.delays is not None
    sdc = _sdc(world, car)
    needed = car.moved & ((traffic.held > 0) | _holds_anyone_up(world, traffic, sdc))
    return sweep(decide, traffic.delays, (traffic, sdc, needed), needed.astype(jnp.int32), seldom=True)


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
    return _Sdc(RoadUser(*(field[:, None] for field in user)), settled(on_log.astype(jnp.int32))[:, None] > 0)


def _holds_anyone_up(world: Lookup, traffic: Traffic, sdc: _Sdc) -> Array:
    """Whether a road user that is on its log may have to react to the SDC. It errs on the side of yes."""
    width = world.layout.users

    def visit(found: Array, inputs: tuple[Traffic, _Sdc], round_: Array) -> Array:
        traffic, sdc = inputs
        records = world.road_users(traffic.step)
        fields = records._replace(fields=len(world.layout.stored)).window(round_ * width, width)
        users = traffic.moved_on(RoadUser(*fields[: records.fields]))
        intent, car = Intent(*fields[records.fields :]), seen_by(users, sdc.user)
        speed = jnp.sqrt(users.vx**2 + users.vy**2)
        brakes = ~sdc.on_log & (speed > STANDING_M_S) & (obstruction(users, intent.way, car).safe_speed < speed)
        reach = (
            (users.length + users.width + car.length + car.width) / 2
            + ROOM_M
            + ROOM_S * (speed + abs(car.vx) + abs(car.vy))
        )
        appears_near = (users.appears > 0) & (car.x**2 + car.y**2 < reach**2)
        real = (round_ * width + jnp.arange(width) < records.runs.length[:, None]) & (
            users.user != traffic.sdc_user[:, None]
        )
        return jnp.maximum(found, (real & (brakes | appears_near)).astype(jnp.int32).max(axis=1))

    found = visit(jnp.zeros_like(traffic.step), (traffic, sdc), 0)
    if world.layout.crowd > width:
        rounds = jnp.maximum(world.road_users(traffic.step).runs.length - 1, 0) // width
        found = sweep(lambda found, inputs, i: visit(found, inputs, i + 1), found, (traffic, sdc), rounds)
    return found > 0


def _decided(world: Lookup, traffic: Traffic, sdc: _Sdc) -> Delays:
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
    pace = jnp.where(free, hurry, wanted / jnp.maximum(logged, 1e-6))
    pace = jnp.where(limit == UNSEEN, UNSEEN, pace)
    return _listed(crowd, (crowd.user != NOBODY) & ((lag > 0) | (pace < 1)), lag, pace)


def _with_sdc(crowd: Crowd, sdc: RoadUser) -> Crowd:
    """The crowd with the SDC in its place. Its way is straight on."""
    reach, zero = look_ahead(jnp.sqrt(sdc.vx**2 + sdc.vy**2)) + sdc.length / 2, jnp.zeros_like(sdc.x)
    intent = Intent(reach / 4, zero, reach / 2, zero, reach, zero, waits=zero, parked=zero)
    row = jnp.concat([*sdc[: crowd.layout.user_fields], *intent], axis=1)
    return crowd._replace(table=lax.dynamic_update_index_in_dim(crowd.table, row, crowd.layout.sdc_place, axis=2))


def _listed(crowd: Crowd, chosen: Array, lag: Array, pace: Array) -> Delays:
    """The chosen road users, in the order in which they were first held up, as far as there are places."""
    count = crowd.layout.crowd_places
    places = jnp.arange(count, dtype=jnp.int32)
    turn = jnp.where(chosen, jnp.where(places > crowd.layout.sdc_place, places, places + count), 2 * count)

    def one_more(slot: Array, last: Array) -> tuple[Array, Delays, Array]:
        now = row_min(jnp.where(turn > last, turn, 2 * count))
        place = jnp.where(now < count, now, jnp.minimum(now - count, count - 1))
        entry = Delays(
            *(jnp.take_along_axis(field, place, axis=1, mode="promise_in_bounds") for field in (crowd.user, lag, pace))
        )
        return slot, select(now[:, 0] < 2 * count, entry, Delays(*(field[:, :1] for field in unused))), now

    unused, most = no_delays(len(lag)), (turn < 2 * count).sum(axis=1, dtype=jnp.int32).max()
    return fill(one_more, unused, jnp.full_like(turn[:, :1], -1), jnp.minimum(most, HELD), axis=1)[0]
