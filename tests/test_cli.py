import json

import numpy as np
import pytest
from helpers import commonroad_xml
from PIL import Image

from routegym.cli import main


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "good.xml").write_text(commonroad_xml(cars=2).replace('id="9"', 'id="9&#10;&#155;2J"'), "utf-8")
    (tmp_path / "bad.xml").write_text("<commonRoad")
    return tmp_path


@pytest.mark.slow
def test_json_is_all_that_is_printed(folder, capsys):
    assert main(["rollout", ".", "--policy", "log", "--ego", "recorded", "--json", "--out", "a.png"]) == 0
    report = json.loads(capsys.readouterr().out)
    same = {"steps": 29, "return": 2.0, "route_progress": 1.0, "outcome": "goal"}
    assert [{key: episode[key] for key in ("scenario", *same)} for episode in report["episodes"]] == [
        {"scenario": f"good/{i}", **same} for i in (10, 11)
    ]
    assert [(item["source"], set(item)) for item in report["skipped"]] == [("bad.xml", {"source", "reason"})]
    assert Image.open("a.png").size == (960, 640)


def test_generated_scenarios_give_a_table_and_a_gif(folder, capsys):
    assert main(["rollout", "--episodes", "2", "--policy", "random", "--out", "a.gif"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [lines[i].split()[0] for i in (0, 1, 4, -1)] == ["scenario", "bend-0-0/sdc", "overall", "2"]
    assert Image.open("a.gif").n_frames == (int(lines[1].split()[1]) + 1) // 2 + 1


@pytest.mark.slow
def test_the_options_of_an_evaluation_reach_it(folder, capsys):
    command = "rollout --episodes 2 --policy random --rules --traffic replay --failures drawn --trajectories a.npz"
    assert main([*command.split(), "--json"]) == 0
    assert "delay_user" not in np.load("a.npz")
    episodes = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)["episodes"]
    assert np.diff(np.load("a.npz")["offsets"]).tolist() == [episode["steps"] + 1 for episode in episodes]
    assert len(list((folder / "drawn").iterdir())) == sum(episode["outcome"] != "goal" for episode in episodes) > 0


@pytest.mark.parametrize(("option", "name"), [("--out", "a.png"), ("--trajectories", "a.npz")])
def test_no_result_overwrites_a_scenario_file(folder, capsys, option, name):
    (folder / name).hardlink_to("good.xml")
    assert main(["rollout", "good.xml", option, name]) == 1
    assert "not overwritten" in capsys.readouterr().err


@pytest.mark.slow
def test_a_pack_is_counted_and_can_be_driven_and_a_files_text_stays_text(folder, capsys):
    for _ in range(2):  # the second run must not take the first one's pack for a source
        assert main(["pack", ".", "--out", "a.pack", "--workers", "1"]) == 0
        assert capsys.readouterr().out.startswith(
            "packed 1 scenarios into a.pack; skipped 1\n       1  not well-formed"
        )
    assert main(["rollout", "a.pack"]) == 0
    assert "good/task-9  2J" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("rollout nowhere", "nowhere: no such file"),
        ("rollout bad.xml", "bad.xml: not well-formed"),
        ("rollout --episodes 0", "--episodes"),
        ("rollout --seed -1", "--seed"),
        ("rollout --out a.mp4", ".gif or .png"),
        ("rollout --out no/a.gif", "folder does not exist"),
        ("rollout --trajectories a.pkl", "end in .npz"),
        ("rollout good.xml --failures good.xml", "needs a folder"),
        ("pack bad.xml --out a.pack", "bad.xml: not well-formed"),
        ("pack good.xml --out good.xml", "not overwritten"),
        ("pack good.xml --out no/a.pack", "folder does not exist"),
    ],
)
def test_bad_input_is_one_line(folder, capsys, command, cause):
    assert main(command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
