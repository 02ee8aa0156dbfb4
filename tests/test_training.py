import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import ROOT, python

from routegym.scenarios import write_pack

PPO = ROOT / "examples" / "train_ppo.py"


def test_ppo_learns_on_several_devices_and_its_saved_policy_drives_the_same(tmp_path):
    options = "--json", "--test-size", 28, "--out", tmp_path
    trained = json.loads(python(PPO, *options, "--generated", 140, "--first", 70, "--steps", 1_000_000))
    assert trained["success_rate"] > 0.2  # a random policy reaches no goal
    assert {file.name for file in tmp_path.iterdir()} == {"policy.safetensors", "curve.json", "curve.png", "agent.gif"}
    assert json.loads(python(PPO, *options, "--load", tmp_path / "policy.safetensors"))["rates"] == trained["rates"]


def test_ppo_trains_in_two_processes_on_shares_of_a_pack(tmp_path, generated):
    write_pack(generated, tmp_path / "a.pack")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    options = f"--json --generated 0 --steps 4096 --envs 32 --minibatch 256 --processes 2 --coordinator {address}"
    with ThreadPoolExecutor() as threads:
        first, second = threads.map(
            lambda i: python(PPO, *options.split(), "--scenarios", "a.pack", "--process", i, cwd=tmp_path), (0, 1)
        )
    report = json.loads(first)
    assert (report["steps"], report["episodes"], second) == (4096, pytest.approx(28 * 0.2, abs=1), "")
