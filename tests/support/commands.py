"""`pulumi-fleet` as a process, on fleets from a file, so that a test needs no `pulumi` command."""

import json
import subprocess
import sys
from pathlib import Path

from fleet_provider.actions.shared_file import dump_fleets
from fleet_provider.engine.pulumi_cli.stacks import SavedFleet

PULUMI_FLEET = str(Path(sys.executable).with_name("pulumi-fleet"))


def share(path, *deployments, private_keys=True):
    """Writes what `export --format json` would, and returns the path for `--from`."""
    fleets = [SavedFleet(one.stack, one.record) for one in deployments]
    path.write_text(dump_fleets(fleets, private_keys=private_keys))
    return path


def pulumi_fleet(*arguments, code=0, **options):
    """The finished process. `code` is the exit code that it must have; None takes any."""
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    command = [PULUMI_FLEET, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, **{"text": True} | options)
    assert "Traceback" not in str(done.stderr), done.stderr
    assert code in (None, done.returncode), (done.returncode, done.stdout, done.stderr)
    return done


def json_of(command, *arguments, **options):
    return json.loads(pulumi_fleet(command, "--json", *arguments, **options).stdout)
