"""Reads a stack's cloud settings, so that a command uses the same account and region as `pulumi up`."""

import contextlib

from fleet_provider.actions.threads import read_in_thread
from fleet_provider.engine.pulumi_cli.config import ConfigFiles, current_stack, read_settings
from fleet_provider.engine.pulumi_cli.installation import project_file
from fleet_provider.engine.pulumi_cli.stacks import project_in
from fleet_provider.errors import FleetError
from fleet_provider.lifecycle.reporter import Reporter
from fleet_provider.model.desired import StackConfig
from fleet_provider.planning.stack_config import config_of, unreadable
from fleet_provider.spec import BACKENDS


async def stack_config(stack: str | None, reporter: Reporter, *, launches: bool = False) -> StackConfig:
    """Reads the named stack, or else the current one. With no stack at all, the SDKs' own settings apply.

    A command that `launches` is refused, as a fleet is, where the stack's account is not known.
    """
    if stack is None and not _has_stacks():
        return StackConfig()
    is_elsewhere = project_in(stack) not in (None, ConfigFiles.of("*").project)
    hint = "" if is_elsewhere else await read_in_thread(_hint, stack)
    try:
        # Pulumi would read the file of this folder's stack of the same name.
        if is_elsewhere:
            raise FleetError(f"The config of {stack} is in its project's folder. Name that with --cwd.")
        settings = await read_in_thread(read_settings, stack)
    except FleetError as error:
        if launches:
            remedy = "To go without a stack, run this outside the Pulumi project, with no --stack."
            return config_of(unreadable(f"The stack's account is not known. {error}\n{remedy}"))
        if stack and not is_elsewhere:
            raise FleetError(f"{error}\n{hint}".rstrip()) from None
        reporter.warn(f"No stack's region, credentials or project is used. {error}")
        settings = {}
    config = config_of(settings)
    if launches:
        return config.with_access(hint=hint)
    for doubt in filter(None, (config.access(backend).doubt for backend in BACKENDS)):
        reporter.warn(f"{doubt} So this command may use another account than the stack's resources.")
    return config.with_access(doubt="", hint=hint)


def _has_stacks() -> bool:
    if not (file := project_file()):
        return False
    return any(file.parent.glob("Pulumi.*.y*ml")) or ConfigFiles.of("*").may_set_clouds


def _hint(stack: str | None) -> str:
    if stack is None and ConfigFiles.of("*").environments:
        with contextlib.suppress(FleetError):
            stack = current_stack()
    return ConfigFiles.of(stack).hint if stack else ""
