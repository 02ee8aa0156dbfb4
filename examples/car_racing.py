"""The route reward on a simulator that knows nothing of routegym: a scripted lap of Gymnasium's CarRacing.

    python examples/car_racing.py     # needs gymnasium[box2d] and the plot extra; writes car_racing.png

For your own simulator, change `make_env`.
"""

import gymnasium as gym
import numpy as np

from routegym.wrappers import Outcome, RouteObservation, RouteReward, Waypoints, plot_episode


def make_env():
    source = Waypoints(
        route=lambda env: [point[2:] for point in env.unwrapped.track],
        position=lambda env: tuple(env.unwrapped.car.hull.position),
        heading=lambda env: env.unwrapped.car.hull.angle + np.pi / 2,
        width=16.0,  # the tarmac's 13.3 m, and its kerbs
        arrived="lap_finished",  # the env ends a lap a few metres short of the line
    )
    env = gym.make("CarRacing-v3", max_episode_steps=3000)
    return RouteObservation(RouteReward(env, source))


def drive(env, observation, cruise=35.0):
    """Steer at the route 8 m ahead, and slow down when it bends."""
    ahead, left = observation["route"][:8], observation["route"][8:16]
    bearing = np.arctan2(left, ahead)
    excess = np.hypot(*env.unwrapped.car.hull.linearVelocity) - cruise * (1 - 0.4 * min(abs(bearing[4]), 1))
    return np.array([np.clip(-bearing[2], -1, 1), 0.2 * (excess < 0), 0.3 * (excess > 3)], np.float32)


if __name__ == "__main__":
    env = make_env()
    observation, info = env.reset(seed=0)
    while not info["outcome"]:
        observation, reward, terminated, truncated, info = env.step(drive(env, observation))
    print(f"{Outcome(info['outcome']).name}, progress {info['route_progress']:.0%}")
    plot_episode(env, "car_racing.png")
