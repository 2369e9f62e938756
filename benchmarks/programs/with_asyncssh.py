"""Runs the script of a job on all of its hosts at once, with asyncssh and nothing else."""

import asyncio
import json
import sys
from pathlib import Path

import asyncssh

job = json.loads(Path(sys.argv[1]).read_text())


async def main() -> None:
    # The key and the known hosts are read once.
    options = asyncssh.SSHClientConnectionOptions(
        username=job["user"],
        client_keys=asyncssh.load_keypairs([job["key"]]),
        known_hosts=asyncssh.read_known_hosts(job["known_hosts"]),
        config=None,
        agent_path=None,
        gss_host=None,
        x509_trusted_certs=None,
    )

    async def run(port: int) -> None:
        async with asyncssh.connect("127.0.0.1", port, config=None, options=options) as connection:
            print((await connection.run("sh -s", input=job["script"])).stdout)

    await asyncio.gather(*map(run, job["ports"].values()))


asyncio.run(main())
