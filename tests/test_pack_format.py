"""What a pack stores, and that damage to it never goes unnoticed."""

import contextlib
import dataclasses
import shutil
import sqlite3

import numpy as np
import pytest
from helpers import ROOT

from routegym.scenarios import ScenarioSet, Skipped, load, pack_format2, write_pack
from routegym.scenarios.scenario import Scene

FORMAT_1 = ROOT / "tests" / "data" / "format-1.pack"
FORMAT_2 = ROOT / "tests" / "data" / "format-2.pack"

SCENE = {
    "recording": "ZAM_Straße-1",
    "origin": [9_000_000.125, -2.0],
    "road": [[0, 0, 1.75, 30, 40, 2]],
    "traffic": [[0, 0, 3, 4, 1, 6, 8, 4.5, 2], [0, 1, 9, 9, 0, 0, 0, 1, 0.5], [1, 0, 3.5, 5, 1, 6, 8, 4.5, 2]],
    "place": "ZAM_Straße",
    "kerbs": [[2, -1.5, 32, 38.5], [28, 41.5, -2, 1.5]],
    "kinds": [1, 2],
    "road_z": [[5, 6]],
    "traffic_z": [5.125, 0, 5.25],
    "kerb_z": [5.5, 5.75],
}
SCENARIO = {
    "name": "bridge/7",
    "sdc_user": 0,
    "size": [4.5, 1.9],
    "first_step": 1,
    "time_limit": 22,
    "log": [[0, 0, 1, 10], [3, 4, 1, 10]],
    "on_route": [[[0, 0], [1.5, 2], [3, 4]], [[1, 0], [2.5, 2]]],
    "off_route": [[[0, 0], [-8, 6]]],
    "span": [[0, 5], [0, 2.5]],
    "goal_region": [[2, 3, 4, 3], [4, 3, 3, 5], [3, 5, 2, 3]],
    "log_z": [5, 5.125],
}


def plain(value):
    """Scenarios, arrays and tuples as dicts and lists, to compare."""
    if dataclasses.is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, tuple):
        return [plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray) else value


def contents(scenarios):
    return {
        "scenarios": [plain(scenario) for scenario in scenarios],
        "summary": plain(scenarios.summary()),
        "skipped": scenarios.skipped,
    }


def edited(original, file, change):
    shutil.copyfile(original, file)
    with contextlib.closing(sqlite3.connect(file, isolation_level=None)) as db:
        db.execute(change)
    return file


def test_a_stored_pack_of_format_2_gives_its_values():
    scenarios = load(FORMAT_2)
    full, beside, bare = scenarios
    assert {name: plain(getattr(full, name)) for name in SCENARIO} == SCENARIO
    assert {name: plain(getattr(full.scene, name)) for name in SCENE} == SCENE
    assert (full.origin.dtype, full.log.dtype, full.off_route[0].dtype) == (np.float64, np.float32, np.float32)
    assert beside.scene is full.scene
    assert (beside.name, beside.sdc_user, beside.off_route) == ("bridge/task", -1, ())
    assert (bare.scene.place, bare.scene.kerbs.shape, bare.goal_region.shape) == ("", (0, 4), (0, 4))
    assert scenarios.skipped == [("bridge/8", "parked")]
    summary = scenarios.summary()
    assert plain((summary.paths, summary.crowd, summary.road, summary.route)) == [[2] * 3, [2] * 3, [50] * 3, [5] * 3]
    assert plain((summary.kerbs, summary.goal_edges, summary.heights)) == [[2, 2, 0], [3, 3, 0], [1, 1, 0]]
    assert plain((summary.log, summary.line)) == [[2] * 3, [3] * 3]
    assert summary.generated.tolist() == [0, 0, 1]


@pytest.mark.parametrize("stored", [FORMAT_1, FORMAT_2], ids=["format 1", "format 2"])
def test_packing_a_pack_again_keeps_everything_and_leaves_it_alone(tmp_path, stored):
    before = stored.read_bytes()
    write_pack(stored, tmp_path / "a.pack")
    in_memory = ScenarioSet(load(stored), load(stored).skipped)
    assert contents(load(tmp_path / "a.pack")) == contents(in_memory)
    assert stored.read_bytes() == before


def test_summaries_that_take_several_rows_stay_in_order(tmp_path):
    full, _, bare = load(FORMAT_2)
    is_full = np.random.default_rng(0).random(4200) < 0.5
    write_pack([ScenarioSet(full if flag else bare for flag in is_full)], tmp_path / "a.pack")
    np.testing.assert_array_equal(load(tmp_path / "a.pack").summary().kerbs, 2 * is_full)


@dataclasses.dataclass(frozen=True, eq=False)
class LaterScene(Scene):
    """A scene of a later release."""

    later_kinds: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0, np.int8))
    later_limit: float = 0.0


