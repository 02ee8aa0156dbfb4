"""The route reward inside a JAX env that knows nothing of routegym: model cars that share a track.

    python examples/jax_race.py

The env is `grid`, `move` and `crashed`. Its cars race in many worlds at once, in one compiled `scan`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from routegym import Route, reward
from routegym.reward import Outcome, RewardConfig

WORLDS, CARS, STEPS = 64, 4, 600
STEP_S, RADIUS_M, CAR_M = 0.05, 6.0, 0.3


class Cars(NamedTuple):
    xy: jax.Array  # (worlds, cars, 2)
    yaw: jax.Array  # (worlds, cars)


def grid():
    """The cars in single file behind the line, 2 m apart."""
    angle = jnp.broadcast_to(-2 * jnp.arange(CARS) / RADIUS_M, (WORLDS, CARS))
    return Cars(RADIUS_M * jnp.stack([jnp.cos(angle), jnp.sin(angle)], axis=-1), angle + jnp.pi / 2)


def move(cars, speed, curvature):
    yaw = cars.yaw + speed * curvature * STEP_S
    return Cars(cars.xy + (speed * STEP_S)[..., None] * jnp.stack([jnp.cos(yaw), jnp.sin(yaw)], axis=-1), yaw)


def crashed(cars):
    gaps = jnp.linalg.norm(cars.xy[:, :, None] - cars.xy[:, None], axis=-1)
    return (gaps < CAR_M).sum(axis=-1) > 1


def steer(cars, key):
    """Aim at the track a little ahead, with an unsteady hand."""
    angle = jnp.arctan2(cars.xy[..., 1], cars.xy[..., 0]) + 0.4
    dx, dy = RADIUS_M * jnp.cos(angle) - cars.xy[..., 0], RADIUS_M * jnp.sin(angle) - cars.xy[..., 1]
    return 0.8 * jnp.sin(jnp.arctan2(dy, dx) - cars.yaw) + 0.3 * jax.random.normal(key, cars.yaw.shape)


@jax.jit
def race(route, config, key):
    """Every car's result on every step. A world starts again once all its cars have finished or failed."""
    speed = jax.random.uniform(key, (WORLDS, CARS), minval=3.9, maxval=4.1)

    def step(carry, key):
        cars, memory = carry
        running = memory.outcome == Outcome.RUNNING
        cars = move(cars, speed, steer(cars, key))
        memory, result = reward.step(route, memory, cars.xy, collided=crashed(cars), config=config)
        over = jnp.broadcast_to(result.terminated.all(axis=1, keepdims=True), running.shape)
        cars = Cars(jnp.where(over[..., None], grid().xy, cars.xy), jnp.where(over, grid().yaw, cars.yaw))
        memory = reward.restart(route, memory, cars.xy, over, config)
        return (cars, memory), (result.reward, jnp.where(running, result.outcome, Outcome.RUNNING))

    cars = grid()
    return jax.lax.scan(step, (cars, reward.init(route, cars.xy, config)), jax.random.split(key, STEPS))[1]


if __name__ == "__main__":
    angle = np.linspace(0, 2 * np.pi, 200)
    track = Route.from_points(RADIUS_M * np.column_stack([np.cos(angle), np.sin(angle)]), width=1.6, laps=2)
    for penalty in (1.0, 5.0):  # the second race is not compiled again
        rewards, outcomes = race(track, RewardConfig(failure_penalty=penalty), jax.random.key(0))
        endings = {outcome.name: int((outcomes == outcome).sum()) for outcome in list(Outcome)[1:5]}
        print(f"failure_penalty {penalty}: {rewards.sum() / (WORLDS * CARS):.2f} for each car, {endings}")
