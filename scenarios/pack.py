"""Opening packs: scenarios in one SQLite file, read one at a time. docs/packs.md describes them."""

import errno
import os
import sqlite3
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from routegym.scenarios import pack_format1, pack_format2
from routegym.scenarios.pack_format2 import APPLICATION_ID
from routegym.scenarios.scenario import Scenario, Skipped, Unusable
from routegym.scenarios.sets import ScenarioSet

SUFFIX = ".pack"
MAX_OPEN_FILES = 16  # in a process, however many packs it has loaded

_Reader = pack_format1.Reader | pack_format2.Reader
_DAMAGE = (sqlite3.Error, ValueError, TypeError, LookupError, OverflowError)  # what reading wrong bytes can raise
_REPLACED = "the pack has been replaced since it was opened: load it again"
_T = TypeVar("_T")


def is_pack(file: Path) -> bool:
    """Whether a file is named as a pack, or begins as one."""
    return _beginning(file)[68:] == b"RGYM" or file.suffix == SUFFIX


def _beginning(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(72)
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            raise  # no fault of the file's, so no reason to skip it
        raise Unusable(f"cannot be read: {error.strerror}") from None


def open_pack(file: Path) -> ScenarioSet:
    """A pack's scenarios, which are read on use. Raises `Unusable` if it cannot be opened."""
    store = _Pack(file)
    return ScenarioSet.over([store], np.arange(len(store)), [store.skipped])


class _OpenFile:
    """A connection to a pack. It closes as soon as it is dropped, which SQLite's own does not."""

    def __init__(self, db: sqlite3.Connection):
        self.db = db

    def __del__(self) -> None:
        self.db.close()


def _connect(file: Path) -> tuple[_OpenFile, _Reader]:
    try:
        db = sqlite3.connect(f"{file.as_uri()}?immutable=1", uri=True, check_same_thread=False)
    except sqlite3.Error as error:
        _beginning(file)  # raises the cause, which SQLite does not give
        raise Unusable(f"cannot be read: {error}") from None
    try:
        return _OpenFile(db), _reader(db, file)
    except (*_DAMAGE, OSError) as error:
        db.close()
        reason = str(error) if isinstance(error, Unusable) else f"not a pack, or a damaged or cut-off one: {error}"
        raise Unusable(reason) from None


def _reader(db: sqlite3.Connection, file: Path) -> _Reader:
    def pragma(name: str) -> int:
        return db.execute(f"PRAGMA {name}").fetchone()[0]

    db.execute("PRAGMA trusted_schema = OFF")
    if pragma("application_id") != APPLICATION_ID:
        raise Unusable("not a routegym pack")
    version = pragma("user_version")
    if version > pack_format2.VERSION:
        raise Unusable(f"a pack of format {version}, newer than this routegym's {pack_format2.VERSION}: upgrade")
    if version < pack_format1.VERSION:
        raise Unusable(f"the pack is damaged: there is no format {version}")
    if file.stat().st_size < pragma("page_count") * pragma("page_size"):
        raise Unusable("the pack is cut off")
    return pack_format1.Reader(db) if version == pack_format1.VERSION else pack_format2.Reader(db, file)


class _OpenFiles:
    """The files of the packs that were read last. Hold `lock` while using one."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.lock = threading.RLock()
        self._files: weakref.WeakKeyDictionary[_Pack, _OpenFile] = weakref.WeakKeyDictionary()

    def take(self, pack: "_Pack") -> _OpenFile | None:
        return self._files.pop(pack, None)

    def keep(self, pack: "_Pack", file: _OpenFile) -> None:
        self._files[pack] = file
        if len(self._files) > MAX_OPEN_FILES:
            longest_unused = next(iter(self._files))
            del self._files[longest_unused]


_open_files = _OpenFiles()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open_files.forget)  # SQLite's connections must not cross a fork


class _Pack:
    """A `Store` over one pack file. It can be pickled, and used in threads or after a fork."""

    in_memory = False

    def __init__(self, file: Path, expected_id: str | None = None):
        self._file = file.resolve()
        opened, self._reader = _connect(self._file)
        if expected_id not in (None, self._reader.id):
            raise Unusable(_REPLACED)
        with _open_files.lock:
            _open_files.keep(self, opened)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._file, self._reader.id)

    def __len__(self) -> int:
        return self._reader.count

    def __getitem__(self, index: int) -> Scenario:
        return self._read(lambda db: self._reader.scenario(db, index))

    def summaries(self) -> np.ndarray:
        return self._read(self._reader.summaries)

    def skipped(self) -> list[Skipped]:
        return self._read(self._reader.skipped)

    def _read(self, read: Callable[[sqlite3.Connection], _T]) -> _T:
        """What `read` gives, if that is sound and from the pack that was opened."""
        with _open_files.lock:
            opened = _open_files.take(self) or self._reconnect()
            try:
                result = read(opened.db)
            except _DAMAGE as error:
                self._reconnect()  # raises if another file, or part of one, is there now
                raise ValueError(f"{self._file}: the pack is damaged: {error}") from None
            _open_files.keep(self, opened)
            return result

    def _reconnect(self) -> _OpenFile:
        try:
            opened, reader = _connect(self._file)
        except Unusable as error:
            raise ValueError(f"{self._file}: the pack has changed since it was opened: {error}") from None
        if reader.id != self._reader.id:
            raise ValueError(f"{self._file}: {_REPLACED}")
        return opened


def _unpickled(file: Path, expected_id: str) -> _Pack:
    try:
        return _Pack(file, expected_id)
    except Unusable as error:
        raise ValueError(f"{file}: {error}") from None
