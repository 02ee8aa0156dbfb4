"""A user's mistakes fail mypy, and a correct program passes it."""

import re
import shutil

import pytest
from helpers import ROOT

mypy = pytest.importorskip("mypy.api")

PROGRAM = """
import gymnasium as gym
import jax
import routegym
from routegym.envs import DriveEnv, Pool, RouteDriveEnv, RouteDriveVectorEnv, Simulator, StepContext
from routegym.reward import RewardConfig
from routegym.scenarios import generate, load
from routegym.wrappers import RouteReward, VectorRouteReward

def ahead(context: StepContext) -> jax.Array:
    context.road_user(3)  # wrong
    context.road_users(3).position  # wrong
    return context.route_ahead([5.0, 10.0]) * context.pose.speed

env = gym.make("CartPole-v1")
scenarios = routegym.scenarios.generate(3)
simulator = Simulator(scenarios, observe=ahead, terms={"ahead": ahead}, goal_bonus=2, max_distance=None)
state, observation = simulator.reset([0, 1])
state, step = simulator.step(state, simulator.expert_action(state))
routegym.evaluate("expert", "a/folder", failure_penalty=0.5).success_rate
RouteReward(env, goal_bonus=2.0), RouteDriveEnv(scenarios, pool_size=3), RewardConfig(goal_bonus=2.0)

routegym.evalute  # wrong
routegym.envs.Simulater  # wrong
step.rewards  # wrong
Simulator(goal_bonnus=2)  # wrong
Simulator(goal_bonus="2")  # wrong
Simulator(5)  # wrong
Simulator(observe="lidar")  # wrong
Simulator(dynamics=ahead)  # wrong
Pool(scenarios, terminate_off_route=0.5)  # wrong
DriveEnv(goal_bonus=2)  # wrong
RouteDriveVectorEnv(8, max_distanse=3)  # wrong
RouteReward(env, goal_bonnus=2)  # wrong
VectorRouteReward(gym.make_vec("CartPole-v1"), failure_penalty="high")  # wrong
RewardConfig(goal_bonnus=2)  # wrong
routegym.evaluate("folow")  # wrong
routegym.evaluate("follow", batchsize=3)  # wrong
generate("3")  # wrong
load("a/folder", ego="all")  # wrong
"""


@pytest.mark.slow
def test_mypy_flags_each_mistake_and_nothing_else(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "core", tmp_path / "routegym")  # laid out as installed, however it is installed here
    for folder in ("envs", "metrics", "reward", "scenarios", "wrappers"):
        shutil.copytree(ROOT / folder, tmp_path / "routegym" / folder)
    (tmp_path / "program.py").write_text(PROGRAM)
    monkeypatch.chdir(tmp_path)
    report, *_ = mypy.run(
        ["program.py", "--follow-imports", "silent", "--cache-dir", str(ROOT / ".mypy_cache" / "user")]
    )
    flagged = {PROGRAM.splitlines()[int(line) - 1] for line in re.findall(r"program.py:(\d+): error", report)}
    assert flagged == {line for line in PROGRAM.splitlines() if line.endswith("# wrong")}
