"""Other tools, each set up to run our probe's script on every host as quickly as it can."""

import json
import os
import shlex
import sys
from collections.abc import Sequence

from benchmarks.bench import PROGRAMS, Bench
from benchmarks.timing import Run, timed
from fleet_provider.hosts.operations import probe_script
from fleet_provider.spec import Timeouts
from tests.support.sshd import SshHost


class Peers:
    def __init__(self, bench: Bench, hosts: Sequence[SshHost]) -> None:
        self._bench, self._folder, self._names = bench, bench.folder(), [host.name for host in hosts]
        script = probe_script([], {}, Timeouts().probe)
        self._mark, text = script.mark, script.text.decode()
        job = {
            "script": text,
            "ports": {host.name: host.port for host in hosts},
            "user": hosts[0].user,
            "key": str(bench.rack.identity_file),
            "known_hosts": str(bench.rack.known_hosts),
        }
        files = {
            "job.json": json.dumps(job),
            "script": text,
            "names": "\n".join(self._names),
            "variables.yml": f"probe: !unsafe {json.dumps(shlex.quote(text))}",
        }
        for name, content in files.items():
            (self._folder / name).write_text(content)

    def answers(self, output: str) -> int:
        return output.count(f"{self._mark} end")

    def ssh(self, at_once: int, *options: str) -> Run:
        ssh = shlex.join(["ssh", "-F", str(self._bench.rack.config), *options])
        each = ["sh", "-c", f'exec {ssh} "$0" sh -s <script']
        return timed(["xargs", "-a", "names", "-n1", f"-P{at_once}", *each], cwd=self._folder, check=False)

    def asyncssh(self) -> Run:
        return timed([sys.executable, PROGRAMS / "with_asyncssh.py", "job.json"], cwd=self._folder)

    def pyinfra(self) -> Run:
        python = self._bench.peers / "bin/python"
        return timed([python, PROGRAMS / "with_pyinfra.py", "job.json"], cwd=self._folder)

    def ansible(self) -> Run:
        """Runs Ansible's `raw` module, which needs one login, no Python on the host and no copied file."""
        settings = {
            "ANSIBLE_SSH_ARGS": shlex.join(["-F", str(self._bench.rack.config)]),
            "ANSIBLE_SSH_USETTY": "false",
            "ANSIBLE_FORKS": str(len(self._names)),
            "LC_ALL": "C.UTF-8",
        }
        command = [self._bench.peers / "bin/ansible", "all", "-i", ",".join([*self._names, ""])]
        task = ["-m", "raw", "-a", "exec sh -c {{ probe }}", "-e", "@variables.yml"]
        return timed([*command, *task], cwd=self._folder, env=os.environ | settings)
