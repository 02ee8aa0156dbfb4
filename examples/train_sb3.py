"""Stable-Baselines3's PPO on the native batch. Needs the `sb3` extra.

python examples/train_sb3.py [--scenarios PATH] [--steps N] [--seed S] [--out FILE] [--json]
"""

import argparse
import itertools
import json
from pathlib import Path

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

import routegym
from routegym.envs.sb3 import RouteDriveVecEnv
from routegym.scenarios import generate, load

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--scenarios", help="a file, folder or pack; some recordings are held out to test")
parser.add_argument("--steps", type=int, default=3_000_000)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--out", help="the model's file, with its observation scaling beside it; by default, new in runs/")
parser.add_argument("--json", action="store_true", help="print only the final evaluation")
args = parser.parse_args()

scenarios = load(args.scenarios, "recorded") if args.scenarios else generate(1400, args.seed)
train, test = scenarios.split(test_share=0.25, seed=args.seed)
torch.set_num_threads(1)  # a network this small gains nothing from more
env = VecNormalize(RouteDriveVecEnv(256, train), gamma=0.98)
settings = {"n_steps": 32, "batch_size": 1024, "n_epochs": 3, "gamma": 0.98, "gae_lambda": 0.9}
model = PPO(
    "MlpPolicy",
    env,
    learning_rate=lambda left: 2e-3 * left,
    policy_kwargs={"log_std_init": -0.7},
    seed=args.seed,
    device="cpu",
    verbose=0 if args.json else 1,
    **settings,
)
model.learn(args.steps, log_interval=25)
out = Path(args.out or next(name for n in itertools.count(1) if not Path(name := f"runs/sb3-{n}.zip").exists()))
model.save(out)
np.savez(out.with_suffix(".scaling.npz"), mean=env.obs_rms.mean, variance=env.obs_rms.var)

trained = routegym.evaluate(lambda seen: model.predict(env.normalize_obs(seen), deterministic=True)[0], test)
random = routegym.evaluate("random", test)
report = {"success_rate": trained.success_rate, "random_success_rate": random.success_rate, "episodes": len(test)}
print(json.dumps(report) if args.json else f"trained: {trained}\nrandom:  {random}\nwrote {out}")
