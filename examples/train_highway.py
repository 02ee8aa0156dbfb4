"""Stable-Baselines3's PPO on highway-env's continuous intersection, under the route reward.

    python examples/train_highway.py [--steps N] [--seed S]     # needs the `sb3` and `highway` extras

The env's own reward pays for arriving at any exit. Under `RouteReward`, only the left turn pays.
"""

import argparse
import collections

import gymnasium as gym
import highway_env  # noqa: F401  (registers the environments)
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv

from routegym.wrappers import Outcome, RouteObservation, RouteReward


def make_env():
    # The env's default of one decision a second is too slow to steer by, and light traffic runs much faster.
    config = {"policy_frequency": 5, "initial_vehicle_count": 2, "spawn_probability": 0.03}
    return RouteObservation(RouteReward(gym.make("intersection-v1", config=config)))


def endings(policy, episodes):
    env, counts = make_env(), collections.Counter()
    for seed in range(episodes):
        observation, info = env.reset(seed=10_000 + seed)
        while not info["outcome"]:
            observation, *_, info = env.step(policy(env, observation))
        counts[Outcome(info["outcome"]).name.lower()] += 1
    return dict(counts.most_common())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=40_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--episodes", type=int, default=40, help="to evaluate on")
    args = parser.parse_args()

    torch.set_num_threads(1)
    envs = make_vec_env(make_env, n_envs=2, seed=args.seed, vec_env_cls=SubprocVecEnv)
    settings = {"n_steps": 256, "learning_rate": 1e-3, "gamma": 0.97, "policy_kwargs": {"log_std_init": -1.0}}
    model = PPO("MultiInputPolicy", envs, seed=args.seed, device="cpu", verbose=1, **settings)
    model.learn(args.steps, log_interval=10)
    envs.close()
    print("trained:", endings(lambda _, seen: model.predict(seen, deterministic=True)[0], args.episodes))
    print("random: ", endings(lambda env, _: env.action_space.sample(), args.episodes))
