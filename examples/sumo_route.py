"""The route reward on SUMO: an agent chooses the speed of one car across a small grid.

python examples/sumo_route.py     # needs the sumo and plot extras; writes grid.net.xml and sumo.png
"""

import subprocess

import gymnasium as gym
import libsumo
import sumo

from routegym.wrappers import Outcome, RouteReward, SumoSource, plot_episode


class Grid(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(15)  # speeds, in m/s

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        libsumo.start(["sumo", "--net-file=grid.net.xml", "--no-step-log"])
        libsumo.route.add("across", libsumo.simulation.findRoute("A0B0", "B2C2").edges)
        libsumo.vehicle.add("ego", "across")
        return 0, {}

    def step(self, action):
        libsumo.vehicle.setSpeed("ego", float(action))
        libsumo.simulationStep()
        gone = "ego" in libsumo.simulation.getArrivedIDList()
        return 0 if gone else round(libsumo.vehicle.getSpeed("ego")), 0.0, gone, False, {}

    def close(self):
        libsumo.close()


netgenerate = f"{sumo.SUMO_HOME}/bin/netgenerate"
subprocess.run(
    [netgenerate, "--grid", "--grid.number=3", "--default.lanenumber=2", "--output-file=grid.net.xml"], check=True
)

env = RouteReward(Grid(), SumoSource("ego"))
observation, info = env.reset(seed=0)
while not info["outcome"]:
    observation, reward, terminated, truncated, info = env.step(10)
print(f"{Outcome(info['outcome']).name}, progress {info['route_progress']:.0%}")
plot_episode(env, "sumo.png")
env.close()
