"""What users hand to an environment: scenarios and actions."""

import functools
import math
import os
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from routegym.scenarios import Scenario, ScenarioSet, generate, load

DEFAULT_SCENARIOS = 126  # 18 of each kind


@functools.cache
def _default() -> ScenarioSet:
    return generate(DEFAULT_SCENARIOS)


def scenario_set(scenarios: Any) -> ScenarioSet:
    """The non-empty set that a `scenarios=` argument stands for."""
    if scenarios is None:
        return _default()
    if isinstance(scenarios, str | os.PathLike):
        found = load(scenarios, drives=0 if os.path.isdir(scenarios) else DEFAULT_SCENARIOS)
        if len(found) and (found.in_memory or os.path.isdir(scenarios)) and found.skipped:
            first = ": ".join(found.skipped[0])
            warnings.warn(
                f"{scenarios}: {len(found.skipped)} skipped, first {first}; load(path).skipped lists all", stacklevel=2
            )
    elif isinstance(scenarios, ScenarioSet):
        found = scenarios
    elif isinstance(scenarios, Scenario | list | tuple):
        found = ScenarioSet([scenarios] if isinstance(scenarios, Scenario) else scenarios)
    else:
        raise TypeError(f"scenarios must be a ScenarioSet or a path, not {type(scenarios).__name__}")
    if not len(found):
        why = "".join(f"; {source}: {reason}" for source, reason in found.skipped[:1])
        raise ValueError(f"scenarios holds no scenario{why}")
    return found


def checked_indices(scenario: Any, count: int) -> jax.Array:
    """Indices of a simulator's scenarios. Compiled code cannot raise, so there they are clipped."""
    index = scenario if isinstance(scenario, jax.Array) else np.asarray(scenario)
    if not jnp.issubdtype(index.dtype, jnp.signedinteger):
        raise TypeError(f"scenario must be indices, such as simulator.sample(key, n), not {index.dtype}")
    if not isinstance(index, jax.core.Tracer) and not 0 <= (known := np.asarray(index)).min() <= known.max() < count:
        raise IndexError(f"scenario indices must be from 0 to {count - 1}")
    return jnp.clip(index, 0, count - 1).astype(jnp.int32)


def traced_actions(action: Any, shape: tuple[int, ...]) -> jax.Array:
    """Actions for a batch of `shape`. Under a trace, only their shape can be checked."""
    array = jnp.asarray(action, jnp.float32)
    checked_actions(np.broadcast_to(0.0, array.shape) if isinstance(array, jax.core.Tracer) else array, (*shape, 2))
    return array


def checked_actions(actions: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Finite actions of the given shape, clipped to their range."""
    usual = type(actions) is np.ndarray and actions.shape == shape == (2,) and actions.dtype == np.float32
    if usual and math.isfinite(sum(actions.tolist())):
        return actions  # the checks below would take a tenth of a single env's step
    try:
        array = np.asarray(actions)
        finite = np.isfinite(array)
    except (TypeError, ValueError):
        raise ValueError(f"action must be numbers of shape {shape}, not {actions!r:.80}") from None
    if array.shape != shape:
        raise ValueError(f"action must have shape {shape} (acceleration, steering), not {array.shape}")
    if not finite.all():
        where = f" in env {finite.all(axis=-1).argmin()}" if len(shape) > 1 else ""
        raise ValueError(f"action is not finite{where}: {array[~finite.all(axis=-1)][0].tolist()}")
    return array if array.dtype == np.float32 else array.clip(-1, 1)
