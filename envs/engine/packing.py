"""A pytree of batched arrays as two float32 matrices, since each array that is passed to XLA has a cost."""

import math
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from routegym.arrays import Array

Tree = TypeVar("Tree")


class Packed(NamedTuple):
    rows: Array  # (numbers, envs): the fields that NumPy works on
    rest: Array  # (envs, numbers): the others, with each env's together


class _Field(NamedTuple):
    shape: tuple[int, ...]  # for one env
    dtype: Any
    span: slice  # in its matrix


class Packing(Generic[Tree]):
    """The places that each field takes among an env's numbers, derived from an example of the tree.

    The fields up to and with `last_row`, which is one of the example's, go into `Packed.rows`.
    """

    def __init__(self, example: Tree, last_row: Any):
        leaves, self._structure = jax.tree.flatten(example)
        count = 1 + [leaf is last_row for leaf in leaves].index(True)
        self._rows, self._rest = _laid_out(leaves[:count]), _laid_out(leaves[count:])
        self.sizes = Packed(self._rows[-1].span.stop, self._rest[-1].span.stop)
        places = [field.span if field.shape else field.span.start for field in self._rows + self._rest]
        self.at: Any = jax.tree.unflatten(self._structure, places)
        """The same tree with each field's place in its matrix or, if it has several numbers for each env, its slice."""

    def pack(self, tree: Tree) -> Packed:
        columns = [leaf.reshape(len(leaf), -1).astype(jnp.float32) for leaf in jax.tree.leaves(tree)]
        count = len(self._rows)
        return Packed(jnp.concat([column.T for column in columns[:count]]), jnp.concat(columns[count:], axis=1))

    def unpack(self, packed: Packed) -> Tree:
        columns = [packed.rows[field.span].T for field in self._rows]
        columns += [packed.rest[:, field.span] for field in self._rest]
        fields = zip(columns, self._rows + self._rest, strict=True)
        leaves = [column.reshape(-1, *field.shape).astype(field.dtype) for column, field in fields]
        return jax.tree.unflatten(self._structure, leaves)


def _laid_out(leaves: list[Any]) -> list[_Field]:
    fields, first = [], 0
    for leaf in leaves:
        shape = leaf.shape[1:]
        fields.append(_Field(shape, leaf.dtype, slice(first, first + math.prod(shape))))
        first += math.prod(shape)
    return fields
