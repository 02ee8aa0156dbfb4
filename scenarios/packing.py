"""Converting many sources into one pack, on all cores."""

import collections
import itertools
import multiprocessing
import os
import signal
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from routegym import checks
from routegym.scenarios import pack
from routegym.scenarios.loading import check_ego, files_in, progress_bar, read_file
from routegym.scenarios.scenario import Scenario, Skipped, Unusable
from routegym.scenarios.sets import ScenarioSet


class PackReport(NamedTuple):
    """What `write_pack` did."""

    packed: int
    skipped: collections.Counter[str]  # how often each reason came up


def write_pack(sources: Any, out: str | os.PathLike[str], ego: str = "default", workers: int = 1) -> PackReport:
    """Write one pack. If anything goes wrong, a pack that is already at `out` stays as it is.

    Args:
        sources: A path or a scenario set, or any iterable of those. Paths are read as by `load`.
        out: The file to write, by custom named `*.pack`.
        ego: As for `load`.
        workers: How many processes read files. Above 1, a script needs `if __name__ == "__main__":`.
    """
    check_ego(ego)
    checks.whole_number("workers", workers, minimum=1)
    target = Path(out).expanduser().resolve()
    skipped: collections.Counter[str] = collections.Counter()
    first: list[Skipped] = []

    def items() -> Iterator[Scenario | Skipped]:
        listed = [sources] if isinstance(sources, str | os.PathLike | ScenarioSet) else sources
        for item in _items(listed, target, ego, workers):
            if isinstance(item, Skipped):
                skipped[item.reason] += 1
                first[:] = first or [item]
            yield item

    if not (packed := pack.write(items(), target)):
        raise ValueError("nothing to pack" + "".join(f": {source}: {reason}" for source, reason in first))
    return PackReport(packed, skipped)


def _items(sources: Iterable[Any], target: Path, ego: str, workers: int) -> Iterator[Scenario | Skipped]:
    for is_path, group in itertools.groupby(sources, lambda source: isinstance(source, str | os.PathLike)):
        if not is_path:
            for scenarios in group:
                yield from _contents(scenarios if isinstance(scenarios, ScenarioSet) else ScenarioSet([scenarios]))
            continue
        found: dict[Path, Path] = {}
        for path in group:
            # The pack that is being written again is the old result, not a source, unless it is named as one.
            listed, passed_over = files_in(path, but=target)
            found |= {file.resolve(): file for file in listed}
            yield from passed_over
        files = list(found.values())
        results = progress_bar(_in_order(files, ego, workers), total=len(files), desc="packing", unit="file")
        for file, items in zip(files, results, strict=True):
            yield from _contents(pack.open_pack(file)) if items is None else items


def _contents(scenarios: ScenarioSet) -> Iterator[Scenario | Skipped]:
    return itertools.chain(scenarios, scenarios.skipped)


def _read(file: Path, ego: str) -> list[Scenario | Skipped] | None:
    """What a file gives, or `None` for a sound pack, which is copied without holding it in memory."""
    try:
        if not pack.is_pack(file):
            return list(read_file(file, ego))
        pack.open_pack(file)
        return None
    except Unusable as error:
        return [Skipped(str(file), str(error))]


def _in_order(files: list[Path], ego: str, workers: int) -> Iterator[list[Scenario | Skipped] | None]:
    if workers == 1 or len(files) < 2:
        yield from (_read(file, ego) for file in files)
        return
    # Spawned, because a fork of a process that has run JAX can hang. Ctrl-C is the parent's to handle.
    context, deaf = multiprocessing.get_context("spawn"), (signal.SIGINT, signal.SIG_IGN)
    pool = ProcessPoolExecutor(min(workers, len(files)), context, signal.signal, deaf)
    try:
        jobs = (pool.submit(_read, file, ego) for file in files)
        pending = collections.deque(itertools.islice(jobs, 2 * workers))  # bounded, so that memory stays flat
        while pending:
            yield pending.popleft().result()
            pending.extend(itertools.islice(jobs, 1))
    finally:
        pool.shutdown(cancel_futures=True)
