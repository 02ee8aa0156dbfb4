"""`reward.step` under `jit` and `scan`, for 1,024 cars that share a route. Prints a table of docs/performance.md.

python benchmarks/reward.py
"""

import functools
import time

import jax
import numpy as np
from timing import figure, rate, side_by_side, spread, table

from routegym import Route, reward

CARS, STEPS = 1024, 200


def wave(points):
    """An open road of 3 km."""
    x = np.linspace(0, 3000, points)
    return np.column_stack([x, 20 * np.sin(x / 50)])


def circuit(points):
    """A lap of 2.6 km with five hairpins."""
    angle = np.linspace(0, 2 * np.pi, points)
    return (300 + 80 * np.cos(5 * angle))[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])


def drives(line):
    """Positions (steps, cars, 2) of cars that start anywhere, and weave along at 0.5 to 2 m a step."""
    rng, arc = np.random.default_rng(0), np.append(0, np.cumsum(np.hypot(*np.diff(line, axis=0).T)))
    step = np.arange(STEPS + 1)[:, None]
    at = rng.uniform(0, arc[-1] - 2.1 * STEPS, CARS) + step * rng.uniform(0.5, 2, CARS)
    xy = np.stack([np.interp(at, arc, line[:, 0]), np.interp(at, arc, line[:, 1])], axis=-1)
    return xy + np.sin(step[..., None] / 20 + rng.uniform(0, 7, (CARS, 2)))


@jax.jit
def roll(route, memory, xy):
    def step(memory, xy):
        memory, result = reward.step(route, memory, xy)
        return memory, result.reward

    return jax.lax.scan(step, memory, xy)


def stepping(route, xy):
    route, xy = jax.device_put((route, xy))
    memory, xy = reward.init(route, xy[0]), xy[1:]
    assert not roll(route, memory, xy)[0].outcome.any()  # no car has an ended episode to coast on

    def work():
        jax.block_until_ready(roll(route, memory, xy))
        return CARS * STEPS

    return work


if __name__ == "__main__":
    samplers, building = {}, {}
    for shape in (wave, circuit):
        for points in (100, 100_000):
            name, line = f"{shape.__name__} of {points:,} points", shape(points)
            began = time.perf_counter()
            route = Route.from_points(line)
            building[name] = 1e3 * (time.perf_counter() - began)
            samplers[name] = functools.partial(rate, stepping(route, drives(line)))
    rows = [[name, spread(samples), figure(building[name])] for name, samples in side_by_side(samplers).items()]
    table(["route", "steps/s", "ms to build"], rows)
