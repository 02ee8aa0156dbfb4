"""The built-in source for MetaDrive. It never imports MetaDrive."""

import sys
from typing import Any

import gymnasium as gym
import numpy as np

from routegym.route import Route
from routegym.state import SimulatorState
from routegym.wrappers.sources.reading import SEVERAL_AGENTS, Reading
from routegym.wrappers.sources.simulator import SimulatorSource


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
        route = agent_route(core)
        self._take(route, self.read(env, {}).xy)
        return route, self.state

    def read(self, env: Any, info: dict[str, Any]) -> Reading:
        arrived = info.get("arrive_dest", False)
        self._reading = Reading(
            xy=np.array(self._car.position),
            valid=True,
            collided=info.get("crash", False),
            off_road=self._keeps_to_road and not arrived and info.get("out_of_road", False),
            arrived=arrived,
            in_goal=True,
            yaw=self._car.heading_theta,
        )
        return self._reading
