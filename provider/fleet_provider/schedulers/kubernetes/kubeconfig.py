"""Reads the kubeconfig as kubectl does, and gets a context's credentials.

The client's own loader gets only the result. Left to itself, it would wait for a credential plugin for ever
and go on without it if it failed, search for Google's default credentials, and spend a refresh token.
"""

import base64
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from fleet_provider.errors import FleetError, NoSuchTarget
from fleet_provider.hosts.ssh.children import run_to_end
from fleet_provider.model.wording import some
from fleet_provider.planning.redaction import MASK, hidden, texts_in
from fleet_provider.working_folder import working_folder

Entry = dict[str, Any]
PLUGIN_SECONDS = 10
_PATHS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_SECRET_SETTING = re.compile(r"(?i)(?:secret|token|pass|key)[\w-]*[= ](?!--)(\S+)")
_LONG_WORD = re.compile(r"[\w+=.-]{40,}")


@dataclass(frozen=True)
class Kubeconfig:
    current: str | None
    contexts: dict[str, Entry]
    clusters: dict[str, Entry] = field(repr=False)
    users: dict[str, Entry] = field(repr=False)

    def require(self, name: str) -> None:
        if name not in self.contexts:
            raise NoSuchTarget(f"There is no context named {name!r}. The contexts: {some(self.contexts)}.")

    def server(self, name: str) -> str | None:
        """Returns the address, without any login in it."""
        address = self.clusters.get(str(self.contexts[name].get("cluster")), {}).get("server")
        return re.sub("//.*@", "//", str(address)) if address else None

    def access(self, name: str) -> tuple[Entry, Entry]:
        """Returns the context's cluster, and its user with credentials that are ready to send."""
        context, server = self.contexts[name], self.server(name) or ""
        if not server.startswith(("https://", "http://")):
            raise FleetError("The kubeconfig gives its cluster no `server` that starts with https://.")
        cluster = self.clusters[str(context["cluster"])] | {"server": server}
        # Like kubectl, we send no credentials in the clear.
        if not context.get("user") or server.startswith("http://"):
            return cluster, {}
        if (user := self.users.get(str(context["user"]))) is None:
            raise FleetError(f"The kubeconfig has no user named {context['user']}.")
        if user.get("as") or user.get("as-groups"):
            raise FleetError(
                "Its user impersonates another, which is not supported. Use a context without `as`."
            )
        return cluster, _credentials(user, cluster)


def read_kubeconfig() -> Kubeconfig:
    """Merges the files of KUBECONFIG. The first to set something wins, and missing files are passed over."""
    listed = (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
    paths = [working_folder() / os.path.expanduser(path) for path in listed if path]  # noqa: PTH111
    current, merged = None, {kind: dict[str, Entry]() for kind in ("context", "cluster", "user")}
    for path in paths:
        with _reading(path):
            document = yaml.safe_load(path.read_bytes()) or {}
            current = current or document.get("current-context")
            for kind, entries in merged.items():
                for entry in document.get(f"{kind}s") or ():
                    entries.setdefault(str(entry["name"]), _anchored(entry.get(kind) or {}, path.parent))
    if not merged["context"]:
        where = some(map(str, paths)) or "KUBECONFIG"
        raise FleetError(f"No Kubernetes context was found in {where}. Set KUBECONFIG to your kubeconfig.")
    return Kubeconfig(current and str(current), *merged.values())


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """A parser's own message may quote a secret, so only the line's number is given."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        raise FleetError(f"Cannot read the kubeconfig {path}: {error.strerror}.") from None
    except (yaml.YAMLError, AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f" See line {mark.line + 1}." if mark else ""
        raise FleetError(f"{path} is not a valid kubeconfig.{line}") from None


def _anchored(entry: Entry, folder: Path) -> Entry:
    """Drops empty settings, and starts relative paths at the folder of the file that gives them."""
    entry = {key: str(folder / value) if key in _PATHS else value for key, value in entry.items() if value}
    if "/" in entry.get("exec", {}).get("command", ""):
        entry["exec"] = entry["exec"] | {"command": str(folder / entry["exec"]["command"])}
    return entry


def _credentials(user: Entry, cluster: Entry) -> Entry:
    ready = {key: value for key, value in user.items() if key.startswith(("client-", "username", "password"))}
    saved = user.get("auth-provider", {}).get("config") or {}
    token = user.get("token") or saved.get("id-token") or saved.get("access-token")
    if "tokenFile" in user:
        token = Path(user["tokenFile"]).read_text()
    if "exec" in user and not token:
        status = _run_plugin(user["exec"], cluster)
        token = status.get("token")
        for key, given in (("certificate", "clientCertificateData"), ("key", "clientKeyData")):
            if status.get(given):
                ready[f"client-{key}-data"] = base64.b64encode(status[given].encode()).decode()
    return ready | {"token": str(token).strip()} if token else ready


def _run_plugin(plugin: Entry, cluster: Entry) -> Entry:
    spec: Entry = {"interactive": False}
    if plugin.get("provideClusterInfo"):
        extensions = {one["name"]: one["extension"] for one in cluster.get("extensions", ())}
        spec["cluster"] = cluster | {"config": extensions.get("client.authentication.k8s.io/exec")}
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    variables = {one["name"]: str(one["value"]) for one in plugin.get("env") or ()}
    arguments, subject = [*map(str, plugin.get("args") or ())], f"Its credential plugin, {plugin['command']},"
    if not (program := shutil.which(plugin["command"])):
        raise FleetError(f"{subject} is not installed. {plugin.get('installHint') or ''}")
    try:
        done = run_to_end(
            [program, *arguments], PLUGIN_SECONDS, variables | {"KUBERNETES_EXEC_INFO": json.dumps(request)}
        )
    except TimeoutError:
        advice = "If it waits for a login, run kubectl once."
        raise FleetError(f"{subject} gave no answer in {PLUGIN_SECONDS} s. {advice}") from None
    try:
        status: Entry = json.loads(done.stdout)["status"]
        if not done.code and (status.get("token") or status["clientKeyData"]):
            return status
    except (ValueError, LookupError, TypeError, AttributeError):
        status = {}
    settings = " ".join([*arguments, *map("=".join, variables.items())])
    said = hidden(done.stderr, [*_SECRET_SETTING.findall(settings), *texts_in(status)])
    said = _LONG_WORD.sub(MASK, said).strip()[-400:]
    raise FleetError(f"{subject} gave no credentials{f': {said}' if said else '.'}")
