"""Sharing compiled functions between envs, and letting them go.

JAX keeps a function's machine code, tens of megabytes for a step, for as long as the function lives. So each set of
settings and shapes gets a function of its own, which lives while an env holds it or while it is among the latest.
"""

import collections
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import jax

_KEPT = 8  # functions kept after their last user has gone, for a program that makes the same envs again and again

_in_use: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()
_latest: collections.deque[Any] = collections.deque(maxlen=_KEPT)


def shared(make: Callable[..., Any], *settings: Hashable, arrays: Any) -> Any:
    """`make(*settings)`, a new jitted function, or the one already made for these settings and arrays' shapes."""
    leaves, structure = jax.tree.flatten(arrays)
    key = make, settings, structure, tuple(leaf.shape for leaf in leaves)
    function = _in_use.get(key)
    if function is None:
        function = _in_use[key] = make(*settings)
    if function not in tuple(_latest):  # a copy, as another thread may be adding to it
        _latest.append(function)
    return function
