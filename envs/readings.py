"""What the compiled step measures for `evaluate`, and how that travels beside the policy's observation."""

import dataclasses
import functools
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from routegym.arrays import Array
from routegym.envs.context import NearbyUsers, StepContext
from routegym.envs.dynamics import bicycle
from routegym.envs.engine.bank import NEIGHBOURS
from routegym.envs.parts import Entry, Parts
from routegym.envs.senses import Sight
from routegym.geometry import to_frame
from routegym.reward import Outcome
from routegym.scenarios.scenario import STEP_S

_MOST_USERS = 64  # the nearest road users whose time to collision is found
_STANDING_M_S = 0.05  # a slower car runs into nobody
_LEAST_RATE_M_S = 1e-4  # boxes that close more slowly, as by rounding, never meet
_READING, _SEEN, _SEEN_PREFIX = "reading", "seen", "seen/"  # keys of the step's observation


class Reading(NamedTuple):
    """Each field is (envs,)."""

    vx: Array  # the car's velocity on the map
    vy: Array
    speed: Array  # at which it moves, whatever a user's dynamics put in the pose
    speed_limit: Array
    ran_red_light: Array
    time_to_collision: Array
    log_distance: Array  # to where the log is at this step, or has ended
    acceleration: Array  # the action that was applied
    steering: Array


class MeasuringParts(Parts):
    """Parts whose observation is a dict that holds a `Reading` besides what `observe` gives. `split` parts the two."""

    @classmethod
    def of(cls, parts: Parts) -> "MeasuringParts":
        fields = {field.name: getattr(parts, field.name) for field in dataclasses.fields(parts)}
        reading = Entry((len(Reading._fields),), np.dtype(np.float32))
        fields["observation"] = _joined(parts.observation, reading)
        return cls(**fields)

    def observed(self, context: StepContext) -> Any:
        reading = _read(context, is_bicycle=self.dynamics is bicycle)
        columns = [field.astype(jnp.float32) for field in reading]
        return _joined(super().observed(context), jnp.stack(columns, axis=1))

    @functools.cached_property
    def _key(self) -> tuple[Any, ...]:
        return *super()._key, MeasuringParts


def _joined(seen: Any, reading: Any) -> dict[str, Any]:
    if isinstance(seen, dict):
        return {_READING: reading, **{_SEEN_PREFIX + key: array for key, array in seen.items()}}
    return {_READING: reading, _SEEN: seen}


def split(observation: dict[str, np.ndarray]) -> tuple[Any, Reading]:
    """What `observe` gave, and the reading."""
    reading = Reading(*observation[_READING].T.astype(np.float64, order="C"))
    if _SEEN in observation:
        return observation[_SEEN], reading
    return {key.removeprefix(_SEEN_PREFIX): array for key, array in observation.items() if key != _READING}, reading


def _read(context: StepContext, is_bicycle: bool) -> Reading:
    world, pose, before = cast(Sight, context._surroundings).world, context.pose, context.previous_pose
    cos, sin = jnp.cos(pose.yaw), jnp.sin(pose.yaw)
    vx, vy, speed = pose.speed * cos, pose.speed * sin, abs(pose.speed)
    if not is_bicycle:  # the car may slide, or its pose may misstate its speed
        has_moved = context.timestep > 0
        vx = jnp.where(has_moved, (pose.x - before.x) / STEP_S, vx)
        vy = jnp.where(has_moved, (pose.y - before.y) / STEP_S, vy)
        speed = jnp.sqrt(vx * vx + vy * vy)

    users = context.road_users(min(max(world.layout.crowd, NEIGHBOURS), _MOST_USERS), ordered=False)
    soonest = time_to_collision(context.size, to_frame(vx, vy, cos, sin), users)
    log = world.logged_pose(context.timestep)
    return Reading(
        vx=vx,
        vy=vy,
        speed=speed,
        speed_limit=context.speed_limit,
        ran_red_light=context.ran_red_light,
        time_to_collision=jnp.where(context.outcome == Outcome.COLLISION, 0, soonest),
        log_distance=jnp.sqrt((pose.x - log.x) ** 2 + (pose.y - log.y) ** 2),
        acceleration=context.action[:, 0],
        steering=context.action[:, 1],
    )


def time_to_collision(size: Array, velocity: tuple[Array, Array], users: NearbyUsers) -> jax.Array:
    """The seconds (envs,) until each car touches a road user if all keep their velocity and heading, or infinity.

    `velocity` is in the car's frame. A standing car meets nobody, and those behind it or touching it are left out.
    Two boxes touch while their shadows overlap on each of their four axes, and on each axis that is one span of time.
    """
    length, width = size[:, :1], size[:, 1:]
    own_vx, own_vy = (part[:, None] for part in velocity)
    x, y = users.xy[..., 0], users.xy[..., 1]
    vx, vy = users.velocity[..., 0] - own_vx, users.velocity[..., 1] - own_vy
    cos, sin = users.heading[..., 0], users.heading[..., 1]
    other_length, other_width = users.size[..., 0], users.size[..., 1]

    offsets = x, y, *to_frame(x, y, cos, sin)
    rates = vx, vy, *to_frame(vx, vy, cos, sin)
    shadows = (  # of both boxes together
        length + other_length * abs(cos) + other_width * abs(sin),
        width + other_length * abs(sin) + other_width * abs(cos),
        other_length + length * abs(cos) + width * abs(sin),
        other_width + length * abs(sin) + width * abs(cos),
    )
    begins, ends = jnp.float32(-jnp.inf), jnp.float32(jnp.inf)
    for offset, rate, shadow in zip(offsets, rates, shadows, strict=True):
        moves = abs(rate) > _LEAST_RATE_M_S
        slowness = 1 / jnp.where(moves, rate, 1)
        middle = jnp.where(moves, -offset * slowness, 0)
        always_or_never = jnp.where(abs(offset) < shadow / 2, jnp.inf, -jnp.inf)
        half_span = jnp.where(moves, shadow / 2 * abs(slowness), always_or_never)
        begins = jnp.maximum(begins, middle - half_span)
        ends = jnp.minimum(ends, middle + half_span)

    speed = jnp.sqrt(own_vx**2 + own_vy**2)
    behind = x * own_vx + y * own_vy < -speed * length / 2
    meets = users.valid & ~behind & (speed > _STANDING_M_S) & (begins >= 0) & (begins < ends)
    return jnp.where(meets, begins, jnp.inf).min(axis=1)
