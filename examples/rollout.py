"""Drive a few episodes through the Gymnasium API, and draw the last.

python examples/rollout.py [PATH]     # generated scenarios without PATH; writes rollout.png
"""

import sys

import gymnasium as gym
from PIL import Image

import routegym  # noqa: F401  (registers the environments)
from routegym.envs import follow
from routegym.wrappers import Outcome

env = gym.make("routegym/RouteDrive-v0", scenarios=sys.argv[1] if sys.argv[1:] else None, render_mode="rgb_array")
for seed in range(5):
    observation, info = env.reset(seed=seed)
    total, done = 0.0, False
    while not done:
        observation, reward, terminated, truncated, info = env.step(follow(observation))
        total, done = total + reward, terminated or truncated
    name, outcome = env.unwrapped.scenario.name, Outcome(info["outcome"]).name
    print(f"{name}: {outcome}, progress {info['route_progress']:.0%}, return {total:+.2f}")
Image.fromarray(env.render()).save("rollout.png")
