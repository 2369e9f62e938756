"""The environment that keeps a command away from the user's real accounts."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

_HIDDEN = (
    "AWS_",
    "BOTO_",
    "GOOGLE_",
    "CLOUDSDK_",
    "GCLOUD_",
    "GCE_",
    "PULUMI_",
    "SSH_AUTH_SOCK",
    "SSH_AGENT_",
)
_KEPT = ("PULUMI_FLEET_FORCE",)
_LOOPBACK = "127.0.0.1,localhost,::1"
# Nothing listens on the discard port, so a search for Google's metadata server ends at once.
_NO_METADATA = "127.0.0.1:9"


def isolated_environment(base: Mapping[str, str], directory: Path) -> dict[str, str]:
    """`base` without credentials, and with every tool's own files in `directory`, which this prepares."""
    folders = {
        "CLOUDSDK_CONFIG": directory / "gcloud",
        "PULUMI_HOME": directory / "pulumi-home",
        "PULUMI_FLEET_CACHE_DIR": directory / "cache",
        "PULUMI_FLEET_STATE_DIR": directory / "state",
    }
    files = {
        "AWS_CONFIG_FILE": directory / "aws-config",
        "AWS_SHARED_CREDENTIALS_FILE": directory / "aws-credentials",
        "BOTO_CONFIG": directory / "aws-credentials",
    }
    backend = directory / "pulumi-backend"
    for folder in (*folders.values(), backend):
        folder.mkdir(parents=True, exist_ok=True)
    for file in files.values():
        file.touch()
    no_proxy = ",".join(filter(None, [_LOOPBACK, base.get("no_proxy") or base.get("NO_PROXY")]))
    return {
        **{name: value for name, value in base.items() if name in _KEPT or not name.startswith(_HIDDEN)},
        **{name: str(path) for name, path in (folders | files).items()},
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_GCE_CHECK": "true",
        "GCE_METADATA_HOST": _NO_METADATA,
        "GCE_METADATA_IP": _NO_METADATA,
        "NO_PROXY": no_proxy,
        "no_proxy": no_proxy,
        "PULUMI_BACKEND_URL": f"file://{backend}",
        "PULUMI_CONFIG_PASSPHRASE": "sandbox",
        "PULUMI_SKIP_UPDATE_CHECK": "true",
        "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), base.get("PATH", os.defpath)]),
    }