@pytest.fixture
def later(tmp_path):
    scenario = load(FORMAT_2)[0]
    scene = LaterScene(**vars(scenario.scene), later_kinds=np.int8([1, -2, 3]), later_limit=13.9)
    write_pack([dataclasses.replace(scenario, scene=scene)], tmp_path / "later.pack")
    return tmp_path / "later.pack"


def test_a_new_field_is_stored_and_takes_its_default_in_older_packs(later, monkeypatch):
    monkeypatch.setattr(pack_format2, "Scene", LaterScene)
    monkeypatch.setitem(pack_format2._KNOWN_NAMES, "scenes", {field.name for field in dataclasses.fields(LaterScene)})
    new, old = load(later)[0].scene, load(FORMAT_2)[0].scene
    assert (new.later_kinds.tolist(), new.later_kinds.dtype, new.later_limit) == ([1, -2, 3], np.int8, 13.9)
    assert (old.later_kinds.tolist(), old.later_limit) == ([], 0)


def test_a_pack_with_unknown_names_is_read_but_not_packed_again(later):
    before = later.read_bytes()
    assert plain(load(later)[0]) == plain(load(FORMAT_2)[0])
    for source in (later, later.parent, load(later)[:1], list(load(later))):
        with pytest.raises(ValueError, match=r"later.pack: holds scenes.later_kinds, scenes.later_limit, .*upgrade"):
            write_pack(source, later)
    assert later.read_bytes() == before


def test_a_value_that_would_need_pickling_is_refused(tmp_path):
    scenario = dataclasses.replace(load(FORMAT_2)[0], log_z=np.array([{}]))
    with pytest.raises(ValueError, match="log_z cannot be packed"):
        write_pack([scenario], tmp_path / "a.pack")


def test_a_flipped_bit_gives_an_error_or_changes_nothing(tmp_path):
    whole = FORMAT_2.read_bytes()
    expected = contents(load(FORMAT_2))
    rng = np.random.default_rng(0)
    in_use = np.flatnonzero(np.convolve(np.frombuffer(whole, np.uint8), np.ones(9), "same"))  # most is empty pages
    in_bytes = np.concat([rng.choice(in_use, 2000), rng.integers(len(whole), size=200)])
    file_header = np.arange(8 * 100)
    file = tmp_path / "a.pack"
    errors = 0
    for bit in np.concat([file_header, 8 * in_bytes + rng.integers(8, size=len(in_bytes))]).tolist():
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << bit % 8
        file.write_bytes(damaged)
        try:
            found = contents(load(file))
        except ValueError as error:
            assert str(error).startswith(f"{file}: ")
            errors += 1
        else:
            assert found == expected, f"bit {bit}"
    assert errors > 1500


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE scenarios SET (crc, header, arrays) = (SELECT crc, header, arrays FROM scenarios WHERE id = 1)",
        "DELETE FROM scenarios WHERE id = 2",
        "DELETE FROM summaries",
        "DELETE FROM skipped",
    ],
)
def test_a_moved_or_lost_row_is_damage(tmp_path, change):
    with pytest.raises(ValueError, match=r"a.pack: .*damaged"):
        contents(load(edited(FORMAT_2, tmp_path / "a.pack", change)))


@pytest.mark.parametrize(
    "change",
    [
        "PRAGMA user_version = 0",
        "UPDATE pack SET scenarios = 6",
        "UPDATE scenes SET recording = 'bend-0-1' WHERE id = 1",
        "UPDATE scenes SET x = NULL",
        "UPDATE scenarios SET scene = 3 WHERE id = 0",
        "UPDATE scenarios SET width = -width",
        "UPDATE scenarios SET time_limit = 0",
        "UPDATE scenarios SET name = x'00'",
        "UPDATE summaries SET crowd = crowd + 1",
        "UPDATE summaries SET road = road + 64",
        "DELETE FROM summaries WHERE id = 3",
    ],
)
def test_damage_outside_the_checksums_of_format_1_is_found_where_values_disagree(tmp_path, change):
    with pytest.raises(ValueError, match=r"a.pack: .*damaged"):
        contents(load(edited(FORMAT_1, tmp_path / "a.pack", change)))


@pytest.mark.parametrize(
    ("stored", "change"), [(FORMAT_1, "UPDATE pack SET id = 'another'"), (FORMAT_2, None)], ids=["format 1", "format 2"]
)
@pytest.mark.parametrize("read", [lambda s: s[0], lambda s: s[-1], ScenarioSet.summary, lambda s: s.skipped])
def test_copying_over_an_open_pack_is_an_error(tmp_path, stored, change, read):
    other = tmp_path / "other.pack"
    if change:
        edited(stored, other, change)
    else:  # its rows lie just where the stored pack's do
        write_pack(ScenarioSet(load(stored), [Skipped("bridge/9", "parked")]), other)
    scenarios = load(shutil.copyfile(stored, tmp_path / "a.pack"))
    shutil.copyfile(other, tmp_path / "a.pack")
    with pytest.raises(ValueError, match=r"a.pack: the pack has been replaced"):
        read(scenarios)
