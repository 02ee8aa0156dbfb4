import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import ROOT, python

from routegym.scenarios import generate, write_pack

PPO = ROOT / "examples" / "train_ppo.py"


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
