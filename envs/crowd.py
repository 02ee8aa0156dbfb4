"""Everyone in a scene at one step, with those who are held up where they have got to."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from routegym.arrays import Array, pick
from routegym.envs.engine.bank import HELD, Intent, Layout, RoadUser
from routegym.envs.engine.lookup import Lookup
from routegym.envs.engine.ragged import fill, settled, take
from routegym.scenarios.delays import NOBODY, UNSEEN, Delays
from routegym.scenarios.scenario import STEP_S

# These fields have no value between two steps.
_STEPWISE = "user", "kind", "appears", "earlier", "waits", "parked", "arrivals"


class Late(NamedTuple):
    """Where the road users of `Delays` have got to."""

    table: Array  # (envs, HELD, fields): the fields of `RoadUser`, which mean nothing in unused places
    elsewhere: Array  # (envs, places) int32: 1 for each road user of the step's log that is among them

    @classmethod
    def nobody(cls, layout: Layout, envs: int) -> "Late":
        table = jnp.zeros((envs, HELD, layout.user_fields), jnp.float32)
        return cls(table, jnp.zeros((envs, layout.crowd_places), jnp.int32))

    @property
    def users(self) -> RoadUser:
        """Each field is (envs, HELD)."""
        return RoadUser(*jnp.unstack(self.table, axis=-1))

    def at(self, place: Array) -> RoadUser:
        """Those in the places (envs, n)."""
        envs, _, fields = self.table.shape
        rows = take(self.table.reshape(-1, fields), jnp.arange(envs, dtype=jnp.int32)[:, None] * HELD + place)
        return RoadUser(*jnp.unstack(rows, axis=-1))


class Traffic(NamedTuple):
    """The road users of a flat batch of envs, at one step of their recordings. Each field is (envs, ...)."""

    step: Array  # in the bank
    overtime: Array  # steps since the recording's last, for which everyone has kept their velocity
    last_step: Array
    sdc_user: Array  # the road user whose place the SDC takes
    delays: Delays | None  # `None` under replay
    late: Late | None = None  # known once they have reacted

    @classmethod
    def at(cls, world: Lookup, timestep: Array, delays: Delays | None) -> "Traffic":
        """The traffic `timestep` steps into each episode."""
        wanted, last = world.places.first_step + timestep, world.places.last_step
        step = jnp.minimum(wanted, last)
        return cls(step, settled(wanted - step), last, settled(world.places.sdc_user.astype(jnp.float32)), delays)

    @property
    def held(self) -> Array:
        """How many road users are held up."""
        assert self.delays is not None
        return (self.delays.user != NOBODY).sum(axis=1, dtype=jnp.int32)

    @property
    def is_jammed(self) -> Array:
        """Whether there is no place for one more to be held up, who would then drive into the queue."""
        return self.delays is not None and self.delays.user[:, -1] != NOBODY

    def moved_on(self, users: RoadUser) -> RoadUser:
        """Road users (envs, ...) of `step`, where their logs have them now."""
        seconds = (self.overtime.astype(jnp.float32) * STEP_S).reshape(-1, *[1] * (users.x.ndim - 1))
        return users._replace(x=users.x + users.vx * seconds, y=users.y + users.vy * seconds)


class Crowd(NamedTuple):
    """A place for each road user of the step's log, one for the SDC, and one for each place of `Delays`."""

    layout: Layout
    table: Array  # (envs, fields, places): the fields of `RoadUser` and `Intent`, at the speeds of the logs
    user: Array  # (envs, places): who is there, or `NOBODY`
    logged: Array  # (envs, places): who would be there, were nobody held up
    sdc_place: Array  # one for all envs: the first after their logs
    returns: Array  # (envs, places): whether a road user, whose log has run out behind it, is back on its log

    @classmethod
    def of(cls, world: Lookup, traffic: Traffic) -> "Crowd":
        """The crowd, with nobody in the SDC's place."""
        layout, delays = world.layout, traffic.delays
        assert delays is not None
        runs, places = world.road_users(traffic.step).runs, jnp.arange(layout.crowd_places)
        table = _moved_on(layout, runs.block(world.bank.traffic, len(layout.stored), len(places)), traffic.overtime)
        (logged,) = runs.window(world.bank.traffic, 1, layout.stored.index("user") * runs.length, len(places))
        logged = jnp.where((places < runs.length[:, None]) & (logged != traffic.sdc_user[:, None]), logged, NOBODY)
        sdc_place = runs.length.max()

        def one_more(slot: Array, so_far: tuple[Array, Array]) -> tuple[Array, Array, tuple[Array, Array]]:
            users, returns = so_far
            user, lag = (lax.dynamic_slice_in_dim(field, slot, 1, axis=1) for field in (delays.user, delays.lag))
            row, found = _late(world, traffic, user[:, 0], lag[:, 0])
            place, on_its_log = sdc_place + 1 + slot, (logged == user) & (user != NOBODY)
            moved = jnp.where(places == place, user, jnp.where(on_its_log, NOBODY, users))
            return (
                place,
                row[..., None],
                (jnp.where(found[:, None], moved, users), returns | (on_its_log & ~found[:, None])),
            )

        table, (users, returns) = fill(
            one_more, table, (logged, jnp.zeros_like(logged, bool)), traffic.held.max(), axis=2
        )
        return cls(layout, table, users, logged, sdc_place, returns)

    def fields(self, first: Array = 0, places: int | None = None) -> tuple[RoadUser, Intent]:
        """Everyone, or whoever is in some places. Each field is (envs, places)."""
        envs, count, all_places = self.table.shape
        shape, first = (envs, 1, places or all_places), jnp.int32(first)
        starts = [(np.int32(0), np.int32(field), first) for field in range(count)]
        fields = [lax.dynamic_slice(self.table, start, shape, allow_negative_indices=False)[:, 0] for start in starts]
        count = self.layout.user_fields
        return RoadUser(*fields[:count]), Intent(*fields[count:])

    def in_places(self, values: Array, otherwise: float) -> Array:
        """A field of `Delays` as (envs, places)."""
        return lax.dynamic_update_slice_in_dim(jnp.full_like(self.user, otherwise), values, self.sdc_place + 1, axis=1)

    def only(self, place: Array) -> "Crowd":
        """The `table` and `user` of one place (envs,) in each env."""
        table = jnp.take_along_axis(self.table, place[:, None, None], axis=2, mode="promise_in_bounds")
        return self._replace(table=table, user=pick(self.user, place)[:, None])

    def as_seen(self, pace: Array) -> RoadUser:
        """Everyone at a `pace` (envs, places). Where none is to be seen, `user` is `NOBODY`."""
        users, share = self.fields()[0], jnp.clip(pace, 0, 1)
        ids = jnp.where(pace == UNSEEN, NOBODY, self.user)
        return users._replace(vx=users.vx * share, vy=users.vy * share, user=ids)


