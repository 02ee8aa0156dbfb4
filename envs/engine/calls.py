"""Getting the simulator onto a device, and calling its methods there."""

import functools
import math
import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from routegym.envs.engine import compiled
from routegym.envs.engine.ragged import in_32_bits

_started_in: list[int] = []


def to_device(arrays: Any, device: Callable[[], Any] = lambda: None) -> Any:
    """`jax.device_put`, with an error in place of the hang that JAX has in a forked copy of a process."""
    if not _started_in:
        _started_in.append(os.getpid())
    if _started_in[0] != os.getpid():
        raise RuntimeError(
            "JAX cannot run in a fork of a process that has already used it: "
            "pass context='spawn' to AsyncVectorEnv, or use gymnasium.make_vec's native vector env"
        )
    return jax.device_put(arrays, device())


def on_any_batch(simulator: Any) -> Callable[..., Any]:
    """A jitted `call(method, simulator, shape, *arguments)`, for methods that take a flat batch."""
    return compiled.shared(_jitted_flat, arrays=simulator)


def _jitted_flat() -> Callable[..., Any]:
    return jax.jit(functools.partial(_flat), static_argnums=(0, 2))  # a new function, whose code JAX can let go


def _flat(method: Callable[..., Any], simulator: Any, shape: tuple[int, ...], *arguments: Any) -> Any:
    flat = jax.tree.map(lambda a: a.reshape(-1, *a.shape[len(shape) :]), in_32_bits(arguments))
    return jax.tree.map(lambda a: a.reshape(*shape, *a.shape[1:]), in_32_bits(method(simulator, *flat)))


def random_integers(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Non-negative int32s by MurmurHash3's finaliser, since `jax.random.randint` would cost a sixth of a step."""
    mixed = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    for word in jax.random.key_data(key):
        mixed += word
        mixed = (mixed ^ mixed >> 16) * np.uint32(0x85EBCA6B)
        mixed = (mixed ^ mixed >> 13) * np.uint32(0xC2B2AE35)
        mixed ^= mixed >> 16
    return (mixed >> 1).astype(jnp.int32)
