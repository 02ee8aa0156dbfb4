"""Running a small compiled step on the CPU without XLA's hand-overs between threads.

A step is about 200 tiny kernels. By default XLA passes the call, and then those kernels, from thread to thread,
which takes several times as long as the work in a batch of under a hundred envs.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jaxlib
from jax.experimental.xla_metadata import set_xla_metadata
from jaxlib import xla_client

# The two short cuts below are outside JAX's stable interface, so only releases they are tested on get them.
_TESTED = jaxlib.__version__.startswith("0.10.")


@functools.cache
def device() -> Any:
    """A CPU device that computes on the calling thread. It is ours alone, so no JAX setting has to change."""
    if not _TESTED:
        return jax.local_devices(backend="cpu")[0]
    client: Any = xla_client.make_cpu_client(asynchronous=False)
    return client.devices()[0]


def one_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit(function)`, compiled into a single kernel. It returns one array, and must not scatter."""
    # XLA would try to split a call with a lone result between threads, and fail; a second result prevents that.
    inner = jax.jit(lambda *arguments: (result := function(*arguments), result[:1]))

    def marked(*arguments: Any) -> Any:
        result, spare = inner(*arguments)
        return set_xla_metadata(result, xla_cpu_small_call="true", inlineable="false"), spare

    compiled = jax.jit(marked) if _TESTED else inner
    return lambda *arguments: compiled(*arguments)[0]