def _among(names: tuple[str, ...], *chosen: str) -> np.ndarray:
    return np.isin(names, chosen)


def _moved_on(layout: Layout, table: Array, steps: Array) -> Array:
    """A table (envs, fields, ...) after so many `steps` (envs,) at its velocities."""
    seconds = (steps.astype(jnp.float32) * STEP_S).reshape(-1, *[1] * (table.ndim - 1))
    x, vx = layout.stored.index("x"), layout.stored.index("vx")  # each is followed by its y
    moved = table[:, x : x + 2] + table[:, vx : vx + 2] * seconds
    return lax.dynamic_update_slice_in_dim(table, moved, x, axis=1)


def _late(world: Lookup, traffic: Traffic, user: Array, lag: Array) -> tuple[Array, Array]:
    """The fields (envs, fields) of a road user that is `lag` steps behind its log, and whether its log goes so far."""
    whole = jnp.ceil(lag)
    wanted, share = traffic.step + traffic.overtime - whole.astype(jnp.int32), whole - lag
    step = jnp.minimum(wanted, traffic.last_step)
    both = jnp.stack([step, jnp.minimum(step + 1, traffic.last_step)], axis=1)
    rows, found = _logged(world, both, user)
    blend = jnp.where(found[:, 1:] & ~_among(world.layout.stored, *_STEPWISE), share[:, None], 0)
    row = rows[:, 0] + blend * (rows[:, 1] - rows[:, 0])
    return _moved_on(world.layout, row, jnp.where(step == traffic.last_step, wanted - step + share, 0)), found[:, 0]


def _logged(world: Lookup, steps: Array, user: Array) -> Any:
    """The fields (envs, n, fields) of a road user at `steps` (envs, n), and whether it is there."""
    layout, runs = world.layout, world.road_users(steps).runs
    (users,) = runs.window(world.bank.traffic, 1, layout.stored.index("user") * runs.length, layout.crowd)
    index = jnp.arange(layout.crowd, dtype=jnp.int32)
    index = jnp.where((users == user[:, None, None]) & (index < runs.length[..., None]), index, -1).max(axis=-1)
    first = runs.first + jnp.maximum(index, 0)
    rows = take(world.bank.traffic, first[..., None] + jnp.arange(len(layout.stored)) * runs.length[..., None])
    return rows, index >= 0
