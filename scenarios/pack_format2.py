"""Format 2, which packs are written in: tables of records, each with a checksum. docs/packs.md describes it.

A record holds the fields of `Scene`, `Scenario` or `Summary` by name, so a new field needs no change here.
"""

import dataclasses
import sqlite3
import uuid
import weakref
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from routegym.scenarios.pack_records import Record, decode, encode, stored_fields
from routegym.scenarios.scenario import Scenario, Scene, Skipped
from routegym.scenarios.sets import Summary, summarise

VERSION = 2
APPLICATION_ID = int.from_bytes(b"RGYM")
_PAGE_BYTES = 16384
_SUMMARIES_IN_A_ROW = 4096
_KNOWN_NAMES = {
    "scenes": {field.name for field in dataclasses.fields(Scene)},
    "scenarios": {field.name for field in dataclasses.fields(Scenario)},
    "summaries": set(Summary._fields),
    "skipped": set(Skipped._fields),
}

_partly_read: weakref.WeakKeyDictionary[Scene, str] = weakref.WeakKeyDictionary()
"""The scenes from packs that hold names which this release does not know, each with why it cannot be packed again."""


def _checksum(pack_id: str, table: str, row: int, record: Record) -> int:
    """It covers where the record belongs, so that one of another row or another pack does not pass."""
    address = f"{pack_id}/{table}/{row}/{len(record.header)}".encode()
    return zlib.crc32(record.arrays, zlib.crc32(address + record.header))


def _read(db: sqlite3.Connection, pack_id: str, table: str, row: int) -> dict[str, Any]:
    found = db.execute(f"SELECT crc, header, arrays FROM {table} WHERE id = ?", (row,)).fetchone()
    if found is None:
        raise ValueError(f"row {row} of its {table} is missing")
    crc, header, arrays = found
    record = Record(header, arrays)
    if crc != _checksum(pack_id, table, row, record):
        raise ValueError(f"the checksum of row {row} of its {table} does not match")
    return decode(record)


class Reader:
    """Reads a pack of format 2."""

    def __init__(self, db: sqlite3.Connection, file: Path):
        contents = _read(db, "", "pack", 0)
        self.id: str = contents["id"]
        self.count: int = contents["count"]
        self._file = file
        self._skipped_count = contents["skipped_count"]
        self._unknown = {name for name in contents["names"] if not _is_known(name)}
        self._scenes: weakref.WeakValueDictionary[int, Scene] = weakref.WeakValueDictionary()

    def _fields(self, db: sqlite3.Connection, table: str, row: int) -> dict[str, Any]:
        values = _read(db, self.id, table, row)
        if self._unknown:
            return {name: value for name, value in values.items() if name in _KNOWN_NAMES[table]}
        return values

    def scenario(self, db: sqlite3.Connection, index: int) -> Scenario:
        fields = self._fields(db, "scenarios", index)
        fields["scene"] = self._scene(db, fields["scene"])
        return Scenario(**fields)

    def _scene(self, db: sqlite3.Connection, row: int) -> Scene:
        scene = self._scenes.get(row)
        if scene is None:
            scene = Scene(**self._fields(db, "scenes", row))
            self._scenes[row] = scene
            if self._unknown:
                _partly_read[scene] = (
                    f"{self._file}: holds {', '.join(sorted(self._unknown))}, which this routegym does not know "
                    "and would leave out of a new pack: upgrade"
                )
        return scene

    def summaries(self, db: sqlite3.Connection) -> np.ndarray:
        summaries = np.zeros((self.count, len(Summary._fields)), np.int64)
        for row, first in enumerate(range(0, self.count, _SUMMARIES_IN_A_ROW)):
            for name, column in self._fields(db, "summaries", row).items():
                summaries[first : first + _SUMMARIES_IN_A_ROW, Summary._fields.index(name)] = column
        return summaries

    def skipped(self, db: sqlite3.Connection) -> list[Skipped]:
        return [Skipped(**self._fields(db, "skipped", row)) for row in range(self._skipped_count)]


def _is_known(qualified_name: str) -> bool:
    table, _, name = qualified_name.partition(".")
    return name in _KNOWN_NAMES.get(table, ())


class Writer:
    """Fills an empty database. It is a pack once `finish` has been called."""

    def __init__(self, db: sqlite3.Connection):
        self._db = db
        self._id = uuid.uuid4().hex
        self._rows = dict.fromkeys(["pack", *_KNOWN_NAMES], 0)
        self._names: dict[str, set[str]] = {table: set() for table in self._rows}
        self._scenes: weakref.WeakKeyDictionary[Scene, int] = weakref.WeakKeyDictionary()
        self._summaries: list[tuple[int, ...]] = []
        db.execute(f"PRAGMA page_size = {_PAGE_BYTES}")
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {VERSION}")
        for table in self._rows:
            db.execute(f"CREATE TABLE {table} (id INTEGER PRIMARY KEY, crc INTEGER, header BLOB, arrays BLOB)")

    @property
    def count(self) -> int:
        """How many scenarios have been added."""
        return self._rows["scenarios"]

    def add(self, item: Scenario | Skipped) -> None:
        if isinstance(item, Skipped):
            self._insert("skipped", item._asdict())
            return
        if item.scene in _partly_read:
            raise ValueError(_partly_read[item.scene])
        if item.scene not in self._scenes:
            self._scenes[item.scene] = self._insert("scenes", stored_fields(item.scene))
        self._insert("scenarios", stored_fields(item) | {"scene": self._scenes[item.scene]})
        self._summaries.append(summarise(item))
        if len(self._summaries) == _SUMMARIES_IN_A_ROW:
            self._insert_summaries()

    def finish(self) -> None:
        if self._summaries:
            self._insert_summaries()
        names = sorted(f"{table}.{name}" for table, used in self._names.items() for name in used)
        contents = {"id": self._id, "count": self.count, "skipped_count": self._rows["skipped"], "names": names}
        self._insert("pack", contents)
        self._db.commit()

    def _insert_summaries(self) -> None:
        columns = zip(Summary._fields, np.array(self._summaries, np.int64).T, strict=True)
        self._insert("summaries", {name: column for name, column in columns if column.any()})
        self._summaries.clear()

    def _insert(self, table: str, values: Mapping[str, Any]) -> int:
        row = self._rows[table]
        record = encode(values)
        crc = _checksum("" if table == "pack" else self._id, table, row, record)
        self._db.execute(f"INSERT INTO {table} VALUES (?, ?, ?, ?)", (row, crc, record.header, record.arrays))
        self._rows[table] += 1
        self._names[table].update(values)
        return row
