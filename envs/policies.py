"""What `evaluate` accepts as a policy, and how one with memory learns that its episodes begin."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

from routegym.envs.drivers import follow

Policy: TypeAlias = Callable[..., Any] | Literal["follow", "expert", "log", "random"]
Act: TypeAlias = Callable[[Any, np.ndarray], Any]
"""From a batch of observations, and which of them are an episode's first, to actions."""

POLICIES = ("follow", "expert", "log", "random")


def actor(policy: Policy, count: int, seed: int) -> Act:
    """The policy, for batches of `count` envs."""
    if callable(policy):
        return _told_of_starts(policy)
    if policy == "follow":
        return lambda observation, _: follow(observation)
    if policy == "random":
        rng = np.random.default_rng(seed)
        return lambda *_: rng.uniform(-1, 1, (count, 2))
    return lambda *_: np.zeros((count, 2), np.float32)  # the step itself drives


def _told_of_starts(policy: Callable[..., Any]) -> Act:
    if "episode_start" in _signature(policy).parameters:
        return lambda observation, starts: policy(observation, episode_start=starts)
    reset = getattr(policy, "reset", None)
    if not callable(reset):
        return lambda observation, _: policy(observation)
    if not _takes_a_mask(reset):
        advice = "each env begins its episodes at its own time, so write reset(mask), or take episode_start"
        warnings.warn(f"the policy's reset is not called, as it takes no mask: {advice}", stacklevel=4)
        return lambda observation, _: policy(observation)

    def act(observation: Any, starts: np.ndarray) -> Any:
        if starts.any():
            reset(starts)
        return policy(observation)

    return act


def _takes_a_mask(reset: Callable[..., Any]) -> bool:
    """Whether it needs one argument, or has a first one named `mask`. So `reset(seed=None)` gets no mask for a seed."""
    signature = _signature(reset)
    try:
        (name,) = signature.bind(None).arguments
    except TypeError:
        return False
    parameter = signature.parameters[name]
    return "mask" in name or (parameter.default is parameter.empty and parameter.kind != parameter.VAR_POSITIONAL)


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):  # as for some compiled functions
        return inspect.Signature()
