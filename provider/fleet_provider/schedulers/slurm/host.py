"""Inspects, installs, configures and removes Slurm on one host. Each is repeatable and raises HostError."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fleet_provider.hosts import slurm_drain
from fleet_provider.hosts.claim_format import checked_id
from fleet_provider.hosts.operations import Hosts
from fleet_provider.hosts.scripts.compose import Answer, compose, source
from fleet_provider.hosts.scripts.run import run_script
from fleet_provider.hosts.scripts.text import printable
from fleet_provider.hosts.ssh.connections import Connections
from fleet_provider.hosts.ssh.endpoint import Endpoint, HostError
from fleet_provider.schedulers.slurm.config import SlurmConfig, node_files
from fleet_provider.schedulers.slurm.readiness import Look, read_look

# These also stay on the node, as the program that starts the daemons, and can remove them.
_CONTROL = ("held", "closing", "ledger", "slurm_work", "slurm_control")
# The longest that a node waits for one daemon to stop and to answer again.
_SECONDS_FOR_A_DAEMON = 180


@dataclass(frozen=True)
class NodeState:
    state: str
    """As sinfo prints it, such as "mixed", "drained" or "down*"."""
    reason: str = ""

    @property
    def is_up(self) -> bool:
        """Its slurmd has registered, and answers. It may be drained."""
        return not self.state.endswith("*") and not self.state.startswith(("down", "unk", "inval"))


class SlurmHosts:
    def __init__(
        self, connections: Connections, cluster_id: str, probe_timeout: float, timeout: float
    ) -> None:
        """`timeout` is for installing the packages."""
        self._connections, self._id = connections, checked_id(cluster_id)
        self._probe_timeout, self._timeout = probe_timeout, timeout

    async def look(self, endpoint: Endpoint) -> Look:
        # The probe goes first, as NVIDIA's tool makes the device files.
        probe = await Hosts(self._connections, self._probe_timeout).look(endpoint)
        return read_look(await self._run(endpoint, "look_at_node", read_only=True), probe, self._id)

    async def install(self, endpoint: Endpoint) -> Look:
        """Takes the node for this cluster, and installs what it lacks. It starts nothing."""
        data = {"control": _control(), "patience": str(math.ceil(self._timeout))}
        await self._run(endpoint, "install_slurm", data, self._timeout)
        return await self.look(endpoint)

    async def configure(self, endpoint: Endpoint, config: SlurmConfig, name: str) -> bool:
        """Makes the host this node of the cluster, and returns whether a daemon had to be started.

        Running jobs go on. If Slurm refuses the new files, the node gets its earlier ones back.
        """
        data = node_files(config, name) | {"control": _control(), "prolog_start": source("slurm_prolog.sh")}
        data["drain_program"] = slurm_drain.program()
        return "started" in await self._run(endpoint, "configure_slurm", data, 6 * _SECONDS_FOR_A_DAEMON)

    async def states(self, endpoint: Endpoint) -> dict[str, NodeState]:
        """Asks the controller, from any member."""
        answer = await self._run(endpoint, "show_states", extra_time=30, read_only=True)
        rows = (printable(line).split(" ", 2) for line in answer.get("node", ()))
        return {row[0]: NodeState(row[1], "" if row[2] == "none" else row[2]) for row in rows if row[2:]}

    async def remove(self, endpoint: Endpoint) -> None:
        """Ends the node's jobs and daemons, and removes our files. The packages and a `state_dir` stay."""
        await self._run(endpoint, "remove_if_ours", extra_time=3 * _SECONDS_FOR_A_DAEMON)

    async def _run(
        self,
        endpoint: Endpoint,
        step: str,
        data: Mapping[str, str] | None = None,
        extra_time: float = 0,
        *,
        read_only: bool = False,
    ) -> Answer:
        data = {**(data or {}), "cluster": self._id}
        inner = compose([*_CONTROL, "packages", "slurm_look", "slurm"], [step], data, read_only)
        outer = {"script": inner.text.decode(), "inner_mark": inner.mark}
        script = compose(["slurm_sudo"], ["run_with_sudo"], outer, read_only)
        answer = await run_script(self._connections, endpoint, script, self._probe_timeout + extra_time)
        if "refused" in answer:
            problem = f"On {endpoint.label}, {printable(answer['refused'][0], 500)}."
            raise HostError("script", problem + _words(answer.get("words", ())))
        return answer


def _control() -> str:
    return "\n".join([*(source(f"{part}.sh") for part in ("common", *_CONTROL)), 'locate && "$@"'])


def _words(lines: Sequence[str]) -> str:
    return "".join([" It said:" if lines else "", *(f"\n  {printable(line, 500)}" for line in lines)])
