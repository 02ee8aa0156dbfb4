"""When one road user is in the way of another, and how fast the other may then go."""

import itertools
from typing import NamedTuple

import jax.numpy as jnp

from routegym.arrays import Array
from routegym.envs.engine.bank import RoadUser, Way
from routegym.geometry import boxes_overlap, to_frame

STANDSTILL_GAP_M = 1.5  # between bumpers in a queue
STANDING_M_S = 0.1
_BRAKING_M_S2 = 3.0  # that a driver plans with
_HEADWAY_S = 0.4  # on top of that gap; short, as recorded drivers often keep no more
_SIDE_GAP_M = 0.25
_LEAST_LOOK_AHEAD_M = 6.0
_CROSSING_COS = 0.85  # 32 degrees


class Obstruction(NamedTuple):
    """What another road user means to one that is on its way."""

    gap: Array  # that it can drive before it meets the other; infinite if the other is not in its way
    speed: Array  # of the other, along that way

    @property
    def safe_speed(self) -> Array:
        """The speed from which it could stop in time, were the other to brake too."""
        slack = _BRAKING_M_S2 * _HEADWAY_S
        squared = slack**2 + self.speed**2 + 2 * _BRAKING_M_S2 * (self.gap - STANDSTILL_GAP_M)
        return jnp.maximum(jnp.sqrt(jnp.maximum(squared, 0)) - slack, 0)


def look_ahead(speed: Array) -> Array:
    """The gap beyond which nobody makes a road user slow down from this speed."""
    return _LEAST_LOOK_AHEAD_M + speed * (_HEADWAY_S + speed / (2 * _BRAKING_M_S2))


def seen_by(user: RoadUser, other: RoadUser) -> RoadUser:
    """The position, velocity and heading of `other` in the frame of `user`."""
    x, y = to_frame(other.x - user.x, other.y - user.y, user.cos, user.sin)
    vx, vy = to_frame(other.vx, other.vy, user.cos, user.sin)
    cos, sin = to_frame(other.cos, other.sin, user.cos, user.sin)
    return other._replace(x=x, y=y, vx=vx, vy=vy, cos=cos, sin=sin)


def touches(user: RoadUser, other: RoadUser, margin: float = 0.0) -> Array:
    """Whether `other`, in the frame of `user`, overlaps it or comes within `margin` of it."""
    size = user.length + 2 * margin, user.width + 2 * margin
    return boxes_overlap(other.x, other.y, other.cos, other.sin, size, (other.length, other.width))


def obstruction(user: RoadUser, way: Way, other: RoadUser, foresight: Array | None = None) -> Obstruction:
    """Where `other`, in the frame of `user`, is on the way that `user` is about to drive.

    With `foresight`, one that is crossing also counts if it will be on that way within so many seconds.
    """
    leg = _leg_beside(way, other)
    dx, dy = leg.x1 - leg.x0, leg.y1 - leg.y0
    length = jnp.sqrt(dx**2 + dy**2 + 1e-6)
    heading = dx * (1 / length), dy * (1 / length)
    ahead, left = to_frame(other.x - leg.x0, other.y - leg.y0, *heading)
    onward, leftward = to_frame(other.vx, other.vy, *heading)
    cos, sin = map(abs, to_frame(other.cos, other.sin, *heading))
    half_along = (other.length * cos + other.width * sin) / 2
    half_across = (other.length * sin + other.width * cos) / 2
    aside = abs(left) - half_across - user.width / 2 - _SIDE_GAP_M

    on_it = aside < 0
    if foresight is not None:
        closing = jnp.maximum(jnp.where(left > 0, -leftward, leftward), 1e-3)
        soon = ~on_it & (cos < _CROSSING_COS) & (aside < foresight * closing)
        ahead, onward = jnp.where(soon, ahead + onward * aside / closing, ahead), jnp.where(soon, 0, onward)
        on_it |= soon
    along = jnp.sqrt(leg.x0**2 + leg.y0**2) + ahead
    # One whose centre is behind that of `user` is never in its way: it is for that one to give way.
    on_it &= (along > 0) & (~leg.last | (ahead - half_along < length))
    return Obstruction(jnp.where(on_it, along - half_along - user.length / 2, jnp.inf), jnp.maximum(onward, 0))


class _Leg(NamedTuple):
    """A straight part of a way."""

    x0: Array
    y0: Array
    x1: Array
    y1: Array
    last: Array


def _leg_beside(way: Way, other: RoadUser) -> _Leg:
    """The first leg of a way whose end `other` is not beyond, or else the last."""
    legs = list(itertools.pairwise([(0.0, 0.0), *way]))
    chosen = _Leg(*legs[-1][0], *legs[-1][1], last=True)
    for (x0, y0), (x1, y1) in reversed(legs[:-1]):
        before_end = (other.x - x1) * (x1 - x0) + (other.y - y1) * (y1 - y0) < 0
        leg = _Leg(x0, y0, x1, y1, last=False)
        chosen = _Leg(*(jnp.where(before_end, this, later) for this, later in zip(leg, chosen, strict=True)))
    return chosen
