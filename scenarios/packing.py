"""Converting many sources into one pack, on all cores."""

import collections
import contextlib
import functools
import itertools
import os
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from routegym import checks
from routegym.scenarios import pack
from routegym.scenarios.builder import Ego
from routegym.scenarios.loading import Wanted, files_in, read_file, without_copies
from routegym.scenarios.pack_merging import Written
from routegym.scenarios.pack_output import writing
from routegym.scenarios.progress import progress_bar
from routegym.scenarios.scenario import Scenario, Skipped, Unusable
from routegym.scenarios.sets import ScenarioSet
from routegym.scenarios.workers import map_files


class PackReport(NamedTuple):
    """What `write_pack` did."""

    packed: int
    skipped: collections.Counter[str]  # how often each reason came up


def write_pack(
    sources: Any, out: str | os.PathLike[str], ego: Ego = "default", workers: int = 1, *, drives: int = 0, seed: int = 0
) -> PackReport:
    """Write one pack. If anything goes wrong, a file that is already at `out` stays as it is.

    Args:
        sources: A path or a scenario set, or any iterable of those. Paths are read as by `load`.
        out: The file to write, by custom named `*.pack`. A pack that is there is replaced, and keeps its
            scenarios if it is a source or lies in a source folder. Any other file is refused.
        ego: As for `load`.
        workers: How many processes read files.
        drives: As for `load`.
        seed: As for `load`.
    """
    wanted = Wanted.checked(ego, drives, seed)
    checks.whole_number("workers", workers, minimum=1)
    target = Path(out).expanduser().resolve()
    if isinstance(sources, str | os.PathLike | ScenarioSet):
        sources = [sources]
    reasons: collections.Counter[str] = collections.Counter()
    first_skipped = ""
    with writing(target) as writer, contextlib.closing(_Job(target, wanted, workers).items(sources)) as items:
        for item in items:
            writer.add(item)
            if isinstance(item, Skipped):
                reasons[item.reason] += 1
                first_skipped = first_skipped or f": {item.source}: {item.reason}"
        if not writer.count:
            raise ValueError(f"nothing to pack{first_skipped}")
    return PackReport(writer.count, reasons)


class _Job:
    """Goes through the sources of one pack."""

    def __init__(self, target: Path, wanted: Wanted, workers: int):
        self._target = target
        self._wanted = wanted
        self._workers = workers
        self._has_old_pack = target.exists() and target.stat().st_size > 0
        self._named: set[Path] = set()
        self._target_is_in_a_folder = False
        self._written = Written()

    def items(self, sources: Iterable[Any]) -> Generator[Scenario | Skipped, None, None]:
        for is_path, group in itertools.groupby(sources, lambda source: isinstance(source, str | os.PathLike)):
            if is_path:
                yield from self._from_paths(group)
                continue
            for scenarios in group:
                yield from self._copied(scenarios if isinstance(scenarios, ScenarioSet) else ScenarioSet([scenarios]))
        if self._has_old_pack and self._target_is_in_a_folder and self._target not in self._named:
            yield from self._written.missing_from(pack.open_pack(self._target))

    def _from_paths(self, paths: Iterable[str | os.PathLike[str]]) -> Iterator[Scenario | Skipped]:
        found: dict[Path, Path] = {}
        for path in paths:
            files, passed_over = without_copies(self._list(path), self._wanted)
            found |= {file.resolve(): file for file in files}
            yield from self._copied(ScenarioSet(skipped=passed_over))
        files = list(found.values())
        read = functools.partial(_read, wanted=self._wanted)
        with contextlib.closing(map_files(read, files, self._workers)) as results:
            shown = progress_bar(results, total=len(files), desc="packing", unit="file")
            for file, items in zip(files, shown, strict=True):
                if items is None:
                    yield from self._copied(self._open(file))
                    continue
                if self._has_old_pack:
                    self._written.note_read(file, items)
                yield from items

    def _list(self, path: str | os.PathLike[str]) -> list[Path]:
        """The files that a path stands for. In a folder, the old pack is left for the end."""
        files = files_in(path)
        if not Path(path).expanduser().is_dir():
            self._named.add(files[0].resolve())
            return files
        others = [file for file in files if file.suffix != pack.SUFFIX or file.resolve() != self._target]
        self._target_is_in_a_folder |= len(others) < len(files)
        return others

    def _open(self, file: Path) -> ScenarioSet:
        try:
            return pack.open_pack(file)
        except Unusable as error:
            if file.resolve() in self._named:
                raise ValueError(f"{file}: {error}") from None
            return ScenarioSet(skipped=[Skipped(str(file), str(error))])

    def _copied(self, scenarios: ScenarioSet) -> Iterator[Scenario | Skipped]:
        items: Iterable[Scenario | Skipped] = itertools.chain(scenarios, scenarios.skipped)
        for item in items:
            if self._has_old_pack:
                self._written.note_copied(item)
            yield item


def _read(file: Path, wanted: Wanted) -> list[Scenario | Skipped] | None:
    """What a file gives, or `None` for a pack, which is copied without holding it in memory."""
    try:
        return None if pack.is_pack(file) else list(read_file(file, wanted))
    except Unusable as error:
        return [Skipped(str(file), str(error))]
