"""Packing loses nothing that a user has stored, and open packs stay what they were."""

import dataclasses
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import commonroad_xml, python

from routegym.scenarios import ScenarioSet, Skipped, load, write_pack
from routegym.scenarios.pack import MAX_OPEN_FILES


def names(scenarios):
    return [scenario.name for scenario in scenarios]


@pytest.fixture
def pack(tmp_path, generated):
    write_pack(ScenarioSet(generated[:3], [Skipped("gone.xml", "has no lanes")]), tmp_path / "all.pack")
    return tmp_path / "all.pack"


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda whole: whole[:60] + (99).to_bytes(4) + whole[64:], "format 99"),  # SQLite's user_version
        (lambda whole: whole[:-100], "cut.off"),
        (lambda whole: b"my notes", "not a"),
    ],
    ids=["newer", "cut off", "no pack"],
)
def test_a_pack_that_cannot_be_read_is_neither_overwritten_nor_left_out(pack, generated, spoil, cause):
    pack.write_bytes(before := spoil(pack.read_bytes()))
    for sources in (generated, [pack, generated], pack.parent):
        with pytest.raises(ValueError, match=f"all.pack: exists, and is not overwritten: .*{cause}"):
            write_pack(sources, pack)
    with pytest.raises(ValueError, match=f"all.pack: .*{cause}"):
        write_pack([generated, pack], pack.with_name("new.pack"))
    assert (pack.read_bytes(), list(pack.parent.iterdir())) == (before, [pack])


def test_a_named_pipe_is_not_overwritten(tmp_path, generated):
    os.mkfifo(tmp_path / "a.pack")
    with pytest.raises(ValueError, match=r"a.pack: is not a regular file"):
        write_pack(generated, tmp_path / "a.pack")


def test_merging_a_folder_into_one_of_its_packs_loses_and_doubles_nothing(pack, generated):
    namesake = dataclasses.replace(generated[0], time_limit=7)
    write_pack([generated[3:5], namesake], pack.with_name("new.pack"))
    for _ in range(2):
        write_pack(pack.parent, pack)
        assert sorted(names(load(pack))) == sorted([*names(generated[:5]), namesake.name])
        assert load(pack).skipped == [("gone.xml", "has no lanes")]


def test_source_files_renew_their_own_scenarios_in_a_pack_beside_them_and_no_others(pack, generated):
    file = pack.with_name("a.xml")
    for text, expected, skipped in (
        (commonroad_xml(cars=2), ["a/10", "a/11"], 1),
        ("<cut off", ["a/10", "a/11"], 2),
        (commonroad_xml(cars=1), ["a/10"], 1),
    ):
        file.write_text(text, "utf-8")
        write_pack(pack.parent, pack, ego="recorded")
        assert (names(load(pack)), len(load(pack).skipped)) == (expected + names(generated[:3]), skipped)


@pytest.mark.parametrize("name", ["all.pack", "new.pack"])
def test_of_two_runs_on_one_output_the_later_to_finish_fails(pack, generated, name):
    out = pack.with_name(name)

    def overtaken():
        yield generated[:2]
        write_pack(generated[5:6], out)

    with pytest.raises(OSError, match=f"{name}: .*changed the file since this run began"):
        write_pack(overtaken(), out)
    assert names(load(out)) == names(generated[5:6])
    assert set(pack.parent.iterdir()) == {pack, out}


@pytest.mark.parametrize("nameless_files", [True, False])
def test_a_new_pack_keeps_the_old_ones_permissions(pack, generated, monkeypatch, nameless_files):
    if not nameless_files:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    pack.chmod(0o600)
    write_pack([generated] * 4, pack)  # large enough to be moved in several chunks
    assert names(load(pack)) == 4 * names(generated)
    assert (pack.stat().st_mode & 0o777, list(pack.parent.iterdir())) == (0o600, [pack])


def test_a_pack_that_is_replaced_by_renaming_gives_its_old_scenarios_or_an_error(pack, generated):
    scenarios = load(pack)
    pickled = pickle.dumps(scenarios)
    write_pack(generated[3:6], pack)
    assert names(scenarios) == names(generated[:3])
    others = [load(pack) for _ in range(MAX_OPEN_FILES)]  # these close the old file
    assert names(others[0]) == names(generated[3:6])
    for read in (lambda: scenarios[0], lambda: pickle.loads(pickled)):
        with pytest.raises(ValueError, match=r"all.pack: the pack has been replaced"):
            read()


def test_hundreds_of_packs_need_few_file_handles(tmp_path, generated):
    write_pack(generated[:1], tmp_path / "0.pack")
    for i in range(1, 320):
        shutil.copyfile(tmp_path / "0.pack", tmp_path / f"{i}.pack")
    code = """if True:
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
        from routegym.scenarios import load, write_pack
        scenarios = load(".")
        print(len(list(scenarios)), len(scenarios.summary().road), write_pack(".", "all", workers=2).packed)
    """
    assert python("-c", code, cwd=tmp_path).split() == ["320"] * 3


def test_threads_can_read_more_packs_than_are_kept_open(pack, generated):
    scenarios = ScenarioSet.join(load(pack) for _ in range(2 * MAX_OPEN_FILES))
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(names, [scenarios] * 4)) == [names(generated[:3]) * 2 * MAX_OPEN_FILES] * 4
