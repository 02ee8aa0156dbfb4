"""The training results of docs/training.md, over three seeds. All of it takes about 40 minutes on two cores.

python benchmarks/training.py [--out FOLDER] [--data FOLDER] [SECTION...]     # finished runs in --out are not repeated
"""

import argparse
import functools
import json
import sys
import time
from pathlib import Path

import jax
import numpy as np
from timing import DATA, ROOT, figure, python, table

from routegym import evaluate
from routegym.envs import follow
from routegym.envs.observations import OBSERVATION_SIZE, OWN_FEATURES
from routegym.scenarios import ScenarioSet, load, unseen

sys.path.insert(0, str(ROOT / "examples"))
import train_ppo

SEEDS = (0, 1, 2)
ENDINGS = {"goal": "goal", "collision": "collision", "time_limit": "time limit", "red_light": "red light"}
MEASURES = {"safe_time_to_collision": "safe time to collision", "comfortable": "comfortable"}
COLUMNS = ["driver", *ENDINGS.values(), "off road or route", *MEASURES.values(), "driving score"]


def blind(observation):
    """`follow` with the road users hidden from it. It still slows for bends, and keeps to limits and lights."""
    observation = observation.copy()
    observation[:, OWN_FEATURES:OBSERVATION_SIZE] = 0
    return follow(observation)


def coasting(observation):
    return np.zeros((len(observation), 2))


BASELINES = {"`follow`": follow, "blind `follow`": blind, "coasting": coasting}


def run(folder, script, *options):
    """A run's report, with the whole process's seconds."""
    report = folder / "report.json"
    if not report.exists():
        folder.mkdir(parents=True, exist_ok=True)
        began = time.monotonic()
        printed = python(ROOT / "examples" / script, "--json", *options)
        report.write_text(json.dumps(json.loads(printed) | {"seconds": time.monotonic() - began}))
    return json.loads(report.read_text())


def trained(out, name, *options):
    """Trains with each seed and prints what the runs report. Gives each one's policy, and where it was trained."""
    rows, policies = [], []
    for seed in SEEDS:
        folder = out / f"{name}-{seed}"
        report = run(folder, "train_ppo.py", "--seed", seed, "--out", folder, *options)
        results = f"{report['success_rate']:.1%}", f"{report['driving_score']:.3f}"
        rows.append([seed, f"{report['seconds']:.0f}", figure(report["steps"]), report["episodes"], *results])
        agent, trained_on = train_ppo.loaded(train_ppo.Agent(jax.random.key(0)), folder / "policy.safetensors")
        policies.append((functools.partial(train_ppo.act, agent), trained_on))
    table(["seed", "seconds", "steps", "test scenarios", "goal", "driving score"], rows)
    return policies


def row(driver, policy, scenarios, rules):
    result = evaluate(policy, scenarios, rules=rules, batch_size=256)
    rates = {outcome.name.lower(): rate.value for outcome, rate in result.rates.items()}
    shares = [rates[name] for name in ENDINGS]
    shares.append(rates["off_road"] + rates["off_route"])
    shares += [result.overall[name].value for name in MEASURES]
    return [driver, *(f"{share:.1%}" for share in shares), f"{result.driving_score:.3f}"]


def compare(policies, tests):
    """Each seed's agent beside the baselines, on that seed's own test set."""
    rows = []
    for seed, (policy, _), scenarios in zip(SEEDS, policies, tests, strict=True):
        for driver, act in ({"agent": policy} | BASELINES).items():
            rows.append([seed, len(scenarios), *row(driver, act, scenarios, rules=True)])
    table(["seed", "drives", *COLUMNS], rows)


def defaults(out, data):
    policies = trained(out, "default")
    drivers = {f"agent, seed {seed}": policy for seed, (policy, _) in zip(SEEDS, policies, strict=True)}
    scenarios = train_ppo.generate_all(train_ppo.chunks(train_ppo.Args.test_size, train_ppo.TEST_SEED))
    table(COLUMNS, [row(driver, act, scenarios, rules=False) for driver, act in (drivers | BASELINES).items()])


def maps(out, data):
    policies = trained(out, "maps", "--maps", data, "--rules")
    towns, samples = train_ppo.read_maps(data)
    held_out = [train_ppo.maps_of(unseen(samples, trained_on), towns) for _, trained_on in policies]
    compare(policies, [train_ppo.test_drives(train_ppo.Args.test_size, some) for some in held_out])
    recorded = ScenarioSet(load(data, "recorded"))
    compare(policies, [unseen(recorded, trained_on) for _, trained_on in policies])


def sb3(out, data):
    rows = []
    for seed in SEEDS:
        folder = out / f"sb3-{seed}"
        report = run(folder, "train_sb3.py", "--seed", seed, "--out", folder / "model.zip")
        rates = (f"{report[key]:.1%}" for key in ("success_rate", "random_success_rate"))
        rows.append([seed, f"{report['seconds']:.0f}", report["episodes"], *rates])
    table(["seed", "seconds", "test scenarios", "goal", "goal, random policy"], rows)


if __name__ == "__main__":
    sections = {function.__name__: function for function in (defaults, maps, sb3)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", default=list(sections), help=", ".join(sections))
    parser.add_argument("--out", type=Path, default=Path("runs/benchmark"))
    parser.add_argument("--data", type=Path, default=DATA, help="a folder of maps and recordings")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(sections):
        parser.error(f"the sections are {', '.join(sections)}, not {unknown.pop()}")
    for section in arguments.sections:
        sections[section](arguments.out, arguments.data)
