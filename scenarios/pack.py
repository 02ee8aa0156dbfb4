"""The pack format: scenarios in one SQLite file, read one at a time. docs/packs.md describes it."""

import contextlib
import os
import sqlite3
import uuid
import weakref
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from routegym.scenarios.scenario import Scenario, Scene, Skipped, Unusable
from routegym.scenarios.sets import ScenarioSet, Summary, summarise

SUFFIX = ".pack"
FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"RGYM")
_SCHEMA = f"""
PRAGMA page_size = 16384;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
PRAGMA journal_mode = OFF;
CREATE TABLE pack (id TEXT, scenarios INTEGER);
CREATE TABLE scenes (id INTEGER PRIMARY KEY, recording TEXT, x REAL, y REAL, crc INTEGER, road BLOB, traffic BLOB);
CREATE TABLE scenarios (
    id INTEGER PRIMARY KEY, scene INTEGER, name TEXT, sdc_user INTEGER, length REAL, width REAL,
    first_step INTEGER, time_limit INTEGER, crc INTEGER, log BLOB, span BLOB, sizes BLOB, points BLOB
);
CREATE TABLE summaries (id INTEGER PRIMARY KEY, {", ".join(f"{name} INTEGER" for name in Summary._fields)});
CREATE TABLE skipped (source TEXT, reason TEXT);
"""


def is_pack(file: Path) -> bool:
    """Whether a file is named as a pack, or begins as one."""
    try:
        with file.open("rb") as stream:
            return file.suffix == SUFFIX or stream.read(72)[68:] == b"RGYM"
    except OSError as error:
        raise Unusable(f"cannot be read: {error.strerror}") from None


def open_pack(file: Path) -> ScenarioSet:
    """A pack's scenarios, which are read on use."""
    store = _Pack(file)
    return ScenarioSet.over([store], np.arange(len(store)), [store.skipped])


def _crc(*blobs: bytes) -> int:
    crc = 0
    for blob in blobs:
        crc = zlib.crc32(blob, crc)
    return crc


def _sealed(*arrays: Any) -> list[Any]:
    blobs = [np.asarray(array, "<f4").tobytes() for array in arrays]
    return [_crc(*blobs), *blobs]


def _unsealed(crc: int, *blobs: bytes) -> list[np.ndarray]:
    if crc != _crc(*blobs):
        raise ValueError("a checksum does not match")
    return [np.frombuffer(blob, "<f4") for blob in blobs]


def _text(name: str) -> str:
    return name.encode(errors="replace").decode()  # a file's name need not be valid Unicode


