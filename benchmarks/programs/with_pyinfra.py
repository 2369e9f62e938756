"""Runs the script of a job on all of its hosts at once, through pyinfra's API, with no facts."""

from gevent import monkey

monkey.patch_all()

import json  # noqa: E402
import sys  # noqa: E402
from pathlib import Path  # noqa: E402

from pyinfra.api import Config, Host, Inventory, State  # noqa: E402
from pyinfra.api.connect import connect_all, disconnect_all  # noqa: E402

job = json.loads(Path(sys.argv[1]).read_text())
login = {
    "ssh_hostname": "127.0.0.1",
    "ssh_user": job["user"],
    "ssh_key": job["key"],
    "ssh_known_hosts_file": job["known_hosts"],
    "ssh_strict_host_key_checking": "yes",
    "ssh_allow_agent": False,
}
hosts = [(name, {"ssh_port": port}) for name, port in job["ports"].items()]
state = State(Inventory((hosts, login)), Config(PARALLEL=len(hosts)))


def run(host: Host) -> None:
    _, output = host.run_shell_command("sh -s", _stdin=job["script"], _shell_executable=None)
    print(output.stdout)


connect_all(state)
state.pool.map(run, list(state.inventory))
disconnect_all(state)
