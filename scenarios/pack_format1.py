"""Reading format 1, which has fixed columns and checksums on its arrays alone.

The other values are checked as far as they can be: by type and range, and against the scenario's summary.
"""

import itertools
import math
import sqlite3
import weakref
import zlib
from typing import Any

import numpy as np

from routegym.scenarios.places import name_hash
from routegym.scenarios.scenario import Scenario, Scene, Skipped
from routegym.scenarios.sets import Summary, lane_metres

VERSION = 1
_SUMMARY = ("recording", "paths", "crowd", "traffic", "road", "route")
_SCENE = "recording, x, y, crc, road, traffic"
_SCENARIO = "scene, name, sdc_user, length, width, first_step, time_limit, crc, log, span, sizes, points"


def _row(db: sqlite3.Connection, table: str, columns: str, row: int) -> sqlite3.Row:
    cursor = db.cursor()
    cursor.row_factory = sqlite3.Row
    found = cursor.execute(f"SELECT {columns} FROM {table} WHERE id = ?", (row,)).fetchone()
    if found is None:
        raise ValueError(f"row {row} of its {table} is missing")
    return found


def _arrays(row: sqlite3.Row, *names: str) -> list[np.ndarray]:
    blobs = [row[name] for name in names]
    crc = 0
    for blob in blobs:
        crc = zlib.crc32(blob, crc)
    if crc != row["crc"]:
        raise ValueError("a checksum does not match")
    return [np.frombuffer(blob, "<f4") for blob in blobs]


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("a name is not text")
    return value


def _number(row: sqlite3.Row, name: str, kind: type[int] | type[float], above: float = -math.inf) -> Any:
    value = row[name]
    if not isinstance(value, kind) or not above < value < math.inf:
        raise ValueError(f"{name} has a value that it cannot have")
    return value


def _stored_id(db: sqlite3.Connection) -> str:
    return _text(db.execute("SELECT id FROM pack").fetchone()[0])


class Reader:
    """Reads a pack of format 1."""

    def __init__(self, db: sqlite3.Connection):
        self.id = _stored_id(db)
        self.count: int = db.execute("SELECT scenarios FROM pack").fetchone()[0]
        if db.execute("SELECT max(id) + 1 FROM scenarios").fetchone() != (self.count,):
            raise ValueError("its count of scenarios is wrong")
        self._scenes: weakref.WeakValueDictionary[int, Scene] = weakref.WeakValueDictionary()

    def _check_id(self, db: sqlite3.Connection) -> None:
        """Call this after reading: the rows of a pack that was copied over this one pass their own checksums."""
        db.execute("PRAGMA shrink_memory")  # empties SQLite's cache, so that the id comes from the file
        if _stored_id(db) != self.id:
            raise ValueError("its id has changed")

    def scenario(self, db: sqlite3.Connection, index: int) -> Scenario:
        row = _row(db, "scenarios", _SCENARIO, index)
        log, span, sizes, points = _arrays(row, "log", "span", "sizes", "points")
        span = span.reshape(-1, 2)
        points = points.reshape(-1, 2)
        bounds = itertools.pairwise([0, *np.cumsum(sizes, dtype=int).tolist()])
        lines = tuple(points[start:end] for start, end in bounds)
        scenario = Scenario(
            name=_text(row["name"]),
            scene=self._scenes.get(row["scene"]) or _scene(db, row["scene"]),
            sdc_user=_number(row, "sdc_user", int, above=-2),
            size=(_number(row, "length", float, above=0), _number(row, "width", float, above=0)),
            first_step=_number(row, "first_step", int, above=-1),
            time_limit=_number(row, "time_limit", int, above=0),
            log=log.reshape(-1, 4),
            on_route=lines[: len(span)],
            off_route=lines[len(span) :],
            span=span,
        )
        if not _agrees(scenario, _row(db, "summaries", ", ".join(_SUMMARY), index)):
            raise ValueError(f"scenario {index} does not match its summary")
        self._check_id(db)
        self._scenes[row["scene"]] = scenario.scene
        return scenario

    def summaries(self, db: sqlite3.Connection) -> np.ndarray:
        rows = db.execute(f"SELECT {', '.join(_SUMMARY)} FROM summaries ORDER BY id")
        stored = np.fromiter(rows, (np.int64, len(_SUMMARY)))
        self._check_id(db)
        if len(stored) != self.count or stored.min() < 0:
            raise ValueError("its summaries do not fit its scenarios")
        summaries = np.zeros((self.count, len(Summary._fields)), np.int64)
        summaries[:, [Summary._fields.index(name) for name in _SUMMARY]] = stored
        sizes = db.execute("SELECT length(log) / 16, length(points) / 8 + length(sizes) / 4 FROM scenarios ORDER BY id")
        derived = [Summary._fields.index("log"), Summary._fields.index("line")]
        summaries[:, derived] = np.fromiter(sizes, (np.int64, len(derived)), self.count)
        return summaries

    def skipped(self, db: sqlite3.Connection) -> list[Skipped]:
        rows = db.execute("SELECT source, reason FROM skipped").fetchall()
        self._check_id(db)
        return [Skipped(_text(source), _text(reason)) for source, reason in rows]


def _scene(db: sqlite3.Connection, scene_id: int) -> Scene:
    row = _row(db, "scenes", _SCENE, scene_id)
    road, traffic = _arrays(row, "road", "traffic")
    origin = np.array([_number(row, "x", float), _number(row, "y", float)])
    return Scene(_text(row["recording"]), origin, road.reshape(-1, 6), traffic.reshape(-1, 9))


def _agrees(scenario: Scenario, summary: sqlite3.Row) -> bool:
    scene = scenario.scene
    return (
        summary["recording"] == name_hash(scene.recording)
        and summary["paths"] == len(scenario.on_route)
        and summary["crowd"] == scene.crowd
        and summary["traffic"] == len(scene.traffic)
        and abs(summary["road"] - lane_metres(scene)) <= 1  # another machine may round the sum differently
        and summary["route"] == sum(map(len, scenario.on_route))
    )
