"""The training results of docs/training.md, over three seeds. All of it takes about half an hour on two cores.

python benchmarks/training.py [--out FOLDER] [SECTION...]     # finished runs in FOLDER are not repeated
"""

import argparse
import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from timing import DATA, ROOT, figure, python, table

from routegym import checks, evaluate
from routegym.scenarios import generate, load

SEEDS = (0, 1, 2)
REWARDS = {"route": ("route reward", "#2a9d67"), "goal": ("goal bonus alone", "#d1495b")}
_SMALL = "--envs 64 --epochs 4 "
SETTINGS = {
    "short horizon": _SMALL + "--horizon 32 --minibatch 512 --learning-rate 1.5e-3 --discount 0.95 --gae-lambda 0.9",
    "long horizon": _SMALL + "--horizon 64 --minibatch 1024 --learning-rate 1e-3",
    "the defaults": "",
}
SHAPING_STEPS = 3_000_000
TEST_SIZE = 4200


def run(folder, script, *options):
    """A run's report, with the whole process's seconds, and its learning curve."""
    report, curve = folder / "report.json", folder / "curve.json"
    if not report.exists():
        folder.mkdir(parents=True, exist_ok=True)
        began = time.monotonic()
        printed = python(ROOT / "examples" / script, "--json", *options)
        report.write_text(json.dumps(json.loads(printed) | {"seconds": time.monotonic() - began}))
    return json.loads(report.read_text()), json.loads(curve.read_text()) if curve.exists() else []


def ppo(out, name, seed, *options):
    return run(folder := out / f"{name}-{seed}", "train_ppo.py", "--seed", seed, "--out", folder, *options)


def outcomes(report):
    rates = {name: report["rates"][name]["value"] for name in ("goal", "collision", "time_limit")}
    return [report["episodes"], *(f"{rate:.1%}" for rate in (*rates.values(), abs(1 - sum(rates.values()))))]


OUTCOMES = ["test scenarios", "goal", "collision", "time limit", "off road or route"]
BASELINES = {"goal, `follow`": "follow", "goal, coasting": lambda observation: np.zeros((len(observation), 2))}


def baselines(scenarios):
    return [f"{evaluate(policy, scenarios).success_rate:.1%}" for policy in BASELINES.values()]


def defaults(out):
    rows, others = [], baselines(generate(TEST_SIZE, 2**31))  # the example's test seed
    for seed in SEEDS:
        report, curve = ppo(out, "default", seed)
        early = [point["success_rate"] for point in curve if point["seconds"] <= 60] or [0]
        policy = out / f"default-{seed}" / "policy.safetensors"
        tested, _ = ppo(out, "tested", seed, "--load", policy, "--test-size", TEST_SIZE)
        rows.append([seed, f"{report['seconds']:.0f}", f"{early[-1]:.1%}", *outcomes(tested), *others])
    table(["seed", "seconds", "goal at 60 s", *OUTCOMES, *BASELINES], rows)


def shaping(out):
    """Both rewards under each of the settings, so that each can be judged at those that suit it."""

    def curve(case):
        settings, reward, seed = case
        options = f"{SETTINGS[settings]} --steps {SHAPING_STEPS} --minutes 60 --generated 700 --cpu-devices 1"
        points = ppo(out, f"{reward}-{settings.replace(' ', '-')}", seed, "--reward", reward, *options.split())[1]
        return [point["steps"] for point in points], [point["success_rate"] for point in points]

    cases = list(itertools.product(SETTINGS, REWARDS, SEEDS))
    with ThreadPoolExecutor(checks.cores()) as threads:  # only steps are compared, so runs can share the machine
        curves = dict(zip(cases, threads.map(curve, cases), strict=True))
    plots = Figure(figsize=(10, 3.3), layout="constrained").subplots(1, len(SETTINGS), sharex=True, sharey=True)
    rows = []
    for settings, axes in zip(SETTINGS, plots, strict=True):
        rows.append([settings])
        for reward, (label, colour) in REWARDS.items():
            reached = []
            for seed in SEEDS:
                steps, rates = curves[settings, reward, seed]
                axes.plot(steps, rates, color=colour, label=None if seed else label)
                firsts = (figure(step) for step, rate in zip(steps, rates, strict=True) if rate >= 0.6)
                reached.append(next(firsts, f"over {figure(SHAPING_STEPS)}"))
            rows[-1].append(", ".join(reached))
        axes.axhline(0.6, color="grey", lw=1, ls=":")
        axes.set(title=settings, xlabel="env steps", xscale="log", ylim=(-0.02, 1))
    plots[0].set(ylabel="success rate on unseen scenarios")
    plots[-1].legend(loc="upper left")
    plots[0].figure.savefig(out / "shaping.png")
    table(["settings", *(f"steps to 60%, {label}" for label, _ in REWARDS.values())], rows)


def real(out):
    rows, scenarios = [], load(DATA / "commonroad", "recorded")
    for seed in SEEDS:
        report, _ = ppo(out, "real", seed, "--scenarios", DATA / "commonroad", "--steps", 8_000_000)
        rows.append([seed, *outcomes(report), *baselines(scenarios.split(0.2, seed)[1])])
    table(["seed", *OUTCOMES, *BASELINES], rows)


def sb3(out):
    rows = []
    for seed in SEEDS:
        report, _ = run(folder := out / f"sb3-{seed}", "train_sb3.py", "--seed", seed, "--out", folder / "model.zip")
        rates = (f"{report[key]:.1%}" for key in ("success_rate", "random_success_rate"))
        rows.append([seed, f"{report['seconds']:.0f}", report["episodes"], *rates])
    table(["seed", "seconds", "test scenarios", "goal", "goal, random policy"], rows)


if __name__ == "__main__":
    sections = {function.__name__: function for function in (defaults, shaping, real, sb3)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", default=list(sections), help=", ".join(sections))
    parser.add_argument("--out", type=Path, default=Path("runs/benchmark"))
    arguments = parser.parse_args()
    for section in arguments.sections:
        sections[section](arguments.out)
