import json
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import ROOT, commonroad_xml, python

from routegym.scenarios import generate, write_pack

PPO = ROOT / "examples" / "train_ppo.py"


@pytest.mark.slow
def test_ppo_learns_on_several_devices_and_its_saved_policy_drives_the_same(tmp_path):
    (earlier := tmp_path / "runs" / "ppo" / "policy.safetensors").parent.mkdir(parents=True)
    earlier.write_text("an earlier run's")
    options, out = ("--json", "--test-size", 28), tmp_path / "runs" / "ppo-2"
    trained = json.loads(python(PPO, *options, "--generated", 140, "--steps", 3_000_000, cwd=tmp_path))
    assert earlier.read_text() == "an earlier run's"
    assert trained["success_rate"] > 0.2  # a random policy reaches no goal
    assert {file.name for file in out.iterdir()} == {"policy.safetensors", "curve.json", "curve.png", "agent.gif"}
    again = json.loads(python(PPO, *options, "--load", out / "policy.safetensors"))
    assert (again["rates"], again["driving_score"]) == (trained["rates"], trained["driving_score"])


@pytest.mark.parametrize("mixed_in", [0, 28])
@pytest.mark.slow
def test_ppo_trains_in_two_processes_on_shares_of_a_pack(tmp_path, mixed_in):
    write_pack(generated := generate(28, seed=3), tmp_path / "a.pack")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    options = f"--json --steps 6144 --envs 32 --minibatch 256 --processes 2 --coordinator {address}"
    options += f" --generated {mixed_in} --test-share 0.25 --seed 3"  # any that it generates are those of the pack
    with ThreadPoolExecutor() as threads:
        first, second = threads.map(
            lambda i: python(PPO, *options.split(), "--scenarios", "a.pack", "--process", i, cwd=tmp_path), (0, 1)
        )
    report = json.loads(first)
    assert (report["steps"], report["episodes"], second) == (6144, 7, "")

    # Whatever the options and the set now are, a loaded policy is tested on just what it has not seen.
    write_pack([generated, generate(3, seed=99)], tmp_path / "b.pack")
    again = python(PPO, "--json", "--load", "runs/ppo/policy.safetensors", "--scenarios", "b.pack", cwd=tmp_path)
    assert json.loads(again)["episodes"] == 7 + 3


@pytest.mark.slow
def test_a_loaded_policy_is_tested_only_on_places_that_it_was_not_trained_on(tmp_path):
    def write(folder, name, road, cars):
        text = commonroad_xml(cars).replace("ZAM_Straße-1", name)
        text = re.sub("<y>(.*?)</y>", lambda y: f"<y>{float(y[1]) + 100 * road}</y>", text)
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / f"{name}.xml").write_text(text, "utf-8")

    def episodes(*options):
        return json.loads(python(PPO, "--json", *options, cwd=tmp_path))["episodes"]

    write("first", "DEU_Trained-1", road=0, cars=4)
    write("first", "DEU_Held-1", road=1, cars=1)
    options = "--scenarios first --generated 0 --steps 2048 --envs 32 --minibatch 256"
    assert episodes(*options.split()) == 1

    write("later", "DEU_Held-1", road=1, cars=1)
    write("later", "DEU_Trained-2", road=2, cars=2)
    write("later", "DEU_Renamed-1", road=0, cars=4)
    policy = tmp_path / "runs" / "ppo" / "policy.safetensors"
    assert episodes("--load", policy, "--scenarios", "later") == 1


def write_road(file, length=400):
    """An OpenDRIVE map of one straight lane, which lies somewhere else for each name."""
    y = 100 * sum(file.name.encode())
    file.parent.mkdir(exist_ok=True)
    file.write_text(
        f"""<OpenDRIVE><header/><road id="1" length="{length}" junction="-1">
        <planView><geometry s="0" x="0" y="{y}" hdg="0" length="{length}"><line/></geometry></planView>
        <lanes><laneSection s="0"><right><lane id="-1" type="driving">
        <width sOffset="0" a="3.5" b="0" c="0" d="0"/></lane></right></laneSection></lanes></road></OpenDRIVE>"""
    )


def refusal(*options, cwd):
    done = subprocess.run([sys.executable, PPO, *options], capture_output=True, text=True, cwd=cwd, timeout=240)
    assert done.returncode and "Traceback" not in done.stderr
    return done.stderr.splitlines()[-1]


@pytest.mark.slow
def test_ppo_holds_whole_maps_out_and_is_tested_on_a_map_that_it_never_saw(tmp_path):
    for file in ("maps/a.xodr", "maps/b.xodr", "new/c.xodr"):
        write_road(tmp_path / file)
    write_road(tmp_path / "maps" / "short.xodr", length=50)
    (tmp_path / "maps" / "broken.xodr").write_text("<OpenDRIVE>")
    test = "--json", "--rules", "--test-size", "6"
    options = "--maps maps --generated 0 --drives 8 --steps 3072 --envs 32 --minibatch 256"
    trained = json.loads(python(PPO, *test, *options.split(), cwd=tmp_path))
    assert trained["episodes"] == 6 and 0 <= trained["driving_score"] <= 1

    test += "--load", "runs/ppo/policy.safetensors"
    again = json.loads(python(PPO, *test, "--maps", "maps", cwd=tmp_path))
    assert (again["rates"], again["driving_score"]) == (trained["rates"], trained["driving_score"])
    assert json.loads(python(PPO, *test, "--maps", "new/c.xodr", cwd=tmp_path))["episodes"] == 6

    # Of the two maps, the split with seed 0 holds out the first.
    assert "trained on all its places" in refusal(*test, "--maps", "maps/b.xodr", cwd=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "cause"), [("none", "no such file"), ("maps", "holds no map"), ("maps/short.xodr", "no route of 150 m")]
)
def test_maps_that_give_no_drive_are_refused_with_the_cause(tmp_path, path, cause):
    write_road(tmp_path / "maps" / "short.xodr", length=50)
    line = refusal("--maps", path, cwd=tmp_path)
    assert cause in line and path in line
