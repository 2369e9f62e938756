"""Runs small jobs through one `Client`, each to its end before the next, and prints their exit codes."""

import sys

from pulumi_fleet import Client

with Client() as client:
    print(*(client.run(["true"], gpu=1).wait() for _ in range(int(sys.argv[1]))))
