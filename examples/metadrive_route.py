"""The route reward on MetaDrive, driven by MetaDrive's own driver.

python examples/metadrive_route.py     # needs the metadrive and plot extras; writes metadrive.png
"""

from metadrive import MetaDriveEnv
from metadrive.engine.base_engine import BaseEngine
from metadrive.policy.idm_policy import IDMPolicy

from routegym.wrappers import Outcome, RouteReward, plot_episode

BaseEngine.try_pull_asset = staticmethod(lambda: None)  # skips a download that only rendering needs

env = RouteReward(MetaDriveEnv({"map": "XO", "traffic_density": 0.0, "agent_policy": IDMPolicy}))
observation, info = env.reset(seed=0)
while not info["outcome"]:
    observation, reward, terminated, truncated, info = env.step([0.0, 0.0])  # IDMPolicy ignores the action
print(f"{Outcome(info['outcome']).name}, progress {info['route_progress']:.0%}")
plot_episode(env, "metadrive.png")
env.close()
