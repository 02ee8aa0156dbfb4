"""Finding scenario files and reading them, with a reason for whatever gives no scenario."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from routegym import checks
from routegym.scenarios import formats, pack
from routegym.scenarios.builder import Ego, check_ego, scenarios_of
from routegym.scenarios.drives import Drives
from routegym.scenarios.maps import Map
from routegym.scenarios.progress import progress_bar
from routegym.scenarios.recording import Recording
from routegym.scenarios.scenario import Scenario, Skipped, Unusable
from routegym.scenarios.sets import ScenarioSet

_MAP_NAME = r"\.(net\.xml|xodrz?|osm)(\.gz)?$"


class Wanted(NamedTuple):
    """Which scenarios to make of a source file; see `load`."""

    ego: Ego
    drives: int
    seed: int

    @classmethod
    def checked(cls, ego: Ego, drives: int, seed: int) -> "Wanted":
        check_ego(ego)
        return cls(ego, checks.whole_number("drives", drives), checks.whole_number("seed", seed))


def load(path: str | os.PathLike[str], ego: Ego = "default", *, drives: int = 0, seed: int = 0) -> ScenarioSet:
    """The scenarios of a file or a pack, or of all those in a folder and below it.

    Args:
        path: CommonRoad XML, an Argoverse 2 scene, Waymo Open Motion Scenario records, a map, or a pack.
        ego: `"default"` takes each file's own task, or its recorded vehicles if it has none. `"recorded"`
            takes every recorded vehicle that moves 5 m or more. A pack holds what it was packed with.
        drives: How many drives to generate on each file that is only a map, unless `ego` is `"recorded"`.
        seed: For those drives.

    Raises:
        ValueError: If `path` is a file that cannot be read. In a folder, such a file is listed in `skipped`.
    """
    wanted = Wanted.checked(ego, drives, seed)
    files, passed_over = without_copies(files_in(path), wanted)
    parts = [ScenarioSet(skipped=passed_over)]
    for file in progress_bar(files, desc="reading", unit="file"):
        try:
            if pack.is_pack(file):
                parts.append(pack.open_pack(file))
            else:
                items = list(read_file(file, wanted))
                scenarios = [item for item in items if isinstance(item, Scenario)]
                parts.append(ScenarioSet(scenarios, [item for item in items if isinstance(item, Skipped)]))
        except Unusable as error:
            if file == Path(path).expanduser():
                raise ValueError(f"{file}: {error}") from None
            parts.append(ScenarioSet(skipped=[Skipped(str(file), str(error))]))
    joined = ScenarioSet.join(parts)
    return ScenarioSet(joined, joined.skipped) if joined.in_memory else joined


def files_in(path: str | os.PathLike[str]) -> list[Path]:
    """`path` if it is a file, or the scenario files and packs under it in order."""
    root = Path(path).expanduser()
    if not os.fspath(path) or not root.exists():
        raise FileNotFoundError(f"{path}: no such file or folder")
    if not root.is_dir():
        return [root]
    files, seen = [], set()
    for folder, folders, names in os.walk(root, followlinks=True, onerror=_raise):
        if (real := os.path.realpath(folder)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        shown = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        files += [file for file in shown if file.suffix == pack.SUFFIX or formats.is_source(file)]
    if not files:
        raise ValueError(f"{path}: the folder holds no scenario file ({formats.KINDS}, or a pack)")
    return files


def without_copies(files: list[Path], wanted: Wanted) -> tuple[list[Path], list[Skipped]]:
    """The files of one folder that are to be read, and the packs that are passed over."""
    # A pack among source files was probably made from them, and would bring every scenario twice.
    sources = [file for file in files if file.suffix != pack.SUFFIX]
    if not any(_may_give_scenarios(file, wanted) for file in sources):
        return files, []
    reason = "a pack among source files is read only when it is named"
    return sources, [Skipped(str(file), reason) for file in sorted(set(files) - set(sources))]


def _raise(error: OSError) -> None:
    raise error


def _may_give_scenarios(file: Path, wanted: Wanted) -> bool:
    if re.search(_MAP_NAME, file.name.lower()):
        return wanted.drives > 0 and wanted.ego == "default"
    return file.suffix.lower() != ".pb"


def read_file(file: Path, wanted: Wanted) -> Iterator[Scenario | Skipped]:
    """What a source file gives. Raises `Unusable` if nothing at all can be read from it."""
    for recording in formats.read(file):
        if isinstance(recording, Skipped):
            yield recording
            continue
        try:
            yield from _scenarios(recording, wanted)
        except Unusable as error:
            yield Skipped(recording.name, str(error))


def _scenarios(recording: Recording, wanted: Wanted) -> Iterator[Scenario | Skipped]:
    if wanted.ego == "recorded" or recording.tasks or any(track.is_vehicle for track in recording.tracks):
        return scenarios_of(recording, wanted.ego)
    if not wanted.drives:
        raise Unusable("is only a map: pass drives=N to load, or use generate(N, map=...)")
    drives = Drives(Map(recording))
    return (drives.scenario(wanted.seed, index) for index in range(wanted.drives))
