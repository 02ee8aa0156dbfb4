"""Traffic that reacts: who brakes for the SDC, or for someone whom it has held up, and who drives on."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from routegym.arrays import Array
from routegym.envs.car import Car
from routegym.envs.crowd import Crowd, Traffic
from routegym.envs.engine.bank import HELD, Intent, RoadUser
from routegym.envs.engine.lookup import Lookup
from routegym.envs.engine.ragged import fill, repeat, row_min, select, settled, sweep
from routegym.envs.yielding import STANDSTILL_GAP_M, Obstruction, look_ahead, obstruction, seen_by, touches
from routegym.scenarios.delays import NOBODY, UNSEEN, Delays
from routegym.scenarios.scenario import LEVEL_M, STEP_S

_HARDEST_BRAKING_M_S2 = 6.0
_SPEEDING_UP_M_S2 = 2.0
_ON_LOG_M, _ON_LOG_M_S = 0.3, 0.4  # whoever is this close to its log is where the others' logs expect it
_STANDING_M_S = 0.1
_FORESIGHT_S = 3.0  # in which a late road user looks out for crossing ones, who do not expect it
_ROOM_M, _ROOM_S = STANDSTILL_GAP_M + 1, 1.0  # that one needs, ahead and behind, to come into the scene
_CLEAR_M = 0.3  # and all round
_FASTEST_WAIT = 10.0  # steps of its logged wait that a late road user gets through in one
_STEEPEST = 0.15  # of roads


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
    on_log = (jnp.hypot(body.x - logged.x, body.y - logged.y) < _ON_LOG_M) & (abs(speed - logged.speed) < _ON_LOG_M_S)
    on_log &= (abs(jnp.sin(body.yaw - logged.yaw)) * body.length / 2 < _ON_LOG_M) & (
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
        brakes = ~sdc.on_log & (speed > _STANDING_M_S) & (obstruction(users, intent, car).safe_speed < speed)
        reach = (
            (users.length + users.width + car.length + car.width) / 2
            + _ROOM_M
            + _ROOM_S * (speed + abs(car.vx) + abs(car.vy))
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
    limit = _limits(crowd, sdc.on_log, lag, jnp.where(entering, 1, jnp.clip(pace, 0, 1)), entering, traffic)

    logged = jnp.sqrt(users.vx**2 + users.vy**2)
    speed = logged * jnp.clip(pace, 0, 1)
    wanted = jnp.clip(limit, speed - _HARDEST_BRAKING_M_S2 * STEP_S, speed + _SPEEDING_UP_M_S2 * STEP_S)
    wanted = jnp.where(entering, limit, wanted)
    free = (wanted >= logged) | (~held & (logged <= _STANDING_M_S))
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


def _limits(crowd: Crowd, on_log: Array, lag: Array, pace: Array, entering: Array, traffic: Traffic) -> Array:
    """The speed that the others leave each road user, or `UNSEEN` if they leave it no room in the scene.

    The SDC, and then each road user that is held up, is set against everyone else.
    """
    places, sdc_place = jnp.arange(crowd.layout.crowd_places), crowd.layout.sdc_place
    is_sdc, held = places == sdc_place, places > sdc_place
    overtime = traffic.overtime[:, None]

    def with_one_more(number: Array, limits: Array) -> Array:
        place = sdc_place + number

        def its(values: Array) -> Array:
            return lax.dynamic_slice_in_dim(values, place, 1, axis=1)

        (others, their_intents), (one, intent) = crowd.fields(), crowd.fields(place)
        logged = jnp.sqrt(one.vx**2 + one.vy**2)
        others, one = (user._replace(vx=user.vx * p, vy=user.vy * p) for user, p in ((others, pace), (one, its(pace))))
        their_speed, speed = jnp.sqrt(others.vx**2 + others.vy**2), logged * its(pace)
        seen = seen_by(one, others)
        behind = obstruction(others, their_intents, seen_by(others, one))
        # It gives way to crossing traffic, but not to the SDC, nor once it is in that traffic's way itself.
        ahead = obstruction(
            one, intent, seen, jnp.where(is_sdc | (number == 0) | (behind.gap < jnp.inf), 0, _FORESIGHT_S)
        )

        pairs = (crowd.user != NOBODY) & (places != place) & ((its(crowd.user) != NOBODY) | (number == 0))
        if crowd.layout.heights:
            pairs &= abs(others.z - one.z) < LEVEL_M + _STEEPEST * jnp.sqrt(seen.x**2 + seen.y**2)
        near_log = (its(lag) * STEP_S * logged < _ON_LOG_M) & (logged - speed < _ON_LOG_M_S)
        expected = jnp.where(number == 0, on_log, near_log & (overtime == 0)) & ~held
        # Its log got past those who have been parked since before then, however close they are.
        passed = (
            ~held
            & (their_intents.parked > 0)
            & (their_intents.parked + overtime > its(lag))
            & (overtime <= its(lag))
            & (number > 0)
        )
        heeds = pairs & ~expected & ~its(entering)
        heeded = pairs & ~entering & ~passed & ~expected

        cramped = _cramped(behind, their_speed) | _cramped(ahead, speed) | touches(one, seen, _CLEAR_M)
        cramped = pairs & ~passed & jnp.where(expected & ~its(entering), touches(one, seen) & (number == 0), cramped)
        comes_later = ~held | (places > place)
        stuck = (speed < _STANDING_M_S) & (their_speed < _STANDING_M_S)
        stuck &= jnp.maximum(ahead.gap, behind.gap) < _ROOM_M
        # The last resort against a lock or an overlap: the one that was held up later waits out of the scene.
        clash = heeds & heeded & (number > 0) & (stuck | touches(one, seen))
        leaves = jnp.where(its(entering), cramped & ~entering, clash & (places < place))
        own = jnp.where(leaves, UNSEEN, jnp.where(heeded, ahead.safe_speed, jnp.inf))
        kept_out = entering & cramped & (comes_later | ~its(entering))
        theirs = jnp.where(kept_out, UNSEEN, jnp.where(heeds, behind.safe_speed, jnp.inf))
        return jnp.minimum(limits, jnp.where(places == place, _least(own), theirs))

    return repeat(with_one_more, jnp.full_like(lag, jnp.inf), 1 + traffic.held)


def _least(limits: Array) -> Array:
    """The least of each row, which is kept. Speeds sort like their bits, and so does the one negative value."""
    return row_min(settled(limits.view(jnp.int32))).view(jnp.float32)


def _cramped(found: Obstruction, speed: Array) -> Array:
    return found.gap < _ROOM_M + _ROOM_S * jnp.maximum(speed - found.speed, 0)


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
