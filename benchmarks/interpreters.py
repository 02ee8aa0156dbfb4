"""The envs' speed under several installs, such as two releases of JAX, side by side.

python benchmarks/interpreters.py .venv/bin/python other-venv/bin/python

Each interpreter needs routegym installed. Shares are of the first one's speed in the same round.
"""

import argparse
import contextlib
import functools
import platform
import statistics
import subprocess
import sys
from collections.abc import Callable

import gymnasium as gym
import jax
from timing import random_actions, rate, scanning, side_by_side, spread, stepping, table

from routegym.envs import Simulator

ENV_ID = "routegym/RouteDrive-v0"


def one_env() -> Callable[[], int]:
    env = gym.make(ENV_ID)
    env.reset(seed=0)
    actions = random_actions(200)

    def work() -> int:
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        return len(actions)

    work()
    return work


CASES = {
    "1 env": one_env,
    "64 envs": lambda: stepping(gym.make_vec(ENV_ID, 64)),
    "1,024 envs": lambda: stepping(gym.make_vec(ENV_ID, 1024)),
    "1,024 under scan": lambda: scanning(Simulator(), 1024),
}


def serve() -> None:
    """Say which install this is, then answer each case's name with its steps a second."""
    works = {name: make() for name, make in CASES.items()}
    print(f"Python {platform.python_version()}, jax {jax.__version__}", flush=True)
    for line in sys.stdin:
        print(rate(works[line.strip()]), flush=True)


def ask(worker: subprocess.Popen, case: str) -> float:
    print(case, file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def compare(interpreters: list[str], rounds: int) -> None:
    with contextlib.ExitStack() as stack:
        workers = []
        for interpreter in interpreters:
            command = [interpreter, __file__, "--serve"]
            worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            workers.append(stack.enter_context(worker))
        installs = [worker.stdout.readline().strip() for worker in workers]
        if not all(installs):
            sys.exit(f"{interpreters[installs.index('')]} could not run the envs")
        rows = [[install] for install in installs]
        for case in CASES:
            samplers = {number: functools.partial(ask, worker, case) for number, worker in enumerate(workers)}
            samples = side_by_side(samplers, rounds)
            for number, row in enumerate(rows):
                share = statistics.median(own / first for own, first in zip(samples[number], samples[0], strict=True))
                row.append(f"{spread(samples[number])}, {share:.0%}")
    table(["steps a second", *CASES], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("interpreters", nargs="*", default=[sys.executable])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve()
    else:
        compare(arguments.interpreters, arguments.rounds)
