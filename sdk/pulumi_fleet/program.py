"""Tells apart the programs that run in one process, as they do under the Automation API and in unit tests."""

import pulumi
from pulumi.runtime import Mocks, settings
from pulumi.runtime.mocks import MockMonitor


def running_program() -> object | None:
    """Returns a key that lives as long as the program. Each `set_mocks` begins one, under the same root."""
    return settings.get_monitor() if installed_mocks() else pulumi.runtime.get_root_resource()


def installed_mocks() -> Mocks | None:
    monitor: object = settings.get_monitor()
    return monitor.mocks if isinstance(monitor, MockMonitor) else None
