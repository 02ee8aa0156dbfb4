"""The built-in source for MetaDrive. It never imports MetaDrive."""

import math
import sys
from typing import Any

import gymnasium as gym
import numpy as np

from routegym.route import Route
from routegym.state import SimulatorState
from routegym.wrappers.amendments import Amendment
from routegym.wrappers.sources.reading import SEVERAL_AGENTS, Reading
from routegym.wrappers.sources.simulator import SimulatorSource

_FASTEST_M_S = 60.0  # above any of its vehicles, and those of the recordings that it replays


def is_metadrive_env(env: gym.Env) -> bool:
    return isinstance(env.unwrapped, getattr(sys.modules.get("metadrive.envs.base_env"), "BaseEnv", ()))


class MetaDriveSource(SimulatorSource):
    """The route of the agent's navigation, and MetaDrive's own word on crashes, leaving the road and arriving."""

    def __init__(self, env: gym.Env):
        core: Any = env.unwrapped
        if core.is_multi_agent:
            raise ValueError(f"env is a multi-agent {type(core).__name__}, and {SEVERAL_AGENTS}")

    def start(self, env: Any, max_distance: float | None) -> tuple[Route, SimulatorState]:
        from routegym.wrappers.sources.metadrive_roads import agent_route  # loads SciPy

        core = env.unwrapped
        self._car = core.agent
        self._keeps_to_road = core.config.get("out_of_road_done", True)
        self._longest_step = _FASTEST_M_S * core.config["decision_repeat"] * core.config["physics_world_step_size"]
        self._xy, self._steps = np.array(self._car.position), core.episode_step
        route = agent_route(core)
        self._take(route, self.read(env, {}).xy)
        return route, self.state

    def read(self, env: Any, info: dict[str, Any]) -> Reading:
        arrived = info.get("arrive_dest", False)
        xy, steps = np.array(self._car.position), env.unwrapped.episode_step
        jumped = math.dist(xy, self._xy) > (steps - self._steps) * self._longest_step
        self._xy, self._steps = xy, steps
        self._reading = Reading(
            xy=xy,
            valid=True,
            collided=info.get("crash", False),
            off_road=self._keeps_to_road and not arrived and info.get("out_of_road", False),
            arrived=arrived,
            in_goal=True,
            yaw=self._car.heading_theta,
            amendment=Amendment(jumped=True) if jumped else None,
        )
        return self._reading
