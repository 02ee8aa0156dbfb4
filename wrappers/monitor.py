"""Stable-Baselines3's `Monitor`, when `make_vec_env(wrapper_class=...)` has put it inside our wrapper."""

import sys
from types import SimpleNamespace
from typing import Any

import gymnasium as gym


class InnerMonitor:
    """Shows a `Monitor` the steps that leave our wrapper, in place of those that reach it."""

    def __init__(self, monitor: Any):
        self._monitor = monitor
        monitor.step = monitor.env.step

    @classmethod
    def inside(cls, env: gym.Env) -> "InnerMonitor | None":
        kind = getattr(sys.modules.get("stable_baselines3.common.monitor"), "Monitor", ())
        while isinstance(env, gym.Wrapper):
            if isinstance(env, kind):
                return cls(env)
            env = env.env
        return None

    def record(self, step: tuple[Any, float, bool, bool, dict[str, Any]]) -> None:
        """Log a step. At the end of an episode, this adds `"episode"` to its info."""
        monitor, env = self._monitor, self._monitor.env
        monitor.env = SimpleNamespace(step=lambda _: step)
        try:
            type(monitor).step(monitor, None)
        finally:
            monitor.env = env
