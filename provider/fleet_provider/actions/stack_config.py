"""Reads a stack's cloud settings, so that a command uses the same account and region as `pulumi up`."""

from pathlib import Path

from fleet_provider.actions.threads import read_in_thread
from fleet_provider.engine.pulumi_cli.stacks import run_pulumi
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.model.desired import StackConfig
from fleet_provider.planning.stack_config import config_of, settings_in
from fleet_provider.spec import BACKENDS


async def stack_config(stack: str | None, reporter: Reporter) -> StackConfig:
    """Reads the named stack, or else the current one. With no stack at all, the SDKs' own settings apply."""
    if stack is None and not _has_stacks():
        return StackConfig()
    try:
        values = await read_in_thread(_values, stack)
    except FleetError as error:
        if stack:
            raise
        reporter.warn(f"No stack's region, profile or project is used. {error}")
        return StackConfig()
    return config_of(settings_in(values.get))


def _has_stacks() -> bool:
    for folder in (Path.cwd(), *Path.cwd().parents):
        if any((folder / name).exists() for name in ("Pulumi.yaml", "Pulumi.yml")):
            return any(folder.glob("Pulumi.*.y*ml"))
    return False


def _values(stack: str | None) -> dict[str, str]:
    command = ["config", "--json", *([f"--stack={stack}"] if stack else [])]
    entries = run_pulumi(*command)
    # The passphrase is needed only if a cloud's own setting is secret.
    if any(entry.get("secret") for key, entry in entries.items() if key.partition(":")[0] in BACKENDS):
        entries = run_pulumi(*command, "--show-secrets")
    return {key: entry.get("value") for key, entry in entries.items()}
