import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import safetensors.numpy
from helpers import ROOT, commonroad_xml, python

from routegym.scenarios import generate, write_pack

PPO = ROOT / "examples" / "train_ppo.py"


@pytest.mark.slow
def test_ppo_learns_on_several_devices_and_its_saved_policy_drives_the_same(tmp_path):
    (earlier := tmp_path / "runs" / "ppo" / "policy.safetensors").parent.mkdir(parents=True)
    earlier.write_text("an earlier run's")
    options, out = ("--json", "--test-size", 28), tmp_path / "runs" / "ppo-2"
    trained = json.loads(python(PPO, *options, "--generated", 140, "--first", 70, "--steps", 1_000_000, cwd=tmp_path))
    assert earlier.read_text() == "an earlier run's"
    assert trained["success_rate"] > 0.2  # a random policy reaches no goal
    assert {file.name for file in out.iterdir()} == {"policy.safetensors", "curve.json", "curve.png", "agent.gif"}
    assert json.loads(python(PPO, *options, "--load", out / "policy.safetensors"))["rates"] == trained["rates"]


@pytest.mark.parametrize("mixed_in", [0, 28])
@pytest.mark.slow
def test_ppo_trains_in_two_processes_on_shares_of_a_pack(tmp_path, mixed_in):
    write_pack(generated := generate(28, seed=3), tmp_path / "a.pack")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    options = f"--json --steps 4096 --envs 32 --minibatch 256 --processes 2 --coordinator {address}"
    options += f" --generated {mixed_in} --test-share 0.25 --seed 3"  # any that it generates are those of the pack
    with ThreadPoolExecutor() as threads:
        first, second = threads.map(
            lambda i: python(PPO, *options.split(), "--scenarios", "a.pack", "--process", i, cwd=tmp_path), (0, 1)
        )
    report = json.loads(first)
    assert (report["steps"], report["episodes"], second) == (4096, 7, "")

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

    # Policies of release 0.1 name only their recordings, whose roads are found among the scenarios.
    saved = safetensors.numpy.load_file(policy)
    del saved["trained_in_towns"], saved["trained_at_landmarks"]
    safetensors.numpy.save_file(saved, policy)
    write("later", "DEU_Trained-1", road=0, cars=4)
    assert episodes("--load", policy, "--scenarios", "later") == 1
