"""Route rewards for driving agents, on Gymnasium and JAX. Importing this registers the environments."""

from routegym import interrupts

if interrupts.is_command():  # Python runs this file before the command's own code, and its imports take a while
    interrupts.exit_on_signals()

import importlib
from typing import TYPE_CHECKING, Any

import gymnasium

from routegym.route import Route
from routegym.state import Paths, RoadUsers, SimulatorState

if TYPE_CHECKING:
    from routegym import envs, metrics, reward, scenarios, wrappers
    from routegym.envs.evaluation import evaluate

__all__ = [
    "Paths",
    "RoadUsers",
    "Route",
    "SimulatorState",
    "envs",
    "evaluate",
    "metrics",
    "reward",
    "scenarios",
    "wrappers",
]

for _name in ("Drive", "RouteDrive"):
    gymnasium.register(
        f"routegym/{_name}-v0",
        entry_point=f"routegym.envs:{_name}Env",
        vector_entry_point=f"routegym.envs:{_name}VectorEnv",
    )


def _on_use(name: str) -> Any:
    # Loaded on use, so that a program that only wraps its own env does not import JAX.
    if name == "evaluate":
        return importlib.import_module("routegym.envs.evaluation").evaluate
    if name in ("envs", "metrics", "reward", "scenarios", "wrappers"):
        return importlib.import_module(f"routegym.{name}")
    raise AttributeError(f"module 'routegym' has no attribute {name!r}")


if not TYPE_CHECKING:  # a checker that saw this would allow any attribute
    __getattr__ = _on_use
