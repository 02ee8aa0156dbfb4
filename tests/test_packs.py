import contextlib
import pickle
import resource
import shutil
import signal
import sqlite3

import gymnasium as gym
import jax
import numpy as np
import pytest
from helpers import ROOT, along, car, commonroad_xml, lane, scene

import routegym
from routegym.envs import Pool
from routegym.scenarios import generate, load, write_pack

STORED = ROOT / "tests" / "data" / "format-1.pack"


@pytest.fixture
def pack(tmp_path, generated):
    write_pack(generated, tmp_path / "a.pack")
    return tmp_path / "a.pack"


def test_a_pack_of_format_1_opens_whole():
    scenarios = load(STORED)
    kinds = ["bend", "t-junction", "crossroads", "roundabout", "exit", "merge", "u-turn"]
    assert [s.name.split("-0-")[0] for s in scenarios] == kinds
    assert routegym.evaluate("log", scenarios).success_rate == 1


@pytest.mark.slow
def test_a_mix_of_sources_gives_the_same_rewards_from_a_pack(tmp_path, pack, generated):
    (tmp_path / "files").mkdir()
    for name, text in (("a.xml", commonroad_xml(2)), ("b.xml", commonroad_xml(3)), ("bad.xml", "<a/>")):
        (tmp_path / "files" / name).write_text(text, "utf-8")
    report = write_pack([tmp_path / "files", pack], tmp_path / "mixed", ego="recorded", workers=2)
    direct, packed = load(tmp_path / "files", "recorded") + generated, load(tmp_path / "mixed")
    assert (report.packed, report.skipped.total(), packed.skipped) == (33, 1, direct.skipped)
    assert routegym.evaluate("follow", packed).episodes == routegym.evaluate("follow", direct).episodes
    assert pickle.loads(pickle.dumps(packed[3:]))[0].name == direct[3].name


def test_a_pack_beside_its_sources_does_not_double_them(tmp_path):
    (tmp_path / "a.xml").write_text(commonroad_xml(), "utf-8")
    assert [write_pack(tmp_path, tmp_path / name).packed for name in ("a.pack", "b.pack")] == [1, 1]
    assert (len(load(tmp_path)), len(load(tmp_path).skipped)) == (1, 2)
    (tmp_path / "a.xml").unlink()
    assert len(load(tmp_path)) == 2


@pytest.mark.slow
def test_real_scenes_give_the_same_rewards_from_a_pack(tmp_path, av2):
    write_pack(av2, tmp_path / "a.pack", ego="recorded")
    packed, direct = (routegym.evaluate("follow", load(path, "recorded")) for path in (tmp_path / "a.pack", av2))
    assert packed.episodes == direct.episodes


def test_an_interrupted_run_or_a_full_disk_leaves_the_old_pack_and_nothing_else(pack, generated):
    def interrupted():
        yield generated
        raise KeyboardInterrupt

    before = pack.read_bytes()
    with pytest.raises(KeyboardInterrupt):
        write_pack(interrupted(), pack)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
    try:
        with pytest.raises(OSError, match="cannot write the pack"):
            write_pack(generated, pack)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    with pytest.raises(ValueError, match="nothing to pack"):
        write_pack([], pack)
    assert (pack.read_bytes(), list(pack.parent.iterdir())) == (before, [pack])


def test_another_kind_of_file_is_not_overwritten(tmp_path, generated):
    (tmp_path / "a.xml").write_text("mine")
    with pytest.raises(ValueError, match="not overwritten"):
        write_pack(generated, tmp_path / "a.xml")


def test_a_newer_cut_off_or_damaged_pack_is_named(tmp_path):
    file, whole = tmp_path / "a.pack", STORED.read_bytes()
    for content, cause in (
        (whole[: len(whole) // 2], "cut.off"),
        (b"text" * 99, "not a pack"),
        (b"", "not a routegym"),
    ):
        file.write_bytes(content)
        with pytest.raises(ValueError, match=f"a.pack: .*{cause}"):
            load(file)
    for change, cause in (("PRAGMA user_version = 3", "newer"), ("UPDATE scenes SET road = zeroblob(24)", "damaged")):
        shutil.copyfile(STORED, file)
        with contextlib.closing(sqlite3.connect(file, isolation_level=None)) as db:
            db.execute(change)
        with pytest.raises(ValueError, match=f"a.pack: .*{cause}"):
            load(file)[0]


def test_splits_and_shards_cover_a_pack_once(pack, generated):
    scenarios, names = load(pack), sorted(s.name for s in generated)
    train, test = scenarios.split(0.25)
    assert (len(test), sorted(s.name for s in train + test)) == (7, names)
    assert [s.name for s in test] == [s.name for s in generated.split(0.25)[1]]
    assert sorted(s.name for i in range(3) for s in scenarios.shard(i, 3)) == names


@pytest.mark.slow
def test_a_pool_reaches_every_scenario_and_disturbs_no_episode(pack, generated):
    def run():
        envs = gym.make_vec("routegym/RouteDrive-v0", 8, scenarios=pack, pool_size=4, pool_episodes=2)
        whole = gym.make_vec("routegym/RouteDrive-v0", 8, scenarios=generated, autoreset_mode="Disabled")
        (observation, info), order, action = envs.reset(seed=3), [], np.tile(np.float32([1, 0.1]), (8, 1))
        expected, ended = whole.reset(options={"scenario": info["scenario"]})[0], np.zeros(8, bool)
        for _ in range(500):
            np.testing.assert_allclose(observation, expected, atol=1e-5)
            observation, _, terminated, truncated, info = envs.step(action)
            if ended.any():  # these restart, and do not move
                whole.reset(options={"reset_mask": ended, "scenario": info["scenario"]})
            expected = whole.step(action)[0]
            if ended.any():
                expected = whole.reset(options={"reset_mask": ended, "scenario": info["scenario"]})[0]
            ended = terminated | truncated
            order += info["scenario"][ended].tolist()
        return order

    order = run()
    assert set(order) == set(range(28))
    assert run() == order


def test_a_refresh_waits_for_running_episodes_and_compiles_nothing(pack):
    pool = Pool(pack, size=4)
    traces = []
    step = jax.jit(lambda simulator: (traces.append(1), simulator.sample(jax.random.key(0), 50))[1])
    seen = set()
    for _ in range(7):
        running = step(pool.simulator)
        seen |= set(pool.indices[np.asarray(running)].tolist())
        assert pool.refresh(running)
        assert not pool.refresh(running)
    assert (seen, len(traces)) == (set(range(28)), 1)


def test_one_very_large_scene_costs_only_its_own_memory():
    usual = generate(70)
    crowd = [car(along([(0, 9 + i), (99, 9 + i)], 1), str(i)) for i in range(500)]
    large = scene([lane((0, 0), (200, 0))], car(along([(10, 0), (100, 0)], 1)), *crowd)
    banks = [Pool(scenarios).on_host for scenarios in (usual, large, usual + large)]
    sizes = [sum(array.nbytes for array in simulator.bank) for simulator in banks]
    assert sizes[2] < 1.01 * (sizes[0] + sizes[1])
    assert banks[2].layout.users == banks[0].layout.users
