"""What an old pack still adds when a folder that holds it is packed into it."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from routegym.scenarios.pack_records import encode, stored_fields
from routegym.scenarios.scenario import Scenario, Skipped
from routegym.scenarios.sets import ScenarioSet


class Written:
    """What a run has packed so far. The same run, made again, must neither double it nor lose the rest."""

    def __init__(self) -> None:
        self._files: set[str] = set()
        self._recordings: dict[str, set[tuple[str, ...]]] = {}  # for each name that a file's scenarios begin with
        self._copies: set[bytes] = set()
        self._skipped: set[Skipped] = set()

    def note_read(self, file: Path, items: list[Scenario | Skipped]) -> None:
        """A source file that is read again replaces what it gave before."""
        self._files.add(os.path.abspath(file))
        for item in items:
            if isinstance(item, Scenario):
                self._recordings.setdefault(_source_name(item.name), set()).add(_identity(item))
            else:
                self._skipped.add(item)

    def note_copied(self, item: Scenario | Skipped) -> None:
        """A ready-made scenario replaces only its exact copy."""
        if isinstance(item, Scenario):
            self._copies.add(_digest(item))
        else:
            self._skipped.add(item)

    def missing_from(self, old: ScenarioSet) -> Iterator[Scenario | Skipped]:
        """The scenarios and skipped entries of `old` that nothing has replaced."""
        for scenario in old:
            read_again = _identity(scenario) in self._recordings.get(_source_name(scenario.name), ())
            if not read_again and _digest(scenario) not in self._copies:
                yield scenario
        for item in old.skipped:
            read_again = os.path.abspath(item.source) in self._files or _source_name(item.source) in self._recordings
            if not read_again and item not in self._skipped:
                yield item


def _source_name(name: str) -> str:
    """A scenario is named after its source and then its task or vehicle."""
    return name.partition("/")[0]


def _identity(scenario: Scenario) -> tuple[str, ...]:
    """Another file may have the same name and the same recording's name, but it is then not also in the same place."""
    return scenario.scene.recording, str(scenario.origin.tolist())


def _digest(scenario: Scenario) -> bytes:
    digest = hashlib.sha256()
    for fields in (stored_fields(scenario.scene), stored_fields(scenario) | {"scene": None}):
        record = encode(fields)
        digest.update(record.header)
        digest.update(record.arrays)
    return digest.digest()
