"""Reading runs of any length from flat arrays, in the fixed shapes that XLA needs."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from routegym.arrays import BLOCK, Array
from routegym.envs.engine import cpu

Carry = TypeVar("Carry")
_MIN_GROUP = 16
PIECE = 16  # columns that are worked out in one go
_NARROWER = {"float64": np.float32, "int64": np.int32}


def in_32_bits(tree: Any) -> Any:
    """The same arrays in float32 and int32, where JAX's 64-bit mode has made them wider."""

    def narrow(value: Array) -> Array:
        array = jnp.asarray(value)
        return array.astype(_NARROWER.get(array.dtype.name, array.dtype))

    return jax.tree.map(narrow, tree)


def take(array: Array, index: Array) -> Array:
    """`array[index]`, for indices known to be in range."""
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def select(mask: Array, chosen: Any, other: Any) -> Any:
    """For each env, its part of `chosen` where `mask` (envs,) is true, else its part of `other`."""
    return jax.tree.map(lambda a, b: jnp.where(mask.reshape(-1, *[1] * (a.ndim - 1)), a, b), chosen, other)


def laid_out(table: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The columns of `table` (fields, n), cut into runs at `starts`, as `Runs` reads them; and where each begins."""
    counts, flat = np.diff(starts), np.empty(table.size, np.float32)
    stride = np.repeat(counts, counts)
    place = np.arange(table.shape[1]) + np.repeat(starts[:-1] * (len(table) - 1), counts)
    for field in table:
        flat[place] = field
        place += stride
    return flat, starts * len(table)


class Runs(NamedTuple):
    """A run of records for each env. A run lies in one piece, field after field, so it takes few cache lines."""

    first: Array  # (...): where it begins in the flat array
    length: Array  # (...): its records

    @classmethod
    def listed(cls, starts: Array, index: Array, fields: int) -> "Runs":
        """The runs of these indices in a list of where each begins."""
        first = take(starts, index)
        return cls(settled(first), settled(lax.div(take(starts, index + 1) - first, np.int32(fields))))

    def window(self, flat: Array, fields: int, skipped: Array, width: int) -> list[Array]:
        """Each field of the `width` records after the first `skipped`, as (..., width). It may overrun the run."""
        axes, first = lax.GatherDimensionNumbers((self.first.ndim,), (), (0,)), self.first + skipped
        firsts = [(first + field * self.length)[..., None] for field in range(fields)]
        return [lax.gather(flat, first, axes, (width,), mode="promise_in_bounds") for first in firsts]

    def block(self, flat: Array, fields: int, width: int) -> Array:
        """The first `width` records as (envs, fields, width). It may overrun the run."""
        firsts = self.first[:, None] + jnp.arange(fields, dtype=jnp.int32) * self.length[:, None]
        axes = lax.GatherDimensionNumbers((2,), (), (0,))
        return lax.gather(flat, firsts[..., None], axes, (width,), mode="promise_in_bounds")

    def at(self, flat: Array, fields: int, index: Array) -> list[Array]:
        """Each field of the records at `index`, which broadcasts against the runs."""
        return [take(flat, self.first + index + field * self.length) for field in range(fields)]


class Records(NamedTuple):
    """A run for each env, with the array that holds them."""

    flat: Array
    fields: int
    runs: Runs

    def window(self, skipped: Array, width: int) -> list[Array]:
        """Each field of the `width` records after the first `skipped`, as (envs, width). It may overrun the run."""
        return self.runs.window(self.flat, self.fields, jnp.minimum(skipped, self.runs.length), width)

    def at(self, index: Array) -> list[Array]:
        """Each field of the records at `index` (envs, ...)."""
        shape = *self.runs.first.shape, *[1] * (index.ndim - self.runs.first.ndim)
        return Runs(self.runs.first.reshape(shape), self.runs.length.reshape(shape)).at(self.flat, self.fields, index)


def ranked(cost: Array, index: Array, bits: int) -> Array:
    """An integer that sorts like a non-negative float32 `cost` and holds `index` in its low bits.

    Its minimum is an argmin at a fifth of the cost of XLA's own.
    """
    cost, index = in_32_bits((cost, index))
    return lax.bitcast_convert_type(cost, jnp.int32) & -(1 << bits) | index


def settled(values: Array) -> Array:
    """The same values, computed once.

    XLA's CPU backend repeats a computation inside everything that uses its result, and ignores
    `optimization_barrier`. It does not look through a reduction, or into another kernel. The second is cheaper to
    call, as the runtime allocates for each reduction.
    """
    if cpu.within_kernel():
        return cpu.loop_body(jnp.negative)(-values)
    return (values - jnp.arange(2, dtype=values.dtype).reshape(2, *[1] * values.ndim)).max(axis=0)


def folded(values: Array, width: int) -> Array:
    """`width` columns with the same minimum in each row as `values` (..., n), which has at least so many."""
    count = values.shape[-1]
    firsts = [min(first, count - width) for first in range(0, count, width)]
    return functools.reduce(jnp.minimum, [values[..., first : first + width] for first in firsts])


def row_min(values: Array) -> Array:
    """The minimum along the last axis, which is kept. Folding keeps the reduction short enough to fuse."""
    return folded(values, min(values.shape[-1], BLOCK)).min(axis=-1, keepdims=True)


def _loop(count: Array, body: Callable[[Array, Carry], Carry], carry: Carry) -> Carry:
    carry = in_32_bits(carry)
    if not cpu.within_kernel():
        # Under `shard_map`, a carry that starts as a constant must be typed as varying between devices, as `count` is.
        carry = jax.tree.map(lambda array: jnp.where(count > 0, array, array), carry)
    return lax.fori_loop(np.int32(0), count.astype(jnp.int32), body, carry)


def repeat(body: Callable[[Array, Carry], Carry], carry: Carry, rounds: Array) -> Carry:
    """Run `carry = body(i, carry)` for all envs, for `i` below the greatest of their `rounds` (envs,)."""
    step = cpu.loop_body(lambda i, carry: in_32_bits(body(i, carry)))
    return _loop(rounds.max(), step, carry)


def sweep(visit: Callable[[Carry, Any, Array], Carry], carry: Carry, inputs: Any, rounds: Array) -> Carry:
    """Run `carry = visit(carry, inputs, i)` for `i` below each env's own `rounds` (envs,).

    The envs that need any round are gathered into small groups, so the rest pay nothing for them. `visit`
    may be called with a greater `i` than an env needs, and must then change nothing.
    """

    def run(carry: Carry, inputs: Any, rounds: Array) -> Carry:
        return repeat(lambda i, carry: visit(carry, inputs, i), carry, rounds)

    carry, rounds = in_32_bits((carry, rounds))
    if len(rounds) <= 4 * _MIN_GROUP:
        return run(carry, inputs, rounds)
    return only_for(run, carry, (carry, inputs, rounds), rounds)


def only_for(function: Callable[..., Carry], usual: Carry, inputs: tuple[Any, ...], cost: Array) -> Carry:
    """`function(*inputs)` in the envs whose `cost` (envs,) is above 0, and `usual` in the others, which pay nothing.

    A single kernel takes those envs one by one. Elsewhere they go in groups of a like cost.
    """
    usual, cost = in_32_bits((usual, cost.astype(jnp.int32)))
    count, chosen = len(cost), (cost > 0).sum(dtype=jnp.int32)
    envs = jnp.arange(count, dtype=jnp.int32)
    if cpu.within_kernel():

        def next_env(_: Array, last: Array) -> tuple[Array, Carry, Array]:
            env = jnp.where((cost > 0) & (envs > last), envs, count).min()
            return env, function(*jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, env, 1), inputs)), env

        return fill(next_env, usual, np.int32(-1), chosen, axis=0)[0]

    size = min(count, max(_MIN_GROUP, count // 8))
    order = jnp.sort(envs - cost * count, stable=False) % count

    def next_group(number: Array, results: Carry) -> Carry:
        group = lax.dynamic_slice_in_dim(order, number * size, size)
        done = in_32_bits(function(*jax.tree.map(lambda a: take(a, group), inputs)))
        group = jnp.where(take(cost, group) > 0, group, count)
        return jax.tree.map(lambda whole, part: whole.at[group].set(part, mode="drop"), results, done)

    return _loop((chosen + size - 1) // size, next_group, usual)


def fill(
    part: Callable[[Array, Any], tuple[Array, Any, Any]], wholes: Carry, memory: Any, count: Array, axis: int
) -> tuple[Carry, Any]:
    """Write `count` slices into `wholes`, in place. `part(i, memory)` gives where, the slices, and its next memory."""

    def write(i: Array, so_far: tuple[Carry, Any]) -> tuple[Carry, Any]:
        wholes, memory = so_far
        # A kernel copies all that it returns, so the writing stays outside it.
        where, parts, memory = cpu.loop_body(lambda i, memory: in_32_bits(part(i, memory)))(i, memory)
        return jax.tree.map(lambda a, b: lax.dynamic_update_slice_in_dim(a, b, where, axis), wholes, parts), memory

    return _loop(count, write, (wholes, memory))


def in_pieces(piece: Callable[[Array, int], Array], blank: Array, used: Array) -> Array:
    """`piece(0, n)` for a `blank` of (envs, n), where `piece(first, count)` gives some of its columns.

    After the first `used` columns, the result must equal `blank`. A single kernel skips those.
    """
    if not cpu.within_kernel():
        # As the result of a loop, it is computed once, and in one go.
        return repeat(lambda *_: piece(0, blank.shape[1]), blank, jnp.minimum(used, 1))

    def one_more(number: Array, memory: None) -> tuple[Array, Array, None]:
        return number * PIECE, piece(number * PIECE, PIECE), memory

    return fill(one_more, blank, None, pieces(used), axis=1)[0]


def pieces(count: Array) -> Array:
    return (count + PIECE - 1) // PIECE
