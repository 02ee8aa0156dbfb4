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

# The short cuts below are outside JAX's stable interface, so only releases they are tested on get them.
_TESTED = jaxlib.__version__.startswith("0.10.")


@functools.cache
def device() -> Any:
    """A CPU device that computes on the calling thread. It is ours alone, so no JAX setting has to change."""
    if not _TESTED:
        return jax.local_devices(backend="cpu")[0]
    client: Any = xla_client.make_cpu_client(asynchronous=False)
    return client.devices()[0]


def one_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit(function)`, compiled into a single kernel. It must not scatter, or meet a NaN.

    It must return two arrays: XLA would try to split a call with a lone result between threads, and fail.
    """
    inner = jax.jit(function)

    def marked(*arguments: Any) -> Any:
        first, second = inner(*arguments)
        return set_xla_metadata(first, xla_cpu_small_call="true", inlineable="false"), second

    # Passing NaNs on would cost a tenth of a step, and level 3 compiles more slowly for no gain.
    options = {"xla_cpu_enable_fast_min_max": True, "xla_backend_optimization_level": 2}
    return jax.jit(marked, compiler_options=options) if _TESTED else inner
