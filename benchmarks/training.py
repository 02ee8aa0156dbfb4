"""The training results of docs/training.md, over three seeds. All of it takes about 25 minutes on two cores.

python benchmarks/training.py [--out FOLDER] [SECTION...]     # finished runs in FOLDER are not repeated
"""

import argparse
import json
import time
from pathlib import Path

from matplotlib.figure import Figure
from timing import DATA, ROOT, figure, python, table

SEEDS = (0, 1, 2)
REWARDS = [
    ("route", "route reward", "#2a9d67"),
    ("goal", "goal bonus alone", "#d1495b"),
    ("endings", "goal bonus and failure penalty", "#edae49"),
]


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


def defaults(out):
    rows = []
    for seed in SEEDS:
        report, curve = ppo(out, "default", seed)
        early = [point["success_rate"] for point in curve if point["seconds"] <= 60] or [0]
        rows.append([seed, f"{report['seconds']:.0f}", figure(report["steps"]), f"{early[-1]:.1%}", *outcomes(report)])
    table(["seed", "seconds", "steps", "goal at one minute", *OUTCOMES], rows)


def shaping(out):
    axes, rows = Figure(figsize=(7, 3.6), layout="constrained").subplots(), []
    for seed in SEEDS:
        rows.append([seed])
        for reward, label, colour in REWARDS:
            _, curve = ppo(out, reward, seed, "--reward", reward, "--steps", 6_000_000, "--generated", 1400)
            steps, rates = ([point[key] for point in curve] for key in ("steps", "success_rate"))
            axes.plot([step / 1e6 for step in steps], rates, color=colour, label=None if seed else label)
            reached = [step for step, rate in zip(steps, rates, strict=True) if rate >= 0.6]
            rows[-1].append(figure(reached[0]) if reached else f"over {figure(steps[-1])} (best {max(rates):.0%})")
    axes.axhline(0.6, color="grey", lw=1, ls=":")
    axes.set(xlabel="million env steps", ylabel="success rate on unseen scenarios", ylim=(-0.02, 1))
    axes.legend()
    axes.figure.savefig(out / "shaping.png")
    table(["seed", *(f"steps to 60%, {label}" for _, label, _ in REWARDS)], rows)


def real(out):
    reports = [ppo(out, "real", seed, "--scenarios", DATA / "commonroad", "--steps", 8_000_000)[0] for seed in SEEDS]
    table(["seed", *OUTCOMES], [[seed, *outcomes(report)] for seed, report in zip(SEEDS, reports, strict=True)])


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