class _Pack:
    """A `Store` over one pack file. It can be pickled, and used after a fork."""

    in_memory = False

    def __init__(self, file: Path, expected_id: str | None = None):
        self._file, self._id = file.resolve(), expected_id
        self._connect()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Pack, (self._file, self._id)

    def __len__(self) -> int:
        return self._count

    def _connect(self) -> None:
        try:
            self._db = sqlite3.connect(f"{self._file.as_uri()}?immutable=1", uri=True, check_same_thread=False)
            self._db.execute("PRAGMA trusted_schema = OFF")
            if self._db.execute("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
                raise Unusable("not a routegym pack")
            if (version := self._db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
                raise Unusable(f"a pack of format {version}, newer than this routegym's {FORMAT_VERSION}: upgrade")
            pages, size = (self._db.execute(f"PRAGMA page_{n}").fetchone()[0] for n in ("count", "size"))
            if self._file.stat().st_size < pages * size:
                raise Unusable("the pack is cut off")
            pack_id, self._count = self._db.execute("SELECT id, scenarios FROM pack").fetchone()
        except (sqlite3.Error, TypeError) as error:
            raise Unusable(f"not a pack, or a damaged or cut-off one: {error}") from None
        if self._id not in (None, pack_id):
            raise ValueError(f"{self._file}: the pack has been replaced since it was opened")
        self._id, self._pid = pack_id, os.getpid()
        self._scenes: weakref.WeakValueDictionary[int, Scene] = weakref.WeakValueDictionary()

    @contextlib.contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        if self._pid != os.getpid():
            self._connect()
        try:
            yield self._db
        except (sqlite3.Error, ValueError, TypeError) as error:
            raise ValueError(f"{self._file}: the pack is damaged: {error}") from None

    def skipped(self) -> Iterator[Skipped]:
        with self._reading() as db:
            yield from map(Skipped._make, db.execute("SELECT source, reason FROM skipped"))

    def summaries(self) -> np.ndarray:
        with self._reading() as db:
            rows = db.execute(f"SELECT {', '.join(Summary._fields[:6])}, 0, 0, 0 FROM summaries ORDER BY id")
            return np.fromiter(rows, (np.int64, len(Summary._fields)), self._count)

    def __getitem__(self, index: int) -> Scenario:
        with self._reading() as db:
            row = db.execute("SELECT * FROM scenarios WHERE id = ?", (index,)).fetchone()
            _, scene_id, name, user, length, width, first_step, limit, *sealed = row
            if (scene := self._scenes.get(scene_id)) is None:
                _, group, x, y, *blobs = db.execute("SELECT * FROM scenes WHERE id = ?", (scene_id,)).fetchone()
                road, traffic = _unsealed(*blobs)
                scene = Scene(group, np.array([x, y]), road.reshape(-1, 6), traffic.reshape(-1, 9))
                self._scenes[scene_id] = scene
            log, span, sizes, points = _unsealed(*sealed)
            points, ends = points.reshape(-1, 2), np.cumsum(sizes, dtype=int).tolist()
            lines = tuple(points[a:b] for a, b in zip([0, *ends], ends, strict=False))
            paths = lines[: len(span) // 2], lines[len(span) // 2 :]
            start = name, scene, user, (length, width), first_step, limit
            return Scenario(*start, log.reshape(-1, 4), *paths, span.reshape(-1, 2))


def write(items: Iterable[Scenario | Skipped], out: Path) -> int:
    """Write a pack, and return its count of scenarios. `out` changes only once the pack is whole."""
    if out.is_dir() or not out.parent.is_dir():
        raise ValueError(f"{out}: {'is a folder' if out.is_dir() else 'its folder does not exist'}")
    if out.exists() and out.stat().st_size and not is_pack(out):
        raise ValueError(f"{out}: exists and is not a pack, so it is not overwritten")
    partial = out.with_name(f".{out.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with contextlib.closing(sqlite3.connect(partial)) as db:
            db.executescript(_SCHEMA)
            count = _insert(db, items)
            db.commit()
        if count:
            partial.replace(out)
        return count
    except sqlite3.Error as error:
        raise OSError(f"{out}: cannot write the pack: {error}") from None
    finally:
        partial.unlink(missing_ok=True)


def _insert(db: sqlite3.Connection, items: Iterable[Scenario | Skipped]) -> int:
    def insert(table: str, *values: Any) -> Any:
        return db.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(values))})", values).lastrowid

    scenes: weakref.WeakKeyDictionary[Scene, int] = weakref.WeakKeyDictionary()
    count = 0
    for item in items:
        if isinstance(item, Skipped):
            insert("skipped", *map(_text, item))
            continue
        if (scene := item.scene) not in scenes:
            blobs = _sealed(scene.road, scene.traffic)
            scenes[scene] = insert("scenes", None, _text(scene.recording), *scene.origin.tolist(), *blobs)
        lines = item.on_route + item.off_route
        blobs = _sealed(item.log, item.span, [len(line) for line in lines], np.concat(lines))
        start = _text(item.name), item.sdc_user, *item.size, item.first_step, item.time_limit
        insert("scenarios", count, scenes[scene], *start, *blobs)
        insert("summaries", count, *summarise(item))
        count += 1
    insert("pack", uuid.uuid4().hex, count)
    return count
