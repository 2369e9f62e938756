"""Finds where Pulumi looks for things on this computer: the project, and our plugin."""

import os
import pwd
from pathlib import Path

from fleet_provider.engine.plugin import PACKAGE, plugin_version
from fleet_provider.working_folder import working_folder


def project_file() -> Path | None:
    folders = (working_folder(), *working_folder().parents)
    files = (folder / name for folder in folders for name in ("Pulumi.yaml", "Pulumi.yml"))
    return next(filter(Path.exists, files), None)


def plugin_launcher() -> Path:
    folder = _pulumi_home() / "plugins" / f"resource-{PACKAGE}-v{plugin_version()}"
    return folder / f"pulumi-resource-{PACKAGE}"


def _pulumi_home() -> Path:
    if chosen := os.environ.get("PULUMI_HOME"):
        return Path(chosen)
    # Unlike Python, Pulumi asks the user database before HOME. In a CI container, the two often differ.
    try:
        return Path(pwd.getpwuid(os.getuid()).pw_dir, ".pulumi")
    except KeyError:
        return Path.home() / ".pulumi"
