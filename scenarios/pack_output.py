"""Putting a new pack in place: whole or not at all, and only over what may be replaced.

The pack is built in a file that has no name, which the system removes however the process ends. Such a file cannot
be given a name again and SQLite cannot open one that can, so the finished pack is moved from the one to the other.
"""

import contextlib
import os
import shutil
import sqlite3
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from routegym import interrupts
from routegym.scenarios.pack import open_pack
from routegym.scenarios.pack_format2 import Writer
from routegym.scenarios.scenario import Unusable

if sys.platform != "win32":
    import fcntl

_CHUNK_BYTES = 1 << 22


class _Stamp(NamedTuple):
    """What changes when a file is replaced or written to."""

    inode: int
    size: int
    modified_ns: int


def _stamp(file: Path) -> _Stamp | None:
    try:
        status = file.stat()
    except FileNotFoundError:
        return None
    return _Stamp(status.st_ino, status.st_size, status.st_mtime_ns)


@contextlib.contextmanager
def writing(out: Path) -> Iterator[Writer]:
    """A writer of a pack that becomes `out` if the block ends without an error."""
    before = _stamp(out) if out.parent.is_dir() else None
    _check_replaceable(out)
    with contextlib.ExitStack() as stack:
        with _as_write_error(out, OSError):
            db, draft = stack.enter_context(_draft(out))
        with _as_write_error(out, sqlite3.Error):
            writer = Writer(db)
            yield writer
            writer.finish()
        with _as_write_error(out, OSError):
            _publish(draft, out, before)


@contextlib.contextmanager
def _as_write_error(out: Path, kind: type[Exception]) -> Iterator[None]:
    try:
        yield
    except kind as error:
        raise OSError(f"{out}: cannot write the pack: {getattr(error, 'strerror', None) or error}") from None


def _check_replaceable(out: Path) -> None:
    if not out.parent.is_dir():
        raise ValueError(f"{out}: its folder does not exist")
    if not out.exists():
        return
    if not out.is_file():
        raise ValueError(f"{out}: is {'a folder' if out.is_dir() else 'not a regular file'}")
    try:
        if out.stat().st_size:
            open_pack(out)
    except Unusable as error:
        raise ValueError(f"{out}: exists, and is not overwritten: {error}") from None


@contextlib.contextmanager
def _spare_name(out: Path) -> Iterator[Path]:
    """An unused, hidden name beside `out`. A file that has it when the block ends is removed."""
    name = out.with_name(f".routegym-{uuid.uuid4().hex[:12]}.partial")
    with interrupts.cleaning_up(lambda: name.unlink(missing_ok=True)):
        yield name


@contextlib.contextmanager
def _draft(out: Path) -> Iterator[tuple[sqlite3.Connection, BinaryIO]]:
    """An empty database on the disk of `out`, and its file."""
    with _spare_name(out) as name, name.open("x+b") as file, contextlib.closing(sqlite3.connect(name)) as db:
        db.execute("PRAGMA journal_mode = OFF")
        db.execute("PRAGMA synchronous = OFF")
        with contextlib.suppress(PermissionError):  # Windows keeps the name of an open file
            name.unlink()
        yield db, file


def _publish(draft: BinaryIO, out: Path, before: _Stamp | None) -> None:
    with _spare_name(out) as name:
        nameless = _nameless_file(out.parent)
        with nameless or name.open("xb") as file:
            _move(draft, file)
            file.flush()
            os.fsync(file.fileno())
            if nameless:
                # Given a descriptor, which an absolute path makes unused, `link` follows the link in /proc.
                os.link(f"/proc/self/fd/{file.fileno()}", name, src_dir_fd=file.fileno())
        with _locked(out.parent):
            if _stamp(out) != before:
                raise OSError("something else has changed the file since this run began, so it is left as it is")
            if before:
                shutil.copymode(out, name)
            name.replace(out)


def _nameless_file(folder: Path) -> BinaryIO | None:
    """A new file that can be named later, on systems and disks that have those."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None


def _move(source: BinaryIO, target: BinaryIO) -> None:
    """Copy from the end and shorten the source on the way, so that the disk need not hold both."""
    for start in reversed(range(0, source.seek(0, os.SEEK_END), _CHUNK_BYTES)):
        source.seek(start)
        target.seek(start)
        target.write(source.read(_CHUNK_BYTES))
        source.truncate(start)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Keep other runs from replacing a pack in this folder, where the system can lock one."""
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
