import re
import subprocess
import sys

PROGRAM = """\
import pulumi
from pulumi_fleet import Fleet

host = pulumi.Output.from_input("gpu1")
lab = Fleet("lab", placement="cluster", ssh_config={"user": "ml", "hosts": [host, {"hostname": "b"}]})
train = Fleet.from_yaml("train", "f.yml", nodes="0..4", resources={"gpu": "H100:8"})
ports: pulumi.Output[list[int]] = lab.instances.apply(lambda nodes: [node["port"] for node in nodes])
Fleet("a", nodez=2)  # wrong
Fleet("b", nodes=2, placement="clustered")  # wrong
Fleet("c", nodes=2, aws={"subnet": "s"})  # wrong
lab.instances.apply(lambda nodes: nodes[0]["adress"])  # wrong
lab.adresses  # wrong
"""


def test_a_type_checker_finds_exactly_the_mistakes_in_a_stack_program(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "program.py"]
    output = subprocess.run(command, cwd=tmp_path, text=True, capture_output=True).stdout
    found = {int(line) for line in re.findall(r"^program.py:(\d+): error", output, re.MULTILINE)}
    marked = {at for at, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert found == marked, output
