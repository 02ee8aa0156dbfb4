"""Reading runs of any length from flat arrays, in the fixed shapes that XLA needs."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from routegym.arrays import Array

Carry = TypeVar("Carry")
_MIN_GROUP = 32


def take(array: Array, index: Array) -> Array:
    """`array[index]`, for indices known to be in range."""
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def runs(table: Array, first: Array, width: int) -> Array:
    """`width` columns of `table` (fields, n) from each of `first` (...), as (fields, ..., width)."""
    axes = lax.GatherDimensionNumbers((first.ndim, first.ndim + 1), (), (1,))
    found = lax.gather(table, first[..., None], axes, (len(table), width), mode="promise_in_bounds")
    return jnp.moveaxis(found, -2, 0)


def ranked(cost: Array, index: Array, bits: int) -> Array:
    """An integer that sorts like a non-negative float32 `cost` and holds `index` in its low bits.

    Its minimum is an argmin at a fifth of the cost of XLA's own.
    """
    return lax.bitcast_convert_type(cost, jnp.int32) & -(1 << bits) | index


def sweep(visit: Callable[[Carry, Any, Array], Carry], carry: Carry, inputs: Any, rounds: Array) -> Carry:
    """Run `carry = visit(carry, inputs, i)` for `i` below each env's own `rounds` (envs,).

    The envs that need any round are gathered into small groups, so the rest pay nothing for them. `visit`
    may be called with a greater `i` than an env needs, and must then change nothing.
    """

    def repeat(carry: Carry, inputs: Any, rounds: Array) -> Carry:
        return lax.fori_loop(0, rounds.max(), lambda i, carry: visit(carry, inputs, i), carry)

    count = len(rounds)
    size = max(_MIN_GROUP, count // 16)
    if count <= 2 * size:
        return repeat(carry, inputs, rounds)
    rank = jnp.cumsum(rounds > 0)
    slot = jnp.where(rounds > 0, rank - 1, count + size)
    queue = jnp.full(count + size, count).at[slot].set(jnp.arange(count), mode="drop")

    def group(number: Array, carry: Carry) -> Carry:
        envs = lax.dynamic_slice(queue, (number * size,), (size,))
        part = jax.tree.map(lambda a: take(a, jnp.minimum(envs, count - 1)), (carry, inputs, rounds))
        return jax.tree.map(lambda whole, new: whole.at[envs].set(new, mode="drop"), carry, repeat(*part))

    return lax.fori_loop(0, (rank[-1] + size - 1) // size, group, carry)
