"""Named tuples of arrays as trees, without JAX."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from routegym.arrays import Array, namespace


def mapped(function: Callable[..., Any], *trees: Any) -> Any:
    """A tree of `function` of the corresponding leaves. `None` stays."""
    if not isinstance(trees[0], tuple):
        return None if trees[0] is None else function(*trees)
    fields = [mapped(function, *nodes) for nodes in zip(*trees, strict=True)]
    return type(trees[0])(*fields) if hasattr(trees[0], "_fields") else tuple(fields)


def leaves(tree: Any) -> Iterator[Array]:
    if isinstance(tree, tuple):
        for node in tree:
            yield from leaves(node)
    elif tree is not None:
        yield tree


def select(mask: Array, chosen: Any, other: Any) -> Any:
    """For each element of a batch, its part of `chosen` where `mask` (...) is true, else its part of `other`."""
    if isinstance(mask, bool | np.bool_):
        return chosen if mask else other

    def either(a: Array, b: Array) -> Array:
        return namespace(mask, a, b).where(mask.reshape(mask.shape + (1,) * (np.ndim(a) - mask.ndim)), a, b)

    return mapped(either, chosen, other)


def put_padded(batch: np.ndarray, row: Any, values: np.ndarray) -> None:
    """Write a row of a batch. Where the row's last axis is the longer, the first value is repeated."""
    if values.shape == batch[row].shape:
        batch[row] = values
    else:
        batch[row, ..., : values.shape[-1]] = values
        batch[row, ..., values.shape[-1] :] = values[..., :1]
