"""Reads how ranks ended from the files beside their logs in `job_dir`, through any node that mounts it."""

from collections.abc import Sequence

from fleet_provider.hosts.ledger_format import with_end
from fleet_provider.hosts.scripts.compose import compose
from fleet_provider.hosts.scripts.run import run_script
from fleet_provider.hosts.ssh.connections import Connections
from fleet_provider.hosts.ssh.endpoint import Endpoint
from fleet_provider.planning.jobs.folders import kept_log_of
from fleet_provider.planning.jobs.job import Rank

_STEP = """printf '%s\\n' "$paths" | while IFS= read -r path; do
    first_line "${PULUMI_FLEET_SYSROOT-}$path"
    say_bounded kept "$line"
done"""


async def read_kept_ends(
    connections: Connections, endpoint: Endpoint, ranks: Sequence[Rank], timeout: float
) -> list[Rank]:
    """Returns those of the ranks that have such a file, as they ended."""
    paths = "\n".join(f"{kept_log_of(rank).removesuffix('.log')}.end" for rank in ranks)
    script = compose(["ledger"], [_STEP], {"paths": paths}, read_only=True)
    lines = (await run_script(connections, endpoint, script, timeout)).get("kept", ())
    # The journal is a file that others write too, and a line break in a job's name would shift the lines.
    return list(filter(None, map(with_end, ranks, lines))) if len(lines) == len(ranks) else []
