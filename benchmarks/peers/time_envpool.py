"""Prints the steps a second of envpool's highway-fast, for each count of envs: SECONDS THREADS COUNT..."""

import sys
import time

import envpool
import numpy as np

for count in map(int, sys.argv[3:]):
    envs = envpool.make("highway-fast-v0", env_type="gymnasium", num_envs=count, num_threads=int(sys.argv[2]))
    envs.reset()
    actions = np.random.default_rng(0).integers(0, 5, (5, count))
    for seconds in (0.1, float(sys.argv[1])):
        began, steps = time.perf_counter(), 0
        while time.perf_counter() - began < seconds:
            for action in actions:
                envs.step(action)
            steps += len(actions) * count  # a step that resets counts, as it does for routegym
    print(steps / (time.perf_counter() - began))
