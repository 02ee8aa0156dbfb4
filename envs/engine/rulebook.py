"""Speed limits and stop lines in the bank: how they are stored, and how a step reads them.

A limit is a third field of an on-route path's points. A scenario's stop lines are one block of `Bank.points`: for each
path, the arc lengths of `Layout.stop_lines` lines and then their lights; and after those, each light's signals.
A signal's number also holds, in its higher bits, for how many steps the light stays red.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from routegym.arrays import Array, padded_runs, pick
from routegym.envs.engine.bank import Layout
from routegym.envs.engine.lookup import Lookup
from routegym.envs.engine.ragged import Runs, take
from routegym.scenarios import Scenario
from routegym.scenarios.scenario import PATH_SPACING_M, Signal

_LIMIT_FIELD = 2  # after x and y
_SIGNAL_BITS = 2


def path_fields(scenarios: Sequence[Scenario], layout: Layout) -> np.ndarray:
    """The fields (2 or 3, points) of all on-route paths, end to end."""
    xy = np.concat([path for s in scenarios for path in s.on_route]).T
    if not layout.speed_limits:
        return xy
    limits = [own for s in scenarios for own in s.speed_limits or [np.full(sum(map(len, s.on_route)), np.inf)]]
    return np.vstack([xy, np.concat(limits)])


def stop_line_blocks(scenarios: Sequence[Scenario], layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """The scenarios' blocks end to end, and where each begins."""
    if not layout.stop_lines:
        return np.empty(0, np.float32), np.zeros(len(scenarios), int)
    blocks = [_block(scenario, layout) for scenario in scenarios]
    return np.concat(blocks), np.cumsum([0, *map(len, blocks[:-1])])


def _block(scenario: Scenario, layout: Layout) -> np.ndarray:
    lines = np.zeros((layout.paths, 2, layout.stop_lines), np.float32)
    lines[:, 0] = np.inf
    if count := scenario.stop_arcs.shape[1]:
        path = padded_runs(np.array([len(scenario.on_route)]), layout.paths)[0]
        lines[:, 0, :count] = scenario.stop_arcs[path]
        lines[:, 1, :count] = scenario.stop_lights[path]
    signals = scenario.binding_signals
    return np.concat([lines.ravel(), (signals + (_steps_of_red(signals) << _SIGNAL_BITS)).ravel()], dtype=np.float32)


def _steps_of_red(signals: np.ndarray) -> np.ndarray:
    """At each of (lights, timesteps), how long it is until the light is not red."""
    step = np.arange(signals.shape[1])
    not_red = np.where(signals == Signal.RED, len(step), step)
    return np.minimum.accumulate(not_red[:, ::-1], axis=1)[:, ::-1] - step


def speed_limit(world: Lookup, path: Array, arc: Array) -> Array:
    """The limit at the point of a path that is closest to an arc length."""
    if not world.layout.speed_limits:
        return jnp.full_like(arc, jnp.inf)
    first, segments = pick(world.places.first_point, path), pick(world.places.segments, path)
    point = jnp.clip((arc / PATH_SPACING_M + 0.5).astype(jnp.int32), 0, segments)
    return take(world.bank.points, first + _LIMIT_FIELD * (segments + 1) + point)


def stop_arcs(world: Lookup, path: Array) -> Array:
    """The arc lengths (envs, lines) of a path's stop lines, in order. Padding is infinite."""
    return _lines(world, path).window(world.bank.points, 1, 0, world.layout.stop_lines)[0]


def signal(world: Lookup, path: Array, line: Array, timestep: Array) -> Array:
    """The `Signal` that binds at one of a path's lines. It is unknown if there is no such line."""
    return _entry(world, path, line, timestep) & (2**_SIGNAL_BITS - 1)


def steps_of_red(world: Lookup, path: Array, line: Array, timestep: Array) -> Array:
    """How long a car has to wait at one of a path's lines: 0 unless the light is red."""
    return _entry(world, path, line, timestep) >> _SIGNAL_BITS


def _entry(world: Lookup, path: Array, line: Array, timestep: Array) -> Array:
    layout, steps = world.layout, world.places.signal_steps
    arc, light = _lines(world, path).at(world.bank.points, 2, jnp.minimum(line, layout.stop_lines - 1))
    known = (line < layout.stop_lines) & (arc < jnp.inf) & (timestep < steps)
    signals = world.places.stop_lines + 2 * layout.paths * layout.stop_lines
    found = take(world.bank.points, jnp.where(known, signals + light.astype(jnp.int32) * steps + timestep, 0))
    return jnp.where(known, found, Signal.UNKNOWN).astype(jnp.int32)


def _lines(world: Lookup, path: Array) -> Runs:
    count = world.layout.stop_lines
    return Runs(world.places.stop_lines + 2 * count * path, np.int32(count))
