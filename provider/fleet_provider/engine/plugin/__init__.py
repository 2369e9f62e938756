"""The gRPC resource plugin, `pulumi-resource-fleet`. Programs and commands import this module."""

import re
from importlib.metadata import version

PACKAGE = "fleet"


def plugin_version() -> str:
    """Returns our version without a suffix such as `rc1`, because Pulumi takes only semantic versions."""
    return ".".join([*re.findall(r"\d+", version("pulumi-fleet")), "0", "0"][:3])


def function_token(name: str) -> str:
    first, *rest = name.split("_")
    return f"{PACKAGE}:index:{first}{''.join(map(str.title, rest))}"
