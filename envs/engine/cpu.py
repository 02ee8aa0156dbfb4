"""Running a small compiled step on the CPU without XLA's hand-overs between threads.

A step is about 200 tiny kernels. By default XLA passes the call, and then those kernels, from thread to thread,
which takes several times as long as the work in a batch of under a hundred envs.

The short cuts are outside JAX's stable interface. Each is tried once on a tiny function, and left out if it fails.
"""

import contextvars
import functools
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from routegym.arrays import Array

_SMALL_CALL = {"xla_cpu_small_call": "true", "inlineable": "false"}
# This pass splits loops between threads. Inside one kernel, that aborts the process on some releases.
_ONE_THREAD = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
# Passing NaNs on would cost a tenth of a step, and level 3 compiles more slowly for no gain.
_TUNING = {"xla_cpu_enable_fast_min_max": True, "xla_backend_optimization_level": 2, "xla_cpu_prefer_vector_width": 512}
# XLA hands large sums to a library, which one kernel cannot call. Releases that do not have no such option.
_NO_LIBRARY = {"xla_cpu_experimental_ynn_fusion_type": ""}
# XLA leaves others, such as sort and scatter, to its runtime, which one kernel cannot call.
_SIMPLE_OPERATIONS = """
    abs add and argmax argmin atan2 broadcast_in_dim ceil clamp concatenate convert_element_type copy cos
    custom_jvp_call div dynamic_slice eq exp expm1 floor gather ge gt integer_pow iota is_finite jit le log log1p
    logistic lt max min mul ne neg not or pad pow reduce_and reduce_max reduce_min reduce_or reduce_sum rem reshape rev
    round rsqrt select_n sign sin slice split sqrt square squeeze stack stop_gradient sub tan tanh tile transpose
    unstack xor
"""
_SIMPLE = frozenset(_SIMPLE_OPERATIONS.split())

_within_kernel = contextvars.ContextVar("within_kernel", default=False)


@functools.cache
def device() -> Any:
    """A CPU device that computes on the calling thread. It is ours alone, so no JAX setting has to change."""
    try:
        from jaxlib.xla_client import make_cpu_client

        client: Any = make_cpu_client(asynchronous=False)
        own = client.devices()[0]
        _probe(_doubled, own, {})
    except Exception as error:
        _warn("a device that computes on the calling thread", error)
        return jax.local_devices(backend="cpu")[0]
    return own


def within_kernel() -> bool:
    """Whether what is being traced will be part of a single kernel."""
    return _within_kernel.get()


def loop_body(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, as a kernel of its own if it is being traced within `jit` below, and otherwise as it is.

    XLA refuses to make one kernel of a loop with a long body, unless that body is itself one kernel.
    """
    return _marked(function) if within_kernel() else function


def jit(function: Callable[..., Any], one_kernel: bool = True) -> Callable[..., Any]:
    """`jax.jit(function)` for `device()`. To be `one_kernel`, it must not scatter, or meet a NaN."""
    # Otherwise an argument that is now a NumPy array and now a JAX one would have it compiled twice.
    on_device = functools.partial(jax.jit, in_shardings=jax.device_put(0, device()).sharding)
    if not one_kernel:
        return on_device(function)
    if not _has_single_kernels():
        return on_device(function, compiler_options=_tuning())

    def as_kernel(*arguments: Any) -> Any:
        token = _within_kernel.set(True)
        try:
            return function(*arguments)
        finally:
            _within_kernel.reset(token)

    return on_device(_marked(as_kernel), compiler_options=_tuning() | _ONE_THREAD | _no_library())


def fits_one_kernel(program: Any) -> bool:
    """Whether a jaxpr has only operations that are known to compile inside a single kernel."""
    for equation in program.eqns:
        values = jax.tree.leaves(equation.params, is_leaf=lambda value: hasattr(value, "eqns"))
        inner = [value for value in values if hasattr(value, "eqns")]
        if equation.primitive.name not in _SIMPLE or not all(map(fits_one_kernel, inner)):
            return False
    return True


def _marked(function: Callable[..., Any]) -> Callable[..., Any]:
    from jax.experimental.xla_metadata import set_xla_metadata

    inner = jax.jit(function)

    def marked(*arguments: Any) -> Any:
        results, structure = jax.tree.flatten(inner(*arguments))
        results[0] = set_xla_metadata(results[0], **_SMALL_CALL)  # the mark goes on the call that made this result
        return jax.tree.unflatten(structure, results)

    return marked


@functools.cache
def _has_single_kernels() -> bool:
    try:
        program = _probe(_marked(_doubled), device(), _ONE_THREAD)
        if not any(" call(" in line and "xla_cpu_small_call" in line for line in program.splitlines()):
            raise RuntimeError("XLA dropped the marked call")
    except Exception as error:
        _warn("compiling a step into one kernel", error)
        return False
    return True


@functools.cache
def _tuning() -> dict[str, Any]:
    try:
        _probe(_doubled, device(), _TUNING)
    except Exception as error:
        _warn("the compiler's tuning options", error)
        return {}
    return _TUNING


@functools.cache
def _no_library() -> dict[str, Any]:
    try:
        _probe(_doubled, device(), _NO_LIBRARY)
    except Exception:
        return {}
    return _NO_LIBRARY


def _doubled(values: Array) -> Array:
    return values + values


def _probe(doubled: Callable[[Array], Array], target: Any, options: dict[str, Any]) -> str:
    """Compile and run a form of `_doubled` on `target`, and return the optimised program. Raises if it fails."""
    values = jax.device_put(np.array([1, 2], np.float32), target)
    compiled = jax.jit(doubled, compiler_options=options).lower(values).compile()
    if (result := np.asarray(compiled(values)).tolist()) != [2, 4]:
        raise RuntimeError(f"twice [1, 2] came out as {result}")
    return compiled.as_text() or ""


def _warn(short_cut: str, error: Exception) -> None:
    warnings.warn(
        f"routegym's fast path is partly unavailable: jax {jax.__version__} does not allow {short_cut} "
        f"({type(error).__name__}: {error}). The envs give the same results, more slowly.",
        RuntimeWarning,
        stacklevel=2,
    )
