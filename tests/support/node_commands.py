"""Runs a command on a deployed fleet, in this process."""

import asyncio

from fleet_provider.hosts.ssh.commands import command_line
from fleet_provider.lifecycle.ssh_access import endpoints, open_ssh


def over_ssh(deployment, command, num=0):
    """Runs the command on that node, as `exec` does."""

    async def main():
        record = deployment.record
        async with open_ssh(record.spec, {}) as ssh, ssh.connections.link(endpoints(record)[num]) as link:
            line = command_line([command], with_env=bool(record.spec.env))
            return (await link.connection.run(line, check=True)).stdout.strip()

    return asyncio.run(main())
