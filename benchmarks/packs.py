"""Packing speed, and time and memory on packs of growing size. The largest pack takes about 7 GB of disk.

python benchmarks/packs.py [FOLDER FOR TEMPORARY FILES]
"""

import dataclasses
import functools
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

import gymnasium as gym
import numpy as np
from timing import DATA, peak_mb, python, rate, seconds, side_by_side, spread, stepping, table

from routegym.scenarios import generate, load, write_pack

SIZES = (1000, 10_000, 100_000)


def write(count, pack):
    """Repeats 250 generated scenarios, each time with a scene of its own, so that the pack shares nothing."""
    some = generate(250)
    copies = (
        dataclasses.replace(s, scene=dataclasses.replace(s.scene)) for _ in range(int(count) // 250) for s in some
    )
    print(f"{seconds(lambda: write_pack(copies, pack)):.1f} {peak_mb():.0f}")


def use(pack):
    opening = seconds(lambda: load(pack)[-1])
    scenarios = load(pack)
    sample = scenarios[np.random.default_rng(0).integers(len(scenarios), size=1000)]
    reading = min(seconds(lambda: [scenario.name for scenario in sample]) for _ in range(5)) / len(sample)
    rate(stepping(gym.make_vec("routegym/RouteDrive-v0", 1024, scenarios=pack)), 10)
    print(f"{1000 * opening:.1f} {1e6 * reading:.0f} {peak_mb():.0f}")


def main(folder):
    scenes = sorted((DATA / "av2").glob("*/"))
    for i in range(300):
        shutil.copytree(scenes[i % len(scenes)], folder / "av2" / str(i), copy_function=shutil.copyfile)
    rows = []
    for ego in ("default", "recorded"):
        packing = functools.partial(write_pack, folder / "av2", folder / "av2.pack", ego)
        rows.append([ego, spread([300 / seconds(packing) for _ in range(3)])])
    table(["`--ego`", "Argoverse scenes a second into a pack, one core"], rows)

    packs = [folder / f"{size}.pack" for size in SIZES]
    rows = [
        [
            f"{size:,}",
            *python(__file__, "write", size, pack).split(),
            f"{pack.stat().st_size / 1e6:.0f}",
            *python(__file__, "use", pack).split(),
        ]
        for size, pack in zip(SIZES, packs, strict=True)
    ]
    works = {pack: stepping(gym.make_vec("routegym/RouteDrive-v0", 1024, scenarios=pack)) for pack in packs}
    samples = list(side_by_side({pack: functools.partial(rate, work, 7) for pack, work in works.items()}, 3).values())
    rows = [[*row, spread(s), f"{median(s) / median(samples[0]):.0%}"] for row, s in zip(rows, samples, strict=True)]
    header = ["scenarios", "s to write", "peak MB", "MB on disk", "ms to open", "µs to read one"]
    table([*header, "peak MB, stepping", "steps/s", "of the smallest"], rows)


if __name__ == "__main__":
    if sys.argv[1:2] in (["write"], ["use"]):
        {"write": write, "use": use}[sys.argv[1]](*sys.argv[2:])
    else:
        with tempfile.TemporaryDirectory(dir=sys.argv[1] if sys.argv[1:] else None) as temporary:
            main(Path(temporary))
