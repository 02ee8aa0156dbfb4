"""The nearest few of a run of records, without the sort that XLA is slow at."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp

from routegym.arrays import Array
from routegym.envs.engine.ragged import Records, Runs, ranked, row_min, select, settled, sweep

_NONE = 2**31 - 1
_FEW = 24  # up to this many, repeated minima beat counting ranks


class Nearest(NamedTuple):
    """Each field is (envs, k)."""

    index: Array  # in the run; 0 where not `present`
    present: Array
    at_zero: Array


def nearest(
    records: Records,
    squared_distances: Callable[[Any, list[Array]], Array],
    inputs: Any,
    k: int,
    within: float,
    usual: int,
    most: int,
    limit: int,
    ordered: bool,
) -> Nearest:
    """The `k` records of each env's run that are nearest, and `within` a distance.

    Args:
        records: The runs.
        squared_distances: A function of `inputs` and the fields of some records (envs, n); infinite to leave one out.
        inputs: Arrays with the envs on their first axis.
        k: How many.
        within: A distance.
        usual: How many records are looked at in one go. Only envs with a longer run pay for the rest.
        most: The longest run.
        limit: A power of two that no run can ever exceed. Distances are compared to 23 bits less its own.
        ordered: Whether the nearest must come first.
    """
    width, bits = usual if ordered else min(k, most), (limit - 1).bit_length()

    def keys(inputs: Any, runs: Runs, skipped: Array) -> Array:
        index = skipped + jnp.arange(width)
        squared = squared_distances(inputs, records._replace(runs=runs).window(skipped, width))
        # XLA keeps the result of a square root, and so reads the bank in this same loop without a copy.
        distance = jnp.sqrt(jnp.where(index < runs.length[:, None], squared, jnp.inf))
        return ranked(distance, index & (limit - 1), bits)

    def with_more(best: Array, given: tuple[Any, Runs], round_: Array) -> Array:
        inputs, runs = given
        skipped = (round_ + 1) * width
        merged = _smallest(jnp.concat([best, keys(inputs, runs, skipped)], axis=1), k)
        return merged if ordered else select(skipped < runs.length, merged, best)

    best = keys(inputs, records.runs, 0)
    best = _smallest(best, k) if ordered else _padded(best, k)
    if most > width:
        best = sweep(with_more, best, (inputs, records.runs), jnp.maximum(records.runs.length - 1, 0) // width)
    present = best < ranked(jnp.float32(within), 0, bits)
    return Nearest(settled(jnp.where(present, best & (limit - 1), 0)), present, best < limit)


def _padded(keys: Array, k: int) -> Array:
    return jnp.pad(keys, ((0, 0), (0, k - keys.shape[1])), constant_values=_NONE)


def _smallest(keys: Array, k: int) -> Array:
    """The `k` least of each row's distinct keys, in order."""
    keys, count = settled(keys), min(k, keys.shape[1])
    if count > _FEW:
        rank = settled((keys[:, :, None] < keys[:, None, :]).sum(axis=1, dtype=jnp.int32))
        least = jnp.where(rank[:, :, None] == jnp.arange(count), keys[:, :, None], _NONE).min(axis=1)
        return settled(_padded(least, k))
    found = [row_min(keys)]
    for _ in range(count - 1):
        found.append(row_min(jnp.where(keys > found[-1], keys, _NONE)))
    return settled(_padded(jnp.concat(found, axis=1), k))
