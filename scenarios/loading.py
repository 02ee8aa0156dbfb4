"""Finding scenario files and reading them, with a reason for whatever gives no scenario."""

import importlib
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from routegym.scenarios import pack
from routegym.scenarios.build import scenarios_of
from routegym.scenarios.progress import progress_bar
from routegym.scenarios.recording import Recording
from routegym.scenarios.scenario import Scenario, Skipped, Unusable
from routegym.scenarios.sets import ScenarioSet

EGOS = ("default", "recorded")
_READERS = {"commonroad": r"\.(xml|pb)$", "argoverse": r"\.parquet$", "waymo": r"\.tfrecords?(-\d+-of-\d+)?$"}
_KINDS = f"CommonRoad .xml, Argoverse scenario_*.parquet, Waymo .tfrecord-N-of-M or a pack (*{pack.SUFFIX})"


def load(path: str | os.PathLike[str], ego: str = "default") -> ScenarioSet:
    """The scenarios of a file or a pack, or of all those in a folder and below it.

    Args:
        path: CommonRoad XML, an Argoverse 2 scene, Waymo Open Motion Scenario records, or a pack.
        ego: `"default"` takes each file's own task, or its recorded vehicles if it has none. `"recorded"`
            takes every recorded vehicle that moves 5 m or more. A pack holds what it was packed with.

    Raises:
        ValueError: If `path` is a file that cannot be read. In a folder, such a file is listed in `skipped`.
    """
    check_ego(ego)
    files, passed_over = without_copies(files_in(path))
    parts = [ScenarioSet(skipped=passed_over)]
    for file in progress_bar(files, desc="reading", unit="file"):
        try:
            if pack.is_pack(file):
                parts.append(pack.open_pack(file))
            else:
                items = list(read_file(file, ego))
                scenarios = [item for item in items if isinstance(item, Scenario)]
                parts.append(ScenarioSet(scenarios, [item for item in items if isinstance(item, Skipped)]))
        except Unusable as error:
            if file == Path(path).expanduser():
                raise ValueError(f"{file}: {error}") from None
            parts.append(ScenarioSet(skipped=[Skipped(str(file), str(error))]))
    joined = ScenarioSet.join(parts)
    return ScenarioSet(joined, joined.skipped) if joined.in_memory else joined


def check_ego(ego: str) -> None:
    if ego not in EGOS:
        raise ValueError(f"ego must be 'default' or 'recorded', not {ego!r}")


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
        wanted = (name for name in names if _reader_name(name) or name.endswith(pack.SUFFIX))
        files += [Path(folder, name) for name in sorted(wanted) if not name.startswith(".")]
    if not files:
        raise ValueError(f"{path}: the folder holds no scenario file ({_KINDS})")
    return files


def without_copies(files: list[Path]) -> tuple[list[Path], list[Skipped]]:
    """The files of one folder that are to be read, and the packs that are passed over."""
    # A pack among source files was probably made from them, and would bring every scenario twice.
    sources = [file for file in files if file.suffix != pack.SUFFIX] or files
    reason = "a pack among source files is read only when it is named"
    return sources, [Skipped(str(file), reason) for file in sorted(set(files) - set(sources))]


def _raise(error: OSError) -> None:
    raise error


def _reader_name(name: str) -> str | None:
    return next((reader for reader, pattern in _READERS.items() if re.search(pattern, name.lower())), None)


def read_file(file: Path, ego: str) -> Iterator[Scenario | Skipped]:
    """What a source file gives. Raises `Unusable` if nothing at all can be read from it."""
    if (name := _reader_name(file.name)) is None:
        raise Unusable(f"not a known kind of scenario file ({_KINDS})")
    read: Callable[[Path], Iterator[Recording | Skipped]]
    read = importlib.import_module(f"routegym.scenarios.formats.{name}").read
    try:
        for recording in read(file):
            if isinstance(recording, Skipped):
                yield recording
                continue
            try:
                yield from scenarios_of(recording, ego)
            except Unusable as error:
                yield Skipped(recording.name, str(error))
    except OSError as error:
        raise Unusable(f"cannot be read: {error.strerror or error}") from None
