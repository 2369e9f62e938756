import json
import shutil
import time
from pathlib import Path

from tests.hosts_apart.test_jobs import output


def test_training_that_a_power_cut_kills_finishes_from_its_checkpoint_under_its_name(lab, deploy, tmp_path):
    spare, second, first = (lab.add(name) for name in ("one", "two", "three"))
    stack = deploy(spare, second, first)
    (tmp_path / "work").mkdir()
    shutil.copy(Path(__file__).with_name("train.py"), tmp_path / "work")
    run = ["run", "--name", "fit", "--nodes", "2", "--workdir", tmp_path / "work"]
    train = ["--", "torchrun", "train.py"]
    output(stack, *run, "--on", "three", "--on", "two", "--env", "PAUSE_AT=10", "--detach", *train)
    deadline = time.monotonic() + 240
    while not all(list(machine.home().rglob("paused")) for machine in (first, second)):
        assert time.monotonic() < deadline, output(stack, "logs", "fit")
        time.sleep(0.2)
    assert "is still running" in output(stack, *run, *train, code=1)
    second.stop()
    second.start()

    log = output(stack, *run, *train).splitlines()
    # Each step closes a tenth of the gap to 5, the mean of the ranks' targets.
    result = f"steps 11 to 20, weight {5 * (1 - 0.9**20):.3f}"
    assert {f"[lab-2] {result}", f"[lab-1] {result}"} <= set(log)
    finished, killed = json.loads(output(stack, "queue", "--json"))["jobs"]
    assert (finished["status"], finished["nodes"]) == ("succeeded", ["lab-2", "lab-1"])
    assert (killed["lost"], killed["folder"]) == (True, finished["folder"])
    assert killed["cause"].startswith("lab-1 ")
